package transcript

import (
	"bytes"
	"slices"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	headerRoom = 16
	// One Take reads so much from the store at most, even if its view skips all of it.
	maxLoadBytes = 256 << 10
)

// Framing is how a transport wraps each frame.
type Framing struct {
	Header  func(dst []byte, size int) []byte // of up to 16 bytes
	Trailer []byte
}

// A Batch is what Take has gathered.
type Batch struct {
	Bytes    []byte
	More     bool  // there is more already
	MidFrame bool  // it stops inside a frame, so nothing else may be written behind it
	Ended    bool  // there will be no more
	Err      error // why, if it was cut short

	// Mark is for Proven, once the client has shown that it has all of Bytes. It rises with each owed frame.
	Mark uint64
	// Urgent says that a sender is waiting for that.
	Urgent bool
}

// A position is a reader's place within its first span.
type position struct {
	sent int // bytes of a frame that has been begun

	// Where a frame is in its chunk, to save searching that. The size is 0 until it is known.
	chunk, seq   uint64
	offset, size int

	scratch [64]byte
	header  [headerRoom]byte
}

// Take appends frames to dst, up to its capacity. It stops between frames if it can. Only one call may run at a time.
func (r *Reader) Take(dst []byte, framing *Framing) Batch {
	t := r.transcript
	t.mu.Lock()
	defer t.mu.Unlock()
	out := Batch{Bytes: dst}
	for loadBytes := 0; len(r.spans) > 0 && !out.More; {
		s := &r.spans[0]
		if s.stillDue && r.position.sent == 0 {
			s.from = r.nextOwedLocked(s.from)
		}
		switch {
		case len(s.own) > 0:
			r.takeOwn(&out, framing, s)
		case s.from >= s.to:
			r.spans[0] = span{}
			if r.spans = r.spans[1:]; len(r.spans) == 0 {
				r.spans = nil
			}
		case s.from > t.head.Seq:
			return r.finish(out)
		case loadBytes >= maxLoadBytes:
			out.More = true
		default:
			k, loaded := t.chunkLocked(s.from)
			if loaded {
				loadBytes += len(k.Lines) + 1<<10
			}
			r.takeChunk(&out, framing, s, k)
		}
	}
	return r.finish(out)
}

func (r *Reader) finish(out Batch) Batch {
	out.MidFrame, out.Mark = r.position.sent > 0, r.marks
	if out.Ended = r.ended && len(r.spans) == 0; out.Ended {
		out.Err = r.err
	}
	return out
}

func (r *Reader) takeOwn(out *Batch, framing *Framing, s *span) {
	frame, rest, _ := bytes.Cut(s.own, []byte{'\n'})
	if r.emit(out, framing, nil, frame, nil) {
		r.ownBytes -= len(s.own) - len(rest)
		if s.own = rest; len(rest) == 0 {
			*s = span{}
		}
	}
}

func (r *Reader) takeChunk(out *Batch, framing *Framing, s *span, k store.Chunk) {
	if k.Lines == nil {
		r.passLost(s, k.Last+1)
		return
	}
	p := &r.position

	if p.chunk != k.First || p.seq != s.from {
		p.chunk, p.offset, p.size = k.First, offsetOf(k, s.from), 0
	}
	end, owed := min(s.to, k.Last+1), r.nextOwedLocked(s.from)
	if s.stillDue {
		end = s.from + 1
	}
	for ; s.from < end; s.from++ {
		if p.size == 0 {
			p.size = bytes.IndexByte(k.Lines[p.offset:], '\n')
		}
		head, body, tail := s.view(k.Lines[p.offset:p.offset+p.size], s.from, p.scratch[:0])
		if body != nil && !r.emit(out, framing, head, body, tail) {
			break
		}
		if s.from == owed {
			if owed = r.nextOwedLocked(s.from + 1); body != nil {
				r.sentLocked(out, s.from)
			}
		}
		p.offset, p.size = p.offset+p.size+1, 0
	}
	p.seq = s.from
}

// passLost moves the first span on past frames that are gone.
func (r *Reader) passLost(s *span, to uint64) {
	isPlain := r.client.Settles && !r.client.Full // that protocol has no word for a gap
	switch s.from = to; {
	case r.position.sent > 0, isPlain && s.awaited:
		r.spans, r.ended, r.err = nil, true, ErrLost
	case !isPlain && !s.owed:
		r.spans, r.ownBytes = slices.Insert(r.spans, 0, span{own: []byte(Gap + "\n")}), r.ownBytes+len(Gap)+1
	}
}

// emit adds a frame, or as much of a large one as fits, and reports whether that was all of it.
func (r *Reader) emit(out *Batch, framing *Framing, head, body, tail []byte) bool {
	dst, p := out.Bytes, &r.position
	size := len(head) + len(body) + len(tail)
	if p.sent == 0 {
		if len(dst)+headerRoom+size+len(framing.Trailer) <= cap(dst) {
			out.Bytes = append(append(append(append(framing.Header(dst, size), head...), body...), tail...), framing.Trailer...)
			return true
		}
		if out.More = len(dst) > cap(dst)/16; out.More {
			return false
		}
	}
	skip := p.sent
	for _, piece := range [][]byte{framing.Header(p.header[:0], size), head, body, tail, framing.Trailer} {
		rest := piece[min(skip, len(piece)):]
		skip -= len(piece) - len(rest)
		n := min(len(rest), cap(dst)-len(dst))
		dst, p.sent = append(dst, rest[:n]...), p.sent+n
		out.More = out.More || n < len(rest)
	}
	if out.Bytes = dst; !out.More {
		p.sent = 0
	}
	return !out.More
}
