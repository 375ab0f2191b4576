package access

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func startProxy(t *testing.T) *rig {
	t.Helper()
	return start(t, env{"TTY_OPERATOR_TOKEN": operatorToken})
}

// operate sends a request such as "GET /gui/v1/info" with the operator token.
func (r *rig) operate(route, body string) harness.Response {
	r.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	return r.send(method, r.URL(path), bearer(operatorToken), body)
}

// pausedTurn starts a turn through the proxy, and returns once its first word has come.
func pausedTurn(r *rig) (rest io.Reader, hangUp func()) {
	r.t.Helper()
	request := must(http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.URL("/gui/v1/turns"), strings.NewReader(`{"conversationId":"web:own","text":"wait"}`)))
	request.Header = bearer(operatorToken)
	response, err := (&http.Client{Transport: r.Client.Transport, Timeout: 2 * harness.Patience}).Do(request)
	if err != nil {
		r.t.Fatal(err)
	}
	lines := bufio.NewReader(response.Body)
	for line := ""; !strings.Contains(line, "before"); {
		if line, err = lines.ReadString('\n'); err != nil {
			r.t.Fatalf("no line came while the agent paused: %s, %v", response.Status, err)
		}
	}
	return lines, func() { response.Body.Close() }
}

func TestProxyFlushesEachLine(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	rest, hangUp := pausedTurn(r)
	defer hangUp()
	r.finish()
	if lines, err := io.ReadAll(rest); err != nil || !bytes.Contains(lines, []byte(`"finalText":"before after"`)) {
		t.Errorf("the turn went on with %s, %v", lines, err)
	}
}

func TestProxyHangUpAbortsTheTurn(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	_, hangUp := pausedTurn(r)
	hangUp()
	harness.Eventually(t, "the agent to abort the turn", func() bool { return len(r.aborted) == 1 })
	wantStatus(t, "/idle", r.DoAs("", http.MethodGet, r.AdminURL("/idle"), nil), http.StatusOK)
}

func TestProxyIsOffWithoutItsToken(t *testing.T) {
	t.Parallel()
	wantStatus(t, "info", start(t, nil).Do(http.MethodGet, "/gui/v1/info", nil), http.StatusNotFound)
}

func TestProxyPassesListedRoutesWithTheAgentsKey(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	const body = `{"conversationId":"web:own","text":"echo <é>",  "idempotencyKey":"k"}`
	for _, route := range []string{
		"GET /gui/v1/info",
		"GET /gui/v1/models?limit=1&q=demo",
		"POST /gui/v1/turns",
		"POST /gui/v1/conversations/web%3Aown/cancel",
		"POST /gui/v1/conversations/web%3Aa%2Fb%23c/verbatim",
		"POST /gui/v1/conversations/web%3Aown/live-input",
		"POST /gui/v1/conversations/web%3Aown/ask",
		"GET /gui/v1/conversations/web%3Atty-a/ask",
		"POST /gui/v1/conversations/web%3Anew/context-imports",
		"GET /gui/v1/conversations/web%3Aown/reply-artifacts/x",
		"GET /gui/v1/interactions/x",
		"GET /gui/v1/cron",
		"GET /gui/v1/cron/jobs/x/runs",
		"GET /gui/v1/cron/jobs/x/runs/a%2Fb",
	} {
		sent := ""
		if strings.HasPrefix(route, http.MethodPost) {
			sent = body
		}
		got := r.operate(route, sent)
		saw := r.agentSaw(route + " HTTP/1.1")
		if len(saw) == 0 || !strings.HasSuffix(saw[0], sent) || got.Text("error") != "" { // the agent's errors are objects
			t.Errorf("%s got %s, and the agent saw %q", route, got, saw)
		}
	}
	if all, keyed := r.agentSaw(""), r.agentSaw("Authorization: Bearer "+agentKey+"\r\n"); len(keyed) < len(all) {
		t.Errorf("only %d of %d requests had the agent's key", len(keyed), len(all))
	}
	if leaked := r.agentSaw(operatorToken); len(leaked) > 0 {
		t.Errorf("the agent got the caller's token: %q", leaked)
	}
}

func TestProxyHidesUnlistedRoutes(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	for _, route := range []string{
		"POST /gui/v1/restart",
		"GET /gui/v1/provider-auth",
		"POST /gui/v1/conversations/unlisted/compact",
		"POST /gui/v1/cron/jobs/unlisted/run",
		"POST /gui/v1/cron/jobs/unlisted/runs",
		"DELETE /gui/v1/conversations/unlisted/ask",
		"GET /gui/v1/conversations/unlisted/cancel",
		"GET /gui/v1/turns",
		"GET /gui/v1/info/unlisted",
		"GET /gui/v1/",
		"GET /gui/unlisted",
		"GET /gui/v1/interactions/%2e%2e",
		"GET /gui/v1/interactions/..%2Funlisted",
		"GET /gui/v1/cron/jobs/%2E%2E/runs/unlisted",
	} {
		wantStatus(t, route, r.operate(route, ""), http.StatusNotFound)
	}
	for _, text := range []string{"unlisted", "restart", "provider-auth", "GET /gui/v1/turns", "/interactions"} {
		if saw := r.agentSaw(text); len(saw) > 0 {
			t.Errorf("the agent got %q", saw)
		}
	}
}

func TestProxyKeepsAnEscapedSlashInItsSegment(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	for _, base := range []string{"/gui/v1", "/%67ui/v1", "/gui/%761"} {
		r.operate("POST "+base+"/conversations/a%2Funlisted%2Fb/cancel", "")
		if saw := r.agentSaw("/unlisted/"); len(saw) > 0 {
			t.Fatalf("under %s, an id became another route: %q", base, saw)
		}
	}
}

func TestProxyInfoOffersOnlyWhatItServes(t *testing.T) {
	t.Parallel()
	agent := harness.StartAgent(t, demo.Options{Wrap: func(next http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("/", next)
		mux.HandleFunc("/gui/v1/info", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"schema":1,"pid":17,"model":"m:x","capabilities":{"askUser":true,"cron":{"read":true,"actions":true},
				"restart":{"supported":true},"manualCompaction":{},"toolEnvironment":true,"providerAuth":{},"mcpApps":{},"jobs":{},"notYetInvented":true}}`)
		})
		return mux
	}})
	g := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: env{"TTY_OPERATOR_TOKEN": operatorToken}})
	for _, path := range []string{"/gui/v1/info", "/gui/v1/info?q=x", "/gui/v1/inf%6F"} {
		info := g.DoAs(operatorToken, http.MethodGet, g.URL(path), nil)
		if info.Status == http.StatusNotFound && strings.Contains(path, "%") {
			continue // as the agent itself would answer
		}
		capabilities, _ := info.Get("capabilities").(object)
		if !slices.Equal(slices.Sorted(maps.Keys(capabilities)), []string{"askUser", "cron"}) ||
			info.Get("capabilities.cron.actions") == true || info.Get("capabilities.cron.read") != true || info.Text("model") != "m:x" {
			t.Errorf("%s got %s", path, info)
		}
	}
}

func TestProxyRefusesToolEnvironmentAndOurConversations(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	const tools = `{"conversationId":"web:own","client":"acp","text":"x","toolEnvironment":{"PATH":"/tmp"}}`
	for _, body := range []string{
		tools,
		`{"conversationId":"web:own","client":"acp","text":"x","tool\u0045nvironment":{}}`,
		`{"conversationId":"web:own","client":"acp","text":"` + strings.Repeat("x", 100<<10) + `","toolEnvironment":{}}`,
		`{"conversationId":"web:own","text":"x","toolEnvironment":null}`,
		`{"conversationId":"web:tty-a","text":"x"}`,
		`{"conversationId":"web\u003atty\u002Da","text":"x"}`,
		`{"\u0063onversationId":"web:tty-a","text":"x"}`,
		`{"conversationId":" \t\n\u00a0\ufeff\u2028\u3000web:tty-a ","text":"x"}`,
		`{"conversationId":"web:tty-a#2027-01-01","text":"x"}`,
		`{"conversationId":"web:tty-a","ConversationID":"web:own","text":"x"}`,
	} {
		wantStatus(t, body[:min(len(body), 100)], r.operate("POST /gui/v1/turns", body), http.StatusForbidden)
	}

	// A reader other than the gateway's might find the field in these.
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	must(io.WriteString(zipper, tools))
	check(zipper.Close())
	var wide []byte
	for _, unit := range utf16.Encode([]rune(tools)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for body, header := range map[string]http.Header{
		`{"conversationId":"web:own","text":"x","conversationId":"web:tty-a"}`: {},
		`{"conversationId":"web:tty-a","text":"x","conversationId":"web:own"}`: {},
		`{"conversationId":["web:tty-a"],"text":"x"}`:                          {},
		`{"conversationId":"web:own","text":"x"}` + tools:                      {},
		"\ufeff" + tools: {},
		zipped.String():  {"Content-Encoding": {"gzip"}},
		string(wide):     {"Content-Type": {"application/json; charset=utf-16le"}},
	} {
		maps.Copy(header, bearer(operatorToken))
		if got := r.send(http.MethodPost, r.URL("/gui/v1/turns"), header, body); got.Status/100 != 4 {
			t.Errorf("%q got %s", body, got)
		}
	}

	for _, id := range []string{"web:tty-a", "web%3Atty-a", "%77eb%3atty%2Da", "%20web:tty-a", "%09%C2%A0%EF%BB%BFweb:tty-a", "web:tty-a%23x", "web:tty-a%2Fb"} {
		for _, action := range []string{"cancel", "verbatim", "live-input", "ask", "context-imports"} {
			route := "POST /gui/v1/conversations/" + id + "/" + action
			wantStatus(t, route, r.operate(route, `{"text":"x","idempotencyKey":"k"}`), http.StatusForbidden)
		}
	}
	if saw := r.agentSaw("POST "); len(saw) > 0 {
		t.Errorf("the agent got %.300q", saw)
	}
}

func TestProxyDropsACharsetThatChangesTheBody(t *testing.T) {
	t.Parallel()
	r := startProxy(t)
	header := bearer(operatorToken)
	header.Set("Content-Type", "application/json; charset=utf-7") // in which +AHc- is w
	r.send(http.MethodPost, r.URL("/gui/v1/turns"), header, `{"conversationId":"+AHc-eb:tty-a","text":"echo x"}`)
	if saw := r.agentSaw("utf-7"); len(saw) > 0 {
		t.Errorf("the agent got %q", saw)
	}
}
