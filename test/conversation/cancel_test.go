package conversation

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestCancelCallsTheAgent(t *testing.T) {
	c := parallel(t)
	s := c.plain()
	s.Send(cancelFrame) // with nothing running
	s.quiet()
	s.begin("hold")
	s.Send(cancelFrame)
	s.Send(cancelFrame)
	s.ends("aborted")
	s.carriesOn()
	want(t, "calls to /cancel", c.called("cancel"), 1)
}

func TestCancelBeforeTheHeaders(t *testing.T) {
	var closed atomic.Bool
	c := parallel(t)
	c.intercept("turns", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		neverAnswer(w, r, agent)
		closed.Store(true)
	})
	s := c.plain()
	s.say("first")
	c.awaitCall("turns")
	s.Send(cancelFrame)
	want(t, "status", s.Expect("result").Status, "aborted")
	harness.Eventually(t, "the turn's connection to close", closed.Load)
	s.carriesOn()
}

func TestCancelThatTheAgentDoesNotHonour(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]interceptor{
		"501":     respond(http.StatusNotImplemented, `{"error":{"message":"No cancel."}}`),
		"ignored": respond(http.StatusAccepted, `{}`),
		"hang-up": hangUp,
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			c.intercept("cancel", serve)
			s := c.plain()
			s.begin("hold")
			s.Send(cancelFrame)
			s.ends("aborted")
			c.awaitAbort()
			s.carriesOn()
		})
	}
}

func TestCancelThatComesTooLateKeepsTheReply(t *testing.T) {
	c := parallel(t)
	c.intercept("cancel", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		c.release()
		w.WriteHeader(http.StatusAccepted)
	})
	s := c.plain()
	s.begin("hold")
	s.Send(cancelFrame)
	s.ends("ok", "Released.")
	s.carriesOn()
}

func TestCancelRacingTheFinish(t *testing.T) {
	c := parallel(t)
	s := c.plain()
	for round := range 30 {
		s.say("echo raced")
		if round%2 == 0 {
			s.await("step")
		}
		s.Send(cancelFrame)
		if result := s.await("result").Last(); result.Status != "aborted" && result.Reply != "raced" {
			t.Fatalf("round %d gave %s", round, result)
		}
		s.carriesOn()
	}
}

func TestLateCancelNeverHitsTheNextTurn(t *testing.T) {
	c := parallel(t)
	c.intercept("cancel", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if c.pause(r.Context()) {
			agent.ServeHTTP(w, r)
		}
	})
	s := c.plain()
	s.begin("slow")
	s.Send(cancelFrame)
	s.ends("aborted") // though /cancel has not answered
	s.say("echo unharmed")
	time.Sleep(200 * time.Millisecond) // time enough to do the wrong thing
	want(t, "turns sent before /cancel answered", c.called("turns"), 1)
	c.release()
	s.ends("ok", "unharmed")
}

func TestCancelOfAWaitingTurnSparesTheRunningOne(t *testing.T) {
	c := parallel(t)
	running, waiting, idle := c.plain(), c.plain(), c.plain()
	running.begin("hold")
	waiting.say("echo never")
	waiting.Send(cancelFrame)
	want(t, "status", waiting.Expect("result").Status, "aborted")
	idle.Send(cancelFrame)
	idle.quiet()
	c.release()
	running.ends("ok", "Released.")
	waiting.carriesOn()
	c.wantPlayed("hold", "echo next")
	want(t, "calls to /cancel", c.called("cancel"), 0)
}

func TestCancelOfTheRunningTurnSparesAWaitingOne(t *testing.T) {
	c := parallel(t)
	running, waiting := c.plain(), c.plain()
	running.begin("hold")
	waiting.say("echo spared")
	waiting.quiet()
	running.Send(cancelFrame)
	running.ends("aborted")
	waiting.ends("ok", "spared")
}

func TestCancelOfATurnWhoseSocketHasGone(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	gone := c.plain()
	gone.begin("hold")
	gone.Drop()
	awaitSockets(t, g, 0)
	s := c.plain()
	s.Send(cancelFrame)
	want(t, "status", c.audit()["status"], "aborted")
	s.carriesOn()
}

func awaitSockets(t *testing.T, g *harness.Gateway, n float64) {
	t.Helper()
	harness.Eventually(t, "sockets to close", func() bool { return g.Metric("ttygate_sockets") == n })
}

func TestCancelByID(t *testing.T) {
	c := parallel(t)
	first, second, viewer := c.full(), c.full(), c.full()
	first.Send(input("running", "hold"))
	second.await("delta")
	second.Send(input("waiting", "echo never"))
	second.refuses("not JSON") // so the input has been taken

	for _, id := range []string{"waiting", "running"} {
		viewer.Send(object{"type": "cancel", "id": id})
		for _, s := range []*socket{first, second, viewer} {
			want(t, "the result's id", s.ends("aborted").ID, id)
		}
	}
	viewer.Send(object{"type": "cancel", "id": "running"})
	viewer.carriesOn()
	c.wantPlayed("hold", "echo next")
}

func TestInterruptingByReconnecting(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"the old run ends": "old", "the old run asks a question": "old, asking"} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			c.on(text, func(turn *demo.Turn) {
				c.pause(turn.Context())
				turn.Say("Old narration.")
				turn.Tool("Bash", object{}, "Old output.")
				if text != "old" {
					turn.Ask("", demo.Question{Question: "Old question?", Options: []demo.Option{{Label: "Yes"}, {Label: "No"}}})
				}
				turn.Reply("Old reply.")
			})
			old := c.plain()
			old.begin(text)
			old.Drop()
			s := c.plain()
			s.say("echo new")
			s.quiet()
			c.release()
			frames := s.await("result")
			if len(frames)-len(frames.Of("message")) != 2 || frames.Last().Reply != "new" {
				t.Errorf("got %v, want only the new turn's step and result", frames)
			}
		})
	}
}

func TestAbandonedTurnIsCancelled(t *testing.T) {
	t.Parallel()
	for _, after := range []string{"0", "300ms"} {
		t.Run(after, func(t *testing.T) {
			t.Parallel()
			_, c := start(t, demo.Options{}, settings{"TTY_ABANDON_AFTER": after})
			owner, other := c.plain(), c.plain()
			owner.begin("hold")
			owner.Drop()
			time.Sleep(600 * time.Millisecond)
			want(t, "the turn's end, with a socket still attached", c.firstTurn().Context().Err(), nil)

			left := time.Now()
			other.Drop()
			c.awaitAbort()
			if wait, _ := time.ParseDuration(after); time.Since(left) < wait {
				t.Errorf("cancelled after only %s", time.Since(left))
			}
			want(t, "status", c.audit()["status"], "aborted")
			c.plain().carriesOn()
		})
	}
}
