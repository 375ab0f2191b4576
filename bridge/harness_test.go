package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A mailbox records the replies that were held.
type mailbox struct {
	mu   sync.Mutex
	held []schedule.Message
}

func (*mailbox) Attached(string)                      {}
func (*mailbox) AwaitHistory(context.Context, string) {}

func (m *mailbox) HoldReply(_, id, text string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = append(m.held, schedule.Message{ID: id, Text: text})
	return nil
}

// newHub returns a running hub. With no agent, nothing in it touches the network, so it can run under synctest.
func newHub(t *testing.T, agent *demo.Agent, maxBuffer int64) *Hub {
	m := metrics.New("test")
	config := operator.Config{Metrics: m, Registry: t.TempDir()}
	if agent != nil {
		config.URL, _ = operator.ParseURL(agent.URL(), false)
	}
	client := operator.New(config)
	h := NewHub(Config{
		Agent: client, Mailbox: new(mailbox), Spool: NewSpool(t.TempDir(), MaxSpoolBytes, m), Metrics: m,
		AbandonAfter: time.Hour, MaxTurns: 8, MaxBuffer: maxBuffer,
	})
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		client.Close()
	})
	return h
}

type frame struct {
	Type, ID, Text, Reply, Content, Status, Epoch, Error string
	Seq, Probe                                           uint64
	Ask                                                  struct{ InteractionID, Status string }
}

// A client is a session with no network behind it. It reads only when a test tells it to.
type client struct {
	*Session
	t       *testing.T
	partial []byte
	offset  int64

	mu   sync.Mutex
	shed int
}

func attach(t *testing.T, h *Hub, a Attachment) *client {
	c := &client{t: t}
	h.Attach(c, a, func(s *Session) { c.Session = s })
	return c
}

func (*client) Flush()      {}
func (*client) FlushLater() {}

func (c *client) Shed(bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shed++
}

func (c *client) wasShed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shed > 0
}

func (c *client) leave() {
	c.Detach()
	c.Release(c.offset)
}

func (c *client) say(format string, args ...any) {
	message := c.conversation.hub.config.Spool.New()
	defer message.Close()
	fmt.Fprintf(message, format, args...)
	c.Handle(message)
}

var testFraming = &Framing{
	Header: func(dst []byte, _ int) []byte { return append(dst, '\n') },
	Probe:  func(dst []byte, probe uint64) []byte { return fmt.Appendf(dst, "\n{\"probe\":%d}", probe) },
}

// read returns what is queued. It takes it in small pieces, to cut frames everywhere.
func (c *client) read() (frames []frame) {
	for more := true; more; {
		var piece []byte
		piece, more, _ = c.Take(make([]byte, 0, 97), c.offset, testFraming)
		c.offset += int64(len(piece))
		c.partial = append(c.partial, piece...)
	}
	for line := range bytes.Lines(bytes.TrimPrefix(c.partial, []byte("\n"))) {
		var f frame
		if err := json.Unmarshal(line, &f); err != nil {
			c.t.Fatalf("%.200q: %v", line, err)
		}
		frames = append(frames, f)
	}
	c.partial = nil
	return frames
}

func types(frames []frame) (list string) {
	for _, f := range frames {
		list += f.Type + " "
	}
	return strings.Join(strings.Fields(list), " ")
}

// requireEmpty checks that, with every socket gone and the hour over, nothing is left.
func requireEmpty(t *testing.T, h *Hub) {
	t.Helper()
	h.each(func(c *conversation) { c.expireLocked(time.Now().Add(2 * keepFinished)) })
	if left, used, spooled := len(h.all()), h.memory.used.Load(), h.config.Spool.Used(); left != 0 || used != 0 || spooled != 0 {
		t.Errorf("left over: %d conversations, %d bytes of memory, %d of spool", left, used, spooled)
	}
}
