package store

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// fill uses every table.
func (r *rig) fill(conversations, rounds int) {
	r.t.Helper()
	for range rounds {
		for i := range conversations {
			id := fmt.Sprint("c", i)
			r.turn(id, false, "question", r.noise(300), "answer")
			r.settle(id, r.message(id, "news"))
		}
	}
	r.message("c0", "held")
	r.change(func(tx *Tx) {
		tx.SaveSchedule(&Schedule{Conversation: "c0", ID: "s", Subject: "ann", Text: "soon", Due: 1})
		tx.RememberPost([]byte("key"), []byte("digest"), r.at)
		tx.SetBookmark("job", "{}")
		tx.SetCap("ann", new(5.0))
		tx.Revoke("bob", 1)
		tx.Label("c0", new("title"), new("ann"))
		tx.Write(&Change{Event: Event{ID: "e", Body: "{}"}})
	})
}

func TestUnreadableFileIsNamedAndLeftAlone(t *testing.T) {
	r := start(t)
	r.fill(2, 20)
	r.close()
	whole := r.bytesOf(File)
	for name, data := range map[string][]byte{
		"empty": {}, "one byte": whole[:1], "header": whole[:100], "one page": whole[:pageBytes], "half": whole[:len(whole)/2],
		"all but a page": whole[:len(whole)-pageBytes], "text": bytes.Repeat([]byte("401 Unauthorized\n"), 1000),
		"zeros": make([]byte, len(whole)), "schema": bytes.Replace(whole, []byte("CREATE TABLE"), []byte("CREATE TABLF"), 1),
	} {
		r.put(File, data)
		r.mentions(fmt.Sprint(name, ": ", r.open()), r.file(File), "is damaged", "restore it", "move it away")
		r.equal(name+" is unchanged", bytes.Equal(r.bytesOf(File), data), true)
	}
	r.must(os.Remove(r.file(File)))
	r.must(r.open())
}

func TestDamagedChunkHarmsNoOther(t *testing.T) {
	for _, damage := range []string{"data = x'00'", "crc = crc + 1", "crc = -1", "seq = 0", "seq = -1", "seq = 99"} {
		r := start(t)
		r.turn("a", false, "in", "middle", "out")
		r.change(func(tx *Tx) { tx.exec("UPDATE frames SET " + damage + " WHERE seq = 2") })
		r.equal(damage, read(r, func(tx *Tx) Chunk { return tx.Chunk("a", 2) }), Chunk{First: 2, Last: 2})
		r.equal("the others", r.lines("a", 1)+r.lines("a", 3), string(frame("in"))+string(frame("out")))
		r.mentions(r.logs.String(), r.file(File), "is damaged")
	}
}

func TestDamagedRowOfTheJournalHarmsNoOther(t *testing.T) {
	r := start(t)
	r.turn("b", false, "in", "out")
	r.turn("a", false, "in", "out")
	r.turn("b", false, "in", "out")
	(&Tx{store: r.Store}).exec("UPDATE journal SET steps = 'x' WHERE conversation = 'a' AND cause != ''")
	r.equal("the other conversation", r.ids("b"), "1 3")
	r.equal("left in the journal", r.query("SELECT count(*) FROM journal"), 0)
	r.mentions(r.logs.String(), "is damaged")
}

// SQLite refuses to commit a transaction that has met a damaged page, so one such change must not be tried with all others.
func TestDamagedPageHarmsOnlyWhatIsOnIt(t *testing.T) {
	r := start(t)
	root := read(r, func(tx *Tx) int64 { return tx.number("SELECT rootpage FROM sqlite_schema WHERE name = 'events'") })
	r.close()
	data := r.bytesOf(File)
	clear(data[(root-1)*pageBytes:][:pageBytes])
	r.put(File, data)
	r.must(r.open())

	seq := r.message("a", "news")
	r.must(r.Write(&Change{Event: Event{ID: "e", Body: "{}"}}))
	r.Later(func(tx *Tx) { tx.DeleteEvent("e") })
	r.settle("a", seq)
	r.turn("a", false, "in", "out")
	r.equal("entries", r.ids("a"), "1 2")
	r.equal("owed", r.query("SELECT id FROM entries WHERE owed"), "")
	r.mentions(r.logs.String(), r.file(File), "is damaged")
}

// Whatever is flipped, the store opens or names its file, and nothing panics, hangs or shows a changed frame.
func TestFlippedBitsNeverPanic(t *testing.T) {
	eachSeed(t, func(r *rig) {
		r.must(r.open())
		r.fill(3, 10)
		r.close()
		whole := r.bytesOf(File)
		r.config.MaxHistory, r.config.Keep = 20_000, time.Hour
		for range 20 {
			data := bytes.Clone(whole)
			for range 1 + r.random.IntN(200) {
				data[r.random.IntN(len(data))] ^= 1 << r.random.IntN(8)
			}
			if r.random.IntN(4) > 0 { // or it would seldom open
				copy(data, whole[:bytes.LastIndex(whole, []byte("CREATE "))/pageBytes*pageBytes+pageBytes])
			}
			r.close()
			discard(r.file(File))
			r.put(File, data)
			if err := r.open(); err != nil {
				r.mentions(err, r.file(File))
				continue
			}
			for seq := range uint64(45) {
				k, _ := Read(r.Store, func(tx *Tx) Chunk { return tx.Chunk("c1", seq) })
				if k.Lines != nil && !strings.HasPrefix(string(k.Lines), `{"text":"`) {
					t.Errorf("frame %d = %q", seq, k.Lines)
				}
			}
			for _, use := range uses {
				_ = r.Update(func(tx *Tx) error { // it may fail
					use(tx)
					return nil
				})
			}
			r.tendAll()
			_, _ = r.Erase("c0"), r.Purge()
		}
	})
}
