package conversation

import (
	"net/http"
	"sync/atomic"
	"testing"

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
	c := parallel(t)
	gone := c.plain()
	gone.begin("hold")
	gone.Drop()
	c.awaitSockets(0)
	s := c.plain()
	s.Send(cancelFrame)
	want(t, "status", c.audit()["status"], "aborted")
	s.carriesOn()
}

func TestCancelByID(t *testing.T) {
	c := parallel(t)
	first, second, viewer := c.full(), c.full(), c.full()
	first.Send(input("running", "hold"))
	second.await("delta")
	second.Send(input("waiting", "echo never"))
	second.sync()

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
			c.full() // which could answer, but is not the one who interrupts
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

func TestCancelSparesATurnWhoseSocketIsThere(t *testing.T) {
	c := parallel(t)
	asked, other := c.plain(), c.plain()
	asked.ask("ask", firstQuestion)
	other.Expect("message")
	other.Send(cancelFrame)
	other.quiet()
	asked.ask("1", "You chose: Staging.")
}

func TestClosingCancelsWhenAskedTo(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*socket){
		"running, closed":  func(s *socket) { s.begin("hold"); s.Close() },
		"running, dropped": func(s *socket) { s.begin("hold"); s.Drop() },
		"asking":           func(s *socket) { s.ask("ask", firstQuestion); s.Close() },
		"answered once":    func(s *socket) { s.ask("survey"); s.ask("1", secondQuestion); s.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			leave(c.plain("on_close=cancel"))
			want(t, "cause", c.audit()["cause"], "cancelled")
			c.awaitAbort()
			s := c.plain("on_close=cancel")
			s.quiet() // nothing is owed
			s.carriesOn()
		})
	}
}

func TestClosingCancelsOnlyThatSocketsTurn(t *testing.T) {
	c := parallel(t)
	running, waiting, idle := c.plain(), c.full("on_close=cancel"), c.plain("on_close=cancel")
	running.begin("hold")
	waiting.say("echo never")
	waiting.sync()
	waiting.Close()
	idle.Close()
	c.awaitSockets(1)
	c.release()
	want(t, "frames", running.await("result").Types(), "result")
	running.carriesOn()
	c.wantPlayed("hold", "echo next")
}

func TestReplyThatCrossesSuchACloseIsNotOwed(t *testing.T) {
	c := parallel(t)
	c.intercept("cancel", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		c.release()
		w.WriteHeader(http.StatusAccepted)
	})
	gone := c.plain("on_close=cancel")
	gone.begin("hold")
	gone.Drop()
	want(t, "status", c.audit()["status"], "ok")
	c.plain().quiet()
}

func TestTurnTimeout(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, settings{"TTY_TURN_TIMEOUT": "500ms", "TTY_OPERATOR_TOKEN": operatorToken})
	s, proxied := c.plain(), c.chat(t)
	s.say("hold")
	defer background(func() {
		_, _ = harness.Do(t.Context(), g.Client, http.MethodPost, g.URL("/gui/v1/turns"), operatorToken, object{"conversationId": proxied.id, "text": "hold"})
	})()
	want(t, "an HTTP turn's status", c.chat(t).post("hold").Status, http.StatusConflict)
	s.ends("aborted", "TTY_TURN_TIMEOUT")
	want(t, "cause", c.audit()["cause"], "timeout")
	want(t, "a proxied turn's cause", proxied.audit()["cause"], "timeout")
}
