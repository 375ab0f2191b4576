package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

const answerTimeout = 10 * time.Second

// An answering is an answer on its way to the agent.
//
// The run may stream on before the verdict comes. A plain socket's frames are
// kept back until then: if the answer is refused, they were never its turn's.
type answering struct {
	abort context.CancelFunc
	done  chan struct{}

	plain bool // it is a plain input, not an answer frame
	kept  []byte
}

func (a *answering) keep(lines []byte) {
	if a.kept = append(a.kept, lines...); len(a.kept) > maxQueueBytes {
		a.abort()
	}
}

// sendAnswersLocked calls verdict, under the lock, with what the agent says.
func (c *conversation) sendAnswersLocked(a *answering, answers []operator.Answer, verdict func(operator.Verdict, error)) {
	t := c.running
	q, interaction := t.question, t.question.ask.InteractionID
	ctx, cancel := context.WithTimeout(c.hub.calls, answerTimeout)
	a.abort, a.done = cancel, make(chan struct{})
	t.answering, q.answer = a, a
	t.asking.Go(func() {
		defer close(a.done)
		defer cancel()
		v, err := c.hub.config.Agent.Answer(ctx, c.id, interaction, answers)
		c.mu.Lock()
		defer c.unlock()
		t.answering = nil
		c.updateQuestionLocked(q, v.Snapshot)
		if err != nil && (q.open.Err() != nil || t.stopped != nil) {
			v.Accepted, err = true, nil // the run has moved on, and its result will tell the rest
		}
		if err == nil && v.TooLate() {
			q.close()
		}
		verdict(v, err)
	})
}

// answerLocked handles an answer frame.
func (s *Session) answerLocked(command *tty.Command) error {
	c := s.conversation
	switch q := c.openQuestionLocked(); {
	case q == nil || q.ask.InteractionID != command.Interaction:
		return errors.New("that question is not pending: it has been answered, or has expired")
	case c.running.answering != nil:
		return errors.New("another answer to that question is on its way to the agent")
	}
	c.sendAnswersLocked(new(answering), command.Answers, func(v operator.Verdict, err error) {
		if err == nil && !v.Accepted {
			err = fmt.Errorf("the agent refused the answer: %s", v.Code)
		}
		if err != nil {
			s.sendLocked(tty.Error(command.ID, err))
		}
	})
	return nil
}

// answerPlainLocked takes a plain socket's input as the answer to the open
// question. Should that turn out to be over, the input runs as the turn it would have been.
func (s *Session) answerPlainLocked(asTurn *turn, command *tty.Command) error {
	c := s.conversation
	if len(command.Attachments) > 0 || len(command.Text) > tty.MaxAnswerBytes {
		asTurn.body.Close()
		return errors.New("the agent has asked a question: answer it with text of up to 32 KiB and no images, or cancel")
	}
	t := c.running
	var restart tty.Batch
	t.translator.RestartPlain(&restart)
	a := &answering{plain: true, kept: restart.Plain}
	s.turn = t

	answer := tty.ParseAnswer(t.question.ask.Active(), command.Text)
	c.sendAnswersLocked(a, []operator.Answer{answer}, func(v operator.Verdict, err error) {
		attached := s.turn == t
		s.turn = nil
		if err == nil && v.TooLate() {
			if attached {
				s.ownLocked(asTurn)
			}
			c.submitLocked(asTurn)
			return
		}
		asTurn.body.Close()
		switch {
		case !attached:
		case err != nil:
			var out tty.Batch
			new(tty.Translator).PlainResult(&out, tty.Ended(tty.ErrorAgent, "The answer may not have arrived: "+err.Error()))
			s.sendLocked(out.Plain)
		default: // if a question is still open, it becomes this turn's result
			s.ownLocked(t)
			s.sendLocked(a.kept)
		}
		a.kept = nil
	})
	return nil
}
