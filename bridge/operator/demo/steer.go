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

// A steerQueue holds a turn's live inputs.
type steerQueue struct {
	patient bool // input that came before the model is taken all the same; the script's goroutine only

	mu      sync.Mutex
	inputs  []*liveInput
	settled int      // those before this index have their outcome
	unread  []string // applied, and waiting for the next round
	taking  bool
	closed  bool
}

// offer gives an input to the turn, or the reason why not. A repeated id gets the first input.
func (t *Turn) offer(id, text string) (in *liveInput, reason string) {
	q := &t.steers
	q.mu.Lock()
	defer q.mu.Unlock()
	switch i := slices.IndexFunc(q.inputs, func(in *liveInput) bool { return in.id == id }); {
	case i >= 0:
		return q.inputs[i], ""
	case q.closed:
		return nil, "inactive"
	case chars(text) > maxLiveInputChars:
		return nil, "too_large"
	case len(q.inputs) == maxLiveInputs:
		return nil, "full"
	}
	in = &liveInput{id: id, text: text, settled: make(chan struct{})}
	q.inputs = append(q.inputs, in)
	t.applyLocked()
	return in, ""
}

// startTaking writes request_started. If input has come before that, the turn never takes any.
func (t *Turn) startTaking() {
	q := &t.steers
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taking = len(q.inputs) == 0 || q.patient; !q.taking {
		t.Event(object{"type": "runtime_warning", "warningKind": "live_input_failed", "message": "Cannot steer while idle"})
	}
	t.providerStatus("request_started")
	t.applyLocked()
}

// applyLocked queues the unsettled inputs for the model, which is all that "applied" means.
func (t *Turn) applyLocked() {
	for q := &t.steers; q.taking && q.settled < len(q.inputs) && t.ctx.Err() == nil; q.settled++ {
		in := q.inputs[q.settled]
		event := object{
			"type": "tool_call_started", "id": "live-input:" + in.id, "name": "↪️ Steered: “" + preview(in.text) + "”",
			"metadata": object{"synthetic": true, "liveInput": true, "inputId": in.id},
		}
		started := line(eventFrame{"event", event})
		event["type"], event["content"] = "tool_call_completed", "Queued for the running turn"
		t.Raw(started + line(eventFrame{"event", event}))
		q.unread = append(q.unread, in.text)
		in.settle(object{"status": "applied", "runId": t.runID})
	}
}

// read takes the applied texts out of the queue.
func (q *steerQueue) read() (texts []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	texts, q.unread = q.unread, nil
	return texts
}

func (q *steerQueue) hasUnread() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.unread) > 0
}

// stopTaking fails if an applied text is still unread.
func (q *steerQueue) stopTaking() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taking = len(q.unread) > 0
	return !q.taking
}

// close refuses further inputs, and settles those that were never applied.
func (q *steerQueue) close(outcome object) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.closed = true; q.settled < len(q.inputs); q.settled++ {
		q.inputs[q.settled].settle(outcome)
	}
}

// Steering returns the live inputs that the model has read since the last
// call. If one is waiting to be read, a new round begins for it.
//
// Input is answered "applied" at once, but read only when a round begins, so
// never if the turn fails or is cancelled first. Finish adds a round for it.
//
// Input that comes before request_started, which a script's first Say, Think
// or Tool writes, is not applied, and nor is any later input in that turn. It
// settles as requeue when the turn finishes or fails, discarded when it is
// cancelled, and uncertain when its stream breaks.
func (t *Turn) Steering() (texts []string) {
	if t.steers.hasUnread() {
		t.nextRound()
	}
	texts, t.run.steering = t.run.steering, nil
	return texts
}

func (t *Turn) readSteering() {
	if t.over() {
		return
	}
	for _, text := range t.steers.read() {
		t.agent.history.add(t.ConversationID, Entry{Role: "user", Text: text})
		t.run.steering = append(t.run.steering, text)
	}
}

// Steered reports how many live inputs the turn has been sent, applied or not.
func (t *Turn) Steered() int {
	t.steers.mu.Lock()
	defer t.steers.mu.Unlock()
	return len(t.steers.inputs)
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
			in, reason = t.offer(id, text)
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
