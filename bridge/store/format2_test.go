package store

import (
	"compress/gzip"
	"io"
	"os"
	"testing"
)

// unpack puts files from testdata into the data folder.
func (r *rig) unpack(folder string, names ...string) {
	for _, name := range names {
		packed, err := os.Open("testdata/" + folder + "/" + name + ".gz")
		r.must(err)
		defer packed.Close()
		file, err := gzip.NewReader(packed)
		r.must(err)
		data, err := io.ReadAll(file)
		r.must(err)
		r.put(name, data)
	}
}

// A gateway of format 2 left these files when it was killed, with rows in its journal. Such stores are on
// users' disks, so never replace the files: every later release must pass this test.
func TestStoreOfFormat2Opens(t *testing.T) {
	r := newRig(t)
	r.unpack("format2", File, File+"-wal", format1File)
	r.must(r.open())
	r.change(func(tx *Tx) {
		var entries []any
		page, _ := tx.History("room", 0, 10, 1<<20)
		for _, e := range page {
			entries = append(entries, []any{e.Type, e.ID, e.Subject, e.Status, e.Text, e.Reply, e.Owed})
		}
		r.equal("history", entries, "[[turn t1 token ok echo hello hello false] [message m1   held  true] [turn t2 token running slow  false]]")
		r.mentions(string(tx.Chunk("room", page[0].LastSeq).Lines), `{"type":"result","status":"ok","reply":"hello","id":"t1"`)
		r.equal("debts", tx.Debts("room"), []Debt{{Seq: page[1].Seq}})
		r.equal("unfinished", len(tx.Unfinished()), 1)
		c := tx.Conversations(Filter{Subject: "token"}, 10)
		r.equal("conversations", []any{len(c), c[0].Title, c[0].Owner, c[0].Turns}, "[1 Plans ann 2]")
		r.equal("a deleted one", []any{tx.Exists("gone"), tx.Head("gone").Reset}, "[false true]")
		s := tx.Schedules("room")[0]
		r.equal("schedule", []any{s.Cron, s.Timezone, s.Prompt}, "[@yearly Asia/Tokyo check]")
		r.equal("caps", tx.Caps(), "map[ann:5]")
		r.equal("revoked", tx.Revocations()["bob"] > 0, true)
	})
	r.equal("usage", r.query("SELECT subject || ' ' || turns FROM usage"), "token 2")
	r.equal("posts and events", r.query("SELECT count(*) FROM posts UNION ALL SELECT count(*) FROM events"), "1 2")
	r.equal("logs", r.logs.String(), "")

	// A new store must be laid out as that one is, or the format needs a new number and a migration.
	const layout = `SELECT concat_ws(':', s.name, c.name, c.type) FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c ORDER BY s.name, c.cid`
	r.equal("layout", start(t).query(layout), r.query(layout))
}
