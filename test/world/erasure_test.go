package world

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

// It does not repeat itself, so compression leaves it as it is.
const secret = "Zq7kWx3VbN9fJh2R"

func (w *world) deleteRoom() {
	_, err := w.Hub.Delete(room)
	w.must(err)
}

// wantNoSecret looks in the files, and in what the agent knows of the room since it was deleted.
func (w *world) wantNoSecret() {
	w.Helper()
	w.pass(0)
	for name, data := range w.files() {
		w.equal("the secret in "+name, bytes.Contains(data, []byte(secret)), false)
	}
	for _, entry := range w.agent.History("web:tty-room%r1") {
		w.equal("the secret in the agent's history", bytes.Contains([]byte(entry.Text), []byte(secret)), false)
	}
}

func TestDeletionLeavesNothingOfWorkUnderWay(t *testing.T) {
	t.Parallel()
	prompt := request{Prompt: "work 1m " + secret, Cron: "*/5 * * * *"}
	refusedPost := func(w *world, hold bool) {
		_, err := w.Messages.Post(w.Context(), room, post{Text: secret, Hold: &hold})
		w.refused(err, http.StatusConflict, "was deleted")
	}
	for name, begin := range map[string]func(*world){
		"a prompt that runs": func(w *world) {
			w.add(prompt)
			w.restartAfter(5 * time.Minute)
		},
		"a prompt that waits for a turn": func(w *world) {
			w.attach().send(object{"type": "input", "text": "work 1m reply"})
			w.add(request{Prompt: prompt.Prompt, In: "1ms"})
		},
		"a prompt that waits for the agent": func(w *world) {
			w.setAgent(false)
			w.add(request{Prompt: prompt.Prompt, In: "1ms"})
		},
		"messages that wait for a socket": func(w *world) {
			w.withFallback()
			w.attach().set(dark)
			go refusedPost(w, true)
			go refusedPost(w, true)
			go refusedPost(w, false)
		},
		"a message that waits for the fallback": func(w *world) {
			w.withFallback(hang)
			go refusedPost(w, true)
		},
		"a message that waits for the agent": func(w *world) {
			w.setAgent(false)
			w.post(post{Text: secret}, "held")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				begin(w)
				w.pass(time.Second)
				w.deleteRoom()
				w.setAgent(true)
				w.wantNothingLeft()
				w.wantNoSecret()
				w.equal("entries and forwards", len(w.entries(room))+len(w.forwarded()), 0)
			})
		})
	}
}

// The new conversation's first message has the same seq as the old one's.
func TestLateAnswersDoNotSettleTheNextConversationsMessage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		w.agent.lag.Store(int64(3 * time.Second))
		w.receiver.answerWith(func(body string) int {
			if time.Sleep(3 * time.Second); bytes.Contains([]byte(body), []byte(secret)) {
				return http.StatusOK
			}
			return http.StatusBadRequest
		})
		w.add(request{Text: secret, In: "1ms"})
		w.pass(time.Second)
		w.deleteRoom()
		w.post(post{Text: "new"}, "held")
		w.attach().wantMessages("new")
		w.equal("the fresh history", w.agent.written(room, 1), []string{"new"})
	})
}

func TestTurnThatIsBeingDeletedCannotSetASchedule(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().send(object{"type": "input", "text": "stubborn"})
		go w.deleteRoom()
		w.pass(time.Second)
		_, err := w.Messages.Add(room, request{Text: secret, In: "1h"}, true)
		w.refused(err, http.StatusConflict, "being deleted")
		w.wantNothingLeft()
		w.wantNoSecret()
	})
}

func TestRevokedSubjectsPromptSendsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addAs("ada", room, request{Prompt: "work 1m running", In: "1s"})
		w.addAs("ada", room, request{Prompt: "work 1m waiting", In: "2s"})
		w.addAs("ada", room, request{Text: secret, In: "1m"})
		w.addAs("bob", room, request{Text: "bob's", In: "1m"})
		c := w.attach()
		w.pass(2 * time.Second)
		w.must(w.Store.Update(func(tx *store.Tx) error {
			tx.Revoke("ada", time.Now().UnixMicro())
			return nil
		}))
		w.Hub.Revoke("ada")
		w.pass(2 * time.Minute)
		c.wantMessages("bob's")
		w.equal("turns", w.agent.turns.all()[4:], []string{"work 1m running"})
		w.wantNothingLeft()
	})
}
