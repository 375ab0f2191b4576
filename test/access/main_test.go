// Package access tests the built binary's front door from outside: credentials,
// origins, certificates, the operator proxy and the limits.
package access

import (
	"flag"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
	"github.com/ttygate/ttygate/test/pebble"
)

const (
	notifyToken   = "notify-token-0123456789"
	operatorToken = "operator-token-0123456789"
	agentKey      = "agent-key-0123456789"
)

type (
	env    = map[string]string
	object = harness.Object
)

func TestMain(m *testing.M) {
	// Most tests wait for an expiry or a reload, so the number of cores is too low a default.
	check(flag.Set("test.parallel", "8"))
	harness.Main(m, pebble.IgnoreLeak())
}

// check and must are for set-up that has no reason to fail.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// A rig is a gateway in front of an agent that wants agentKey. On the input
// "wait" the agent says "before " and pauses until finish is called.
type rig struct {
	*harness.Gateway
	t *testing.T

	finish  func()        // lets every paused turn, now or later, say "after"
	aborted chan struct{} // gets a value when a paused turn is cut off

	mu       sync.Mutex
	requests []string
}

func start(t *testing.T, settings env) *rig {
	t.Helper()
	return startWith(t, harness.Config{Env: settings})
}

func startWith(t *testing.T, config harness.Config) *rig {
	t.Helper()
	finished := make(chan struct{})
	r := &rig{t: t, finish: sync.OnceFunc(func() { close(finished) }), aborted: make(chan struct{}, 8)}
	config.AgentURL = harness.StartAgent(t, demo.Options{Key: agentKey, Wrap: r.record, Script: func(turn *demo.Turn) bool {
		if turn.Text != "wait" {
			return false
		}
		turn.Say("before ")
		select {
		case <-finished:
			turn.Say("after")
			turn.Finish("before after")
		case <-turn.Context().Done():
			r.aborted <- struct{}{}
		}
		return true
	}}).URL()
	if config.Env == nil {
		config.Env = env{}
	}
	config.Env["TTY_AGENT_KEY"] = agentKey
	r.Gateway = harness.Start(t, config)
	return r
}

func (r *rig) record(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		dump, _ := httputil.DumpRequest(request, true) // the agent refuses a body that was cut off
		r.mu.Lock()
		r.requests = append(r.requests, string(dump))
		r.mu.Unlock()
		next.ServeHTTP(w, request)
	})
}

// agentSaw returns the requests to the agent, whole, that hold some text.
func (r *rig) agentSaw(text string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(dump string) bool { return !strings.Contains(dump, text) })
}

// ticket makes one with the gateway's token.
func (r *rig) ticket(request object) string {
	r.t.Helper()
	return wantStatus(r.t, "making a ticket", r.Do(http.MethodPost, "/v1/tickets", request), http.StatusCreated).Text("ticket")
}

func (r *rig) as(credential, query string) harness.Target {
	target := r.Target(query)
	target.Credential = credential
	return target
}

func (r *rig) openAs(credential, query string) *harness.Socket {
	r.t.Helper()
	return harness.Open(r.t, r.as(credential, query))
}

func (r *rig) wantRefused(what, credential, query string, status int) harness.Response {
	r.t.Helper()
	return wantStatus(r.t, what, harness.Refused(r.t, r.as(credential, query)), status)
}

func (r *rig) waitForSockets(n int) {
	r.t.Helper()
	harness.Eventually(r.t, "the number of sockets to settle", func() bool { return r.Metric("ttygate_sockets") == float64(n) })
}

// send is for requests with headers of their own, or a path that must go as it is spelt.
func (r *rig) send(method, url string, header http.Header, body string) harness.Response {
	r.t.Helper()
	client := &http.Client{
		Transport:     withHeader{r.Client.Transport, header},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return harness.Request(r.t, client, method, url, "", body)
}

type withHeader struct {
	http.RoundTripper
	header http.Header
}

func (w withHeader) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, values := range w.header {
		request.Header[name] = values
	}
	return w.RoundTripper.RoundTrip(request)
}

func bearer(credential string) http.Header {
	return http.Header{"Authorization": {"Bearer " + credential}}
}

func wantStatus(t *testing.T, what string, got harness.Response, status int) harness.Response {
	t.Helper()
	if got.Status != status {
		t.Errorf("%s: got %s, want %d", what, got, status)
	}
	return got
}

// converse fails the test unless a turn works on the socket.
func converse(t *testing.T, socket *harness.Socket) {
	t.Helper()
	if result := socket.Turn("echo hi").Last(); result.Status != "ok" || result.Reply != "hi" {
		t.Fatalf("a turn ended with %s", result)
	}
}

func wantExpired(t *testing.T, what string, socket *harness.Socket) {
	t.Helper()
	if got := socket.CloseCode(); got != 4401 {
		t.Errorf("%s closed with %d, want 4401", what, got)
	}
}

// renew returns the answer to an auth frame.
func renew(socket *harness.Socket, credential string) harness.Frame {
	socket.Send(object{"type": "auth", "token": credential})
	return socket.Until("auth", "error").Last()
}

func write(path, content string) string {
	check(os.WriteFile(path, []byte(content), 0o600))
	return path
}
