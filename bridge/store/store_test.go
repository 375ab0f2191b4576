package store

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a store that does its housekeeping only when told to.
type rig struct {
	*Store
	t      *testing.T
	config Config
	logs   bytes.Buffer
	heads  map[string]*Head
	random *rand.Rand
	at     time.Time // of new entries
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, random: rand.New(rand.NewPCG(1, 2)), at: time.Now()}
	r.config = Config{
		Dir: t.TempDir(), MaxHistory: 1 << 30, Log: zerolog.New(&r.logs), Metrics: metrics.New(""),
		Frame: func(e *Entry) []byte { return frame(e.Text) },
	}
	t.Cleanup(r.close)
	return r
}

func start(t *testing.T) *rig {
	r := newRig(t)
	r.must(r.open())
	return r
}

func (r *rig) open() (err error) {
	r.close()
	r.heads = map[string]*Head{}
	r.Store, err = Open(r.config)
	return err
}

func (r *rig) close() {
	if r.Store != nil {
		_ = r.Close() // some tests damage the file
		r.Store = nil
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("%s = %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) mentions(text any, wants ...string) {
	r.t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(text), want) {
			r.t.Errorf("%q lacks %q", text, want)
		}
	}
}

func (r *rig) file(name string) string { return filepath.Join(r.config.Dir, name) }

func (r *rig) bytesOf(name string) []byte {
	data, err := os.ReadFile(r.file(name))
	r.must(err)
	return data
}

func (r *rig) put(name string, data []byte) { r.must(os.WriteFile(r.file(name), data, 0o600)) }

// files returns what the folder holds, but for the reserve.
func (r *rig) files() map[string][]byte {
	list, err := os.ReadDir(r.config.Dir)
	r.must(err)
	files := map[string][]byte{}
	for _, file := range list {
		if name := file.Name(); name != File+"-reserve" {
			files[name] = r.bytesOf(name)
		}
	}
	return files
}

func read[T any](r *rig, query func(*Tx) T) T {
	r.t.Helper()
	found, err := Read(r.Store, query)
	r.must(err)
	return found
}

func (r *rig) change(change func(*Tx)) {
	r.t.Helper()
	r.must(r.Update(func(tx *Tx) error {
		change(tx)
		return nil
	}))
}

func (r *rig) query(query string, args ...any) string {
	r.t.Helper()
	return strings.Join(read(r, func(tx *Tx) []string { return column[string](tx, query, args...) }), " ")
}

func (r *rig) tendAll() {
	for more := true; more; {
		more = r.tend()
	}
}

// noise is text that does not compress.
func (r *rig) noise(size int) string {
	data := make([]byte, size/2)
	for i := range data {
		data[i] = byte(r.random.Uint32())
	}
	return hex.EncodeToString(data)
}

func frame(text string) []byte { return fmt.Appendf(nil, "{\"text\":%q}\n", text) }

// next returns the change that adds a frame.
func (r *rig) next(conversation, text string) *Change {
	if r.heads[conversation] == nil {
		r.heads[conversation] = new(read(r, func(tx *Tx) Head { return tx.Head(conversation) }))
	}
	head := r.heads[conversation]
	head.Seq++
	return &Change{Head: *head, Chunk: Chunk{head.Seq, head.Seq, frame(text)}}
}

// turn stores an input, a chunk for each further text but the last, and that as the result. Its id is its first seq.
func (r *rig) turn(conversation string, owed bool, texts ...string) (last uint64) {
	r.t.Helper()
	var e Entry
	for i, text := range texts {
		c := r.next(conversation, text)
		switch last = c.Head.Seq; i {
		case 0:
			e = Entry{Type: Turn, ID: fmt.Sprint(last), Seq: last, At: r.at, Owed: owed, Subject: "ann", Status: "running", Text: text}
			c.Entry, c.Title = e, new(fmt.Sprintf("%.80s", text))
		case len(texts) - 1:
			e.LastSeq, e.Status, e.Cause, e.Text, e.Reply, e.Usage = last, "ok", "done", "", text, Usage{Input: 3, CostUSD: 0.1}
			c.Entry = e
		}
		r.must(r.Write(c))
	}
	return last
}

func (r *rig) message(conversation, text string) uint64 {
	r.t.Helper()
	c := r.next(conversation, text)
	seq := c.Head.Seq
	c.Entry = Entry{Type: Message, ID: fmt.Sprint(seq), Seq: seq, LastSeq: seq, At: r.at, Owed: true, Text: text}
	r.change(func(tx *Tx) { tx.Write(c) })
	return seq
}

func (r *rig) settle(conversation string, seq uint64) {
	r.Later(func(tx *Tx) { tx.Settle(conversation, seq) })
}

func (r *rig) lines(conversation string, seq uint64) string {
	r.t.Helper()
	if k := read(r, func(tx *Tx) Chunk { return tx.Chunk(conversation, seq) }); k.First == seq {
		return string(k.Lines)
	}
	return ""
}

func (r *rig) ids(conversation string) string {
	r.t.Helper()
	return r.query("SELECT id FROM entries WHERE conversation = ? ORDER BY seq", conversation)
}

func TestSecondGatewayIsRefused(t *testing.T) {
	r := start(t)
	_, err := Open(r.config)
	r.mentions(err, "another gateway", "TTY_DATA_DIR")
}

func TestNewerFormatIsRefused(t *testing.T) {
	r := start(t)
	r.change(func(tx *Tx) { tx.exec("PRAGMA user_version = 3") })
	r.mentions(r.open(), r.file(File), "format 3", "upgrade")
}

func TestFolderMayHaveAnyName(t *testing.T) {
	r := newRig(t)
	r.config.Dir = r.file("a b?c#d%20é")
	r.must(os.Mkdir(r.config.Dir, 0o700))
	r.must(r.open())
	r.turn("a", false, "in", "out")
	r.must(r.open())
	r.equal("turns", r.ids("a"), 1)
	for name := range r.files() {
		info, err := os.Stat(r.file(name))
		r.must(err)
		r.equal("mode of "+name, info.Mode(), "-rw-------")
	}
}

func TestConversationsDoNotShareAnEpoch(t *testing.T) {
	r := start(t)
	epoch := func(conversation string) string {
		return read(r, func(tx *Tx) Head { return tx.Head(conversation) }).Epoch
	}
	unused := epoch("a")
	r.must(r.open())
	r.change(func(tx *Tx) { tx.Create("a") })
	r.equal("the epoch that a client saw before anything was stored", unused, epoch("a"))
	r.equal("shared", epoch("a") == epoch("b"), false)
}

func TestSkippedDebtIsStillATurn(t *testing.T) {
	r := start(t)
	seq := r.turn("a", true, "in", "out")
	r.change(func(tx *Tx) { tx.Skip("a", seq) })
	r.equal("debts", read(r, func(tx *Tx) []Debt { return tx.Debts("a") }), []Debt{{seq, "ann", true}})
	r.equal("found", read(r, func(tx *Tx) *Entry { return tx.Turn("a", "1") }) != nil, true)
}

func TestTenDimesAreADollar(t *testing.T) {
	r := start(t)
	for range 10 {
		r.turn("a", false, "in", "out")
	}
	r.equal("spent", read(r, func(tx *Tx) float64 { return tx.Spent("ann") }), 1)
}

func TestRestoredBackupIgnoresTheLogOfTheFileThatItReplaces(t *testing.T) {
	r := start(t)
	r.turn("a", false, "in", "out")
	var backup bytes.Buffer
	r.must(r.Backup(&backup, func(int64) {}))
	for range 200 {
		r.turn("a", false, "later", r.noise(3000))
	}
	epoch, log := r.heads["a"].Epoch, r.bytesOf(File+"-wal") // as a crash leaves it
	r.close()
	r.put(File, backup.Bytes())
	r.put(File+"-wal", log)
	r.must(r.open())
	r.equal("turns", r.ids("a"), 1)
	r.equal("integrity", r.query("PRAGMA integrity_check"), "ok")

	r.turn("a", false, "in", "out")
	restored, crashed := r.heads["a"].Epoch, r.files()
	r.equal("the epoch is kept", restored == epoch, false)
	r.close()
	for name, data := range crashed {
		r.put(name, data)
	}
	r.must(r.open())
	r.equal("turns after a crash", r.ids("a"), "1 3")
	r.equal("epoch after a crash", r.query("SELECT epoch FROM conversations"), restored)
}
