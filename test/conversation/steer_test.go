package conversation

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func steer(text string) object { return object{"type": "steer", "text": text} }

// steering reads until it has so many steered frames and results, in any order.
func (s *socket) steering(steered, results int) (statuses string, frames harness.Frames) {
	s.t.Helper()
	for len(frames.Of("steered")) < steered || len(frames.Of("result")) < results {
		frame := s.Until("steered", "result", "error").Last()
		if frames = append(frames, frame); frame.Type == "error" {
			s.t.Fatalf("got %s", frame)
		} else if frame.Type == "steered" {
			statuses += " " + frame.Status
		}
	}
	return strings.TrimSpace(statuses), frames
}

// steerLate has the agent take no live input, and settle it when the chat is released.
func steerLate(c *chat, settlement string) {
	c.intercept("live-input", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		c.pause(r.Context())
		respond(http.StatusOK, settlement)(w, r, agent)
	})
}

const requeue = `{"status":"requeue","reason":"closed"}`

func TestSteeringApplied(t *testing.T) {
	c := parallel(t)
	owner, s := c.plain(), c.full()
	owner.begin("hold")
	s.Send(steer("turn left"))
	want(t, "status", s.await("steered").Last().Status, "applied")
	c.release()
	frames := owner.await("result")
	want(t, "the plain socket's frames", frames.Types(), "step result")
	wantWords(t, frames.Last().Reply, "You steered me: “turn left”")
	want(t, "later steered frames", len(s.await("result").Of("steered")), 0)
	s.quiet()
}

func TestSteeringThatNoRoundReadsIsUnread(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		script           func(turn *demo.Turn, wait func() string)
		statuses, status string
	}{
		"fails": {func(turn *demo.Turn, wait func() string) {
			turn.Say("Hm.")
			turn.Fail(wait())
		}, "applied unread", "error_provider"},
		"is cancelled": {func(turn *demo.Turn, wait func() string) {
			turn.ToolFunc("Bash", object{}, wait)
			turn.Cancel()
		}, "applied unread", "error_agent"},
		"fails in a round that had been asked for already": {func(turn *demo.Turn, wait func() string) {
			turn.Tool("Bash", object{}, "Done.")
			wait()
			turn.Raw(`{"kind":"append","delta":"Hm."}` + "\n")
			turn.Fail("Overloaded")
		}, "applied unread", "error_provider"},
		"fails after reading it": {func(turn *demo.Turn, wait func() string) {
			turn.ToolFunc("Bash", object{}, wait)
			turn.Say("Left it is.")
			turn.Fail("Overloaded")
		}, "applied", "error_provider"},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			c.on("go", func(turn *demo.Turn) {
				test.script(turn, func() string {
					turn.Frame(object{"kind": "status", "text": "Waiting."})
					c.pause(turn.Context())
					return "Done."
				})
			})
			s := c.full()
			s.say("go")
			s.await("status")
			s.Send(object{"type": "steer", "id": "s1", "text": "turn left"})
			first, _ := s.steering(1, 0)
			c.release()
			later, frames := s.steering(0, 1)
			want(t, "statuses", strings.TrimSpace(first+" "+later), test.statuses)
			want(t, "the result", frames.Last().Status, test.status)
			for _, frame := range frames.Of("steered") {
				want(t, "the second report", frame.ID+" "+frame.Text, "s1 turn left")
			}
			s.carriesOn()
		})
	}
}

func TestSteeringStraightAfterTheInputIsAppliedInOrder(t *testing.T) {
	c := parallel(t)
	asked := make(chan struct{})
	c.on("warm up", func(turn *demo.Turn) {
		<-asked // live input before this would spoil all of the turn's
		turn.Say("Wait. ")
		c.pause(turn.Context())
		turn.Reply("Released.")
	})
	s := c.full()
	s.say("warm up")
	for n := range 8 {
		s.Send(steer(fmt.Sprint(n)))
	}
	s.refuses(steer("one too many"), "unsettled")
	c.firstTurn()
	close(asked)
	statuses, _ := s.steering(8, 0)
	want(t, "statuses", statuses+" ", strings.Repeat("applied ", 8))
	c.release()
	s.ends("ok", "0 1 2 3 4 5 6 7")
}

func TestRequeuedSteeringIsTheNextTurnOnTheSameModel(t *testing.T) {
	t.Parallel()
	for name, settlement := range map[string]string{"closed": requeue, "inactive": `{"status":"unavailable","reason":"inactive"}`} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			steerLate(c, settlement)
			s, other := c.full(), c.plain()
			s.Send(object{"type": "input", "text": "hold", "model": demo.OtherModel, "effort": "high"})
			s.Send(steer("model"))
			c.awaitCall("live-input")
			other.say("echo waited")
			other.quiet()
			c.release()
			statuses, frames := s.steering(1, 3)
			want(t, "statuses", statuses, "requeue")
			requeued := frames.Of("result")[1]
			want(t, "its turn", frames.Of("steered")[0].Get("turn"), any(requeued.ID))
			wantWords(t, requeued.Reply, demo.OtherModel+", at high effort")
			c.wantPlayed("hold", "model", "echo waited")
		})
	}
}

func TestSteeringNeverOutlivesAStop(t *testing.T) {
	t.Parallel()
	for name, settlement := range map[string]string{"discarded": `{"status":"discarded","reason":"cancelled"}`, "requeued": requeue} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			steerLate(c, settlement)
			s := c.full()
			s.begin("hold")
			s.Send(steer("echo steered"))
			c.awaitCall("live-input")
			s.Send(cancelFrame)
			s.ends("aborted")
			c.release()
			want(t, "status", s.Expect("steered").Status, "discarded")
			s.carriesOn()
			c.wantPlayed("hold", "echo next")
		})
	}
}

func TestSteeringThatWasNotSurelyTakenIsNeverRetried(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		agent  interceptor
		status string
	}{
		"uncertain":   {respond(http.StatusOK, `{"status":"uncertain","reason":"delivery_uncertain"}`), "uncertain"},
		"hang-up":     {hangUp, "uncertain"},
		"unavailable": {respond(http.StatusOK, `{"status":"unavailable","reason":"full"}`), "unavailable"},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			c.intercept("live-input", test.agent)
			s := c.full()
			s.begin("hold")
			s.Send(steer("echo steered"))
			want(t, "status", s.await("steered").Last().Status, test.status)
			c.release()
			s.ends("ok")
			s.carriesOn()
			c.wantPlayed("hold", "echo next")
			want(t, "calls to /live-input", c.called("live-input"), 1)
		})
	}
}

func TestBadSteeringIsRefused(t *testing.T) {
	c := parallel(t)
	s := c.full()
	s.refuses(steer("too early"), "running")
	s.begin("hold")
	s.refuses(steer(" "), "text")
	s.refuses(steer(strings.Repeat("💬", 4001)), "8") // the agent counts UTF-16 units
	c.plain().refuses(steer("from a plain socket"))
	want(t, "calls to /live-input", c.called("live-input"), 0)
}
