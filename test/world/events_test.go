package world

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge"
)

// runTurns has a full-stream client run turns with the ids name-0 and so on, and checks that none waits for anything.
func (w *world) runTurns(name string, n int) {
	w.Helper()
	c, began := w.attachAs(bridge.AttachRequest{Full: true}), time.Now()
	defer c.drop()
	for i := range n {
		c.send(object{"type": "input", "text": "echo hi", "id": fmt.Sprint(name, "-", i)})
	}
	w.equal("results, and the wait for them", []any{len(c.of("result")), time.Since(began)}, []any{n, time.Duration(0)})
}

// wantEvents counts the turns that the receiver has heard of. A repeat must have the same id.
func (w *world) wantEvents(turns int) {
	w.Helper()
	w.pass(100 * time.Millisecond)
	ids := map[string]string{}
	for _, e := range w.receiver.events.all() {
		if before := ids[e.Data.Turn]; before != "" && before != e.ID {
			w.Errorf("%s came as %s and as %s", e.Body, before, e.ID)
		}
		ids[e.Data.Turn] = e.ID
	}
	w.equal("turns with an event", len(ids), turns)
}

func TestEventsTellOfTurnsAndQuestionsWithoutTheirText(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withEvents()
		c := w.attach()
		c.say("ask " + secret)
		w.pass(time.Second)
		c.say(secret)
		c.send(object{"type": "input", "text": "work 1s " + secret})
		c.drop()
		w.pass(2 * time.Second)
		var got []string
		for _, e := range w.receiver.events.all() {
			got = append(got, fmt.Sprint(e.Type, " ", e.Data.Status, " ", e.Data.Attended))
			w.equal("whose", []string{e.Data.Handle, e.Data.Conversation, e.Data.Subject}, []string{"bot", room, "alice"})
			if strings.Contains(e.Body, secret) || strings.Contains(e.Body, "Which way") || e.Timestamp.IsZero() {
				w.Errorf("the event is %s", e.Body)
			}
		}
		w.equal("events", got, []string{"question.asked  true", "turn.ended ok true", "turn.ended ok false"})
		w.equal("the URL is logged", w.logged("s3cret"), false)
	})
}

func TestEventsOutlastAnHoursOutageAndACrash(t *testing.T) {
	skipUnderRace(t)
	inWorld(t, func(w *world) {
		w.withEvents()
		w.receiver.setDown(true)
		w.runTurns("early", 20)
		w.crash()
		w.pass(time.Hour)
		w.runTurns("late", 1)
		w.wantMetric(21, "events_backlog")
		w.receiver.setDown(false)
		w.pass(10 * time.Minute)
		w.wantEvents(21)
		w.wantNothingLeft()
	})
}

func TestEventsAreRetriedForADay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withEvents()
		w.receiver.answerWith(func(string) int { return http.StatusServiceUnavailable })
		w.runTurns("lost", 1)
		w.restartAfter(time.Hour)
		w.runTurns("kept", 1)
		w.restartAfter(23*time.Hour - time.Minute)
		w.wantMetric(2, "events_backlog")
		w.restartAfter(10 * time.Minute)
		w.wantMetric(1, "event_posts_total", "expired")
		w.equal("logged", w.logged("giving up on events"), true)
		w.receiver.answerWith(func(string) int { return http.StatusOK })
		w.restartAfter(2 * day) // one that the gateway was not there to post is still tried
		w.wantEvents(1)
		w.wantNothingLeft()
	})
}

func TestEventsThatFailDelayNoOther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withEvents()
		w.receiver.answerWith(func(body string) int {
			switch {
			case strings.Contains(body, "refused"):
				return http.StatusBadRequest
			case strings.Contains(body, "hanging"):
				return hang
			}
			return http.StatusOK
		})
		w.runTurns("refused", 40)
		w.runTurns("hanging", 1)
		for i := range 10 {
			w.pass(3 * time.Second)
			w.runTurns(fmt.Sprint("good", i), 1)
			w.wantEvents(i + 1)
		}
		if attempts := w.receiver.attempts.Load(); attempts > 41*20 {
			w.Errorf("%d attempts in half a minute", attempts)
		}
	})
}

func TestHangingReceiverIsNeverInATurnsWay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withEvents()
		w.receiver.answerWith(func(string) int { return hang })
		w.runTurns("first", 20)
		w.pass(time.Second)
		w.runTurns("second", 20)
		began := time.Now()
		w.restartAfter(0)
		w.equal("a restart's wait", time.Since(began), time.Duration(0))
		w.receiver.answerWith(func(string) int { return http.StatusOK })
		w.pass(10 * time.Second)
		w.wantEvents(40)
	})
}

func TestEventsWaitWhileTheSecretIsUnusable(t *testing.T) {
	inWorld(t, func(w *world) {
		var secrets list[string]
		secrets.add("", "whsec_", "whsec_not base64")
		w.config.Schedules.EventsSecret = func() string {
			if len(secrets.all()) > 0 {
				return secrets.take()
			}
			return eventsSecret
		}
		w.withEvents()
		w.runTurns("turn", 1)
		w.pass(10 * time.Second)
		w.wantEvents(1)
		w.equal("attempts, and the log", []any{w.receiver.attempts.Load(), w.logged("TTY_EVENTS_SECRET_FILE")}, []any{int64(1), true})
	})
}
