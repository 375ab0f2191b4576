package conversation

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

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
	running, waiting, other := c.plain(), c.plain(), c.rig.chat(t).full()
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

// stall opens a full-stream socket that reads nothing.
func (c *chat) stall() *websocket.Conn {
	c.t.Helper()
	ws, err := harness.DialRaw(c.t.Context(), c.target("stream=full"))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = ws.CloseNow() })
	return ws
}

func TestStalledSocketDelaysNobodyAndIsClosed(t *testing.T) {
	t.Parallel()
	const lines = 64 // twice a socket's queue, which leaves room for the kernel's buffers
	g, c := start(t, demo.Options{}, nil)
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
	stalled, healthy := c.stall(), c.full()
	awaitSockets(t, g, 2)
	healthy.begin("flood")

	last, err := 0, error(nil)
	for range lines {
		healthy.await("delta")
		read <- struct{}{}
	}
	healthy.ends("ok", "Done.")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for {
		var frame struct{ Seq int }
		if err = wsjson.Read(ctx, stalled, &frame); err != nil {
			break
		}
		if frame.Seq > last+1 {
			t.Fatalf("seq %d follows %d", frame.Seq, last)
		}
		last = frame.Seq
	}
	if websocket.CloseStatus(err) != tooSlow {
		t.Errorf("the stalled socket ended with %v, want %d", err, tooSlow)
	}
	awaitSockets(t, g, 1)
	want(t, "slow closes", g.Metric(`ttygate_socket_closes_total{reason="slow"}`), 1)

	// The turn is larger than a log, so its start is gone.
	resumed := c.full(healthy.after(1))
	resumed.Expect("gap")
	rest := resumed.await("result")
	wantRising(t, rest, rest[0].Seq)
}

func TestMemoryIsBoundedWith100StalledSockets(t *testing.T) {
	t.Parallel()
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	// Each conversation gets 7 MiB, just too little to overflow one queue.
	const sockets, lines = 100, 28
	conversations, maxBuffer := 20, 64<<20
	if race { // which is many times slower and larger
		conversations, maxBuffer = 5, 12<<20
	}
	g, first := start(t, demo.Options{}, settings{"TTY_MAX_BUFFER": fmt.Sprint(maxBuffer)})

	var owners []*socket
	for range conversations {
		c := first.rig.chat(t)
		c.on("flood", func(turn *demo.Turn) {
			first.pause(turn.Context())
			for range lines {
				turn.Raw(longLine)
			}
			turn.Finish("Done.")
		})
		for range sockets / conversations {
			c.stall()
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
	if buffered > float64(maxBuffer+lineBytes) || buffered < float64(maxBuffer/2) {
		t.Errorf("ttygate_buffer_bytes peaked at %.0f, want it near %d and at most a line over", buffered, maxBuffer)
	}
	// Go lets garbage double the heap. The rest is for the program, its sockets and its lines in flight.
	if maxResident := 2*maxBuffer + 64<<20; !race && resident > float64(maxResident) {
		t.Errorf("the resident set peaked at %.0f, want at most %d", resident, maxResident)
	}
}
