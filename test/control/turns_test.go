package control

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/test/harness"
)

// heard returns what the agent has been told by the user in a conversation.
func (r *rig) heard(agentID string) (texts []string) {
	for _, entry := range r.agent.History(agentID) {
		if entry.Role == "user" {
			texts = append(texts, entry.Text)
		}
	}
	return texts
}

func TestATurnTakesJSONOrText(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	socket, turns := r.open("a"), "POST "+at("a", "turns")
	result := r.want(200, turns, object{"id": "one", "text": "model", "model": "demo:scripted-mini", "effort": "low"})
	has(t, result, object{"type": "result", "id": "one", "status": "ok", "model": "demo:scripted-mini", "steps": 1})
	equal(t, "what a socket saw", socket.Until("result").Last(), strings.TrimSpace(string(result.Body)))

	const diff = "diff --git a/é b/é\r\n--- a/é\n+++ b/é\n@@ -1 +1 @@\n-{\"a\":\t1}\n+\x1b[32m\\ \"\n"
	for name, body := range map[string]string{"as it is": diff, "with a byte order mark": "\uFEFF" + diff} {
		r.with("Content-Type", "Text/Plain; charset=UTF-8").want(200, "POST "+at(name, "turns"), strings.NewReader(body))
		equal(t, name, r.heard(operator.AgentID(name, 0)), []string{diff})
	}
	has(t, r.want(200, turns+"?id=two", text("echo two")), object{"id": "two", "reply": "two"})
	r.with("Content-Type", "application/x-www-form-urlencoded").read(turns, `{"text":"echo as curl -d sends it"}`)

	notes := object{"name": "notes.md", "data": base64.StdEncoding.EncodeToString([]byte("first line " + noise(0, 1<<20)))}
	if reply := r.want(200, turns, object{"files": []any{notes}}).Text("reply"); !strings.Contains(reply, "notes.md begins “first line") {
		t.Errorf("the agent says of a file: %s", reply)
	}
	file := r.say("a", "file").Text("parts.0.reference.id")
	if got := r.get(at("a", "files", file)); !strings.HasPrefix(string(got.Body), "folder,gigabytes") {
		t.Errorf("the reply's file: %s", got)
	}
	if reply := r.say("a", "ask").Text("reply"); !strings.Contains(strings.ToLower(reply), "nobody") {
		t.Errorf("a question was answered with: %s", reply)
	}
}

func TestEveryStatusOfATurn(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_MAX_TURNS": "4"})
	has(t, r.want(502, "POST "+at("a", "turns"), text("fail")), object{"status": "error_provider"})

	aborted := r.begin("POST "+at("a", "turns"), object{"id": "stopped", "text": "hold stopped"})
	r.awaitStatus("a", "stopped", "running")
	has(t, r.want(200, "POST "+at("a", "cancel"), nil), object{"cancelled": "[stopped]"})
	equal(t, "a cancelled turn", aborted().Status, 409)

	rejected := func(r *rig, status int, conversation string) {
		t.Helper()
		for _, caller := range []*rig{r, r.with("Accept", "text/event-stream"), r.with("Prefer", "respond-async")} {
			answer := caller.want(status, "POST "+at(conversation, "turns"), object{"id": "again", "text": "echo at last"})
			if answer.Text("status") != "rejected" || answer.Header.Get("Retry-After") == "" {
				t.Errorf("%s, with %v", answer, answer.Header)
			}
		}
	}
	ann := r.holding("all", "ann", "")
	ann.hold("a", "first")
	rejected(ann, 429, "b") // her share
	for _, id := range strings.Split("12345678", "") {
		r.submit("a", id, "echo "+id)
	}
	rejected(r, 429, "a") // the queue
	for _, id := range []string{"b", "c", "d"} {
		r.hold(id, id)
	}
	rejected(r, 503, "e")
	r.release("first")
	r.awaitStatus("a", "8", "ok")
	r.want(200, "POST "+at("e", "turns"), object{"id": "again", "text": "echo at last"})

	r.agent.Close()
	has(t, r.want(502, "POST "+at("f", "turns"), text("anyone?")), object{"status": "error_agent"})
}

func TestTimeoutsAndDrainsAnswerTheCaller(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_TURN_TIMEOUT": "100ms"})
	if answer := r.want(409, "POST "+at("a", "turns"), text("hold for ever")); !strings.Contains(answer.Text("reply"), "TTY_TURN_TIMEOUT") {
		t.Errorf("got %s", answer)
	}

	r = start(t, nil)
	running := r.stream("a", "running", "hold running")
	running.until("delta")
	waiting := r.begin("POST "+at("a", "turns"), object{"id": "waiting", "text": "echo never"})
	r.awaitStatus("a", "waiting", "waiting")
	admin := *r
	admin.base = r.AdminURL("")
	drained := admin.begin("POST /drain", nil)
	equal(t, "a waiting turn", waiting().Status, 409)
	has(t, r.want(503, "POST "+at("b", "turns"), text("echo late")), object{"status": "rejected"})
	r.release("running")
	equal(t, "a running turn", running.until("end").Last().Status, "ok")
	drained()
}

func TestAStreamHasItsOwnTurnAndNothingElse(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.hold("a", "first")
	socket, events := r.open("a"), r.stream("a", "second", "hold second")
	r.release("first")
	got := events.until("delta")
	r.want(200, "POST "+at("a", "messages"), object{"text": "meanwhile"})
	r.submit("a", "third", "echo never")
	r.want(200, "POST "+at("a", "cancel"), object{"id": "third"})
	r.release("second")
	got = append(got, events.until("end")...)

	var want harness.Frames
	for socket.Until("result"); want.Last().ID != "second" || want.Last().Type != "result"; {
		if frame := socket.Next(); frame.Type != "message" && frame.ID != "third" {
			want = append(want, frame)
		}
	}
	equal(t, "the stream", strings.Join(joined(got), "|"), strings.Join(joined(want), "|"))
	equal(t, "the stream, asked for again", strings.Join(joined(r.stream("a", "second", "hold second").until("end")), "|"), strings.Join(joined(want), "|"))
}

func TestAnIDJoinsItsTurnInEveryState(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	turns := "POST " + at("a", "turns")
	r.hold("a", "first")
	accepted := r.with("Prefer", "wait=5, Respond-Async").want(202, turns, object{"id": "a/b", "text": "hold second"})
	equal(t, "Location", accepted.Header.Get("Location"), "turns/a%2Fb")

	var answers []func() harness.Response
	var streams []*stream
	join := func() {
		t.Helper()
		answers, streams = append(answers, r.begin(turns+"?id=a%2Fb", text("hold second"))), append(streams, r.stream("a", "a/b", "hold second"))
		r.stream("a", "a/b", "hold second").Close() // hanging up cancels nothing
		r.submit("a", "a/b", "hold second")
		for _, other := range []object{{"id": "a/b", "text": "hold other"}, {"id": "a/b", "text": "hold second", "effort": "high"}} {
			if conflict := r.want(409, turns, other); !strings.Contains(conflict.Text("error"), `id "a/b"`) {
				t.Errorf("got %s", conflict)
			}
		}
	}
	join()
	r.release("first")
	r.awaitStatus("a", "a/b", "running")
	join()
	r.release("second")
	r.awaitStatus("a", "a/b", "ok")
	join()

	result := answers[0]()
	has(t, result, object{"status": "ok", "reply": "released second"})
	for i := range streams {
		frames := streams[i].until("end")
		equal(t, "a stream", []string{frames[0].Type, frames.Of("delta").Text(), frames.Last().String()},
			[]string{"input", "holding secondreleased second", strings.TrimSpace(string(result.Body))})
		if i > 0 {
			equal(t, "an answer", answers[i](), result)
		}
	}
	r.Restart()
	equal(t, "after a crash", r.want(200, turns+"?id=a%2Fb", text("hold second")), result)
	equal(t, "the agent was sent", r.heard("web:tty-a"), "[hold first hold second]")
	has(t, r.get(at("a")), object{"turns": 2, "owed": 0})
}

func TestCancelStopsOneTurnOrAll(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	cancel := "POST " + at("a", "cancel")
	has(t, r.want(200, cancel, nil), object{"cancelled": "[]"})
	r.hold("a", "1")
	r.hold("b", "other")
	for _, id := range []string{"2", "3", "4"} {
		r.submit("a", id, "hold "+id)
	}
	r.want(404, cancel, object{"id": "other"})
	has(t, r.want(200, cancel, object{"id": "3"}), object{"cancelled": "[3]"})
	has(t, r.want(200, cancel+"?id=3", nil), object{"cancelled": "[]"})
	has(t, r.want(200, cancel, object{}), object{"cancelled": "[1 2 4]"})
	equal(t, "statuses", column(r.get(at("a", "history")), "entries", "status"), "[aborted aborted aborted aborted]")
	equal(t, "still running", r.listed("running=true"), "[b]")
}

func TestCommandsOverHTTP(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.hold("a", "first")
	async := r.with("Prefer", "respond-async") // a command is not kept until it ends, so it is awaited
	has(t, async.say("a", "/status\n"), object{"command": "/status", "steps": 0})
	equal(t, "a streamed command", r.stream("a", "help", "/help").until("end").Types(), "result")
	has(t, async.say("a", "/stop"), object{"command": "/stop", "reply": "Stopped 1 turn."})
	has(t, r.get(at("a", "turns", "first")), object{"status": "aborted"})
	r.say("a", "/reset")
	r.say("a", "echo fresh")
	equal(t, "before the reset", r.heard("web:tty-a"), "[hold first]")
	equal(t, "after it", r.heard(operator.AgentID("a", 1)), "[echo fresh]")
	has(t, r.get(at("a")), object{"turns": 2})
}

func TestAWaitingCallerHoldsASocketsPlace(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_MAX_SOCKETS": "4", "TTY_MAX_MESSAGE": "1MiB"})
	ann := r.holding("chat", "ann", "a")
	events := ann.stream("a", "first", "hold first")
	ann.want(429, "POST "+at("a", "turns"), text("echo second"))
	equal(t, "her socket", harness.Refused(t, ann.target("")).Status, http.StatusTooManyRequests)
	r.holding("chat", "bob", "b").say("b", "echo unharmed")
	events.Close()
	harness.Eventually(t, "her place", func() bool { return ann.call("POST "+at("a", "turns"), text("/status")).Status == http.StatusOK })

	large := strings.Repeat("a", 1<<20+1)
	r.want(413, "POST "+at("c", "turns"), text(large))
	r.want(413, "POST "+at("c", "turns"), struct{ *strings.Reader }{strings.NewReader(large)}) // of unknown length
	equal(t, "the spool", r.Metric("ttygate_spool_bytes"), 0)
}
