package world

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
)

func (w *world) postAll(outcome string, texts ...string) {
	w.Helper()
	for _, text := range texts {
		w.post(post{Text: text}, outcome)
	}
}

func TestFirstMessageIsWrittenAtOnceAndTheRestBeforeTheNextTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.attach()
		w.postAll("delivered", "one", "two", "three")
		c.say("/status") // no turn
		w.pass(time.Minute)
		w.wantHistory("one")
		w.crash()
		c = w.attach()
		c.say("work 0s first")
		w.postAll("delivered", "four", "five")
		w.wantHistory("one", "two\n\nthree", "four")
		c.say("work 0s second")

		var order []string
		for _, entry := range w.agent.History(operator.AgentID(room, 0)) {
			order = append(order, entry.Text)
		}
		w.equal("order", order, []string{"one", "two\n\nthree", "work 0s first", "first", "four", "five", "work 0s second", "second"})
	})
}

func TestAgentStillKnowsWhatTheUserSaid(t *testing.T) {
	t.Parallel()
	for _, reminders := range []int{32, 1000} {
		t.Run(fmt.Sprint(reminders), func(t *testing.T) {
			if reminders > 32 {
				skipUnderRace(t)
			}
			inWorld(t, func(w *world) {
				c := w.attach()
				c.say("My name is Ada.")
				for n := range reminders {
					w.add(request{Text: fmt.Sprint("Reminder ", n), In: "1ms"})
					w.pass(time.Millisecond)
				}
				if recalled := c.say("what did I say"); !strings.Contains(recalled, "My name is Ada.") || !strings.Contains(recalled, "Reminder 1 Reminder 2") {
					w.Errorf("the agent recalls %s", recalled)
				}
				w.equal("messages", len(c.messages()), reminders)
				w.equal("reminders in the history", strings.Count(strings.Join(w.agent.written(room, 0), ""), "Reminder"), reminders)
			})
		})
	}
}

func TestJoinedWriteHasTheNewestThatFit(t *testing.T) {
	inWorld(t, func(w *world) {
		c, almostAll := w.attach(), strings.Repeat("😀", (maxTextChars-len("\n\nlast"))/2)
		w.postAll("delivered", "first", "a", almostAll, "last")
		c.say("hello")
		c.say("hello")
		w.wantHistory("first", almostAll+"\n\nlast")
	})
}

func TestWriteWhoseAnswerIsLostIsNotMadeTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		w.postAll("held", "one", "two", "three")
		w.wantHistory("one")
		w.agent.lag.Store(int64(time.Hour))
		w.attach().send(object{"type": "input", "text": "hello"})
		w.wantHistory("one", "two\n\nthree")
		w.crash()
		w.postAll("held", "four", "five")
		w.agent.lag.Store(0)
		w.crash()
		w.attach().say("hello again")
		w.wantHistory("one", "two\n\nthree", "four", "five")
	})
}

func TestMessageThatMayBeDroppedIsNotJoined(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.attach()
		w.postAll("delivered", "one", "two")
		c.set(stalled)
		go w.post(post{Text: "unheard", Hold: new(false)}, "unheard")
		w.pass(time.Second)
		go w.post(post{Text: "three"}, "held")
		w.pass(time.Second)
		c.send(object{"type": "input", "text": "hello"})
		go w.post(post{Text: "four"}, "held") // the first after that turn
		w.pass(5 * time.Second)
		w.equal("told", strings.Join(w.agent.written(room, 0), "\n\n"), "one\n\ntwo\n\nthree\n\nfour")
	})
}

func TestResetLeavesOutWhatWaited(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.attach()
		w.postAll("delivered", "one", "two")
		c.say("/reset")
		w.postAll("delivered", "three")
		c.say("hello")
		w.wantHistory("one")
		w.equal("the fresh history", w.agent.written(room, 1), []string{"three"})
	})
}

func TestHistoryIsRetriedUnlessRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.agent.refusals.add(500, 503, 0, 400, 501)
		c := w.attach()
		for _, text := range []string{"retried", "refused", "unsupported", "last"} {
			began := time.Now()
			w.post(post{Text: text}, "delivered")
			w.equal("the socket's wait", time.Since(began), time.Duration(0))
			w.pass(time.Second)
			c.say("hello")
		}
		w.wantHistory("retried", "last")
		w.wantNothingLeft()
	})
}

func TestTurnWaitsForHistoryButNotLong(t *testing.T) {
	inWorld(t, func(w *world) {
		const others = 40 // more than there are workers
		w.agent.lag.Store(int64(time.Minute))
		together(others, func(i int) { _, _ = w.Messages.Post(w.Context(), fmt.Sprint(i), post{Text: "others"}) })
		w.pass(time.Second)
		c := w.attach()
		timeTurn := func(want time.Duration) {
			w.Helper()
			began := time.Now()
			c.say("hello")
			w.equal("the turn's wait", time.Since(began), want)
		}
		timeTurn(0)
		w.agent.lag.Store(0)
		w.post(post{Text: "one"}, "delivered")
		w.wantHistory()
		timeTurn(0)
		w.wantHistory("one")

		w.setAgent(false)
		w.post(post{Text: "two"}, "delivered")
		timeTurn(5 * time.Second)
		w.agent.setDown(false) // no probe has noticed
		timeTurn(0)
		w.wantHistory("one", "two")
		w.wantMetric(others, "held_messages")
		w.pass(11 * time.Second)
		w.wantMetric(0, "verbatim_backlog")
	})
}
