package bridge

import (
	"bytes"
	"sync"
)

const maxQueueBytes = 8 << 20

// Framing is how a socket's transport wraps what a queue holds.
type Framing struct {
	Header func(dst []byte, size int) []byte     // precedes a frame of this size
	Probe  func(dst []byte, probe uint64) []byte // asks the client to answer with this number
}

// An entry is frames, or a probe or a receipt behind them.
type entry struct {
	chunk   *chunk
	lines   []byte // the part of chunk that is still to be sent
	probe   uint64
	receipt *receipt
	replay  bool // bounded by the log, so not counted against the queue
}

func (e *entry) size() int { return len(e.lines) + entryCost }

// A queue is what one socket has yet to be sent. It is safe for concurrent use.
type queue struct {
	memory *budget

	mu       sync.Mutex
	entries  []entry
	head     int // entries before it are done
	size     int
	replayed int  // the part of size that is replay
	unsent   int  // bytes left of a frame that has been begun
	stalled  int  // bytes that the socket has taken and not written
	closed   bool // takes nothing more
}

// push reports false if the queue overflows. The check comes first, so that a single frame of any size fits.
func (q *queue) push(e entry) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.size-q.replayed > maxQueueBytes {
		return q.closed
	}
	if n := len(q.entries); e.chunk != nil && n > q.head && q.entries[n-1].chunk == e.chunk { // it has grown
		last := &q.entries[n-1]
		last.lines = last.lines[:len(last.lines)+len(e.lines)]
		q.countLocked(last, len(e.lines))
		return true
	}
	if e.chunk != nil {
		e.chunk.hold(q.memory)
	}
	q.memory.used.Add(entryCost)
	if q.head > 0 && q.head >= len(q.entries)/2 && len(q.entries) == cap(q.entries) {
		kept := copy(q.entries, q.entries[q.head:])
		clear(q.entries[kept:])
		q.entries, q.head = q.entries[:kept], 0
	}
	q.entries = append(q.entries, e)
	q.countLocked(&e, e.size())
	return true
}

// take appends queued frames to dst until it is full. It stops between frames
// if it can, where pings and pongs may go. A large frame takes several calls.
func (q *queue) take(dst []byte, offset int64, framing *Framing) (_ []byte, more, midFrame bool) {
	const headerRoom = 16
	q.mu.Lock()
	defer q.mu.Unlock()
	start := len(dst)
	for full := false; q.head < len(q.entries) && !full; {
		e := &q.entries[q.head]
		if e.receipt != nil {
			e.receipt.written.Store(offset + 1)
		} else if e.chunk == nil {
			if len(dst)+headerRoom > cap(dst) {
				break
			}
			dst = framing.Probe(dst, e.probe)
		}
		before := len(e.lines)
		for len(e.lines) > 0 {
			if q.unsent == 0 {
				size := bytes.IndexByte(e.lines, '\n')
				if full = len(dst) > start && len(dst)+headerRoom+size > cap(dst); full {
					break
				}
				q.unsent, dst = size, framing.Header(dst, size)
			}
			n := min(q.unsent, cap(dst)-len(dst))
			dst, e.lines = append(dst, e.lines[:n]...), e.lines[n:]
			q.unsent -= n
			if full = q.unsent > 0; full {
				break
			}
			e.lines = e.lines[len("\n"):]
		}
		q.countLocked(e, len(e.lines)-before)
		if len(e.lines) == 0 {
			q.dropLocked(e)
			q.head++
		}
	}
	if q.head == len(q.entries) {
		if q.entries, q.head = q.entries[:0], 0; cap(q.entries) > 8 {
			q.entries = nil // an idle socket keeps no buffer
		}
	}
	return dst, len(q.entries) > 0, q.unsent > 0
}

// close drops all but the rest of a frame that has been begun, behind which the socket can still say why it closes.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	keep := q.head
	if q.unsent > 0 && keep < len(q.entries) {
		e := &q.entries[keep]
		q.countLocked(e, q.unsent+1-len(e.lines))
		e.lines = e.lines[:q.unsent+1]
		keep++
	}
	q.truncateLocked(keep)
}

// abort drops everything.
func (q *queue) abort() {
	q.stall(0)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.truncateLocked(q.head)
}

func (q *queue) truncateLocked(end int) {
	for i := end; i < len(q.entries); i++ {
		q.dropLocked(&q.entries[i])
	}
	q.entries, q.head = append([]entry(nil), q.entries[q.head:end]...), 0
}

func (q *queue) stall(bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.memory.used.Add(int64(bytes - q.stalled))
	q.stalled = bytes
}

// held is the memory that the queue keeps alive, whether or not it shares it.
func (q *queue) held() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unsent > 0 && q.head < len(q.entries) {
		return q.stalled + max(q.size, q.entries[q.head].chunk.cost())
	}
	return q.stalled + q.size
}

func (q *queue) isClosed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.closed
}

func (q *queue) countLocked(e *entry, delta int) {
	if q.size += delta; e.replay {
		q.replayed += delta
	}
}

func (q *queue) dropLocked(e *entry) {
	q.countLocked(e, -e.size())
	q.memory.used.Add(-entryCost)
	if e.chunk != nil {
		e.chunk.release(q.memory)
	}
	*e = entry{}
}
