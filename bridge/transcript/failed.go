package transcript

import (
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

// A large change may never fit on a disk that takes small ones. It holds up those behind it only so long.
const largeChange, largePatience = 1 << 20, 30 * time.Second

// A failedChange is one that the disk has not taken.
type failedChange struct {
	*store.Change
	since time.Time
}

// bare returns a change with its seq and usage, but without its frames and texts.
func bare(change store.Change) *store.Change {
	e := &change.Entry
	change.Chunk, e.Text, e.Reply, e.Parts, e.Owed = store.Chunk{}, "", "", "", e.Owed && e.Cause == ""
	return &change
}

// keepLocked keeps what memory allows of a change. The middles of turns may fill half of it,
// and their inputs and results three quarters. The rest is for bare changes.
func (t *Transcript) keepLocked(change *store.Change) {
	fits := func(quarters int64) bool {
		return t.set.failed.Load()+int64(change.Size()) <= t.set.MaxMemory/4*quarters
	}
	middle := len(change.Chunk.Lines) > 0 && change.Entry.Cause == "" && change.Title == nil
	if middle && !fits(2) || !fits(3) {
		t.lose(change.Chunk, "the disk fails, and memory is short")
		if change = bare(*change); middle || !fits(4) {
			return
		}
	}
	t.failed = append(t.failed, failedChange{change, time.Now()})
	t.set.failed.Add(int64(change.Size()))
}

func (t *Transcript) retryLocked() error {
	for ; len(t.failed) > 0; t.forgetFailedLocked() {
		oldest := t.failed[0]
		if err := t.set.Store.Write(oldest.Change); err != nil {
			if oldest.Size() < largeChange || time.Since(oldest.since) < largePatience || t.set.Store.Write(bare(*oldest.Change)) != nil {
				return err
			}
			t.lose(oldest.Chunk, "they are too large for the disk")
		}
	}
	return nil
}

func (t *Transcript) forgetFailedLocked() {
	t.set.failed.Add(-int64(t.failed[0].Size()))
	t.failed[0], t.failed = failedChange{}, t.failed[1:]
}

func (t *Transcript) lose(k store.Chunk, why string) {
	if k.First > 0 {
		t.set.Metrics.FramesLost.Add(float64(k.Last - k.First + 1))
		t.set.Log.Error().Str("conversation", t.head.Conversation).Uint64("from", k.First).Uint64("to", k.Last).Str("cause", why).Msg("frames are lost")
	}
}
