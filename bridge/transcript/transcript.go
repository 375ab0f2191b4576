// Package transcript owns a conversation's numbered frames, the readers of them, and what clients are owed.
//
// Frames are lines of JSON. Memory holds the unwritten end of a transcript and, for a moment, the
// chunks that are being read. A reader is only a position, so one that falls behind reads from the store.
package transcript

import (
	"bytes"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/metrics"
)

// The unwritten end is committed at this size, without waiting for Save.
const chunkBytes = 128 << 10

// A Set is what all transcripts share.
type Set struct {
	Store *store.Store
	// MaxMemory bounds the chunks that are being read. So it does, apart, those that a failing disk has not taken.
	MaxMemory int64
	// AsMessage shows a result or a message as a message.
	AsMessage View
	Log       zerolog.Logger
	Metrics   *metrics.Metrics

	cached, failed atomic.Int64
}

// Memory is the size of those chunks.
func (s *Set) Memory() int64 { return s.cached.Load() + s.failed.Load() }

// A Transcript is one conversation's. There may be only one for each at a time.
// Its methods are safe for concurrent use. Readers get what they add at the next Flush.
type Transcript struct {
	set *Set

	mu       sync.Mutex // guards the fields below and the readers; held across calls to the store
	head     store.Head
	tail     store.Chunk    // not yet written
	progress *store.Entry   // the running turn, if the next write should update it
	failed   []failedChange // to be written again, in order
	cache    []cachedChunk
	debts    []*debt // in order
	erased   bool    // so nothing more is written
	readers  []*Reader
	woken    []*Reader // have news that their sinks have not been told of
}

// Load reads where a conversation stands, and whether the agent's history lacks any of its messages.
func (s *Set) Load(conversation string) (t *Transcript, unwritten bool, err error) {
	t, err = store.Read(s.Store, func(tx *store.Tx) *Transcript {
		t := &Transcript{set: s, head: tx.Head(conversation)}
		if t.head.Seq > 0 {
			for _, d := range tx.Debts(conversation) {
				t.debts = append(t.debts, &debt{Debt: d})
			}
			unwritten = tx.Unwritten(conversation) != nil
		}
		return t
	})
	return t, unwritten, err
}

// Head returns where the conversation stands.
func (t *Transcript) Head() store.Head {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.head
}

// Append adds frames of the running turn. They are written by the next Save at the latest.
func (t *Transcript) Append(lines []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.tail.Lines) >= chunkBytes {
		t.writeLocked(&store.Change{})
		t.tail.Lines = make([]byte, 0, chunkBytes+len(lines)) // more is coming fast
	}
	t.appendLocked(lines)
}

// Note has the next write update the running turn, so that a crash leaves its usage.
func (t *Transcript) Note(running store.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress = &running
}

// Commit adds at most one frame, and commits it with a change, before any reader can take it. It returns the frame's seq.
// An entry that has no seq yet gets it, and one that has a cause ends there. If it is owed, to is the reader that awaits it.
// If the disk fails, the change is tried again by Save.
func (t *Transcript) Commit(line []byte, change *store.Change, to *Reader) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.appendLocked(line)
	seq, e := t.head.Seq, &change.Entry
	if e.Seq == 0 && len(line) > 0 {
		e.Seq = seq
	}
	if e.Cause != "" {
		e.LastSeq = seq
	}
	t.writeLocked(change)
	if e.Owed && e.LastSeq > 0 {
		t.debts = append(t.debts, &debt{Debt: store.Debt{Seq: seq, Subject: e.Subject}, awaitedBy: to})
		t.offerLocked()
	}
	return seq
}

// Post adds a message, which is owed, in one transaction with what prepare does. If either fails, nothing is added.
// Prepare finds the entry numbered, and may complete it.
func (t *Transcript) Post(line []byte, e *store.Entry, prepare func(*store.Tx) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.saveLocked(); err != nil {
		return err
	}
	head := t.head
	head.Seq++
	e.Conversation, e.Type, e.Seq, e.LastSeq, e.Owed = head.Conversation, store.Message, head.Seq, head.Seq, true
	chunk := store.Chunk{First: head.Seq, Last: head.Seq, Lines: line}
	err := t.set.Store.Update(func(tx *store.Tx) error {
		err := prepare(tx)
		if err == nil {
			tx.Write(&store.Change{Head: head, Chunk: chunk, Entry: *e})
		}
		return err
	})
	if err != nil {
		return err
	}
	t.head, t.debts = head, append(t.debts, &debt{Debt: store.Debt{Seq: head.Seq}})
	t.cacheLocked(chunk)
	for _, r := range t.readers {
		if r.client.Full {
			r.wakeLocked()
		} else if r.client.Settles {
			r.oweLocked(head.Seq, head.Seq+1, false)
		}
	}
	return nil
}

// Save writes what is unwritten, and lets go of chunks that nobody has read since the last call. Call it every second.
func (t *Transcript) Save() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweepLocked()
	_ = t.saveLocked() // logged
}

// Release reports whether all is written. If so it frees the transcript, which must have no readers.
func (t *Transcript) Release() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evictLocked(len(t.cache))
	return len(t.failed) == 0 && len(t.tail.Lines) == 0
}

// Turn returns the turn with an id, or nil.
func (t *Transcript) Turn(id string) *store.Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, change := range slices.Backward(t.failed) {
		if e := change.Entry; e.ID == id {
			return &e
		}
	}
	e, _ := store.Read(t.set.Store, func(tx *store.Tx) *store.Entry { return tx.Turn(t.head.Conversation, id) }) // logged; turns go on
	return e
}

// Generation returns the number under which the agent knows the conversation now. The first call after Reset begins a new one.
func (t *Transcript) Generation() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.head.Reset {
		t.head.Generation, t.head.Reset = t.head.Generation+1, false
		t.writeLocked(&store.Change{})
	}
	return t.head.Generation
}

// Reset has the conversation begin afresh at the agent, and reports whether that is news.
func (t *Transcript) Reset() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.head.Reset {
		return false
	}
	head := t.head
	t.set.Store.Later(func(tx *store.Tx) { tx.Written(head.Conversation, head.Seq) })
	_ = t.set.Store.Update(func(*store.Tx) error { return nil }) // now, or a crash would take those messages into the fresh conversation; logged
	t.head.Reset = true
	t.writeLocked(&store.Change{})
	return true
}

// NewEpoch tells resuming clients that they may have seen frames which a crash has lost.
func (t *Transcript) NewEpoch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.head.Epoch = rand.Text()
}

// Erase deletes the conversation from the store, and ends its readers. The transcript is of no more use.
func (t *Transcript) Erase() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.readers {
		r.failLocked(ErrLost)
	}
	for len(t.failed) > 0 { // the usage in them is still wanted
		if t.retryLocked() != nil {
			t.forgetFailedLocked()
		}
	}
	t.settleLocked(func(*debt) bool { return true })
	t.tail, t.progress, t.erased = store.Chunk{}, nil, true
	t.evictLocked(len(t.cache))
	return t.set.Store.Erase(t.head.Conversation)
}

func (t *Transcript) appendLocked(lines []byte) {
	if len(lines) == 0 {
		return
	}
	if len(t.tail.Lines) == 0 {
		t.tail.First = t.head.Seq + 1
	}
	t.head.Seq += uint64(bytes.Count(lines, []byte{'\n'}))
	t.tail.Last, t.tail.Lines = t.head.Seq, append(t.tail.Lines, lines...)
	for _, r := range t.readers {
		if r.followsLocked() {
			r.wakeLocked()
		}
	}
}

func (t *Transcript) saveLocked() error {
	if len(t.tail.Lines) > 0 || t.progress != nil {
		t.writeLocked(&store.Change{})
	}
	return t.retryLocked()
}

// writeLocked commits the tail with a change, or else keeps them for later.
func (t *Transcript) writeLocked(change *store.Change) {
	if t.progress != nil && change.Entry.Type == "" {
		change.Entry = *t.progress
	}
	if t.progress != nil && change.Entry.ID == t.progress.ID {
		t.progress = nil
	}
	change.Head, change.Chunk, t.tail = t.head, t.tail, store.Chunk{}
	t.cacheLocked(change.Chunk)
	// Save retries in any case, but a result must not wait for that if the disk works again.
	mayWrite := len(t.failed) == 0 || change.Entry.Cause != "" && t.retryLocked() == nil
	if !t.erased && (!mayWrite || t.set.Store.Write(change) != nil) {
		t.keepLocked(change)
	}
}

// Flush tells the sinks of readers that have news. Call it after any change, with no lock held.
func (t *Transcript) Flush() {
	// For so few, the caller writes, which saves waking a thread. For more, that would hold up the agent's stream.
	var direct [2]Sink
	t.mu.Lock()
	for i, r := range t.woken {
		if r.woken = false; len(t.woken) <= len(direct) {
			direct[i] = r.client.Sink
		} else {
			r.client.Sink.FlushLater()
		}
	}
	clear(t.woken)
	t.woken = t.woken[:0]
	t.mu.Unlock()
	for _, sink := range direct {
		if sink != nil {
			sink.Flush()
		}
	}
}
