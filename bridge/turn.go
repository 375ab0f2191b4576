package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	// An input is echoed for viewers to read. A pasted file need not fill the transcript, or memory while it waits.
	maxEchoBytes        = 256 << 10
	maxWaitingEchoBytes = 8 << 10
	titleChars          = 80

	// A cancelled turn has 2 s to end. The agent gets most of that to end it itself.
	cancelGrace   = 1500 * time.Millisecond
	cancelTimeout = 10 * time.Second
)

// Where a turn comes from, as its input frame says.
const (
	fromSocket   = ""
	fromHTTP     = "http"
	fromSchedule = "schedule"
)

// A turn is one accepted input, from then until its result. A command is one too, which never runs.
type turn struct {
	Caller
	source        string
	model, effort string
	command       string
	digest        string       // of its content, if the client chose its id
	requeued      bool         // it began as steering
	starting      func() error // called just before the agent is sent it; may be nil
	body          *Spooled
	done          chan struct{} // closed once it has its result

	// Under the conversation's lock.
	input      tty.Input
	committed  bool
	storedText bool // the store has more of its text than input has
	owed       bool
	sender     *Session // its socket, while that is attached
	awaiting   []*Session
	seq        uint64 // of its input frame
	run        *run   // set when it begins
	progress   tty.Progress
	stopped    *tty.Ending
	ending     *tty.Ending
}

// newTurn takes what it needs from a frame, whose attachments need not outlive the call.
func (h *Hub) newTurn(caller Caller, source string, f *tty.Frame) (*turn, error) {
	t := &turn{
		Caller: caller, source: source, model: f.Model, effort: f.Effort, body: h.config.Spool.New(caller.Holder), done: make(chan struct{}),
		input: tty.Input{ID: f.ID, Text: f.Text, Subject: caller.Subject, Source: source, At: time.Now()},
	}
	if t.command = commandIn(f.Text); t.command != "" && source != fromSchedule {
		f.Attachments = nil
	} else {
		t.command = ""
	}
	var body io.Writer = t.body
	hash := sha256.New()
	if f.ID == "" {
		t.input.ID = uuid.NewString()
	} else {
		fmt.Fprintf(hash, "%q%q", f.Model, f.Effort)
		body = io.MultiWriter(t.body, hash)
	}
	if err := cmp.Or(operator.EncodeInput(body, f.Text, f.Attachments), t.body.Complete()); err != nil {
		t.body.Close()
		return nil, err
	}
	if f.ID != "" {
		t.digest = base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:16])
	}
	for _, a := range f.Attachments {
		t.input.Files = append(t.input.Files, tty.File{Name: a.Name, Type: a.MediaType, Size: a.Size})
	}
	t.input.Cut(maxEchoBytes)
	return t, nil
}

func (t *turn) id() string { return t.input.ID }

// entry is the turn as the store keeps it.
func (t *turn) entry(status string) store.Entry {
	return store.Entry{
		Type: store.Turn, ID: t.id(), Seq: t.seq, At: t.input.At, Owed: t.owed, Key: t.digest, Subject: t.Subject, Status: status,
		Model: t.progress.Model, Steps: t.progress.Steps, Usage: store.Usage(t.progress.Usage), Text: t.input.Text, Truncated: t.input.Truncated,
	}
}

// change is what commits the turn in its present state.
func (t *turn) change(status string) *store.Change {
	change := &store.Change{Entry: t.entry(status)}
	if !t.committed && t.command == "" {
		title := strings.Join(strings.Fields(fmt.Sprintf("%.*s", 4*titleChars, t.input.Text)), " ")
		if title == "" && len(t.input.Files) > 0 {
			title = cmp.Or(t.input.Files[0].Name, t.input.Files[0].Type)
		}
		change.Title = new(fmt.Sprintf("%.*s", titleChars, title))
	}
	t.committed = true
	return change
}

func (c *conversation) beginLocked(t *turn) {
	if t.storedText {
		if e := c.transcript.Turn(t.id()); e != nil {
			t.input.Text, t.input.Truncated = e.Text, e.Truncated
		}
	}
	r := c.hub.newRun(c.agentID())
	c.running, t.run = t, r
	t.seq = c.transcript.Commit(t.input.Line(), t.change("running"), nil)
	t.input.Text, t.input.Files = "", nil
	for _, s := range t.awaiting {
		s.followLocked(t.seq)
	}
	if timeout := c.hub.config.TurnTimeout; timeout > 0 {
		r.timers = append(r.timers, time.AfterFunc(timeout, func() { c.update(func() { c.stopLocked(t, timedOut, false) }) }))
	}
	unwritten := c.unwritten
	c.unwritten = false
	c.spawn(func() { c.run(t, unwritten) })
}

// stopLocked aborts a turn. One that is running ends within 2 s, whatever the agent does.
// A sender that stops its own turn is not owed the result.
func (c *conversation) stopLocked(t *turn, why *tty.Ending, bySender bool) {
	if t.stopped != nil || t.ending != nil || t.command != "" {
		return
	}
	t.stopped, t.owed = why, t.owed && !bySender
	r := t.run
	if r == nil {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *turn) bool { return other == t })
		c.hub.audit(c.id, t, c.endLocked(t, why))
		return
	}
	if r.question != nil {
		r.question.abortAnswer()
	}
	// The agent forgets a /cancel that comes before it has registered the turn, but not a hang-up.
	if t.progress.Steps > 0 {
		r.timers = append(r.timers, time.AfterFunc(cancelGrace, r.hangUp))
	} else {
		r.hangUp()
	}
	if r.sent {
		c.callLocked(func() {
			ctx, cancel := context.WithTimeout(c.hub.calls, cancelTimeout)
			defer cancel()
			if c.hub.config.Agent.Cancel(ctx, r.agentID) != nil {
				r.hangUp()
			}
		})
	}
}

// endLocked commits a turn's one result, and gives it to those who await it.
func (c *conversation) endLocked(t *turn, ending *tty.Ending) *tty.Ending {
	defer close(t.done)
	t.ending = ending
	t.body.Close()
	reply := ending.Reply()
	t.owed = t.owed && (strings.TrimSpace(reply) != "" || len(ending.Parts) > 0)
	change := t.change(string(ending.Status))
	change.Entry.Cause, change.Entry.Reply, change.Entry.Parts = ending.Cause, reply, string(ending.Parts)
	if t.command == "" {
		change.Event = c.hub.event("turn.ended", c.id, t, c.attached > 0 || len(t.awaiting) > 0)
		c.hub.count(t)
	}
	var plain *transcript.Reader
	if i := slices.IndexFunc(t.awaiting, (*Session).isPlain); i >= 0 {
		plain = t.awaiting[i].reader
	}
	seq := c.transcript.Commit(t.resultLine(), change, plain)
	for _, s := range t.awaiting {
		s.showResultLocked(t, seq)
	}
	if t.awaiting, t.sender = nil, nil; c.running == t {
		c.running = nil
	}
	return ending
}

// answerLocked gives a result that is not kept, as nothing came of the input, to those who await it.
func (t *turn) answerLocked(ending *tty.Ending) {
	defer close(t.done)
	t.ending = ending
	t.body.Close()
	for _, s := range t.awaiting {
		s.reader.Send(t.resultLine())
		s.finishLocked(t)
	}
}

func (t *turn) resultLine() []byte {
	return (&tty.Result{Ending: t.ending, ID: t.id(), Command: t.command, At: time.Now(), Progress: t.progress}).Line()
}
