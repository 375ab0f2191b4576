package schedule

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOpenNamesWhatStopsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		fails := func(cause string) {
			w.Helper()
			if _, err := Open(w.config); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "TTY_DATA_DIR") {
				w.Errorf("Open = %v, want %q", err, cause)
			}
		}
		fails("another gateway")
		w.must(w.store.update(func(tx *txn) error { return tx.Bucket(metaBucket).SetSequence(format + 1) }))
		w.stop()
		fails("newer ttygate")
		fails("newer ttygate") // the first refusal changed nothing, and let go of the lock
		file := filepath.Join(w.config.DataDir, storeFile)
		w.must(os.WriteFile(file, []byte(strings.Repeat("rubbish", 9000)), 0o600))
		fails("invalid database")
		w.config.DataDir = file
		fails("not a directory")
	})
}

func TestPostsShareCommits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setSocket(live)
		before := w.commits()
		for range 20 {
			w.post(Post{Text: "in turn"}, delivered)
		}
		w.equal("commits for posts in turn", w.commits()-before, 20)

		w.store.committing <- struct{}{} // a slow sync
		before = w.commits()
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { w.post(Post{Text: "at once"}, delivered) })
		}
		synctest.Wait()
		w.Attached("idle") // neither waits for it
		w.AwaitHistory(w.Context(), "idle")
		<-w.store.committing
		wg.Wait()
		w.equal("commits for posts at once", w.commits()-before, 1)

		w.pass(time.Second)
		before = w.commits()
		w.pass(time.Hour)
		w.equal("commits at rest", w.commits()-before, 0)
	})
}

func TestFullStoreRefusesUntilItEmpties(t *testing.T) {
	inWorld(t, func(w *world) {
		w.tune(func(st *store) { st.limit = 1 << 20 })
		w.add(Request{Text: "reminder", In: "1m"})
		post, accepted := Post{Text: strings.Repeat("x", 100_000)}, 0
		var err error
		for ; err == nil && accepted < 20; accepted++ {
			_, err = w.Post(w.Context(), room, post)
		}
		w.refused(err, http.StatusInsufficientStorage, "store is full")
		w.equal("posts up to the refusal", accepted, 11)
		_, err = w.Add(room, Request{Text: post.Text, In: "1m"})
		w.refused(err, http.StatusInsufficientStorage, "store is full")

		w.tune(func(st *store) { st.limit /= 2 })
		w.pass(2 * time.Minute)
		w.wantMetric(w.config.Metrics.HeldMessages, 11) // with the reminder, which was accepted
		w.setSocket(live)
		w.wantNothingLeft()
		w.post(post, delivered)
	})
}

func TestPromptsReplyWaitsForAFailingDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		reply := strings.Repeat("x", maxTextChars)
		w.setSocket(live)
		w.setTurn(time.Second, reply, nil)
		w.add(Request{Prompt: "report", In: "1s"})
		w.pass(1500 * time.Millisecond)
		w.tune(func(st *store) { st.db.MaxSize = 1 })
		_, err := w.Post(w.Context(), room, Post{Text: reply, ID: "a"})
		w.refused(err, http.StatusInsufficientStorage, "cannot write to the store")
		w.wantMetric(w.config.Metrics.StoreErrors, 1)
		w.pass(time.Minute)
		w.wantReceived()

		w.tune(func(st *store) { st.db.MaxSize = 0 })
		w.pass(storeRetry)
		w.wantReceived(reply)
		w.equal("runs", len(snapshot(w, &w.prompts)), 1)
		w.post(Post{Text: "again", ID: "a"}, delivered)
		w.wantNothingLeft()
	})
}
