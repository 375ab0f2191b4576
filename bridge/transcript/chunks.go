package transcript

import (
	"bytes"
	"iter"
	"slices"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	maxCached = 4 // chunks of one transcript
	// Smaller chunks are joined in the cache, or a run of messages would push each other out before a large audience had read them.
	joinBytes = 32 << 10
)

// A cachedChunk spares a trip to the store for readers that are just behind, or in the middle of a large frame.
type cachedChunk struct {
	store.Chunk
	used bool // since the last sweep
}

// chunkLocked returns the chunk that holds a frame, and whether that took a trip to the store.
// If the frame is lost, it returns a chunk with no lines that reaches as far as the loss.
// The bytes of a chunk never change, so they may be read without the lock.
func (t *Transcript) chunkLocked(seq uint64) (_ store.Chunk, loaded bool) {
	lost := store.Chunk{First: seq, Last: t.head.Seq}
	holds := func(k *store.Chunk) bool {
		if k.First > seq {
			lost.Last = min(lost.Last, k.First-1)
		}
		return k.First <= seq && seq <= k.Last
	}
	if holds(&t.tail) {
		return t.tail, false
	}
	for i := range t.cache {
		if k := &t.cache[i]; holds(&k.Chunk) {
			k.used = true
			return k.Chunk, false
		}
	}
	for _, change := range t.failed {
		if holds(&change.Chunk) {
			return change.Chunk, false
		}
	}
	k, err := store.Read(t.set.Store, func(tx *store.Tx) store.Chunk { return tx.Chunk(t.head.Conversation, seq) }) // logged
	if !holds(&k) {
		if k = lost; err == nil { // trimmed, or counted when it was lost
			return lost, true
		}
	}
	if k.Lines == nil {
		k.Last = min(k.Last, lost.Last)
		t.lose(k, "they cannot be read from "+store.File)
	}
	t.cacheLocked(k)
	return k, true
}

func (t *Transcript) cacheLocked(k store.Chunk) {
	if len(k.Lines) == 0 || len(t.readers) == 0 {
		return
	}
	if last := t.joinableLocked(k); last != nil {
		lines := append(last.Lines, k.Lines...)
		t.set.cached.Add(int64(cap(lines) - cap(last.Lines)))
		last.Last, last.Lines, last.used = k.Last, lines, true
		return
	}
	if len(t.cache) == maxCached {
		t.evictLocked(1)
	}
	if t.set.cached.Load() < t.set.MaxMemory {
		t.set.cached.Add(int64(cap(k.Lines)))
		t.cache = append(t.cache, cachedChunk{k, true})
	}
}

// joinableLocked returns the cached chunk that k should be added to, if any. A lone reader keeps up, so is not worth the copy.
func (t *Transcript) joinableLocked(k store.Chunk) *cachedChunk {
	if len(t.cache) == 0 || len(t.readers) < 2 || t.set.cached.Load() >= t.set.MaxMemory {
		return nil
	}
	if last := &t.cache[len(t.cache)-1]; last.Last+1 == k.First && len(last.Lines)+len(k.Lines) <= joinBytes {
		return last
	}
	return nil
}

// evictLocked lets go of the oldest n chunks.
func (t *Transcript) evictLocked(n int) {
	for _, k := range t.cache[:n] {
		t.set.cached.Add(-int64(cap(k.Lines)))
	}
	if t.cache = slices.Delete(t.cache, 0, n); len(t.cache) == 0 {
		t.cache = nil
	}
}

func (t *Transcript) sweepLocked() {
	unused := 0
	for i := range t.cache {
		if !t.cache[i].used {
			t.cache[unused], t.cache[i] = t.cache[i], t.cache[unused]
			unused++
		}
		t.cache[i].used = false
	}
	t.evictLocked(unused)
}

// offsetOf returns where a frame begins in its chunk.
func offsetOf(k store.Chunk, seq uint64) (offset int) {
	if seq == k.Last { // as results and messages are
		return bytes.LastIndexByte(k.Lines[:len(k.Lines)-1], '\n') + 1
	}
	for range seq - k.First {
		offset += bytes.IndexByte(k.Lines[offset:], '\n') + 1
	}
	return offset
}

// Frames yields frames first to last with their seq, as far as there are any yet. For those that are lost it yields one nil.
func (t *Transcript) Frames(first, last uint64) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		last = min(last, t.Head().Seq)
		for seq := first; seq <= last; {
			t.mu.Lock()
			k, _ := t.chunkLocked(seq)
			t.mu.Unlock()
			if k.Lines == nil {
				if !yield(seq, nil) {
					return
				}
				seq = k.Last + 1
				continue
			}
			for line := range bytes.Lines(k.Lines[offsetOf(k, seq):]) {
				if seq > last || !yield(seq, line[:len(line)-1]) {
					return
				}
				seq++
			}
		}
	}
}
