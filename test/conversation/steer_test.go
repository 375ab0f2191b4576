package conversation

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func steer(text string) object { return object{"type": "steer", "text": text} }

// settled reads until it has a steered frame and this many results, in any order.
func (s *socket) settled(results int) (status string, replies harness.Frames) {
	s.t.Helper()
	for status == "" || len(replies) < results {
		switch frame := s.Until("steered", "result", "error").Last(); frame.Type {
		case "steered":
			status = frame.Status
		case "result":
			replies = append(replies, frame)
		default:
			s.t.Fatalf("got %s", frame)
		}
	}
	return status, replies
}

// steerHeldTurn returns a socket whose steering waits in the agent's running turn.
func steerHeldTurn(c *chat) *socket {
	c.t.Helper()
	s := c.full()
	s.begin("hold")
	s.Send(steer("echo steered"))
	turn := c.firstTurn()
	harness.Eventually(c.t, "the steering to reach the agent", func() bool { return turn.Steered() == 1 })
	return s
}

func TestSteeringApplied(t *testing.T) {
	c := parallel(t)
	owner, s := c.plain(), c.full()
	owner.begin("slow")
	s.Send(steer("enough"))
	status, _ := s.settled(1)
	want(t, "status", status, "applied")
	frames := owner.await("result")
	want(t, "the plain socket's frames", frames.Types(), "result")
	wantWords(t, frames.Last().Reply, "You steered me: “enough”")
	s.carriesOn()
}

func TestSteeringRequeuedBecomesTheNextTurn(t *testing.T) {
	c := parallel(t)
	s := steerHeldTurn(c)
	c.release()
	status, results := s.settled(2)
	want(t, "status", status, "requeue")
	want(t, "replies", results[0].Reply+" "+results[1].Reply, "Released. steered")
	s.carriesOn()
	c.wantPlayed("hold", "echo steered", "echo next")
}

func TestSteeringDiscardedWithItsTurn(t *testing.T) {
	c := parallel(t)
	s := steerHeldTurn(c)
	s.Send(cancelFrame)
	status, results := s.settled(1)
	want(t, "statuses", status+" "+results[0].Status, "discarded aborted")
	s.carriesOn()
	c.wantPlayed("hold", "echo next")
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
