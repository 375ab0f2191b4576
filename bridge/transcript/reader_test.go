package transcript

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/metrics"
)

var seeds = flag.Int("seeds", 8, "how many seeds each seeded test tries")

var counted = &Framing{
	Header:  func(dst []byte, size int) []byte { return binary.BigEndian.AppendUint32(dst, uint32(size)) },
	Trailer: []byte("\r\n"),
}

// A world is a transcript on a real store, and what its clients should get. It needs a fake clock.
type world struct {
	*Transcript
	t       *testing.T
	random  *rand.Rand
	frames  []string // by seq
	clients []*client
	running *store.Entry
	owed    map[uint64]bool
}

// A client reads only when it has been told of news, so a lost wake-up is a missing frame.
type client struct {
	*Reader
	news, follows bool
	err           error
	partial       []byte
	got           []string
	wants         []want
}

type want struct {
	frame string
	seq   uint64 // 0 for a line of its own
}

func (c *client) Flush()      { c.news = true }
func (c *client) FlushLater() { c.news = true }

func marked(mark string) View {
	return func(frame []byte, _ uint64, scratch []byte) (head, body, tail []byte) {
		return append(scratch, mark...), frame, nil
	}
}

func newWorld(t *testing.T, seed uint64, maxHistory, maxMemory int64) *world {
	m := metrics.New("")
	kept, err := store.Open(store.Config{Dir: t.TempDir(), MaxHistory: maxHistory, Log: zerolog.Nop(), Metrics: m})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { kept.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		kept.Close()
	})
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), frames: []string{""}, owed: map[uint64]bool{}}
	set := &Set{Store: kept, MaxMemory: maxMemory, AsMessage: marked("message "), Log: zerolog.Nop(), Metrics: m}
	if w.Transcript, _, err = set.Load("a"); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w *world) size() int {
	return w.random.IntN([]int{8, 8, 8, 100, 100, 2000, 2000, 150_000}[w.random.IntN(8)])
}

func (w *world) numbered(seq uint64) want {
	return want{fmt.Sprintf(`%s,"seq":%d}`, strings.TrimSuffix(w.frames[seq], "}"), seq), seq}
}

// line makes the next frame, and notes who should get it.
func (w *world) line() []byte {
	seq := uint64(len(w.frames))
	w.frames = append(w.frames, fmt.Sprintf(`{"n":%d,"text":"%s"}`, seq, strings.Repeat(fmt.Sprint(seq%10), w.size())))
	for _, c := range w.clients {
		if c.client.Full {
			c.wants = append(c.wants, w.numbered(seq))
		} else if c.follows && seq%3 != 0 {
			c.wants = append(c.wants, want{w.frames[seq], seq})
		}
	}
	return []byte(w.frames[seq] + "\n")
}

func skipThirds(frame []byte, seq uint64, _ []byte) (head, body, tail []byte) {
	if seq%3 == 0 {
		return nil, nil, nil
	}
	return nil, frame, nil
}

// advance begins a turn, adds to it, or ends it.
func (w *world) advance() {
	switch {
	case w.running == nil:
		change := &store.Change{Entry: store.Entry{Type: store.Turn, ID: fmt.Sprint(len(w.frames)), At: time.Now()}, Title: new("")}
		w.Commit(w.line(), change, nil)
		w.running = &change.Entry
	case w.random.IntN(5) > 0:
		w.Append(append(w.line(), w.line()...))
	default:
		w.running.Cause = "done"
		w.Commit(w.line(), &store.Change{Entry: *w.running}, nil)
		w.running = nil
	}
}

func (w *world) post() {
	line := w.line()
	seq := uint64(len(w.frames) - 1)
	if err := w.Post(line, &store.Entry{At: time.Now()}, func(*store.Tx) error { return nil }); err != nil {
		w.t.Fatal(err)
	}
	w.owed[seq] = true
	for _, c := range w.clients {
		if !c.client.Full {
			c.wants = append(c.wants, want{"message " + w.frames[seq], seq})
		}
	}
}

func (w *world) attach(full bool, hello string) *client {
	c := &client{wants: []want{{frame: hello}}}
	c.Reader = w.NewReader(Client{Sink: c, Settles: true, Full: full})
	start := Start{Resume: full, Epoch: w.Head().Epoch, After: w.random.Uint64N(uint64(len(w.frames)))}
	for _, d := range w.debts {
		if full && d.Seq <= start.After && !d.Skipped {
			start.After = d.Seq - 1 // so that it settles nothing
			break
		}
	}
	var from uint64
	c.Open(start, func(_ store.Head, first uint64) []byte {
		from = first
		return []byte(hello + "\n")
	})
	if full && from > start.After+1 {
		c.wants = append(c.wants, want{frame: Gap})
	}
	for seq := uint64(1); seq < uint64(len(w.frames)); seq++ {
		if seq >= from {
			c.wants = append(c.wants, w.numbered(seq))
		} else if w.owed[seq] {
			c.wants = append(c.wants, want{"message " + w.frames[seq], seq})
		}
	}
	w.clients = append(w.clients, c)
	return c
}

// direct does to a client what a session may.
func (w *world) direct(c *client) {
	head := uint64(len(w.frames) - 1)
	switch n := w.random.IntN(3); {
	case n == 0 || head == 0:
		own := []want{{frame: fmt.Sprint("own ", len(c.wants))}, {frame: strings.Repeat("!", 1+w.random.IntN(300))}}
		c.Send([]byte(own[0].frame + "\n" + own[1].frame + "\n"))
		c.wants = append(c.wants, own...)
	case n == 1:
		seq := 1 + w.random.Uint64N(head)
		c.Show(seq, seq, marked("again "))
		c.wants = append(c.wants, want{"again " + w.frames[seq], seq})
	case c.follows:
		c.Unfollow()
		c.follows = false
	case !c.client.Full:
		c.Follow(head+1, skipThirds)
		c.follows = true
	}
}

func (w *world) take(c *client, size int) {
	if !c.news || c.err != nil {
		return
	}
	// A socket's buffer may begin with pongs.
	buffer := make([]byte, w.random.IntN(size)*w.random.IntN(2), size)
	batch := c.Take(buffer, counted)
	if cap(batch.Bytes) != size {
		w.t.Fatalf("a buffer of %d bytes grew to %d", size, cap(batch.Bytes))
	}
	c.partial = append(c.partial, batch.Bytes[len(buffer):]...)
	for len(c.partial) >= 4 && len(c.partial) >= 6+int(binary.BigEndian.Uint32(c.partial)) {
		end := 4 + binary.BigEndian.Uint32(c.partial)
		if !bytes.HasPrefix(c.partial[end:], counted.Trailer) {
			w.t.Fatalf("frame %d has no trailer", len(c.got))
		}
		c.got, c.partial = append(c.got, string(c.partial[4:end])), c.partial[end+2:]
	}
	if batch.MidFrame != (len(c.partial) > 0) {
		w.t.Fatalf("MidFrame = %v, %d bytes into a frame", batch.MidFrame, len(c.partial))
	}
	c.news, c.err = batch.More, batch.Err
}

// check allows only frames that were trimmed to be missing, and on the full stream only behind a gap.
func (w *world) check(c *client) {
	first, _ := store.Read(w.set.Store, func(tx *store.Tx) uint64 { return tx.FirstSeq("a") })
	got, excused := c.got, false
	for _, want := range c.wants {
		for len(got) > 0 && got[0] == Gap && want.frame != Gap && c.client.Full && first > 1 {
			got, excused = got[1:], true
		}
		switch trimmed := want.seq > 0 && want.seq < first && !w.owed[want.seq]; {
		case len(got) > 0 && got[0] == want.frame:
			got, excused = got[1:], false
		case trimmed && errors.Is(c.err, ErrLost) && len(got) == 0:
			return
		case !trimmed || c.client.Full && !excused:
			w.t.Fatalf("frame %d: got %.60q, want %.60q (kept from %d, %v)", len(c.got)-len(got), got[:min(1, len(got))], want.frame, first, c.err)
		}
	}
	if len(got) > 0 || c.err != nil {
		w.t.Fatalf("got %d frames too many, and %v", len(got), c.err)
	}
}

func TestReadersGetExactlyTheirFrames(t *testing.T) {
	for seed := range uint64(*seeds) {
		maxHistory, maxMemory := []int64{1 << 30, 4000}[seed%2], []int64{1 << 30, 0, 200_000}[seed/2%3]
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, seed, maxHistory, maxMemory)
				w.attach(true, "hello")
				for range 400 {
					switch c, n := w.clients[w.random.IntN(len(w.clients))], w.random.IntN(100); {
					case n < 25:
						w.advance()
					case n < 28:
						w.post()
					case n < 30:
						w.attach(w.random.IntN(2) == 0, "hello")
					case n < 40:
						w.direct(c)
					case n < 44:
						w.Save()
						time.Sleep(time.Second) // the store trims
					default:
						w.take(c, 1+w.size())
					}
					w.Flush()
					synctest.Wait()
				}
				for _, c := range w.clients {
					for c.news && c.err == nil {
						w.take(c, 64<<10)
					}
					w.check(c)
					c.Close()
				}
				if w.Save(); !w.Release() || w.set.Memory() != 0 {
					t.Errorf("%d bytes are still counted", w.set.Memory())
				}
			})
		})
	}
}

func TestOnlyWhatPilesUpBehindHelloOverflows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 0, 1<<30, 1<<30)
		reads, stalls := w.attach(true, strings.Repeat("a model ", maxOwnBytes)), w.attach(true, "hello")
		w.advance()
		for range maxSpans {
			stalls.Send([]byte("an error\n"))
		}
		w.Flush()
		w.take(reads, 1<<20)
		w.check(reads)
		if w.take(stalls, 1<<20); !errors.Is(stalls.err, ErrOverflow) {
			t.Errorf("the stalled reader ended with %v", stalls.err)
		}
	})
}

func TestProgressIsSavedWithoutAFrameAndPastOtherTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 0, 1<<30, 1<<30)
		w.advance()
		w.running.Steps = 3
		w.Note(*w.running)
		w.Commit(nil, &store.Change{Entry: store.Entry{Type: store.Turn, ID: "waiting"}}, nil)
		if w.Save(); w.Turn(w.running.ID).Steps != 3 {
			t.Errorf("a crash would leave %+v", w.Turn(w.running.ID))
		}
	})
}
