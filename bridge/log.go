package bridge

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/ttygate/ttygate/bridge/tty"
)

const maxLogBytes = 8 << 20

// A frameLog numbers a conversation's frames, and keeps the latest for resuming.
type frameLog struct {
	memory  *budget
	chunks  []*chunk
	growing *chunk // the last one, if more may be added to it
	size    int
	next    uint64 // the next frame's seq

	ends    []logEnd          // oldest first
	results map[string]*chunk // by input id
}

// A logEnd is a result or a message: a point up to which the log can expire.
type logEnd struct {
	chunk *chunk
	at    time.Time
	input string
}

// first is the oldest seq that is kept, or next.
func (l *frameLog) first() uint64 {
	if len(l.chunks) == 0 {
		return l.next
	}
	return l.chunks[0].first
}

// append logs lines in a chunk of their own.
func (l *frameLog) append(lines []byte) *chunk {
	return l.appendWithRoom(lines, tty.StampedSize(lines, l.next))
}

// extend logs lines of a running turn, and returns them as stamped. Tokens that
// come one by one share chunks, so that a long log is few pieces to replay.
func (l *frameLog) extend(lines []byte) (*chunk, []byte) {
	const largestShared = 64 << 10
	size, k := tty.StampedSize(lines, l.next), l.growing
	if k == nil || len(k.lines)+size > k.room {
		k = l.appendWithRoom(lines, max(size, min(l.size/8, largestShared)))
		l.growing = k
		return k, k.lines
	}
	had := len(k.lines)
	k.lines, l.next = tty.Stamp(k.lines, lines, l.next)
	return k, k.lines[had:]
}

func (l *frameLog) appendWithRoom(lines []byte, room int) *chunk {
	k := newChunk(room)
	k.first, l.growing = l.next, nil
	k.lines, l.next = tty.Stamp(k.lines, lines, k.first)
	for l.size+k.cost() > maxLogBytes && len(l.chunks) > 0 {
		l.dropOldest()
	}
	k.hold(l.memory)
	l.chunks = append(l.chunks, k)
	l.size += k.cost()
	return k
}

// markEnd notes that the latest chunk, k, is a message or the result of an input.
func (l *frameLog) markEnd(k *chunk, input string) {
	l.ends = append(l.ends, logEnd{k, time.Now(), input})
	l.memory.used.Add(endCost)
	if input != "" {
		if l.results == nil {
			l.results = make(map[string]*chunk)
		}
		l.results[input] = k
	}
}

func (l *frameLog) dropOldest() {
	k := l.chunks[0]
	l.chunks[0], l.chunks = nil, l.chunks[1:]
	l.size -= k.cost()
	k.release(l.memory)
	if len(l.ends) > 0 && l.ends[0].chunk == k {
		if input := l.ends[0].input; l.results[input] == k {
			delete(l.results, input)
		}
		l.ends[0], l.ends = logEnd{}, l.ends[1:]
		l.memory.used.Add(-endCost)
	}
	if len(l.chunks) == 0 {
		l.chunks, l.growing, l.ends, l.results = nil, nil, nil, nil
	}
}

// dropBefore drops the chunks that begin before seq.
func (l *frameLog) dropBefore(seq uint64) {
	for l.first() < seq {
		l.dropOldest()
	}
}

// expire drops what ended before cutoff, but nothing from seq keepFrom on.
func (l *frameLog) expire(cutoff time.Time, keepFrom uint64) {
	for len(l.ends) > 0 && l.ends[0].at.Before(cutoff) && l.ends[0].chunk.first < keepFrom {
		l.dropBefore(l.ends[0].chunk.first + 1)
	}
}

// replay visits the frames from seq on, which is first() or later.
func (l *frameLog) replay(seq uint64, visit func(k *chunk, lines []byte)) {
	if seq >= l.next {
		return
	}
	i, exact := slices.BinarySearchFunc(l.chunks, seq, func(k *chunk, seq uint64) int { return cmp.Compare(k.first, seq) })
	if !exact {
		k := l.chunks[i-1]
		lines := k.lines
		for range seq - k.first {
			lines = lines[bytes.IndexByte(lines, '\n')+1:]
		}
		visit(k, lines)
	}
	for _, k := range l.chunks[i:] {
		visit(k, k.lines)
	}
}
