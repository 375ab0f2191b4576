package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

const answerTimeout = 10 * time.Second

// An answer is on its way to the agent.
type answer struct {
	abort context.CancelFunc
	done  chan struct{}
}

func (q *question) abortAnswer() {
	if q.answer != nil {
		q.answer.abort()
	}
}

// sendAnswersLocked calls verdictLocked with what the agent says. The turn's result waits for that.
func (c *conversation) sendAnswersLocked(q *question, answers []operator.Answer, verdictLocked func(operator.Verdict, error)) {
	ctx, cancel := context.WithTimeout(c.hub.calls, answerTimeout)
	a, interaction := &answer{cancel, make(chan struct{})}, q.ask.InteractionID
	q.answer = a
	q.turn.run.asking.Go(func() {
		defer close(a.done)
		defer cancel()
		v, err := c.hub.config.Agent.Answer(ctx, q.turn.run.agentID, interaction, answers)
		c.update(func() {
			q.answer = nil
			c.updateQuestionLocked(q, v.Snapshot)
			switch {
			case err != nil && (q.open.Err() != nil || q.turn.stopped != nil):
				v.Accepted, err = true, nil // the run has moved on, and its result will tell the rest
			case err != nil:
				err = operator.Public(err)
			case v.TooLate():
				q.close()
			}
			verdictLocked(v, err)
		})
	})
}

// answerFrameLocked passes on the answers of a full-stream socket.
func (s *Session) answerFrameLocked(f *tty.Frame) error {
	q := s.conversation.openQuestionLocked()
	switch {
	case q == nil || q.ask.InteractionID != f.Interaction:
		return errors.New("that question is not pending: it has been answered, or has expired")
	case q.answer != nil:
		return errors.New("another answer to that question is on its way to the agent")
	}
	s.conversation.sendAnswersLocked(q, f.Answers, func(v operator.Verdict, err error) {
		if err == nil && !v.Accepted {
			err = fmt.Errorf("the agent refused the answer: %s", v.Code)
		}
		if err != nil {
			s.reader.Send(tty.Error(f.ID, err))
		}
	})
	return nil
}

// answersLocked reports whether an input is the answer to the open question. Free text is one only from whoever
// got the question as a result: anyone else, such as a client that has interrupted the run, means a new request.
func (s *Session) answersLocked(input *turn) bool {
	q := s.conversation.openQuestionLocked()
	return s.isPlain() && q != nil && q.answer == nil && (q.givenTo == s.Subject || tty.PicksOptions(q.ask.Active(), input.input.Text))
}

// answerPlainLocked sends a plain socket's input as the answer, without its images, and makes the rest of the run
// that socket's turn. Should the question turn out to be over, the input runs as the turn that it would have been.
func (s *Session) answerPlainLocked(input *turn) error {
	c, text := s.conversation, input.input.Text
	hasFiles := slices.ContainsFunc(input.input.Files, func(f tty.File) bool { return !strings.HasPrefix(f.Type, "image/") })
	if strings.TrimSpace(text) == "" || len(text) > tty.MaxAnswerBytes || hasFiles {
		input.body.Close()
		return errors.New("the agent has asked a question: answer it with text of up to 32 KiB and no files, or cancel")
	}
	q := c.openQuestionLocked()
	t, first, stepsBefore := q.turn, c.transcript.Head().Seq+1, q.turn.progress.Steps
	s.turn = t
	// The run may stream on before the verdict comes. If the answer is refused, those frames were never this socket's.
	c.sendAnswersLocked(q, []operator.Answer{tty.ParseAnswer(q.ask.Active(), text)}, func(v operator.Verdict, err error) {
		attached := s.turn == t
		s.turn = nil
		if err == nil && v.TooLate() && t.stopped == nil && (attached || !s.cancelOnClose) {
			s.submitLocked(input)
			return
		}
		input.body.Close()
		switch {
		case !attached:
		case err != nil:
			input.awaiting = []*Session{s}
			input.endUnstoredLocked(tty.Ended(tty.ErrorAgent, "", "The answer may not have arrived: "+err.Error()))
		default: // if a question is still open, it becomes this turn's result
			s.awaitLocked(t)
			t.sender, s.stepsBefore = s, stepsBefore
			s.reader.Send(tty.Step(1))
			s.followLocked(first)
		}
	})
	return nil
}
