package control

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/test/harness"
)

// secret repeats nothing, so S2 too stores it as it is, at least where it first comes in a block.
const secret = "Qz7xK2mWp9LvB4tYc6HdR8jN"

// filesWithSecret returns the files in the data folder that hold either half of it.
func (r *rig) filesWithSecret() (names []string) {
	r.t.Helper()
	err := filepath.WalkDir(r.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if half := len(secret) / 2; bytes.Contains(data, []byte(secret[:half])) || bytes.Contains(data, []byte(secret[half:])) {
			names = append(names, entry.Name())
		}
		return err
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return names
}

func TestDeleteInEveryState(t *testing.T) {
	t.Parallel()
	const turns = "POST /v1/conversations/a/turns"
	// Each brings the conversation into its state, and returns what checks its own clients afterwards.
	for name, arrange := range map[string]func(*rig) func(){
		"idle": func(*rig) func() { return func() {} },
		"running and waiting": func(r *rig) func() {
			running := r.begin(turns+"?id=1", text("hold "+secret))
			r.awaitStatus("a", "1", "running")
			waiting := r.begin(turns+"?id=2", text("echo "+secret+noise(0, 64<<10)))
			r.awaitStatus("a", "2", "waiting")
			return func() {
				for _, answer := range []harness.Response{running(), waiting()} {
					equal(r.t, "a caller", []any{answer.Status, answer.Text("status")}, "[409 aborted]")
				}
			}
		},
		"asking": func(r *rig) func() {
			socket := r.Open("conversation_id=a")
			socket.Turn("ask " + secret)
			return func() { equal(r.t, "the socket that was asked", socket.CloseCode(), 4410) }
		},
		"streamed": func(r *rig) func() {
			events := r.stream("a", "1", "hold "+secret)
			events.until("delta")
			return func() { has(r.t, events.until("end").Last(), object{"type": "result", "id": "1", "status": "aborted"}) }
		},
		"being read": func(r *rig) func() {
			r.say("a", "flood 8") // more than the kernel buffers
			page := r.read("GET "+at("a", "history?frames=true"), nil)
			return func() {
				if body, err := io.ReadAll(page.Body); err == nil || bytes.Contains(body, []byte("afresh")) {
					r.t.Errorf("the page went on for %d bytes, and ended with %v", len(body), err)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, nil)
			r.say("kept", "echo unharmed")
			file := at("a", "files", r.say("a", "file").Text("parts.0.reference.id"))
			r.say("a", "/reset")
			r.get(file)
			r.want(200, turns+"?id=used", text("echo "+secret))
			r.want(200, "PATCH "+at("a"), object{"title": secret, "owner": "ann"})
			r.want(200, "POST "+at("a", "messages"), object{"text": secret})
			r.want(201, "POST "+at("a", "schedules"), object{"prompt": secret, "in": "1h"})
			afterwards, watcher := arrange(r), r.holding("watch", "bob", "a").open("a")
			if r.filesWithSecret() == nil {
				t.Fatal("the search finds nothing even before")
			}

			ann := r.holding("own", "ann", "")
			has(t, ann.want(200, "DELETE "+at("a"), nil), object{"agent_conversations": "[web:tty-a web:tty-a%r1]"})
			equal(t, "files with its text", r.filesWithSecret(), "[]")
			equal(t, "a watcher", watcher.CloseCode(), 4410)
			for _, path := range []string{at("a"), at("a", "history"), at("a", "turns", "used"), file} {
				r.want(404, "GET "+path, nil)
			}
			equal(t, "the list", r.listed(""), "[kept]")
			has(t, r.get("/v1/schedules"), object{"schedules": "[]"})
			has(t, r.want(200, "DELETE "+at("a"), nil), object{"agent_conversations": "[web:tty-a web:tty-a%r1]"})

			r.want(200, turns+"?id=used", text("echo afresh"))
			afterwards()
			equal(t, "what the agent knows", len(r.agent.History(operator.AgentID("a", 2))), 2)
			r.want(404, "GET "+file, nil)
			ann.want(403, "GET "+at("a"), nil)
			r.Restart()
			equal(t, "the history", column(r.get(at("a", "history")), "entries", "reply"), "[afresh]")
			equal(t, "another's", column(r.get(at("kept", "history")), "entries", "reply"), "[unharmed]")
			equal(t, "files with its text, later", r.filesWithSecret(), "[]")
			if strings.Contains(r.Logs(), secret) {
				t.Error("the log has its text")
			}
		})
	}
}

// An owner's other tabs go on as it deletes. Each call gets a whole answer, and none brings the conversation back.
func TestDeleteAmidItsOwnersCalls(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ann := r.holding("own", "ann", "")
	for range 10 {
		id := ann.create()
		var tabs sync.WaitGroup
		for route, body := range map[string]any{
			"POST " + at(id, "turns"): text("echo " + secret), "GET " + at(id, "history?frames=true&limit=1"): nil, "PATCH " + at(id): object{"title": secret}, "GET " + at(id): nil,
		} {
			tabs.Go(func() {
				for status := 0; status != 403 && !t.Failed(); {
					if status = ann.call(route, body).Status; status == 500 || status == 401 {
						t.Errorf("%s: %d", route, status)
					}
				}
			})
		}
		r.say(id, "echo "+secret)
		for range 2 {
			tabs.Go(func() { equal(t, "a deletion", r.call("DELETE "+at(id), nil).Status, 200) })
		}
		tabs.Wait()
	}
	equal(t, "the list", r.listed(""), "[]")
	equal(t, "files with the text", r.filesWithSecret(), "[]")
}
