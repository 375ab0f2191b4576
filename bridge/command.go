package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A Renewal is an auth frame, which is the edge's to check.
type Renewal struct{ ID, Token string }

// Handle acts on one message from the client. A bad one gets an error frame.
func (s *Session) Handle(message *Spooled) *Renewal {
	command := new(tty.Command)
	var input *turn
	err := message.View(func(text []byte) (err error) {
		if command, err = tty.ParseCommand(text); err != nil {
			return err
		}
		if err = s.permit(command); err == nil && command.Type == "input" {
			input, err = s.newTurn(command)
		}
		return err
	})
	if err == nil && command.Type == "auth" {
		return &Renewal{ID: command.ID, Token: command.Token}
	}

	c := s.conversation
	c.mu.Lock()
	defer c.unlock()
	if err == nil {
		switch command.Type {
		case "input":
			s.confirmRepliesLocked(func(owed *receipt) bool { return owed.writtenWithin(math.MaxInt64) })
			err = s.inputLocked(input, command)
		case "cancel":
			s.cancelLocked(command.ID)
		case "steer":
			err = s.steerLocked(command)
		case "answer":
			err = s.answerLocked(command)
		}
	}
	if err != nil {
		s.sendLocked(tty.Error(command.ID, err))
	}
	return nil
}

// permit checks a command against the kind of socket and against what the agent can do.
func (s *Session) permit(command *tty.Command) error {
	// An agent that has never answered may be able to do anything. Its turns will say that it is down.
	info := s.conversation.hub.config.Agent.Info()
	lacks := func(capability string) bool { return info != nil && !info.Has(capability) }
	switch {
	case s.watch && command.Type != "auth":
		return errors.New("this socket may only watch")
	case !s.full && (command.Type == "steer" || command.Type == "answer"):
		return fmt.Errorf("%s needs a socket opened with ?stream=full", command.Type)
	case command.Type == "steer" && lacks("liveInput"):
		return errors.New("this agent cannot be steered")
	case command.Type == "answer" && lacks("askUser"):
		return errors.New("this agent asks no questions")
	case len(command.Attachments) > 0 && lacks("attachments"):
		return errors.New("this agent takes no images or files")
	case command.Model != "" && info == nil:
		return errors.New("the agent has not been reached yet, so its models are unknown")
	case command.Model != "" && !slices.Contains(info.Models, command.Model):
		return fmt.Errorf("the agent does not list the model %q; it lists %q", command.Model, info.Models)
	}
	return nil
}

func (s *Session) newTurn(command *tty.Command) (*turn, error) {
	id := ""
	if s.full { // the tty protocol has no ids, so on a plain socket that field means nothing
		id = command.ID
	}
	return s.conversation.hub.newTurn(id, s.subject, nil, &operator.Request{
		Conversation: s.conversation.id, Text: command.Text,
		Model: command.Model, Effort: command.Effort, Attachments: command.Attachments,
	})
}

// inputLocked takes ownership of t.
func (s *Session) inputLocked(t *turn, command *tty.Command) error {
	c := s.conversation
	first, result := c.findLocked(t.id), c.log.results[t.id]
	if s.turn == nil && first == nil && result == nil {
		if !s.full && c.openQuestionLocked() != nil && c.running.answering == nil {
			return s.answerPlainLocked(t, command)
		}
		s.ownLocked(t)
		c.submitLocked(t)
		return nil
	}

	t.body.Close()
	switch {
	case result != nil:
		s.sendLocked(tty.Unstamp(result.lines))
	case first != nil:
		s.turn = cmp.Or(s.turn, first)
	default:
		return errors.New("this socket's turn is still running: wait for its result, or cancel it")
	}
	return nil
}

func (s *Session) ownLocked(t *turn) {
	if s.turn = t; !s.full {
		t.plain = s
	}
}

func (s *Session) cancelLocked(id string) {
	c := s.conversation
	t := s.turn
	switch {
	case s.full && id != "":
		t = c.findLocked(id)
	case t == nil && c.running != nil && c.orphanedLocked(c.running):
		t = c.running
	}
	if t != nil {
		c.stopLocked(t, cancelled)
	}
}

func newID() string { return uuid.NewString() }
