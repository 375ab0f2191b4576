package store

import (
	"fmt"
	"math"
	"testing"
	"time"

	"modernc.org/sqlite"
)

// uses has what the gateway asks of the store while it runs, each with an answer of bounded size.
var uses = map[string]func(*Tx){
	"load":       func(tx *Tx) { _, _, _ = tx.Head("c0"), tx.Debts("c0"), tx.Unwritten("c0") },
	"chunk":      func(tx *Tx) { tx.Chunk("c0", 5) },
	"replay":     func(tx *Tx) { _, _ = tx.LastTurns("c0", 3), tx.LastBytes("c0", 1000) },
	"turn":       func(tx *Tx) { _, _ = tx.Turn("c0", "5"), tx.Turn("c0", "unknown") },
	"unfinished": func(tx *Tx) { tx.Unfinished() },
	"history":    func(tx *Tx) { tx.History("c0", 0, 5, 1<<20) },
	"overdue":    func(tx *Tx) { tx.Overdue(time.Now().Add(-time.Hour), 5) },
	"receipts": func(tx *Tx) {
		tx.Skip("c0", 4)
		tx.Settle("c0", 4)
		tx.Drop("c0", 4)
		tx.Decide("c0", 4)
		tx.Written("c0", 4)
	},
	"write": func(tx *Tx) {
		head := tx.Head("c1")
		head.Seq++
		e := Entry{Type: Turn, ID: "new", Seq: head.Seq, LastSeq: head.Seq, Subject: "ann", Cause: "done", At: time.Now()}
		tx.Write(&Change{Head: head, Chunk: Chunk{head.Seq, head.Seq, frame("")}, Entry: e, Title: new("")})
	},
	"post":        func(tx *Tx) { _, _, _ = tx.Posted([]byte("key")), tx.Held("c0"), tx.Reserve(1) },
	"message":     func(tx *Tx) { _, _ = tx.Message("c0", 4), tx.Undecided("c0", 0) },
	"backlog":     func(tx *Tx) { tx.Backlog() },
	"schedules":   func(tx *Tx) { _, _, _ = tx.Schedules("c0"), tx.Schedule("c0", "s"), tx.DuePrompt("c0") },
	"all due":     func(tx *Tx) { tx.AllSchedules("", "", 1, 1<<20) },
	"count":       func(tx *Tx) { tx.CountSchedules("c0") },
	"list":        func(tx *Tx) { tx.Conversations(Filter{}, 2) },
	"list later":  func(tx *Tx) { tx.Conversations(Filter{Before: 2}, 2) },
	"list owned":  func(tx *Tx) { tx.Conversations(Filter{Owner: "ann"}, 1) },
	"list spoke":  func(tx *Tx) { tx.Conversations(Filter{Subject: "ann"}, 2) },
	"list none":   func(tx *Tx) { tx.Conversations(Filter{Subject: "nobody"}, 2) },
	"list live":   func(tx *Tx) { tx.Conversations(Filter{Among: map[string]time.Time{"c0": {}}}, 2) },
	"spent":       func(tx *Tx) { tx.Spent("ann") },
	"usage":       func(tx *Tx) { tx.Sums("subject", "", time.Time{}, time.Now(), nil, 1) },
	"day's usage": func(tx *Tx) { tx.Sums("model", "", time.Now(), time.Now(), nil, 1) },
	"revoke":      func(tx *Tx) { tx.Revoke("bob", 2) },
	"trim":        func(tx *Tx) { _, _ = tx.trimLargest(1), tx.trimOlder(time.Hour) },
	"expire":      func(tx *Tx) { tx.dropOldest("c1", math.MaxInt64, 3) },
}

// A query that walks an index reads a page or two more of a store that is a hundred times as large. One that scans reads hundreds.
func TestNoQueryScansWhatItDoesNotReturn(t *testing.T) {
	withoutRace(t)
	pagesRead := func(padding int) map[string]int {
		r := start(t)
		r.fill(3, 10)
		r.change(func(tx *Tx) {
			const numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1) "
			for _, insert := range []string{
				"conversations (id, epoch, created_at, updated_at, bytes, owner) SELECT 'p' || i, '', 9, 9, 1, 'ann' FROM n",
				"speakers SELECT 'p' || i, 'ann', 9 FROM n",
				"frames SELECT 'c0', 100 + i, 100 + i, 100, 100, 0, x'' FROM n",
				"entries SELECT 'c0', 'turn', 'p' || i, 100 + 2 * i, 101 + 2 * i, 9e15, 0, 0, '', '', '', '', '', '', 0, 0, 0, 0, 0, 0, 0, '', '', '' FROM n",
				"schedules SELECT 'p' || i, 's', 'ann', '2000-01-01T00:00:00Z', 9, 9, 0, 0, 'UTC', '@daily', 'text', '' FROM n",
				"posts SELECT randomblob(16), randomblob(16), 9e15 FROM n",
				"usage SELECT 'p' || i, '2000-01-01', '', 1, 0, 0, 0, 0, 0 FROM n",
			} {
				tx.exec(numbers+"INSERT INTO "+insert, padding)
			}
		})
		pages := map[string]int{}
		for name, use := range uses {
			touched := func() (pages int) {
				r.must(r.conn.Raw(func(conn any) error {
					hits, _, _ := conn.(sqlite.DBStatus).Status(sqlite.DBStatusCacheHit, true)
					misses, _, err := conn.(sqlite.DBStatus).Status(sqlite.DBStatusCacheMiss, true)
					pages = hits + misses
					return err
				}))
				return pages
			}
			touched()
			undo := fmt.Errorf("undo")
			r.equal(name, r.atomicallyLocked(func(tx *Tx) error {
				use(tx)
				return undo
			}), undo)
			pages[name] = touched()
		}
		return pages
	}
	small, large := pagesRead(100), pagesRead(10_000)
	for name := range uses {
		if small[name] == 0 || large[name] > 2*small[name]+4 {
			t.Errorf("%s reads %d pages of a small store, and %d of a large one", name, small[name], large[name])
		}
	}
}
