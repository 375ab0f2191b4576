package conversation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const lineBytes = 256 << 10 // the longest that the agent sends

var longLine = `{"kind":"append","delta":"` + strings.Repeat("x", lineBytes-len(`{"kind":"append","delta":""}`+"\n")) + "\"}\n"

func TestNinthWaitingTurnIsRejected(t *testing.T) {
	c := parallel(t)
	c.plain().begin("hold")
	var waiting []*socket
	for n := range 8 {
		s := c.plain()
		s.say(fmt.Sprint("echo ", n))
		s.quiet()
		waiting = append(waiting, s)
	}
	ninth := c.plain()
	ninth.say("echo ninth")
	ninth.ends("rejected", "8", "waiting")
	c.release()
	for n, s := range waiting {
		s.ends("ok", fmt.Sprint(n))
	}
	ninth.carriesOn()
	want(t, "requests to the agent", c.called("turns"), 10)
}

func TestMaxTurns(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, settings{"TTY_MAX_TURNS": "1"})
	running, waiting, other := c.plain(), c.plain(), c.chat(t).full()
	running.begin("hold")
	waiting.say("echo waited") // a turn that waits is not running
	waiting.quiet()
	other.say("echo one too many")
	other.ends("rejected", "TTY_MAX_TURNS")
	want(t, "refusals", g.Metric(`ttygate_refusals_total{limit="turns"}`), 1)
	c.release()
	running.ends("ok")
	waiting.ends("ok", "waited")
	want(t, "/idle", admin(g, "/idle").Status, http.StatusOK)
	other.carriesOn()
}

// A rawSocket reads only when told to, and does not spend time on decoding.
type rawSocket struct {
	*websocket.Conn
	t   *testing.T
	seq int
}

func (c *chat) raw() *rawSocket {
	c.t.Helper()
	ws, err := harness.DialRaw(c.t.Context(), c.target("stream=full"))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = ws.CloseNow() })
	return &rawSocket{Conn: ws, t: c.t}
}

// readTo reads up to this seq, and checks that none is skipped.
func (s *rawSocket) readTo(seq int) error {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	for ; s.seq <= seq; s.seq++ {
		_, frame, err := s.Read(ctx)
		if err != nil {
			return err
		}
		if !bytes.Contains(frame, fmt.Appendf(nil, `"seq":%d`, s.seq)) {
			s.t.Fatalf("got %.200s, want seq %d", frame, s.seq)
		}
	}
	return nil
}

func TestStalledSocketDelaysNobodyAndCatchesUp(t *testing.T) {
	const (
		lines   = 64 // more than the kernel's buffers hold
		opening = 2  // the input and step frames
	)
	c := parallel(t)
	read := make(chan struct{}, lines)
	c.on("flood", func(turn *demo.Turn) {
		for range lines {
			turn.Raw(longLine)
			select { // the healthy socket sets the pace, so the turn ends only if that is not held up
			case <-read:
			case <-turn.Context().Done():
			}
		}
		turn.Finish("Done.")
	})
	stalled, healthy, owner := c.raw(), c.raw(), c.plain()
	want(t, "reading hello", errors.Join(stalled.readTo(0), healthy.readTo(0)), nil)
	owner.begin("flood")
	for line := range lines {
		if err := healthy.readTo(opening + line + 1); err != nil {
			t.Fatal(err)
		}
		read <- struct{}{}
	}
	owner.ends("ok", "Done.")

	want(t, "catching up", stalled.readTo(opening+lines), nil)
}
