package world

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/store"
)

func (w *world) wantTurns(texts ...string) {
	w.Helper()
	w.pass(0)
	w.equal("the agent's turns", w.agent.turns.all(), texts)
}

// addAs has the agent set a schedule in the course of a subject's turn.
func (w *world) addAs(subject, conversation string, r request) {
	w.Helper()
	c := w.attachAs(bridge.AttachRequest{Caller: bridge.Caller{Subject: subject}, Conversation: conversation})
	c.send(object{"type": "input", "text": "work 1ms set"})
	made, err := w.Messages.Add(conversation, r, true)
	w.must(err)
	w.equal("the schedule's subject", made.Subject, subject)
	w.pass(time.Millisecond)
	c.drop()
}

func TestPromptOutcomes(t *testing.T) {
	const failure = "The scheduled prompt “fail” failed: 503: the scripted provider failed, as you asked."
	inWorld(t, func(w *world) {
		c := w.attach()
		prompts := []string{"work 1s all is well", "work 1s  \n", "work 1s I looked.\r\n nothing_to_report\r\n", "work 1s NOTHING_TO_REPORT was wrong", "/stop", "fail"}
		for i, prompt := range prompts {
			w.add(request{Prompt: prompt, In: fmt.Sprint(i+1, "ms")})
		}
		w.wantNothingLeft()
		w.wantTurns(prompts...)
		c.wantMessages("all is well", "NOTHING_TO_REPORT was wrong", "You said “/stop”. I am scripted and have no line for that. Say help to see what I know.", failure)
		w.wantHistory(failure) // the replies are there as turns
	})
}

func TestPromptThatAsksIsToldThatNobodyIsThere(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.attach()
		w.add(request{Prompt: "ask prompt", In: "1ms"})
		w.pass(25 * time.Millisecond) // it has asked, and the gateway has yet to find that out
		w.equal("the user's reply", c.say("work 0s 1"), "1")
		if got := c.messages(); len(got) != 1 || !strings.HasPrefix(got[0], "prompt heard: Nobody is there") {
			w.Errorf("messages = %q", got)
		}
	})
}

func TestPromptStaysDueUntilItCanRun(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAgent(false)
		w.add(request{Prompt: "work 0s second", In: "2s"})
		w.add(request{Prompt: "work 0s first", In: "1s"})
		w.pass(time.Minute)
		w.config.Turns.MaxTurns = 1
		w.crash()
		w.equal("entries", len(w.entries(room)), 0)

		w.pass(time.Minute)
		w.agent.setDown(false)
		w.attachAs(bridge.AttachRequest{Conversation: "busy"}).send(object{"type": "input", "text": "work 1m busy"})
		w.pass(59 * time.Second)
		w.wantTurns("work 1m busy")
		c := w.attach()
		w.wantNothingLeft()
		c.wantMessages("first", "second")
	})
}

func TestPromptIsNotRunAgainAfterACrash(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add(request{Prompt: "work 1m done", Cron: "*/5 * * * *"})
		w.restartAfter(5 * time.Minute)
		w.crash()
		const failure = "The scheduled prompt “work 1m done” failed: the gateway stopped while it ran"
		c := w.attach()
		c.wantMessages(failure)
		w.pass(6 * time.Minute)
		c.wantMessages(failure, "done")
		w.wantTurns("work 1m done", "work 1m done")
	})
}

func TestPromptThatWaitedAtARestartRunsAfterIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().send(object{"type": "input", "text": "work 1m reply"})
		w.add(request{Prompt: "work 0s report", In: "1s"})
		w.pass(time.Second)
		w.restartAfter(0)
		w.attach().wantMessages("report")
	})
}

func TestStopEndsAPromptThatWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().send(object{"type": "input", "text": "work 1m reply"})
		w.add(request{Prompt: "work 0s report", In: "1s"})
		w.pass(time.Second)
		c := w.attach()
		w.equal("reply", c.say("/stop"), "Stopped 2 turns.")
		w.wantNothingLeft()
		w.wantTurns("work 1m reply")
		c.wantMessages("The scheduled prompt “work 0s report” failed: Cancelled.")
	})
}

func TestSlowPromptNeverOverlapsAndCanBeRemovedAsItRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		made := w.add(request{Prompt: "work 6m done", Cron: "*/5 * * * *"})
		w.restartAfter(5 * time.Minute)
		c := w.attach()
		w.pass(10*time.Minute - time.Second)
		w.wantTurns(made.Prompt)
		w.pass(2 * time.Second)
		w.must(w.Messages.Remove(room, made.ID))
		w.refused(w.Messages.Remove(room, made.ID), http.StatusNotFound, "no schedule")
		w.equal("schedules", len(w.listed()), 0)
		w.pass(6 * time.Minute)
		c.wantMessages("done", "done")
		w.wantNothingLeft()
	})
}

func TestPromptRunsAsItsSubjectAndUnderItsCap(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addAs("ada", room, request{Prompt: "work 0s first", In: "1s"})
		w.addAs("ada", room, request{Prompt: "work 0s second", In: "2s"})
		unowned, err := w.Messages.Add(room, request{Prompt: "work 0s third", In: "3s"}, true) // no turn is running
		w.must(err)
		w.equal("subject", unowned.Subject, "schedule")
		spent := func() float64 {
			usd, err := store.Read(w.Store, func(tx *store.Tx) float64 { return tx.Spent("ada") })
			w.must(err)
			return usd
		}
		w.crash()
		before, c := spent(), w.attach()
		w.must(w.Hub.SetCap("ada", new(before+1e-6)))
		w.wantNothingLeft()
		if got := c.messages(); len(got) != 3 || got[0] != "first" || !strings.Contains(got[1], "monthly spending cap") || got[2] != "third" || spent() <= before {
			w.Errorf("messages = %q, and ada has spent %v more", got, spent()-before)
		}
	})
}

func TestOneSubjectsPromptsHoldUpNoOthers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.config.Turns.MaxTurns = 16
		w.restartAfter(0)
		for i := range 20 {
			w.addAs("greedy", fmt.Sprint(i), request{Prompt: "work 1h done", In: "1s"})
		}
		w.addAs("ada", room, request{Prompt: "work 0s report", In: "2s"})
		c := w.attach()
		w.pass(2 * time.Second)
		c.wantMessages("report")
		w.wantMetric(4, "running_turns")
	})
}
