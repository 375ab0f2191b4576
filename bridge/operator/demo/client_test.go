package demo_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type object = map[string]any

// The conversation that most tests use; its slash must survive in a path.
const id = "web:a/b"

var conversation = "/conversations/" + url.PathEscape(id)

// A client is an agent and the means to call it. Errors end the test.
type client struct {
	*demo.Agent
	t      *testing.T
	header http.Header
}

func start(t *testing.T, options demo.Options) *client {
	t.Helper()
	t.Parallel()
	agent, err := demo.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	return &client{agent, t, http.Header{"Content-Type": {"application/json"}}}
}

// send posts a body, given as JSON text or a value, or gets if it is nil.
func (c *client) send(path string, body any) (*http.Response, error) {
	method, text := http.MethodGet, ""
	if body != nil {
		method, text = http.MethodPost, show(body)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	c.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, c.URL()+"/v1"+path, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	request.Header = c.header.Clone()
	return http.DefaultClient.Do(request)
}

type answer struct {
	status int
	header http.Header
	body   string
}

// call may be used from any goroutine. A failure shows as status 0.
func (c *client) call(path string, body any) answer {
	response, err := c.send(path, body)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, response.Header, string(data)}
}

func (c *client) callLater(path string, body any) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- c.call(path, body) }()
	return done
}

// expect checks a status, then pairs of a path in the body and its value.
func (c *client) expect(got answer, status int, pairs ...string) {
	c.t.Helper()
	if got.status != status {
		c.t.Fatalf("got %d %.300s, want %d", got.status, got.body, status)
	}
	c.has(got.body, pairs...)
}

func (c *client) has(document string, pairs ...string) {
	c.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := at(document, pairs[i]); got != pairs[i+1] {
			c.t.Errorf("%s = %.300q, want %.300q, in %.600s", pairs[i], got, pairs[i+1], document)
		}
	}
}

// at shows the value at a dotted path in a JSON document.
func at(document, path string) string {
	var value any
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		return fmt.Sprint("not JSON: ", err)
	}
	for key := range strings.SplitSeq(path, ".") {
		fields, _ := value.(object)
		items, _ := value.([]any)
		value = fields[key]
		if i, err := strconv.Atoi(key); err == nil && i < len(items) {
			value = items[i]
		}
	}
	return show(value)
}

func show(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	data, _ := json.Marshal(value)
	return string(data)
}

type stream struct {
	io.Closer
	lines *bufio.Reader
}

// open returns once the turn's headers have come.
func (c *client) open(conversationID, text string) stream {
	c.t.Helper()
	response, err := c.send("/turns", object{"conversationId": conversationID, "text": text}) //nolint:bodyclose // at cleanup
	if err != nil || response.StatusCode != http.StatusOK {
		c.t.Fatalf("start a turn: %v, %v", response, err)
	}
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return stream{response.Body, bufio.NewReader(response.Body)}
}

// until returns the next event of a type, or frame of a kind, or "" if there is none.
func (s stream) until(name string) string {
	for {
		if frame, err := s.lines.ReadString('\n'); err != nil || (frames{frame}).of(name) != nil {
			return frame
		}
	}
}

// rest reads the stream to its end.
func (s stream) rest() frames {
	data, _ := io.ReadAll(s.lines) // a cut stream shows in its last frame
	return split(string(data))
}

func (c *client) turn(text string) frames {
	c.t.Helper()
	return c.open(id, text).rest()
}

type frames []string

func split(body string) frames { return strings.Split(strings.TrimSuffix(body, "\n"), "\n") }

func (f frames) last() string  { return f[len(f)-1] }
func (f frames) reply() string { return at(f.last(), "finalText") }

// of picks the events of a type, or the frames of a kind.
func (f frames) of(name string) (picked frames) {
	for _, frame := range f {
		if cmp.Or(strings.TrimPrefix(at(frame, "event.type"), "null"), at(frame, "kind")) == name {
			picked = append(picked, frame)
		}
	}
	return picked
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A gate holds each turn whose text is "hold" until the test says how it goes on.
type gate struct {
	held chan *demo.Turn
	next chan func(*demo.Turn)
}

func newGate() gate { return gate{make(chan *demo.Turn, 8), make(chan func(*demo.Turn))} }

func (g gate) script(turn *demo.Turn) bool {
	if turn.Text != "hold" {
		return false
	}
	g.held <- turn
	select {
	case then := <-g.next:
		then(turn)
	case <-turn.Context().Done():
	}
	return true
}

func (g gate) finish() { g.next <- func(turn *demo.Turn) { turn.Finish("released") } }
