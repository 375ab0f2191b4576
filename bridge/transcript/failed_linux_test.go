package transcript

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

// limitFiles makes the writes of this process fail beyond a size.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var before syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	lift = func() { _ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before) }
	t.Cleanup(lift)
	return lift
}

func (w *world) end(id string, size int) {
	var line bytes.Buffer
	for line.Len() < size {
		line.WriteString(rand.Text())
	}
	w.Commit(append(line.Bytes(), '\n'), &store.Change{Entry: store.Entry{Type: store.Turn, ID: id, Cause: "done", Usage: store.Usage{CostUSD: 1}}}, nil)
}

// expectStored compares the seq, the cost and the first frame that the store has.
func (w *world) expectStored(want string) {
	w.t.Helper()
	got, _ := store.Read(w.set.Store, func(tx *store.Tx) string { return fmt.Sprint(tx.Head("a").Seq, tx.Spent(""), tx.Chunk("a", 1).First) })
	if got != want {
		w.t.Errorf("the store has %q, want %q", got, want)
	}
}

func TestFrameThatNeverFitsHoldsUpOthersOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 0, 1<<30, 1<<30)
		limitFiles(t, 1<<20)
		w.end("large", 2<<20)
		w.end("small", 100)
		w.Save()
		w.expectStored("0 0 0")
		time.Sleep(largePatience)
		w.Save()
		w.expectStored("2 2 2")
	})
}

// Otherwise the conversation would use that seq again, under the same epoch.
func TestSeqAndUsageAreKeptOfAResultThatMemoryCannotHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 0, 1<<30, 64<<10)
		lift := limitFiles(t, 0)
		w.end("large", 100<<10)
		if lift(); w.Release() {
			t.Error("it was released with a change unwritten")
		}
		w.Save()
		w.expectStored("1 1 0")
	})
}
