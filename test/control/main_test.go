// Package control tests the HTTP routes as a platform's server uses them.
package control

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type (
	object = harness.Object
	env    = map[string]string
	// A text is a body of the type text/plain.
	text string
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A rig is a gateway in front of the scripted agent, and a caller of it: at first with TTY_TOKEN.
type rig struct {
	*harness.Gateway
	t        *testing.T
	agent    *demo.Agent
	releases *sync.Map // of channels, by the text of a hold

	base, credential string
	header           http.Header
	client           *http.Client
}

func start(t *testing.T, settings env) *rig {
	t.Helper()
	r := &rig{t: t, releases: new(sync.Map), header: http.Header{}}
	r.agent = harness.StartAgent(t, demo.Options{Script: r.script})
	all := env{"TTY_TLS": "off"}
	maps.Copy(all, settings)
	r.Gateway = harness.Start(t, harness.Config{AgentURL: r.agent.URL(), Env: all})
	r.base, r.credential, r.client = r.URL(""), r.Token, r.Client
	return r
}

// script adds kinds of turn to the agent's own: "hold NAME" costs $0.25 and then runs until it is released,
// "cost USD" costs that, "repeat TEXT" replies with no deltas, and "flood MIB" streams so much text that does not compress.
func (r *rig) script(turn *demo.Turn) bool {
	switch verb, rest, _ := strings.Cut(turn.Text, " "); verb {
	case "hold":
		turn.RoundUSD = 0.25
		turn.Tool("Bash", object{"command": "true"}, "done")
		turn.Say("holding " + rest)
		select {
		case <-r.released(rest):
		case <-turn.Context().Done():
		}
		turn.Reply("released " + rest)
	case "cost":
		turn.RoundUSD = must(strconv.ParseFloat(rest, 64))
		turn.Reply("paid")
	case "repeat":
		turn.Finish(rest)
	case "flood":
		for i := range must(strconv.Atoi(rest)) * 64 {
			turn.Frame(object{"kind": "append", "delta": noise(i, 16<<10)})
			if i%16 == 15 { // so that the gateway need not hold the round's text
				turn.Frame(object{"kind": "replace", "text": ""})
			}
		}
		turn.Finish("flooded")
	default:
		return false
	}
	return true
}

func (r *rig) released(name string) chan struct{} {
	released, _ := r.releases.LoadOrStore(name, make(chan struct{}))
	return released.(chan struct{})
}

func (r *rig) release(name string) { close(r.released(name)) }

// as returns a caller with another credential.
func (r rig) as(credential string) *rig {
	r.credential = credential
	return &r
}

// with returns a caller that sends a header.
func (r rig) with(name, value string) *rig {
	r.header = r.header.Clone()
	r.header.Set(name, value)
	return &r
}

// holding returns a caller with a new ticket. The conversation is "" for the scopes own and all.
func (r *rig) holding(scope, subject, conversation string) *rig {
	r.t.Helper()
	wish := object{"scope": scope, "subject": subject}
	if conversation != "" {
		wish["conversation_id"] = conversation
	}
	return r.as(r.as(r.Token).want(201, "POST /v1/tickets", wish).Text("ticket"))
}

// at is the path of a conversation, or of a route below it.
func at(id string, below ...string) string {
	return strings.Join(append([]string{"/v1/conversations", url.PathEscape(id)}, below...), "/")
}

// request takes a route such as "GET /v1/usage". A string body goes as it is, as JSON.
func (r *rig) request(route string, body any) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	content, contentType := io.Reader(nil), "application/json"
	switch body := body.(type) {
	case nil:
	case io.Reader:
		content = body
	case text:
		content, contentType = strings.NewReader(string(body)), "text/plain"
	case string:
		content = strings.NewReader(body)
	default:
		content = bytes.NewReader(must(json.Marshal(body)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*harness.Patience)
	r.t.Cleanup(cancel)
	request := must(http.NewRequestWithContext(ctx, method, r.base+path, content))
	request.Header.Set("Authorization", "Bearer "+r.credential)
	if content != nil {
		request.Header.Set("Content-Type", contentType)
	}
	maps.Copy(request.Header, r.header)
	return request
}

// call holds each exchange against openapi.json. Any goroutine may use it.
func (r *rig) call(route string, body any) (answer harness.Response) {
	r.t.Helper()
	request := r.request(route, body)
	response, err := r.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		answer.Status, answer.Header = response.StatusCode, response.Header
		answer.Body, err = io.ReadAll(response.Body)
	}
	if err == nil {
		err = conforms(request, answer)
	}
	if err != nil {
		r.t.Errorf("%.200s: %.1000v", route, err)
	}
	return answer
}

func (r *rig) want(status int, route string, body any) harness.Response {
	r.t.Helper()
	answer := r.call(route, body)
	if answer.Status != status {
		r.t.Fatalf("%.200s: got %.500s, want %d", route, answer, status)
	}
	return answer
}

func (r *rig) get(path string) harness.Response {
	r.t.Helper()
	return r.want(200, "GET "+path, nil)
}

// begin makes a call in the background, and returns what waits for its answer.
func (r *rig) begin(route string, body any) (answer func() harness.Response) {
	answered := make(chan harness.Response, 1)
	go func() { answered <- r.call(route, body) }()
	return func() harness.Response { return <-answered }
}

// say runs a turn that must end well.
func (r *rig) say(conversation, words string) harness.Response {
	r.t.Helper()
	return r.want(200, "POST "+at(conversation, "turns"), text(words))
}

// submit has a turn run or wait, under an id.
func (r *rig) submit(conversation, id, words string) {
	r.t.Helper()
	r.with("Prefer", "respond-async").want(202, "POST "+at(conversation, "turns"), object{"id": id, "text": words})
}

// hold returns once the agent is in the middle of a turn with this id.
func (r *rig) hold(conversation, id string) {
	r.t.Helper()
	r.submit(conversation, id, "hold "+id)
	harness.Eventually(r.t, id+" to be held", func() bool {
		return bytes.Contains(r.get(at(conversation, "turns", url.PathEscape(id)+"?frames=true")).Body, []byte("holding "+id))
	})
}

func (r *rig) awaitStatus(conversation, id, status string) {
	r.t.Helper()
	harness.Eventually(r.t, id+" to be "+status, func() bool {
		return r.call("GET "+at(conversation, "turns", url.PathEscape(id)), nil).Text("status") == status
	})
}

func (r *rig) create() string {
	r.t.Helper()
	return r.want(201, "POST /v1/conversations", nil).Text("id")
}

func (r *rig) target(query string) harness.Target {
	target := r.Target(query)
	target.Credential = r.credential
	return target
}

func (r *rig) open(conversation string) *harness.Socket {
	r.t.Helper()
	return harness.Open(r.t, r.target("stream=full&conversation_id="+url.QueryEscape(conversation)))
}

// has compares the values at dotted paths of an answer or a frame, as they print.
func has(t *testing.T, got interface{ Get(string) any }, want object) {
	t.Helper()
	for path, value := range want {
		if fmt.Sprint(got.Get(path)) != fmt.Sprint(value) {
			t.Errorf("%s is %.200v, want %.200v, in %.1000s", path, got.Get(path), value, got)
		}
	}
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %.1000v, want %.1000v", what, got, want)
	}
}

// column returns one field of each item of a list.
func column(answer harness.Response, list, field string) (values []any) {
	items, _ := answer.Get(list).([]any)
	for _, item := range items {
		values = append(values, item.(object)[field])
	}
	return values
}

// pages follows a list to its end. The path must have a query.
func (r *rig) pages(path, list, field string) (pages [][]any) {
	r.t.Helper()
	for cursor := ""; ; {
		page := r.get(path + cursor)
		if pages = append(pages, column(page, list, field)); page.Get("next") == nil {
			return pages
		}
		cursor = "&cursor=" + page.Text("next")
	}
}

func (r *rig) listed(query string) []any {
	r.t.Helper()
	return column(r.get("/v1/conversations?"+query), "conversations", "id")
}

// startPlatform returns the settings that trust a platform, and what signs its JWTs.
func startPlatform(t *testing.T) (settings env, sign func(claims object) string) {
	public, private, _ := ed25519.GenerateKey(nil)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	t.Cleanup(keys.Close)
	return env{"TTY_JWKS_URL": keys.URL, "TTY_JWT_ISSUER": "platform", "TTY_JWT_AUDIENCE": "agent"}, func(claims object) string {
		all := jwt.MapClaims{"iss": "platform", "aud": "agent", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(all, claims)
		return must(jwt.NewWithClaims(jwt.SigningMethodEdDSA, all).SignedString(private))
	}
}
