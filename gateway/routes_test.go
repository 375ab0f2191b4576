package gateway

import (
	"bufio"
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	anyone    = "anyone"
	managers  = "token all own own-jwt"
	chatters  = managers + " chat jwt"
	readers   = chatters + " watch"
	notifiers = "token notify"
)

// Who may use each route. Every other credential must be refused.
var access = map[string]string{
	"main GET /tty": readers,
	"main GET /v1/conversations/{conversation}/files/{artifact}": readers,
	"main POST /v1/tickets": "token",

	"main GET /v1/conversations":                             managers + " own-another's own-unused",
	"main POST /v1/conversations":                            managers + " own-another's own-unused",
	"main GET /v1/conversations/{conversation}":              readers,
	"main PATCH /v1/conversations/{conversation}":            managers,
	"main DELETE /v1/conversations/{conversation}":           managers,
	"main GET /v1/conversations/{conversation}/history":      readers,
	"main POST /v1/conversations/{conversation}/turns":       chatters,
	"main GET /v1/conversations/{conversation}/turns/{turn}": readers,
	"main POST /v1/conversations/{conversation}/cancel":      chatters,
	"main GET /v1/schedules":                                 "token",
	"main GET /v1/usage":                                     "token",
	"main GET /v1/subjects/{subject}":                        "token",
	"main PUT /v1/subjects/{subject}":                        "token",
	"main POST /v1/subjects/{subject}/revoke":                "token",
	"admin GET /backup":                                      "token",

	"main POST /v1/conversations/{conversation}/messages":               notifiers,
	"main POST /v1/conversations/{conversation}/schedules":              notifiers,
	"main GET /v1/conversations/{conversation}/schedules":               notifiers,
	"main DELETE /v1/conversations/{conversation}/schedules/{schedule}": notifiers,

	"main GET /":               anyone,
	"main GET /{library}.js":   anyone,
	"main GET /console/{file}": anyone,
	"main GET /openapi.json":   anyone,

	"main GET /gui/v1/info":                                          "operator",
	"main GET /gui/v1/models":                                        "operator",
	"main POST /gui/v1/turns":                                        "operator",
	"main POST /gui/v1/conversations/{id}/cancel":                    "operator",
	"main POST /gui/v1/conversations/{id}/verbatim":                  "operator",
	"main POST /gui/v1/conversations/{id}/live-input":                "operator",
	"main GET /gui/v1/conversations/{id}/ask":                        "operator",
	"main POST /gui/v1/conversations/{id}/ask":                       "operator",
	"main POST /gui/v1/conversations/{id}/context-imports":           "operator",
	"main GET /gui/v1/conversations/{id}/reply-artifacts/{artifact}": "operator",
	"main GET /gui/v1/interactions/{interaction}":                    "operator",
	"main GET /gui/v1/cron":                                          "operator",
	"main GET /gui/v1/cron/jobs/{job}/runs":                          "operator",
	"main GET /gui/v1/cron/jobs/{job}/runs/{run}":                    "operator",

	"admin POST /v1/conversations/{conversation}/messages":               notifiers,
	"admin POST /v1/conversations/{conversation}/schedules":              notifiers,
	"admin GET /v1/conversations/{conversation}/schedules":               notifiers,
	"admin DELETE /v1/conversations/{conversation}/schedules/{schedule}": notifiers,

	"admin POST /drain":  "token",
	"admin GET /metrics": anyone,
	"admin GET /healthz": anyone,
	"admin GET /readyz":  anyone,
	"admin GET /ca.pem":  anyone,
	"admin GET /idle":    anyone,
}

var unknownCredentials = []string{"none", "wrong", "in the URL", "expired jwt", "jwt for another audience", "revoked"}

// startWithCredentials returns a gateway and one credential of every kind, for the conversation "x" unless they say otherwise.
func startWithCredentials(t *testing.T) (*testGateway, map[string]string) {
	public, private, _ := ed25519.GenerateKey(nil)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","kid":"k","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	t.Cleanup(keys.Close)
	g := startGateway(t, demo.Options{}, auth.Config{JWKSURL: keys.URL, Issuer: "platform", Audience: "agent"})

	signed := func(conversation any, scope, audience string, ttl time.Duration) string {
		unsigned := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{
			"iss": "platform", "aud": audience, "sub": "ann", "exp": time.Now().Add(ttl).Unix(), "conversation_id": conversation, "scope": scope,
		})
		unsigned.Header["kid"] = "k"
		return must(unsigned.SignedString(private))
	}
	ticket := func(conversation any, scope, subject string) string {
		body := harness.Object{"conversation_id": conversation, "scope": scope, "subject": subject}
		return harness.Request(t, g.client, http.MethodPost, "https://"+g.main+"/v1/tickets", token, body).Text("ticket")
	}
	defer g.config.Authority.Revoke("banned")
	return g, map[string]string{
		"none": "", "in the URL": "", "wrong": "wrong-token-0123456789",
		"token": token, "notify": notifyToken, "operator": operatorToken, "all": ticket(nil, "all", ""), "revoked": ticket(nil, "all", "banned"),
		"chat": ticket("x", "chat", "ann"), "watch": ticket("x", "watch", "ann"), "ticket for y": ticket("y", "chat", "ann"),
		"own": ticket(nil, "own", "ann"), "own-another's": ticket(nil, "own", "bob"), "own-unused": ticket(nil, "own", "ann"),
		"jwt": signed("x", "chat", "agent", time.Hour), "jwt for y": signed("y", "chat", "agent", time.Hour), "own-jwt": signed(nil, "own", "agent", time.Hour),
		"expired jwt": signed("x", "chat", "agent", -time.Hour), "jwt for another audience": signed("x", "chat", "other", time.Hour),
	}
}

// nameOf makes one route of the console's many files, and one of the libraries.
func nameOf(listener string, rt api.Route) string {
	path := regexp.MustCompile(`^/console/.+`).ReplaceAllString(rt.Path, "/console/{file}")
	return listener + " " + rt.Method + " " + regexp.MustCompile(`^/[\w-]+\.js$`).ReplaceAllString(path, "/{library}.js")
}

var pathValue = regexp.MustCompile(`\{\w+\}`)

func TestOpenAPIHasEveryRouteAndNoOther(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	described := map[string]bool{}
	for path, item := range harness.Request(t, g.client, http.MethodGet, "https://"+g.main+"/openapi.json", "", nil).Get("paths").(harness.Object) {
		for method := range item.(harness.Object) {
			if method != "parameters" && method != "servers" {
				described[strings.ToUpper(method)+" "+pathValue.ReplaceAllString(path, "{}")] = false
			}
		}
	}
	for _, rt := range append(g.mainRoutes(), g.adminRoutes()...) {
		name := rt.Method + " " + pathValue.ReplaceAllString(rt.Path, "{}")
		if _, found := described[name]; !found && !strings.HasPrefix(rt.Path, "/console/") { // only the page loads those
			t.Errorf("openapi.json lacks %s", name)
		}
		described[name] = true
	}
	for name, served := range described {
		if !served {
			t.Errorf("openapi.json has %s, which is not served", name)
		}
	}
}

// The query is for the socket. The routes that change a conversation refuse it once past the guard, and so change nothing.
func TestEveryRouteWithEveryCredential(t *testing.T) {
	g, credentials := startWithCredentials(t)
	err := g.config.Store.Update(func(tx *store.Tx) error {
		tx.Create("x")
		tx.Label("x", nil, new("ann"))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	untried := maps.Clone(access)
	try := func(listener, base string, routes []api.Route) {
		for _, rt := range routes {
			name := nameOf(listener, rt)
			allowed, listed := access[name]
			if delete(untried, name); !listed {
				t.Errorf("%s is missing from the table", name)
			}
			for kind, credential := range credentials {
				id := cmp.Or(map[string]string{"own-unused": "unused"}[kind], "x")
				target := base + pathValue.ReplaceAllString(rt.Path, id) + "?conversation_id=" + id
				if kind == "in the URL" {
					target += "&token=" + url.QueryEscape(token) + "&access_token=" + url.QueryEscape(operatorToken)
				}
				want := http.StatusForbidden
				if allowed == anyone || slices.Contains(strings.Fields(allowed), kind) {
					want = 0
				} else if slices.Contains(unknownCredentials, kind) {
					want = http.StatusUnauthorized
				}
				if got := g.refusal(t, rt, target, credential); got != want {
					t.Errorf("%s with %s: refused with %d, want %d", name, kind, got, want)
				}
			}
		}
	}
	try("main", "https://"+g.main, g.mainRoutes())
	try("admin", "http://"+g.admin, g.adminRoutes()) // last, as it drains
	if len(untried) > 0 {
		t.Errorf("no such routes: %v", untried)
	}
}

// refusal returns 401 or 403, or 0 if the caller got past the guard.
func (g *testGateway) refusal(t *testing.T, rt api.Route, target, credential string) int {
	var response harness.Response
	if rt.Path == "/tty" {
		base, query, _ := strings.Cut(target, "?")
		conn, err := harness.Dial(t.Context(), harness.Target{URL: base, Query: query, Credential: credential, Client: g.client})
		if err == nil {
			conn.Close()
			return 0
		}
		refused, ok := errors.AsType[*harness.Refusal](err)
		if !ok {
			t.Fatal(err)
		}
		response = refused.Response
	} else {
		response = harness.Request(t, g.client, rt.Method, target, credential, nil)
		if response.Status != http.StatusUnauthorized && response.Status != http.StatusForbidden {
			return 0
		}
	}
	if response.Text("error") == "" {
		t.Errorf("%s gives no reason", response)
	}
	return response.Status
}

func TestTheAdminListenerTakesWritesOnlyFromLoopback(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	admin := g.handler(g.adminRoutes())
	for _, rt := range g.adminRoutes() {
		request, response := httptest.NewRequest(rt.Method, strings.NewReplacer("{", "", "}", "").Replace(rt.Path), nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		admin.ServeHTTP(response, request)
		if open := access["admin "+rt.Method+" "+rt.Path] == anyone; open == (response.Code == http.StatusForbidden) {
			t.Errorf("%s %s from %s: %d", rt.Method, rt.Path, request.RemoteAddr, response.Code)
		}
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	for _, test := range []struct {
		request, body string
		status        int
		cause         string
	}{
		{"GET /elsewhere", "", 404, "no such route"},
		{"GET /tty", "", 426, "upgrade"},
		{"POST /tty", "", 405, "method"},
		{"GET /tty?conversation_id=", "", 400, "1 to 256 bytes"},
		{"GET /tty?conversation_id=" + strings.Repeat("a", 257), "", 400, "1 to 256 bytes"},
		{"GET /tty?conversation_id=a%0Ab", "", 400, "printable"},
		{"GET /tty?conversation_id=100%", "", 400, "percent-encode"},
		{"GET /tty?stream=all", "", 400, "stream must be"},
		{"GET /tty?after=1", "", 400, "need stream=full"},
		{"GET /tty?stream=full&after=-1", "", 400, "after must be"},
		{"POST /v1/conversations/%FF/messages", `{"text":"a"}`, 400, "printable"},
		{"POST /v1/conversations/a/messages", `text=a`, 400, "not valid JSON"},
		{"POST /v1/conversations/a/messages", `["a"]`, 400, "must be a JSON object"},
		{"POST /v1/conversations/a/messages", `{"text":"a","hold":"no"}`, 400, "hold must be a bool"},
		{"POST /v1/conversations/a/messages", strings.Repeat(" ", api.MaxBodyBytes+1), 413, "over 2 MiB"},
		{"POST /v1/tickets", `{"scopes":"watch"}`, 400, `unknown field "scopes": the fields are conversation_id, subject, scope, ttl`},
		{"POST /v1/tickets", "\uFEFF{\"TTL\":\"1m\"}\r\n", 201, ""},
	} {
		method, path, _ := strings.Cut(test.request, " ")
		got := harness.Request(t, g.client, method, "https://"+g.main+path, token, test.body)
		if got.Status != test.status || !strings.Contains(got.Text("error"), test.cause) {
			t.Errorf("%.60s: %s, want %d %s", test.request, got, test.status, test.cause)
		}
	}
}

func TestAKeptAliveConnectionIsWeighedOneRequestAtATime(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	conn := must(net.Dial("tcp", g.admin))
	defer conn.Close()
	in := bufio.NewReader(conn)
	const padding = 16 << 10
	for i := range 2 * int(g.budget.forHeaders()) / parsedPerByte / padding {
		fmt.Fprintf(conn, "HEAD /healthz HTTP/1.1\r\nHost: a\r\nCookie: %s\r\n\r\n", strings.Repeat("a", padding))
		if _, err := http.ReadResponse(in, &http.Request{Method: http.MethodHead}); err != nil {
			t.Fatalf("request %d: %v", i, err)
		}
	}
}

func TestAProxiedTurnFreesItsBodyAndEndsWithADrain(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	body := `{"conversationId":"own","text":"slow` + strings.Repeat(" ", 1<<20) + `"}`
	request := must(http.NewRequest(http.MethodPost, "https://"+g.main+"/gui/v1/turns", strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+operatorToken)
	response := must(g.client.Do(request))
	defer response.Body.Close()
	harness.Eventually(t, "the spool is empty", func() bool { return must(harness.MetricValue(g.metrics(t), "ttygate_spool_bytes")) == 0 })

	harness.Request(t, g.client, http.MethodPost, "http://"+g.admin+"/drain", token, nil)
	if stream, err := io.ReadAll(response.Body); response.StatusCode != http.StatusOK || err == nil {
		t.Errorf("%s, and the stream was not cut: %.100s", response.Status, stream)
	}
}
