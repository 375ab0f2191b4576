package gateway

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/bridge/transcript"
)

const (
	// A writer with other things to do hands over after this many rounds.
	roundsInARow = 4
	// A ping follows each owed frame at once, but not this soon after another: the client's next input or the heartbeat will do.
	pingGap = 100 * time.Millisecond
)

// A pong echoes its ping, whose length says what it holds.
const (
	markPing = 8 // the transcript's mark for all that came before it
	sizePing = 4 // the size of the large frame behind it, inside which no ping can come
)

var framing = &transcript.Framing{Header: func(dst []byte, size int) []byte {
	if size > writeBytes {
		dst = binary.BigEndian.AppendUint32(appendHeader(dst, ws.OpPing, sizePing), uint32(size))
	}
	return appendHeader(dst, ws.OpText, size)
}}

// appendHeader is ws.WriteHeader for a whole, unmasked frame, without its allocation for every token.
func appendHeader(dst []byte, op ws.OpCode, size int) []byte {
	first := 0x80 | byte(op)
	switch {
	case size < 126:
		return append(dst, first, byte(size))
	case size <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, first, 126), uint16(size))
	default:
		return binary.BigEndian.AppendUint64(append(dst, first, 127), uint64(size))
	}
}

func appendControl(dst []byte, op ws.OpCode, payload []byte) []byte {
	return append(appendHeader(dst, op, len(payload)), payload...)
}

// queuePong answers a ping. If many are unsent, RFC 6455 section 5.5.3 lets the latest stand for them.
func (s *socket) queuePong(payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pongs) > 1<<10 {
		s.pongs = nil
	}
	s.pongs = appendControl(s.pongs, ws.OpPong, payload)
}

// queuePing has the writer send one as soon as it is between frames.
func (s *socket) queuePing() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pingDue = true
}

// Flush implements bridge.Sink. A writer holds a buffer, and may have to wait for the store, so past a number of them the flusher does it.
func (s *socket) Flush() {
	writers := s.gateway.budget.writers
	if writers.Short(s.holder) {
		s.FlushLater()
		return
	}
	writers.Add(s.holder, 1)
	defer writers.Give(s.holder, 1)
	s.flush()
}

// flush becomes the writer, or leaves word for the one there is.
func (s *socket) flush() {
	s.mu.Lock()
	busy := s.writing || s.over
	s.writing, s.again = true, busy
	s.mu.Unlock()
	if !busy {
		s.write()
	}
}

// FlushLater implements bridge.Sink.
func (s *socket) FlushLater() {
	s.mu.Lock()
	handled := s.listed || s.writing
	s.listed, s.again = s.listed || !s.writing, s.writing
	s.mu.Unlock()
	if !handled {
		s.gateway.flusher.add(s)
	}
}

// write is the one path to the client, for frames of every kind. It never waits.
func (s *socket) write() {
	for round := 1; ; round++ {
		room := s.wire.room()
		if room == 0 {
			s.waitForRoom()
			return
		}
		s.pause = 0
		mark, more, last, err := s.encode(room)
		var rest []byte
		before := s.written.Swap(mark) // first, as the client's answer can overtake the return of the write
		if err == nil {
			rest, err = s.wire.send()
		}
		if err != nil || len(rest) > 0 {
			s.written.Store(before)
		}
		if len(rest) > 0 {
			s.waitForClient(rest, mark, last)
			return
		}
		if s.wrote(err, last) {
			return
		}

		s.mu.Lock()
		more = more || s.again
		goOn := more && round < roundsInARow
		s.writing = goOn
		s.mu.Unlock()
		if !goOn {
			if more {
				s.FlushLater()
			}
			return
		}
	}
}

// encode passes one buffer of frames through TLS. It reports whether there are more, and whether the close frame was among them.
func (s *socket) encode(room int) (mark uint64, more, last bool, err error) {
	buffer := writeBuffers.Get().(*writeBuffer)
	defer writeBuffers.Put(buffer)
	b := buffer[:0:room]

	s.mu.Lock()
	if !s.midFrame {
		b, s.pongs = append(b, s.pongs...), nil
	}
	pingDue, why, closeIsDue := s.pingDue, s.closing, s.goodbye != nil
	s.again, s.pingDue = s.pongs != nil, false
	s.mu.Unlock()

	batch := s.session.Reader().Take(b, framing)
	if b, s.midFrame = buffer[:len(batch.Bytes)], batch.MidFrame; batch.Err != nil {
		why = s.close(closeSlow)
	}
	last = closeIsDue && !batch.More
	s.sincePing += len(b)
	if pingDue || s.sincePing >= pingAfter || batch.Mark > s.pinged.Load() && (batch.Urgent || last || time.Since(s.pingedAt) >= pingGap) {
		if s.midFrame {
			s.queuePing()
		} else {
			b, s.pingedAt, s.sincePing = binary.BigEndian.AppendUint64(appendHeader(b, ws.OpPing, markPing), batch.Mark), time.Now(), 0
			s.pinged.Store(batch.Mark)
		}
	}
	if last && !s.midFrame {
		b = why.appendFrame(b)
	}
	if len(b) > 0 {
		_, err = s.conn.Write(b)
	}
	if last {
		s.endTLS()
	}
	return batch.Mark, batch.More, last, err
}

// waitForClient hands the writer's part to a goroutine that can wait until the client reads.
func (s *socket) waitForClient(rest []byte, mark uint64, last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return
	}
	s.stalled.Go(func() {
		err := s.wire.sendRest(rest)
		if err == nil {
			s.written.Store(mark)
			s.heard.Store(true) // it reads, though a ping may be far behind in what it has yet to read
		}
		if !s.wrote(err, last) {
			s.yield()
			s.Flush()
		}
	})
}

// waitForRoom stays the writer for a while, without a goroutine.
func (s *socket) waitForRoom() {
	s.pause = longer(s.pause)
	s.gateway.budget.timers.after(s.pause, func() {
		s.yield()
		s.FlushLater()
	})
}

// yield gives up the writer's part after a wait.
func (s *socket) yield() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = false
}

// wrote reports whether that write was the end.
func (s *socket) wrote(err error, last bool) bool {
	if err != nil {
		s.close(closeDropped)
	}
	if err != nil || last {
		s.stopWriting()
	}
	return err != nil || last
}

func (s *socket) stopWriting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over && s.goodbye != nil {
		close(s.goodbye)
	}
	s.over = true
}
