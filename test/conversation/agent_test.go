package conversation

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestFaultyAgentGivesExactlyOneResult(t *testing.T) {
	t.Parallel()
	const (
		delta  = `{"kind":"append","delta":"Half"}` + "\n"
		finish = `{"kind":"finish","finalText":"Whole"}` + "\n"
	)
	stream := func(body string) interceptor { return respond(http.StatusOK, body) }
	for name, test := range map[string]struct {
		agent         interceptor
		status, reply string
	}{
		"refuses":             {respond(400, `{"error":{"message":"Not today."}}`), "error_agent", "Not today."},
		"refuses in HTML":     {respond(404, "<html>\xff</html>"), "error_agent", "404"},
		"hangs up":            {hangUp, "error_agent", ""},
		"sends nothing":       {stream(""), "error_agent", ""},
		"never finishes":      {stream(delta), "error_agent", ""},
		"stops in mid-line":   {stream(delta + finish[:20]), "error_agent", ""},
		"sends a line of 9MB": {stream(`{"kind":"append","delta":"` + strings.Repeat("x", 9e6) + "\"}\n" + finish), "error_agent", "8 MiB"},
		"sends no JSON":       {stream(delta + "Segmentation fault\n" + finish), "error_agent", "JSON"},
		"fails":               {stream(delta + `{"kind":"error","message":"Overloaded","cancelled":false}` + "\n"), "error_provider", "Overloaded"},
		"runs out of rounds":  {stream(`{"kind":"error","message":"max turns reached"}` + "\n"), "error_max_steps", ""},
		"cancels by itself":   {stream(delta + `{"kind":"error","message":"Cancelled during active turn.","cancelled":true}` + "\n"), "error_agent", "by itself"},
		"has a full disk":     {stream(`{"kind":"error","message":"Unable to write run artifacts."}` + "\n"), "error_agent", "write"},
		"finishes twice":      {stream(finish + finish + "junk"), "ok", "Whole"},
		"is loose with lines": {stream("\r\n" + `{"kind":"new"}` + "\r\n\n" + strings.TrimSpace(finish)), "ok", "Whole"},
		"sends bad UTF-8":     {stream(`{"kind":"finish","finalText":"a` + "\xff" + `\ud83d"}` + "\n"), "ok", "a\ufffd"},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			viewer, s := c.full(), c.plain()
			c.intercept("turns", test.agent)
			s.say("first")
			s.ends(test.status, test.reply)
			viewer.ends(test.status, test.reply)
			s.carriesOn()
			viewer.ends("ok", "next")
			want(t, "requests to the agent", c.called("turns"), 2)
		})
	}
}

func TestRefusedTurnHasNoStep(t *testing.T) {
	c := parallel(t)
	c.intercept("turns", respond(500, "{}"))
	want(t, "frames", c.plain().Turn("first").Types(), "result")
}

func awaitUnready(t *testing.T, g *harness.Gateway) (why string) {
	t.Helper()
	harness.Eventually(t, "/readyz to answer 503", func() bool {
		response := admin(g, "/readyz")
		why = response.Text("error")
		return response.Status == http.StatusServiceUnavailable
	})
	return why
}

func admin(g *harness.Gateway, path string) harness.Response {
	return g.DoAs("", http.MethodGet, g.AdminURL(path), nil)
}

func TestHelloDoesNotWaitForASilentAgent(t *testing.T) {
	t.Parallel()
	agent := harness.StartAgent(t, demo.Options{Wrap: func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { neverAnswer(w, r, nil) })
	}})
	g := harness.Start(t, harness.Config{AgentURL: agent.URL(), Unready: true, Env: settings{"TTY_HANDLE": "ops"}})
	want(t, "hello", string(g.Open("conversation_id=a").Hello.Raw), `{"type":"hello","handle":"ops","name":"ops","conversation_id":"a"}`)
	want(t, "features", fmt.Sprint(g.Open("stream=full").Hello.Get("features")), "[]")
	wantWords(t, awaitUnready(t, g), "agent")
	want(t, "/healthz", admin(g, "/healthz").Status, http.StatusOK)
}

func TestGatewayOutlivesItsAgent(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	restart := func() {
		address, _ := url.Parse(c.agent.URL())
		c.agent = harness.StartAgent(t, c.direct(demo.Options{Listen: address.Host}))
	}
	s := c.plain()
	wantAgent := func(state any) {
		s.Send(pingFrame)
		want(t, "pong's agent", s.Expect("pong").Get("agent"), state)
		want(t, "hello's agent", c.chat(t).full().Hello.Get("agent"), state)
	}
	s.carriesOn()

	c.agent.Close() // between turns, with a connection in the gateway's pool
	restart()
	s.carriesOn()

	s.begin("hold")
	c.agent.Close()
	s.ends("error_agent")
	s.say("echo nobody is there")
	s.ends("error_agent", "agent")
	wantWords(t, awaitUnready(t, g), "agent")
	want(t, "ttygate_agent_up", g.Metric("ttygate_agent_up"), 0)
	wantAgent("down")

	restart()
	s.carriesOn() // with no wait for the gateway to notice
	g.WaitReady()
	want(t, "ttygate_agent_up", g.Metric("ttygate_agent_up"), 1)
	wantAgent("up")
	c.wantPlayed("echo next", "echo next", "hold", "echo next")
}

func TestDiscoveryFollowsTheAgentAcrossRestarts(t *testing.T) {
	t.Parallel()
	registry := t.TempDir()
	announce := func(file, baseURL string, at time.Time) {
		manifest, _ := json.Marshal(object{
			"schema": "agent-runtime.trace-source.v1", "label": "Ops Bot", "status": "running", "updatedAt": at,
			"metadata": object{"channels": object{"tui": object{"kind": "running", "baseUrl": baseURL}}},
		})
		if err := os.WriteFile(filepath.Join(registry, file), manifest, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	g := harness.Start(t, harness.Config{Unready: true, Env: settings{"TTY_AGENT_REGISTRY": registry}})
	s := open(t, g.Target("conversation_id=a"))
	wantWords(t, awaitUnready(t, g), "agent")
	s.say("echo too early")
	s.ends("error_agent", "agent")

	first, second := harness.StartAgent(t, demo.Options{}), harness.StartAgent(t, demo.Options{})
	announce("crashed.json", second.URL(), time.Now().Add(-time.Minute))
	announce("ops.json.tmp", second.URL(), time.Now())
	announce("ops.json", first.URL(), time.Now())
	g.WaitReady()
	want(t, "name", g.Open("").Hello.Name, "Ops Bot")
	s.carriesOn()
	want(t, "the first agent's history", len(first.History("web:tty-a")), 2)

	first.Close()
	announce("ops.json", second.URL(), time.Now())
	s.carriesOn() // with no wait for the gateway to notice
	want(t, "the second agent's history", len(second.History("web:tty-a")), 2)
}

func TestAgentKeyIsSent(t *testing.T) {
	t.Parallel()
	_, c := start(t, demo.Options{Key: "the-agent's-key"}, settings{"TTY_AGENT_KEY": "the-agent's-key"})
	s := c.plain()
	s.ask("ask", "Staging")
	s.ask("1", "You chose: Staging.")
}

func TestErrorsNameNoAddressOrPath(t *testing.T) {
	t.Parallel()
	private := regexp.MustCompile(`127\.0\.0\.1|tcp|/gui|/srv|` + regexp.QuoteMeta(os.TempDir()))
	check := func(t *testing.T, what, text string) {
		t.Helper()
		if text == "" || private.MatchString(text) {
			t.Errorf("%s says %q", what, text)
		}
	}
	callsFail := func(t *testing.T, c *chat, fail func(route string)) {
		s := c.full()
		fail("turns")
		s.say("first")
		check(t, "a turn's result", s.ends("error_agent").Reply)
		fail("turns")
		check(t, "an HTTP turn's result", c.post("second").Text("reply"))
		s.ends("error_agent")
		fail("compact")
		s.say("/compact")
		check(t, "/compact", s.ends("error_agent").Reply)
		s.say("/status")
		check(t, "/status", s.ends("ok").Reply)
	}

	reset := func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_ = conn.(*net.TCPConn).SetLinger(0)
			conn.Close()
		}
	}
	for name, agent := range map[string]interceptor{
		"reset":     reset,
		"exception": respond(http.StatusInternalServerError, `{"error":{"message":"ENOENT: open '/srv/agent/history'"}}`),
		"reset in the answer": func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			_ = http.NewResponseController(w).Flush()
			reset(w, r, agent)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			callsFail(t, c, func(route string) { c.intercept(route, agent) })

			plain, full := c.plain(), c.full()
			plain.ask("ask", firstQuestion)
			id := full.awaitAsk("pending")
			c.intercept("ask", agent)
			full.Send(answer(id, choose("q0", "q0o0")))
			check(t, "an answer's error", full.await("error").Last().Error)
			c.intercept("ask", agent)
			plain.say("1")
			check(t, "a plain answer's result", plain.ends("error_agent").Reply)
			c.intercept("live-input", agent)
			full.Send(steer("left"))
			check(t, "steered", full.await("steered").Last().String())
			plain.ask("1", "You chose: Staging.") // the question has outlived all that
		})
	}

	gone := harness.StartAgent(t, demo.Options{Wrap: func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { reset(w, r, nil) })
	}})
	for name, agentURL := range map[string]string{"not found": "", "never up": gone.URL()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := (&rig{gateway: harness.Start(t, harness.Config{AgentURL: agentURL, Unready: true}).Process}).chat(t)
			callsFail(t, c, func(string) {})
			check(t, "a download", c.request(http.MethodGet, "files/a", nil).Text("error"))
		})
	}
}
