package demo

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	maxLiveInputs     = 100 // in one turn
	maxLiveInputChars = 8000
)

type liveInput struct {
	id, text string
	outcome  object        // set before settled is closed
	settled  chan struct{} // closed once
}

func (in *liveInput) settle(outcome object) {
	in.outcome = outcome
	close(in.settled)
}

// A mailbox holds a turn's live inputs.
type mailbox struct {
	mu     sync.Mutex
	inputs []*liveInput
	taken  int // those before this index are the turn's to settle
	closed bool
}

// offer queues an input, or gives the reason why not. A repeated id gets the first input.
func (m *mailbox) offer(id, text string) (in *liveInput, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch i := slices.IndexFunc(m.inputs, func(in *liveInput) bool { return in.id == id }); {
	case i >= 0:
		return m.inputs[i], ""
	case m.closed:
		return nil, "inactive"
	case chars(text) > maxLiveInputChars:
		return nil, "too_large"
	case len(m.inputs) == maxLiveInputs:
		return nil, "full"
	}
	in = &liveInput{id: id, text: text, settled: make(chan struct{})}
	m.inputs = append(m.inputs, in)
	return in, ""
}

func (m *mailbox) take() []*liveInput {
	m.mu.Lock()
	defer m.mu.Unlock()
	fresh := m.inputs[m.taken:]
	m.taken = len(m.inputs)
	return fresh
}

// close refuses further inputs, and settles those that were never taken.
func (m *mailbox) close(outcome object) {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for _, in := range m.take() {
		in.settle(outcome)
	}
}

// Steering applies the live inputs that have arrived, and returns their texts.
// One that is never applied settles as requeue when the turn finishes or
// fails, discarded when it is cancelled, and uncertain when its stream breaks.
func (t *Turn) Steering() (texts []string) {
	if t.over() {
		return nil
	}
	for _, in := range t.mailbox.take() {
		id, name := "live-input:"+in.id, "↪️ Steered: “"+preview(in.text)+"”"
		metadata := object{"synthetic": true, "liveInput": true, "inputId": in.id}
		t.Event(object{"type": "tool_call_started", "id": id, "name": name, "metadata": metadata})
		t.Event(object{"type": "tool_call_completed", "id": id, "name": name, "metadata": metadata, "content": "Taken by the running turn"})
		t.agent.history.add(t.ConversationID, Entry{Role: "user", Text: in.text})
		in.settle(object{"status": "applied", "runId": t.runID})
		texts = append(texts, in.text)
	}
	return texts
}

// Steered reports how many live inputs the turn has been sent, applied or not.
func (t *Turn) Steered() int {
	t.mailbox.mu.Lock()
	defer t.mailbox.mu.Unlock()
	return len(t.mailbox.inputs)
}

func (a *Agent) postLiveInput(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, 32<<10)
	c := checker{err}
	id, text := c.text(body, "id"), c.text(body, "text")
	turnID, runID := optional[string](&c, body, "targetTurnId"), optional[string](&c, body, "targetRunId")
	_, err = time.Parse(time.RFC3339, c.text(body, "receivedAt"))
	c.require(err == nil, "receivedAt must be a date.")
	if c.err != nil {
		return c.err
	}

	var in *liveInput
	reason := "inactive"
	for _, t := range a.queues.turns(conversationID(r)) {
		if (turnID == "" || turnID == t.turnID()) && (runID == "" || runID == t.runID) {
			in, reason = t.mailbox.offer(id, text)
			break
		}
	}
	if in == nil {
		return respond(w, http.StatusOK, object{"status": "unavailable", "reason": reason})
	}
	select {
	case <-in.settled:
		return respond(w, http.StatusOK, in.outcome)
	case <-r.Context().Done():
		return r.Context().Err()
	}
}
