package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

// Handled is what is left for the edge to do about a client's message.
type Handled struct {
	ID      string
	Token   string // of an auth frame, to be checked
	Refusal error  // that the client has been sent
}

// Handle acts on one message from a socket. A bad one gets an error frame.
// Written is the reader's mark for what the socket has been sent so far.
func (s *Session) Handle(message *Spooled, written uint64) Handled {
	c := s.conversation
	f, t, err := s.read(message, tty.ParseFrame)
	switch {
	case err != nil:
	case f.Type == "auth":
		return Handled{ID: f.ID, Token: f.Token}
	case f.Type == "ping":
		s.send(tty.Pong(c.hub.config.Agent.State()))
	default:
		c.update(func() { err = s.actLocked(f, t, written) })
	}
	if err != nil {
		s.Refuse(f.ID, err)
	}
	return Handled{Refusal: err}
}

// actLocked takes ownership of t, which only an input has.
func (s *Session) actLocked(f *tty.Frame, t *turn, written uint64) error {
	switch {
	case s.evicted && t != nil:
		t.body.Close()
	case s.evicted:
	case f.Type == "cancel":
		s.cancelLocked(f.ID)
	case f.Type == "steer":
		return s.steerLocked(f)
	case f.Type == "answer":
		return s.answerFrameLocked(f)
	default:
		// A client awaits a turn's result before it sends the next, which may cross anything else on the way.
		if t.command == "" {
			s.reader.ProvenThrough(s.lastResult, written)
		}
		return s.inputLocked(t)
	}
	return nil
}

// read checks a message, and makes a turn of it if it is an input. The frame is never nil.
func (s *Session) read(message *Spooled, parse func([]byte, func()) (*tty.Frame, error)) (f *tty.Frame, t *turn, err error) {
	f = new(tty.Frame)
	err = message.View(func(text []byte, release func()) (err error) {
		defer func() { f.Attachments = nil }() // they point into the view, which may be unmapped as soon as this returns
		if f, err = parse(text, release); err != nil {
			return err
		}
		if f.Type == "input" {
			t, err = s.newTurn(*f)
			return err
		}
		return s.permit(f)
	})
	return f, t, err
}

func (s *Session) newTurn(input tty.Frame) (*turn, error) {
	source, command := fromHTTP, commandIn(input.Text)
	if s.isSocket() {
		source = fromSocket
	}
	if s.isPlain() {
		input.ID = "" // the tty protocol has no ids, so there that field means nothing
	}
	if command != "" { // what a client adds to every input must not keep it from stopping a turn
		input.Model, input.Effort, input.Attachments = "", "", nil
	}
	if err := s.permit(&input); err != nil {
		return nil, err
	}
	t, err := s.conversation.hub.newTurn(s.Caller, source, &input)
	if err == nil {
		t.command = command
	}
	return t, err
}

// permit checks a frame against the kind of socket and against what the agent can do.
func (s *Session) permit(f *tty.Frame) error {
	// An agent that has never answered may be able to do anything. Its turns will say that it is down.
	info := s.conversation.hub.config.Agent.Info()
	lacks := func(capability string) bool { return info != nil && !info.Has(capability) }
	switch {
	case s.kind == watchSocket && f.Type != "auth" && f.Type != "ping":
		return errors.New("this socket may only watch")
	case s.isPlain() && (f.Type == "steer" || f.Type == "answer"):
		return fmt.Errorf("%s needs a socket opened with ?stream=full", f.Type)
	case f.Type == "steer" && lacks("liveInput"):
		return errors.New("this agent cannot be steered")
	case f.Type == "answer" && lacks("askUser"):
		return errors.New("this agent asks no questions")
	case len(f.Attachments) > 0 && lacks("attachments"):
		return errors.New("this agent takes no images or files")
	case f.Model != "" && info == nil:
		return errors.New("model cannot be checked: the agent has not been reached yet")
	case f.Model != "" && !slices.Contains(info.Models, f.Model):
		return fmt.Errorf("the agent does not list the model %q; it lists %q", f.Model, info.Models)
	case f.Effort == "" || info == nil:
		return nil
	}
	// The agent would change it in silence.
	if model := cmp.Or(f.Model, info.Model); info.Efforts[model] != nil && !slices.Contains(info.Efforts[model], f.Effort) {
		return fmt.Errorf("the model %q has no effort %q; it has %q", model, f.Effort, info.Efforts[model])
	}
	return nil
}

var errAwaitsTurn = errors.New("this socket's turn is still running: wait for its result, or cancel it")

// inputLocked takes ownership of t.
func (s *Session) inputLocked(t *turn) error {
	c := s.conversation
	known, err := s.repeatLocked(t)
	switch {
	case known:
	case s.isPlain() && s.turn != nil && t.command == "/stop":
		s.cancelLocked("")
	case s.turn != nil && (s.isPlain() || t.command == ""):
		err = errAwaitsTurn
	case t.command != "":
		s.commandLocked(t)
	case s.answersLocked(t):
		return s.answerPlainLocked(t)
	default:
		s.submitLocked(t)
		// Whoever left the question open has moved on, and must not wait until it expires.
		if q := c.openQuestionLocked(); q != nil && t.ending == nil && !q.turn.hasSocket() {
			c.stopLocked(q.turn, unanswered, s.isSocket() && s.Subject == q.turn.Subject)
		}
		return nil
	}
	t.body.Close()
	return err
}

func (s *Session) submitLocked(t *turn) {
	c := s.conversation
	t.owed = s.isSocket() && !s.cancelOnClose
	if s.attachedLocked() {
		s.awaitLocked(t)
	}
	if refused := c.submitLocked(t); refused != nil {
		c.rejectLocked(t, refused)
	}
}

// repeatLocked reports whether an input's id is known. If so, the session joins that turn, or gets its result again.
func (s *Session) repeatLocked(t *turn) (known bool, err error) {
	if t.digest == "" {
		return false, nil
	}
	c := s.conversation
	conflict := limit.Refuse(http.StatusConflict, "id %q was used in this conversation for another input", t.id())
	for _, first := range slices.Concat(c.turnsLocked(), c.commands) {
		if first.id() != t.id() {
			continue
		}
		if first.digest != t.digest {
			return true, conflict
		}
		s.awaitLocked(first)
		if first.seq > 0 {
			s.followLocked(first.seq)
		}
		return true, nil
	}
	switch e := c.transcript.Turn(t.id()); {
	case e == nil:
		return false, nil
	case e.Key != t.digest || e.LastSeq == 0:
		return true, conflict
	case s.isSocket():
		s.reader.Show(e.LastSeq, e.LastSeq, transcript.Unnumbered)
	default:
		if s.kind == turnStream {
			s.reader.Show(e.Seq, e.LastSeq, numberedInTurn)
		}
		t.ending = &tty.Ending{Status: tty.Status(e.Status), Cause: e.Cause}
		s.showResultLocked(t, e.LastSeq)
	}
	return true, nil
}

// cancelLocked stops the turn with an id, or the socket's own, or else a running one whose socket has gone.
func (s *Session) cancelLocked(id string) {
	c := s.conversation
	own := s.turn
	c.stopSomeLocked(cancelled, s, func(t *turn) bool {
		switch {
		case s.kind == fullSocket && id != "":
			return t.id() == id
		case own != nil:
			return t == own
		}
		return t.sender == s || t.run != nil && t.source == fromSocket && !t.hasSocket()
	})
}
