package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

var seeds = flag.Int("seeds", 2, "how many seeds each seeded test tries")

// withoutRace is for tests with one goroutine. The detector makes SQLite ten times slower, and aborts on bbolt's reads of a damaged file.
func withoutRace(t *testing.T) {
	if harness.Race() {
		t.Skip("this test runs without the race detector")
	}
}

func eachSeed(t *testing.T, test func(*rig)) {
	withoutRace(t)
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRig(t)
			r.random = rand.New(rand.NewPCG(seed, 0))
			test(r)
		})
	}
}

func TestOldestTurnsOfTheLargestGoFirst(t *testing.T) {
	r := newRig(t)
	r.config.MaxHistory = 100_000
	r.must(r.open())
	r.turn("small", false, "the oldest of all", "reply")
	for range 10 {
		r.turn("large", false, "in", r.noise(10_000), r.noise(10_000), "out")
	}
	r.tendAll()
	r.equal("small", r.ids("small"), 1)
	r.equal("large", r.ids("large"), "25 29 33 37")
	r.equal("first frame", r.query("SELECT min(seq) FROM frames WHERE conversation = 'large'"), 25)
	r.equal("usage", r.query("SELECT turns || ' ' || tokens_in FROM usage"), "11 33")
}

func TestWhatIsOwedOutlivesTrimmingUntilItIsSettled(t *testing.T) {
	for name, limit := range map[string]func(*Config){
		"size": func(c *Config) { c.MaxHistory = 1 },
		"age":  func(c *Config) { c.Keep = time.Minute },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			limit(&r.config)
			r.must(r.open())
			r.at = r.at.Add(-time.Hour)
			reply, message := r.turn("a", true, "in", "middle", "reply"), r.message("a", "message")
			r.turn("a", false, "in", "out")
			r.tendAll()
			r.equal("entries", r.ids("a"), "1 4")
			r.equal("frames", r.lines("a", 2)+r.lines("a", reply)+r.lines("a", message), string(frame("reply"))+string(frame("message")))

			r.settle("a", reply)
			r.settle("a", message)
			r.equal("left", r.query("SELECT id FROM entries UNION ALL SELECT seq FROM frames UNION ALL SELECT first_input FROM conversations WHERE first_input NOT NULL"), "")
			r.equal("totals", r.query("SELECT history_bytes || ' ' || held_bytes FROM totals"), "0 0")
			r.equal("usage", r.query("SELECT turns FROM usage"), 2)
			r.equal("seq", read(r, func(tx *Tx) Head { return tx.Head("a") }).Seq, 6)
		})
	}
}

func TestExpiredTextLeavesTheFilesOfAnIdleStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.Keep = 2 * time.Minute
		r.must(r.open())
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.Run(ctx) })
		defer running.Wait()
		defer stop()

		r.turn("a", false, "in", "EXPIRES")
		time.Sleep(100 * time.Second)
		r.at = time.Now()
		r.turn("a", false, "in", "out")
		r.equal("turns", r.ids("a"), "1 3")
		time.Sleep(90 * time.Second)
		r.equal("turns", r.ids("a"), 3)
		for name, data := range r.files() {
			r.equal(name+" has the text", bytes.Contains(data, []byte("EXPIRES")), false)
		}
	})
}

func TestFileShrinksWhenTheLimitIsLowered(t *testing.T) {
	withoutRace(t)
	r := start(t)
	text := r.noise(1 << 20)
	for range 12 {
		r.turn("a", false, "in", text)
	}
	r.config.MaxHistory = 64 << 10
	r.must(r.open())
	r.tendAll()
	r.must(r.Purge())
	if size := sizeOf(r.path); size > (sparePages+256)*pageBytes {
		t.Errorf("the file has %d bytes", size)
	}
}

// Rows of all sizes come, grow and go, so that SQLite splits, merges and moves their pages.
// rebuild gives the file another size of page, as sqlite3's .recover would.
func (r *rig) rebuild(pageSize int) {
	path := r.path
	r.close()
	db, err := sql.Open("sqlite", path)
	r.must(err)
	_, err = db.Exec(fmt.Sprintf("PRAGMA journal_mode = delete; PRAGMA page_size = %d; VACUUM; PRAGMA journal_mode = wal", pageSize))
	r.must(errors.Join(err, db.Close(), r.open()))
	r.equal("page size", r.pageSize, pageSize)
}

func TestErasedTextIsInNoFile(t *testing.T) {
	eachSeed(t, func(r *rig) {
		r.config.MaxHistory = 400_000
		r.must(r.open())
		r.rebuild(4096 << r.random.IntN(3))
		const conversations = 8
		// A marker's first use in a chunk is not compressed, as nothing comes before it that it could repeat.
		markers := map[string]string{}
		for i := range conversations {
			markers[fmt.Sprint(i)] = r.noise(16)
		}
		text := func(id string) string {
			return strings.Repeat(markers[id]+r.noise(20), 1+r.random.IntN([]int{3, 12, 40, 200}[r.random.IntN(4)]))
		}
		owed := map[string][]uint64{}
		for range 1200 {
			switch id, n := fmt.Sprint(r.random.IntN(conversations)), r.random.IntN(100); {
			case n < 45:
				owed[id] = append(owed[id], r.turn(id, true, text(id), text(id), text(id)))
			case n < 55:
				owed[id] = append(owed[id], r.message(id, text(id)))
			case n < 60:
				r.change(func(tx *Tx) { tx.SaveSchedule(&Schedule{Conversation: id, ID: r.noise(8), Text: text(id), Due: 1}) })
			case n < 63:
				r.change(func(tx *Tx) { tx.Label(id, new(text(id)), nil) })
			case n < 95 && len(owed[id]) > 0:
				r.settle(id, owed[id][0])
				owed[id] = owed[id][1:]
			default:
				r.tendAll()
			}
		}

		counted := r.query("SELECT history_bytes || ' ' || held_bytes FROM totals")
		r.change(func(tx *Tx) { tx.exec(countTotals) })
		r.equal("totals", counted, r.query("SELECT history_bytes || ' ' || held_bytes FROM totals"))
		for i := range conversations {
			id := fmt.Sprint(i)
			r.equal("stored before", bytes.Contains(append(r.bytesOf(File), r.bytesOf(File+"-wal")...), []byte(markers[id])), true)
			r.must(r.Erase(id))
			r.must(r.Purge())
			for name, data := range r.files() {
				r.equal("copies in "+name, bytes.Count(data, []byte(markers[id][4:12])), 0)
			}
		}
		r.equal("totals", r.query("SELECT history_bytes || ' ' || held_bytes FROM totals"), "0 0")
		r.equal("integrity", r.query("PRAGMA integrity_check"), "ok")
		r.equal("logs", r.logs.String(), "")
	})
}
