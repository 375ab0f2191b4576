package world

import (
	"encoding/json"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/schedule"
)

// slowRoute restarts the world with an agent that acts on one route's requests only after a delay.
func (w *world) slowRoute(route string, delay time.Duration) {
	w.stop()
	a := &agent{network: newNetwork()}
	var err error
	a.Agent, err = demo.Start(demo.Options{Listener: a.network, Script: a.script, Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
			if path.Base(r.URL.Path) == route {
				linger(r, delay)
			}
			next.ServeHTTP(response, r)
		})
	}})
	w.must(err)
	w.Cleanup(a.Agent.Close)
	w.agent = a
	w.start()
}

func (c *client) input(text string) { c.send(object{"type": "input", "text": text}) }

func (c *client) wantResults(statuses ...string) {
	c.world.Helper()
	var got []string
	for _, result := range c.of("result") {
		got = append(got, result.Status)
	}
	c.world.equal("results", got, statuses)
}

func TestCancelTakesUnderTwoSecondsAndNeverHitsTheNextTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.slowRoute("cancel", 8*time.Second)
		c := w.attach()
		c.input("work 1h first")
		c.send(object{"type": "cancel"})
		w.pass(1999 * time.Millisecond)
		c.wantResults("aborted")

		c.input("work 10s second")
		w.pass(6 * time.Second)
		w.equal("turns begun before /cancel was answered", len(w.agent.turns.all()), 1)
		w.pass(11 * time.Second)
		c.wantResults("aborted", "ok")
		w.wantNothingLeft()
	})
}

func TestTurnIsAbandonedOnlyAfterAllHaveBeenGoneThatLong(t *testing.T) {
	inWorld(t, func(w *world) {
		limit := 10 * time.Minute
		w.config.Turns.AbandonAfter = limit
		w.restartAfter(0)
		sender, other := w.attach(), w.attach()
		w.attachAs(bridge.AttachRequest{Watch: true}) // which keeps no turn alive
		sender.input("work 9h never")
		sender.drop()
		w.pass(2 * limit)
		other.drop()
		w.pass(limit - time.Second)
		w.attach().drop()
		w.pass(limit - time.Second)
		w.equal("status", w.entries(room)[0].Status, "running")
		w.pass(time.Second)
		w.equal("cause", w.entries(room)[0].Cause, "abandoned")

		w.config.Turns.AbandonAfter = 0
		w.restartAfter(0)
		sender = w.attach()
		sender.input("work 9h never")
		sender.drop()
		w.equal("with no grace, the cause", w.entries(room)[1].Cause, "abandoned")
	})
}

func TestTurnTimeoutLeavesOutTheWaitForOtherTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.Turns.TurnTimeout = time.Minute
		w.restartAfter(0)
		long, short := w.attach(), w.attach()
		long.input("work 61s long")
		short.input("work 59s short")
		w.pass(time.Minute - time.Millisecond)
		long.wantResults()
		w.pass(time.Millisecond)
		long.wantResults("aborted")
		w.pass(time.Minute)
		short.wantResults("ok")
		w.wantNothingLeft()
	})
}

func TestIdleWaitsForTheLastTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().input("work 1m running")
		w.attach().input("work 1m waiting")
		w.attachAs(bridge.AttachRequest{Conversation: "other"}).input("work 30s elsewhere")
		began := time.Now()
		w.must(w.Hub.Idle(w.Context()))
		w.equal("the wait", time.Since(began), 2*time.Minute)
	})
}

func TestExpiredQuestionTakesNoAnswer(t *testing.T) {
	inWorld(t, func(w *world) {
		plain, full := w.attach(), w.attachAs(bridge.AttachRequest{Full: true})
		plain.say("ask Nobody")
		w.pass(21 * time.Second)
		asks := full.of("ask")
		w.equal("the question's end", asks[len(asks)-1].Ask.Status, "expired")
		full.wantResults("ok")
		late := object{"type": "answer", "interactionId": asks[0].Ask.InteractionID, "answers": []object{{"questionId": "q0", "customReply": "Left"}}}
		w.equal("an answer is taken", full.send(late), false)
		w.equal("the next input's reply", plain.say("echo Left"), "Left")
	})
}

func TestGaugesOfRunningTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		after := func(d time.Duration, age, silence int) {
			t.Helper()
			w.pass(d)
			w.equal("age and silence", []int{w.metric("oldest_running_turn_age_seconds"), w.metric("model_silence_seconds")}, []int{age, silence})
		}
		first, second := w.attach(), w.attachAs(bridge.AttachRequest{Conversation: "other"})
		after(time.Minute, 0, 0)
		first.input("work 200s first") // a tool for half of that, and then a silent model
		w.attach().input("work 20s waited")
		after(99*time.Second, 99, 0)
		after(31*time.Second, 130, 30)
		second.input("work 100s second")
		after(60*time.Second, 190, 90)
		after(15*time.Second, 75, 25) // the turn that waited is 5 s old
		after(time.Minute, 0, 0)

		first.say("ask Someone")
		after(10*time.Second, 10, 0) // a person's silence is not the model's
		first.say("/stop")

		w.slowRoute("turns", time.Minute)
		w.attach().input("echo late")
		after(45*time.Second, 45, 45)
		after(15*time.Second, 0, 0)
	})
}

func TestInputProvesTheLastResultAndNothingThatItMayHaveCrossed(t *testing.T) {
	inWorld(t, func(w *world) {
		// Its inputs arrive, but it answers no ping.
		say := func(c *client, text string) {
			message := w.Spool.New("")
			defer message.Close()
			w.must(json.NewEncoder(message).Encode(object{"type": "input", "text": text}))
			w.must(c.session.Handle(message, c.written.Load()).Refusal)
			w.pass(time.Second)
		}
		c := w.attach().set(mute)
		say(c, "echo first")
		w.post(schedule.Post{Text: "crossed"}, "held")
		say(c, "echo second")
		say(c, "/status")
		c.drop()
		w.attach().wantMessages("crossed", "second")
	})
}
