package control

import (
	"bufio"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/test/harness"
)

// startExample runs the server of docs/platform.md, and returns its address.
func (r *rig) startExample() string {
	server := exec.Command(harness.Need(r.t, "node"), "../../docs/platform.mjs")
	server.Env = []string{
		"TTY_URL=" + r.base, "TTY_TOKEN=" + r.Token, "NODE_EXTRA_CA_CERTS=" + r.CAFile(), "PORT=0",
		`USERS={"ann/é@example.com":"hers","bob":"his","admin":"theirs"}`,
	}
	server.Stderr = os.Stderr
	output := must(server.StdoutPipe())
	if err := server.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	return strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n')))
}

func TestTheExampleServer(t *testing.T) {
	t.Parallel()
	const name = "ann/é@example.com"
	r := start(t, env{"TTY_TLS": ""})
	address := r.startExample()
	browser := func(user, password string, status int) func(int, string, object) harness.Response {
		client := &http.Client{Jar: must(cookiejar.New(nil)), Transport: &http.Transport{DisableKeepAlives: true}}
		post := func(status int, path string, body object) harness.Response {
			t.Helper()
			answer, err := harness.Do(t.Context(), client, http.MethodPost, address+path, "", body)
			if err != nil || answer.Status != status {
				t.Errorf("%s of %s: got %s, %v, want %d", path, user, answer, err, status)
			}
			return answer
		}
		post(status, "/sign-in", object{"user": user, "password": password})
		return post
	}
	ann, bob, admin := browser(name, "hers", 200), browser("bob", "his", 200), browser("admin", "theirs", 200)
	browser("bob", "hers", 401)(401, "/list", nil)

	first := ann(200, "/chat", object{"text": "cost 2"})
	id := first.Text("conversation")
	has(t, first, object{"status": "ok", "reply": "paid"})
	has(t, ann(200, "/list", nil), object{"0.id": id, "0.title": "cost 2", "1": nil})
	equal(t, "another's list", bob(200, "/list", nil), "200 []")
	bob(403, "/chat", object{"conversation": id, "text": "echo hello"})

	stopped := make(chan harness.Response)
	go func() { stopped <- ann(200, "/chat", object{"conversation": id, "text": "hold " + secret}) }()
	harness.Eventually(t, "her turn", func() bool { return len(r.listed("running=true")) == 1 })
	bob(403, "/stop", object{"conversation": id})
	ann(200, "/stop", object{"conversation": id})
	has(t, <-stopped, object{"status": "aborted"})

	ann(403, "/cap", object{"user": name, "usd": 100})
	has(t, admin(200, "/cap", object{"user": name, "usd": 1}), object{"monthly_usd": 1})
	has(t, ann(200, "/chat", object{"conversation": id, "text": "echo more"}), object{"status": "rejected"})

	his := bob(200, "/chat", object{"text": "echo his"}).Text("conversation")
	socket := r.as(bob(200, "/ticket", nil).Text("ticket")).open(his)
	admin(200, "/ban", object{"user": "bob"})
	equal(t, "his socket", socket.CloseCode(), 4401)
	bob(401, "/ticket", nil)
	browser("bob", "his", 401)

	for range 50 { // so that her list has a second page
		r.want(201, "POST /v1/conversations", object{"owner": "user:" + name})
	}
	has(t, admin(200, "/erase", object{"user": name}), object{"agent_conversations.50": operator.AgentID(id, 0), "agent_conversations.51": nil})
	equal(t, "what is left", r.listed(""), []string{his})
	equal(t, "files with her text", r.filesWithSecret(), "[]")
}
