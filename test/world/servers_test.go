package world

import (
	"encoding/json"
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
)

// An agent is the demo agent, which also knows "work DURATION REPLY", "ask NAME" and "stubborn".
type agent struct {
	*demo.Agent
	*network

	turns    list[string] // the text of each that it has begun
	refusals list[int]    // statuses for the next writes to its history; 0 lets one through
	lag      atomic.Int64 // between doing such a write and answering
	noCron   atomic.Bool
}

func startAgent(t *testing.T) *agent {
	a := &agent{network: newNetwork()}
	var err error
	if a.Agent, err = demo.Start(demo.Options{Listener: a.network, Script: a.script, Wrap: a.wrap, AskTimeout: 20 * time.Second}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Agent.Close)
	return a
}

func (a *agent) script(turn *demo.Turn) bool {
	a.turns.add(turn.Text)
	verb, rest, _ := strings.Cut(turn.Text, " ")
	switch verb {
	case "work":
		length, reply, _ := strings.Cut(rest, " ")
		d, _ := time.ParseDuration(length)
		turn.Say("One moment.")
		turn.ToolFunc("Bash", map[string]any{"command": "sleep"}, func() string {
			turn.Sleep(d / 2)
			return "Slept."
		})
		turn.Say("Nearly there.")
		turn.Sleep(d - d/2)
		turn.Steering()
		turn.Reply(reply)
	case "ask":
		answers := turn.Ask("", demo.Question{Header: "Way", Question: "Which way?", Options: []demo.Option{{Label: "Left"}, {Label: "Right"}}})
		turn.Steering()
		turn.Reply(rest + " heard: " + strings.Join(answers, ""))
	case "stubborn":
		turn.Say("I will not stop at once.")
		time.Sleep(5 * time.Second)
	default:
		return false
	}
	return true
}

func (a *agent) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch route := path.Base(r.URL.Path); {
		case route == "info" && a.noCron.Load():
			_, _ = io.WriteString(w, `{"schema":1}`)
		case route != "verbatim":
			next.ServeHTTP(w, r)
		default:
			if status := a.refusals.take(); status != 0 {
				_, _ = io.Copy(io.Discard, r.Body)
				w.WriteHeader(status)
				return
			}
			next.ServeHTTP(w, r)
			linger(r, time.Duration(a.lag.Load()))
		}
	})
}

func linger(r *http.Request, d time.Duration) {
	select {
	case <-r.Context().Done():
	case <-time.After(d):
	}
}

// written returns the text of each write to the history of one of a conversation's generations.
func (a *agent) written(conversation string, generation int) (texts []string) {
	synctest.Wait()
	for _, entry := range a.History(operator.AgentID(conversation, generation)) {
		if entry.Key != "" {
			texts = append(texts, entry.Text)
		}
	}
	return texts
}

func (w *world) wantHistory(writes ...string) {
	w.Helper()
	w.equal("the agent's history", w.agent.written(room, 0), writes)
}

// setAgent starts or ends an outage, and waits until the gateway has noticed.
func (w *world) setAgent(up bool) {
	w.agent.setDown(!up)
	for synctest.Wait(); w.Agent.Up() != up; {
		w.pass(250 * time.Millisecond)
	}
}

const (
	fallbackURL  = "http://127.0.0.1/fallback/s3cret"
	eventsURL    = "http://127.0.0.1/events/s3cret"
	eventsSecret = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHMnIHdvcmxkLi4="

	hang = -1 // in place of a status
)

// A forward is a post to the fallback.
type forward struct {
	Conversation     string `json:"conversation_id"`
	Handle, ID, Text string
}

// An event is a post to TTY_EVENTS_URL whose signature holds.
type event struct {
	ID, Body  string `json:"-"`
	Type      string
	Timestamp time.Time
	Data      struct {
		Conversation                  string `json:"conversation_id"`
		Handle, Turn, Subject, Status string
		Attended                      bool
	}
}

// A receiver is the fallback, and the receiver of events.
type receiver struct {
	*network
	t *testing.T

	statuses list[int]                             // for the next posts; then 200
	answer   atomic.Pointer[func(body string) int] // if set, it decides instead
	attempts atomic.Int64
	forwards list[forward]
	events   list[event]
}

func startReceiver(t *testing.T) *receiver {
	r := &receiver{network: newNetwork(), t: t}
	server := &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(r.network) }() // it ends with Close
	t.Cleanup(func() { server.Close() })
	return r
}

func (r *receiver) answerWith(answer func(body string) int) { r.answer.Store(&answer) }

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.attempts.Add(1)
	body, _ := io.ReadAll(request.Body) // a cut one fails below
	status := r.statuses.take()
	if answer := r.answer.Load(); answer != nil {
		status = (*answer)(string(body))
	}
	switch {
	case status == hang:
		<-request.Context().Done()
	case status != 0 && status != http.StatusOK:
		w.Header().Set("Location", request.URL.Path)
		w.WriteHeader(status)
	case strings.HasPrefix(request.URL.Path, "/fallback/"):
		var f forward
		if json.Unmarshal(body, &f) == nil {
			r.forwards.add(f)
		}
	default:
		e := event{ID: request.Header.Get("Webhook-Id"), Body: string(body)}
		if json.Unmarshal(body, &e) != nil {
			return
		}
		verifier, err := standardwebhooks.NewWebhook(eventsSecret)
		if err == nil {
			err = verifier.Verify(body, request.Header)
		}
		if err != nil {
			r.t.Errorf("the event %s: %v", body, err)
		}
		r.events.add(e)
	}
}

func (w *world) forwarded() (texts []string) {
	synctest.Wait()
	for _, f := range w.receiver.forwards.all() {
		texts = append(texts, f.Text)
	}
	return texts
}

// withFallback restarts the gateway with one that first gives these statuses.
func (w *world) withFallback(statuses ...int) {
	w.receiver.statuses.add(statuses...)
	w.config.Schedules.FallbackURL = fallbackURL
	w.restartAfter(0)
}

func (w *world) withEvents() {
	w.config.Turns.Events, w.config.Schedules.EventsURL = true, eventsURL
	w.restartAfter(0)
}
