// Package messages tests messages and schedules on the built binary.
package messages

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	room        = "room"
	inRoom      = "conversation_id=" + room
	notifyToken = "notify-token-0123456789"
)

type object = harness.Object

// A rig is a gateway in front of a demo agent.
type rig struct {
	*harness.Gateway
	t     *testing.T
	agent *demo.Agent
}

func start(t *testing.T, options demo.Options, env map[string]string) *rig {
	t.Helper()
	agent := harness.StartAgent(t, options)
	return &rig{harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: env}), t, agent}
}

func (r *rig) post(body object, outcome string) harness.Response {
	r.t.Helper()
	response := r.Do(http.MethodPost, harness.ConversationPath(room, "messages"), body)
	if response.Status != http.StatusOK || response.Text("outcome") != outcome {
		r.t.Fatalf("post = %s, want %s", response, outcome)
	}
	return response
}

func (r *rig) schedule(body object) harness.Response {
	r.t.Helper()
	response := r.Do(http.MethodPost, harness.ConversationPath(room, "schedules"), body)
	if response.Status != http.StatusCreated {
		r.t.Fatalf("schedule = %s", response)
	}
	return response
}

func (r *rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	harness.Eventually(r.t, series, func() bool { return r.Metric(series) == want })
}

// expect reads the next frames, which must be these messages.
func (r *rig) expect(socket *harness.Socket, texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		if got := socket.Expect("message"); got.Text != text || got.ID == "" {
			r.t.Fatalf("got %.300s, want the message %.100q", got, text)
		}
	}
}

// expectNoMore shows that nothing is on its way: a new message would come behind it.
func (r *rig) expectNoMore(socket *harness.Socket) {
	r.t.Helper()
	r.post(object{"text": "the end", "hold": false}, "delivered")
	r.expect(socket, "the end")
}

func (r *rig) turn(conversation, text string) {
	r.t.Helper()
	if response := r.Do(http.MethodPost, harness.ConversationPath(conversation, "turns"), object{"text": text}); response.Status != http.StatusOK {
		r.t.Fatalf("turn = %s", response)
	}
}

// recorded runs a turn, and returns the messages that the agent's history has by then.
func (r *rig) recorded(conversation string) (texts []string) {
	r.t.Helper()
	r.turn(conversation, "echo hi")
	for _, entry := range r.agent.History(operator.AgentID(conversation, 0)) {
		if entry.Key != "" {
			texts = append(texts, strings.Split(entry.Text, "\n\n")...)
		}
	}
	return texts
}

func (r *rig) expectRecorded(want ...string) {
	r.t.Helper()
	if texts := r.recorded(room); !slices.Equal(texts, want) {
		r.t.Errorf("recorded %.100q, want %.100q", texts, want)
	}
}

func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

// A gate is a script that stops the turn "wait" until the test opens it.
type gate struct{ reached, open chan struct{} }

func newGate() gate { return gate{make(chan struct{}, 16), make(chan struct{})} }

func (g gate) script(turn *demo.Turn) bool {
	if turn.Text != "wait" {
		return false
	}
	g.reached <- struct{}{}
	select {
	case <-g.open:
		turn.Reply("waited")
	case <-turn.Context().Done():
	}
	return true
}

func (g gate) await(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the turn to start", func() bool { return len(g.reached) > 0 })
}
