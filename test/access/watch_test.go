package access

import (
	"net/http"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func (r *rig) watch(query string) *harness.Socket {
	r.t.Helper()
	return r.openAs(r.ticket(object{"conversation_id": "a", "scope": "watch"}), query)
}

func TestWatcherSeesEverything(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	watchers := []*harness.Socket{r.watch(""), r.watch("stream=full")}
	want := r.Open("conversation_id=a&stream=full").Turn("tools")
	for _, watcher := range watchers {
		if got := watcher.Until("result"); got.Types() != want.Types() || got.Text() != want.Text() || got.Last().Reply != want.Last().Reply {
			t.Errorf("a watcher saw %v, want %v", got, want)
		}
	}
}

func TestWatcherMaySendNothing(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	watcher, owner := r.watch("stream=full"), r.Open("conversation_id=a&stream=full")
	owner.Send(object{"type": "input", "id": "mine", "text": "ask"})
	ask := watcher.Until("ask").Last()
	answer := func(reply string) object {
		return object{
			"type": "answer", "interactionId": ask.Get("ask.interactionId"),
			"answers": []object{{"questionId": ask.Get("ask.questions.0.id"), "customReply": reply}},
		}
	}
	for _, frame := range []object{
		harness.Input("by the watcher"),
		{"type": "steer", "text": "by the watcher"},
		answer("by the watcher"),
		{"type": "cancel"},
		{"type": "cancel", "id": "mine"},
	} {
		watcher.Send(frame)
		watcher.Expect("error")
	}
	owner.Send(answer("by the owner"))
	if result := watcher.Until("result").Last(); result.Status != "ok" {
		t.Errorf("the owner's turn ended with %s", result)
	}
	if leaked := append(r.agentSaw("by the watcher"), r.agentSaw("/cancel")...); len(leaked) > 0 {
		t.Errorf("the agent got %q", leaked)
	}
}

func TestWatcherReceivesNoMessage(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	watcher := r.watch("stream=full")
	for outcome, post := range map[string]object{"held": {"text": "held"}, "unheard": {"text": "unheard", "hold": false}} {
		got := r.Do(http.MethodPost, harness.ConversationPath("a", "messages"), post)
		if got.Text("outcome") != outcome || got.Get("sockets") != 0.0 {
			t.Errorf("with only a watcher, got %s, want %s and no sockets", got, outcome)
		}
	}
	r.watch("")
	if got := r.Open("conversation_id=a").Expect("message"); got.Text != "held" {
		t.Errorf("the next socket got %s", got)
	}
	harness.Eventually(t, "the watcher to see the message", func() bool { return watcher.Until("message").Last().Text == "held" })
}

func TestWatcherReceivesNoReply(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	watcher := r.watch("stream=full")
	leaveInMidTurn(r)
	r.waitForSockets(1)
	r.finish()
	watcher.Until("result")
	harness.Eventually(t, "the reply to be held", func() bool { return r.Metric("ttygate_held_messages") == 1 })
	if got := r.Open("conversation_id=a").Expect("message"); got.Text != "before after" {
		t.Errorf("the next socket got %s", got)
	}
}

func TestWatcherKeepsNoTurnAlive(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_ABANDON_AFTER": "0"})
	watcher := r.watch("stream=full")
	leaveInMidTurn(r)
	if result := watcher.Until("result").Last(); result.Status != "aborted" {
		t.Errorf("the abandoned turn ended with %s", result)
	}
}

func leaveInMidTurn(r *rig) {
	owner := r.Open("conversation_id=a")
	owner.Send(harness.Input("wait"))
	owner.Expect("step")
	owner.Drop()
}
