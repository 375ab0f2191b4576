package world

import (
	"bytes"
	"encoding/json"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/transcript"
)

type object = map[string]any

// A frame is one that a client got.
type frame struct {
	Type, ID, Text, Status, Reply, Epoch, Command string
	Seq, From                                     uint64
	At                                            time.Time
	Ask                                           struct{ InteractionID, Status string }

	raw    string
	got    time.Time
	proven bool // the client showed at once that it had it
}

// The states of the path to a client.
const (
	healthy = iota
	stalled // it takes no bytes for now
	mute    // frames arrive, but nothing comes back
	dark    // a proxy takes the bytes, and loses them
)

// A client is a session with the part of a socket that matters to it: it takes frames, and answers the ping behind them.
type client struct {
	bridge.AttachRequest
	world    *world
	session  *bridge.Session
	opened   time.Time
	frames   list[frame]
	cutAfter int // its path goes dark behind so many frames, unless that is 0

	path    atomic.Int32
	written atomic.Uint64
	wake    chan struct{}
	leave   chan struct{}
	left    chan struct{}
}

// attach adds a plain client of alice's to the room.
func (w *world) attach() *client { return w.attachAs(bridge.AttachRequest{}) }

// attachAs has the same defaults.
func (w *world) attachAs(a bridge.AttachRequest) *client { return w.attachUntil(a, 0) }

func (w *world) attachUntil(a bridge.AttachRequest, cutAfter int) *client {
	w.Helper()
	if a.Conversation == "" {
		a.Conversation = room
	}
	if a.Subject == "" {
		a.Subject = "alice"
	}
	session, err := w.Hub.Open(a)
	w.must(err)
	c := &client{
		AttachRequest: a, world: w, session: session, opened: time.Now(), cutAfter: cutAfter,
		wake: make(chan struct{}, 1), leave: make(chan struct{}), left: make(chan struct{}),
	}
	w.clients = append(w.clients, c)
	session.Start(c, a)
	go c.readLoop()
	synctest.Wait()
	return c
}

// Flush implements bridge.Sink, as do the next two.
func (c *client) Flush() { c.FlushLater() }

func (c *client) FlushLater() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *client) Evict(bridge.Eviction) {}

var asLines = &transcript.Framing{Header: func(dst []byte, _ int) []byte { return dst }, Trailer: []byte("\n")}

func (c *client) readLoop() {
	defer close(c.left)
	var partial []byte
	buffer := make([]byte, 0, 1<<10) // so small that some frames take several writes
	for {
		select {
		case <-c.leave:
			return
		case <-c.wake:
		}
		for more := true; more && c.path.Load() != stalled; {
			batch, path := c.session.Reader().Take(buffer, asLines), c.path.Load()
			c.written.Store(batch.Mark)
			if more = batch.More; path == dark {
				continue
			}
			if partial = append(partial, batch.Bytes...); batch.MidFrame {
				continue
			}
			c.receive(partial, batch.Mark)
			partial = partial[:0]
		}
	}
}

// receive takes whole frames, and answers the ping behind them if it can.
func (c *client) receive(lines []byte, mark uint64) {
	var frames []frame
	for line := range bytes.Lines(lines) {
		f := frame{raw: string(line), got: time.Now()}
		if err := json.Unmarshal(line, &f); err != nil {
			c.world.Errorf("the frame %.300q: %v", line, err)
		}
		if frames = append(frames, f); c.cutAfter > 0 && len(c.frames.all())+len(frames) == c.cutAfter {
			c.path.Store(dark)
			break
		}
	}
	answers := c.path.Load() <= stalled
	for _, f := range frames {
		f.proven = answers
		c.frames.add(f)
	}
	if answers {
		c.session.Reader().Proven(mark)
	}
}

// set changes the path. One that has lost something never recovers.
func (c *client) set(path int32) *client {
	if before := c.path.Load(); before <= stalled || path > before {
		c.path.Store(path)
	}
	c.FlushLater()
	synctest.Wait()
	return c
}

// send reports whether the gateway got the frame and took it.
func (c *client) send(f object) bool {
	if c.path.Load() > stalled || c.gone() {
		return false
	}
	message := c.world.Spool.New(c.Holder)
	defer message.Close()
	c.world.must(json.NewEncoder(message).Encode(f))
	defer synctest.Wait()
	return c.session.Handle(message, c.written.Load()).Refusal == nil
}

// say sends an input, and returns the reply if that comes within 10 s.
func (c *client) say(text string) string {
	c.world.Helper()
	before := len(c.of("result"))
	c.send(object{"type": "input", "text": text})
	for range 1000 {
		if results := c.of("result"); len(results) > before {
			return results[before].Reply
		}
		time.Sleep(10 * time.Millisecond)
	}
	c.world.Errorf("%q got no result", text)
	return ""
}

func (c *client) gone() bool {
	select {
	case <-c.leave:
		return true
	default:
		return false
	}
}

// drop resets the connection. It may be called twice.
func (c *client) drop() {
	if !c.gone() {
		close(c.leave)
		<-c.left
		c.session.Close()
		synctest.Wait()
	}
}

func (c *client) of(kind string) (frames []frame) {
	synctest.Wait()
	for _, f := range c.frames.all() {
		if f.Type == kind {
			frames = append(frames, f)
		}
	}
	return frames
}

func (c *client) messages() (texts []string) {
	for _, f := range c.of("message") {
		texts = append(texts, f.Text)
	}
	return texts
}

func (c *client) wantMessages(texts ...string) {
	c.world.Helper()
	c.world.equal("messages", c.messages(), texts)
}
