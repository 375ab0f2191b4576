package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// slowReaderLimit is how long a write waits for a full socket before the turn is killed.
const slowReaderLimit = 5 * time.Second

var errCancelled = errors.New("cancelled")

// A Turn is one request and its stream. Its methods belong to the goroutine
// that runs the script. All but Raw do nothing once the turn has ended or
// been cancelled, so a script needs no error handling.
type Turn struct {
	Request

	// RoundUSD, unless 0, is the cost of each round that ends from now on.
	RoundUSD float64
	// CostUnknown makes usage_update give a null cumulativeUsd, and knownCostUsd beside it.
	CostUnknown bool

	agent  *Agent
	runID  string
	ctx    context.Context
	abort  context.CancelCauseFunc
	steers steerQueue

	writing sync.Mutex // live input writes its events from its own request
	w       http.ResponseWriter

	ended bool // a terminal frame has been written
	run   run
}

// Context ends when the turn is cancelled, its connection is lost or the agent closes.
func (t *Turn) Context() context.Context { return t.ctx }

// Raw writes bytes to the stream as they are, and flushes them.
func (t *Turn) Raw(data string) {
	t.writing.Lock()
	defer t.writing.Unlock()
	stream := http.NewResponseController(t.w)
	_ = stream.SetWriteDeadline(time.Now().Add(slowReaderLimit)) // a wrapped writer may have no deadlines
	_, err := t.w.Write([]byte(data))
	if err = errors.Join(err, stream.Flush()); err != nil {
		t.abort(err)
		return
	}
	_ = stream.SetWriteDeadline(time.Time{})
}

// Frame writes a value as one line of JSON. It panics if the value has no such form.
func (t *Turn) Frame(frame any) {
	if !t.over() {
		t.Raw(line(frame))
	}
}

func line(frame any) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(frame); err != nil {
		panic(err)
	}
	return encoded.String()
}

// Event writes an event frame.
func (t *Turn) Event(event map[string]any) { t.Frame(eventFrame{"event", event}) }

type eventFrame struct {
	Kind  string `json:"kind"`
	Event object `json:"event"`
}

// Cancel ends the turn as cancelled although nobody asked, as SIGTERM does to
// a real agent's turns. It may be called from any goroutine.
func (t *Turn) Cancel() { t.abort(errCancelled) }

// Sleep waits, and reports whether the turn is still going.
func (t *Turn) Sleep(d time.Duration) bool {
	if d > 0 && !t.over() {
		select {
		case <-time.After(d):
		case <-t.ctx.Done():
		}
	}
	return !t.over()
}

func (t *Turn) over() bool { return t.ended || t.ctx.Err() != nil }

func (t *Turn) cancelled() bool { return errors.Is(context.Cause(t.ctx), errCancelled) }

func (a *Agent) postTurn(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, maxTurnBytes)
	if err != nil {
		return err
	}
	request, err := parseRequest(body)
	if err != nil {
		return err
	}
	if len(request.Attachments) > 0 && a.lacks("attachments") {
		return invalid("This agent takes no attachments.")
	}
	if id := request.turnID(); id != "" && slices.ContainsFunc(a.queues.turns(request.ConversationID),
		func(other *Turn) bool { return other.turnID() == id }) {
		return invalid("turnId is already in use.")
	}

	t := &Turn{Request: request, agent: a, runID: "run-" + rand.Text(), w: w}
	t.ctx, t.abort = context.WithCancelCause(r.Context())
	defer t.abort(nil)
	// Joining before the headers go out is what makes a /cancel after them reliable.
	place, leave := a.queues.join(t.ConversationID, t)
	defer leave()
	defer t.conclude()
	w.Header().Set("Content-Type", "application/x-ndjson")
	t.Raw("")
	if place.unopposed || place.wait(t.ctx) { // with none before it, its headers mean that it has begun
		t.play()
	}
	return nil
}

func (t *Turn) play() {
	switch script := t.agent.options.Script; {
	case len(t.ConversationID) > 4096 || strings.ContainsRune(t.ConversationID, 0):
		t.Fail("The conversation id is too long or holds a NUL.")
	case blank(t.Text) && len(t.Attachments) == 0:
		t.Fail("The message is blank.")
	default:
		t.agent.history.add(t.ConversationID, Entry{Role: "user", Text: t.Text})
		if script == nil || !script(t) {
			t.steers.patient = t.agent.options.WarmUp == 0 // or a test could not tell whether its input was early
			improvise(t)
		}
	}
}

// conclude deals with a turn that neither finished nor failed.
func (t *Turn) conclude() {
	switch {
	case t.ended:
	case t.cancelled():
		t.steers.close(object{"status": "discarded", "reason": "cancelled"})
		t.Raw(`{"kind":"error","message":"Cancelled during active turn.","cancelled":true}` + "\n")
	default:
		t.steers.close(object{"status": "uncertain", "reason": "delivery_uncertain"})
	}
}

// postCancel aborts what is on the conversation now, and remembers nothing.
func (a *Agent) postCancel(w http.ResponseWriter, r *http.Request) error {
	// Last first, or a waiting turn could start as the one before it ends.
	for _, t := range slices.Backward(a.queues.turns(conversationID(r))) {
		t.Cancel()
	}
	return respond(w, http.StatusAccepted, object{"cancelled": conversationID(r)})
}
