package conversation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	lineBytes = 256 << 10 // the longest that the agent sends
	tooSlow   = 4408
)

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

func TestStalledSocketDelaysNobodyAndIsClosed(t *testing.T) {
	const (
		lines   = 64 // twice a socket's queue, which leaves room for the kernel's buffers
		opening = 2  // the input and step frames
	)
	c := parallel(t)
	read := make(chan struct{}, lines)
	c.on("flood", func(turn *demo.Turn) {
		for range lines {
			turn.Raw(longLine)
			select { // the healthy socket sets the pace, so it cannot overflow on a busy machine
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

	if err := stalled.readTo(opening + lines); websocket.CloseStatus(err) != tooSlow {
		t.Errorf("the stalled socket ended with %v, want %d", err, tooSlow)
	}
	c.full("after=0").Expect("gap") // the turn is larger than a log
}

func TestMemoryIsBoundedWith100StalledSockets(t *testing.T) {
	t.Parallel()
	race := harness.Race()
	// Each conversation gets 7 MiB, just too little to overflow one queue.
	const sockets = 100
	conversations, lines, maxBuffer := 20, 28, 64<<20
	if race { // which is many times slower and larger
		conversations, lines, maxBuffer = 4, 8, 4<<20
	}
	g, first := start(t, demo.Options{}, settings{"TTY_MAX_BUFFER": fmt.Sprint(maxBuffer), "TTY_TLS": "off"})

	// Unlike the demo agent, this one bears with a busy machine.
	flood := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_ = http.NewResponseController(w).Flush()
		first.pause(r.Context())
		for range lines {
			_, _ = io.WriteString(w, longLine)
		}
		_, _ = io.WriteString(w, `{"kind":"finish","finalText":"Done."}`+"\n")
	}
	var owners []*socket
	for range conversations {
		c := first.chat(t)
		c.intercept("turns", flood)
		for range sockets / conversations {
			c.raw()
		}
		owner := c.plain()
		owner.begin("flood")
		owners = append(owners, owner)
	}
	first.release()

	var buffered, resident float64
	harness.Eventually(t, "the flood to end", func() bool {
		page := string(admin(g, "/metrics").Body)
		value := func(series string) float64 {
			value, err := harness.MetricValue(page, series)
			want(t, "error", err, nil)
			return value
		}
		buffered, resident = max(buffered, value("ttygate_buffer_bytes")), max(resident, value("process_resident_memory_bytes"))
		return value("ttygate_running_turns") == 0
	})
	for _, owner := range owners {
		owner.ends("ok", "Done.")
	}
	t.Logf("peaks: %.1f MiB buffered, %.1f MiB resident", buffered/(1<<20), resident/(1<<20))
	// Besides the limit, each running turn has the line in hand: as a frame, and in its round's text.
	if buffered > float64(maxBuffer+conversations*2*lineBytes) || buffered < float64(maxBuffer/4) {
		t.Errorf("ttygate_buffer_bytes peaked at %.0f, want the flood to show, and at most the lines in hand over %d", buffered, maxBuffer)
	}
	// Go lets garbage double the heap. The rest is for the program, its sockets and its lines in flight.
	if maxResident := 2*maxBuffer + 64<<20; !race && resident > float64(maxResident) {
		t.Errorf("the resident set peaked at %.0f, want at most %d", resident, maxResident)
	}
}
