package bridge

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

// No frame announces a question: the agent registers it soon after its AskUser call starts.
const (
	firstAskPoll = 10 * time.Millisecond
	lastAskPoll  = time.Second
	// Short, since the turn's result waits for it.
	settleTimeout = 400 * time.Millisecond
)

// A question is one AskUser call. Its fields are under the conversation's lock.
type question struct {
	call   int             // the translator's ordinal
	open   context.Context // ends with the call
	close  context.CancelFunc
	ask    *operator.Ask // the latest snapshot; nil until it is found
	seq    uint64        // of that snapshot's frame
	answer *answering    // the latest attempt
}

// openQuestionLocked returns the question that can be answered now, or nil.
func (c *conversation) openQuestionLocked() *question {
	t := c.running
	if t == nil || t.stopped != nil || t.question == nil || t.question.open.Err() != nil || t.question.ask.Active() == nil {
		return nil
	}
	return t.question
}

// followQuestionLocked keeps one watcher on the turn's open AskUser call.
func (c *conversation) followQuestionLocked(t *turn) {
	call := t.translator.Asking()
	if t.question != nil && t.question.call == call {
		return
	}
	c.closeQuestionLocked(t)
	if call == 0 || t.translator.Ending != nil {
		return
	}
	q := &question{call: call}
	q.open, q.close = context.WithCancel(context.Background())
	t.question = q
	t.asking.Go(func() {
		if c.findQuestion(q) {
			<-q.open.Done()
			c.settleQuestion(t, q)
		}
	})
}

func (c *conversation) closeQuestionLocked(t *turn) {
	if t.question != nil {
		t.question.close()
	}
}

func (c *conversation) findQuestion(q *question) bool {
	for pause := firstAskPoll; ; pause = min(2*pause, lastAskPoll) {
		select {
		case <-q.open.Done():
			return false
		case <-time.After(pause):
		}
		if ask, _ := c.hub.config.Agent.PendingAsk(q.open, c.id); ask.Active() != nil {
			c.mu.Lock()
			defer c.unlock()
			c.updateQuestionLocked(q, ask)
			return true
		}
	}
}

// settleQuestion tells viewers what became of a question whose call has ended.
func (c *conversation) settleQuestion(t *turn, q *question) {
	c.mu.Lock()
	defer c.unlock()
	if a := q.answer; a != nil { // its verdict has the final snapshot
		c.unlock()
		limit := time.AfterFunc(settleTimeout, a.abort)
		<-a.done
		limit.Stop()
		c.mu.Lock()
	}
	if q.ask.Status != "pending" {
		return
	}

	// What the agent would say, should it be gone or have no route for asking.
	final := *q.ask
	switch {
	case t.stopped != nil || t.translator.Asking() == q.call:
		final.Status = "cancelled"
	case !final.ExpiresAt.IsZero() && time.Until(final.ExpiresAt) < time.Second:
		final.Status = "expired"
	default:
		final.Status = "answered"
	}
	final.Fields = maps.Clone(final.Fields)
	final.Fields["status"] = final.Status

	if final.Status != "cancelled" {
		c.unlock()
		ctx, cancel := context.WithTimeout(c.hub.calls, settleTimeout)
		defer cancel()
		if told, _ := c.hub.config.Agent.SettledAsk(ctx, final.InteractionID); told != nil && told.Status != "pending" {
			final = *told
		}
		c.mu.Lock()
	}
	c.updateQuestionLocked(q, &final)
}

// updateQuestionLocked publishes a snapshot, if it is news.
func (c *conversation) updateQuestionLocked(q *question, ask *operator.Ask) {
	old := q.ask
	if ask == nil || old != nil && (old.InteractionID != ask.InteractionID || old.Status != "pending" ||
		ask.Status == "pending" && ask.ActiveQuestionIndex <= old.ActiveQuestionIndex) {
		return
	}
	q.ask, q.seq = ask, c.publishLocked(tty.Asked(ask.Fields)).first
}

// offerQuestionLocked sees to it that each plain socket whose next input would be an answer has seen the question.
func (c *conversation) offerQuestionLocked() {
	q, t := c.openQuestionLocked(), c.running
	if q == nil || t.answering != nil {
		return
	}
	name := q.ask.InteractionID + "-" + strconv.Itoa(q.ask.ActiveQuestionIndex)
	if s := t.plain; s != nil {
		var out tty.Batch
		t.translator.PlainResult(&out, tty.Ended(tty.OK, tty.QuestionText(q.ask)))
		s.sendLocked(out.Plain)
		s.shown, s.turn, t.plain = name, nil, nil
	}
	for _, s := range c.sessions {
		if !s.full && s.turn == nil && s.shown != name {
			s.shown = name
			s.sendLocked(tty.Message(name, tty.QuestionText(q.ask)))
		}
	}

	// A client that interrupted this run by reconnecting would wait behind it until the question expired.
	canAnswer := func(s *Session) bool { return !s.watch && (s.full || s.turn == nil) }
	if c.attached > 0 && !slices.ContainsFunc(c.sessions, canAnswer) {
		c.stopLocked(t, unanswered)
	}
}
