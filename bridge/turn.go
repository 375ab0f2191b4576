package bridge

import (
	"cmp"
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
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	// An input is echoed for viewers to read. A pasted file need not fill the transcript, or memory while it waits.
	maxEchoBytes        = 256 << 10
	maxWaitingEchoBytes = 8 << 10
	titleChars          = 80
)

// Where a turn comes from, as its input frame says.
const (
	fromSocket   = ""
	fromHTTP     = "http"
	fromSchedule = "schedule"
)

// A turn is one accepted input, from then until its result. A command is one too.
type turn struct {
	Caller
	source        string
	model, effort string
	command       string       // such as "/stop", or "" for the model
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
	sender     *Session   // its socket, while that is attached
	awaiting   []*Session // those who get its result
	seq        uint64     // of its input frame
	run        *run       // set when it begins
	progress   tty.Progress
	stopped    *tty.Ending
	ending     *tty.Ending
}

// newTurn copies what it needs of a frame, whose attachments need not outlive the call.
func (h *Hub) newTurn(caller Caller, source string, f *tty.Frame) (*turn, error) {
	t := &turn{
		Caller: caller, source: source, model: f.Model, effort: f.Effort, body: h.config.Spool.New(caller.Holder), done: make(chan struct{}),
		input: tty.Input{ID: f.ID, Text: f.Text, Subject: caller.Subject, Source: source, At: time.Now()},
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

// hasSocket reports whether a socket that sent or joined the turn is still attached.
func (t *turn) hasSocket() bool {
	return t.sender != nil || slices.ContainsFunc(t.awaiting, (*Session).isSocket)
}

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

// endUnstoredLocked gives a result only to those who await it, as nothing came of the input.
func (t *turn) endUnstoredLocked(ending *tty.Ending) {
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
