package bridge

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// No frame announces a question: the agent registers it soon after its AskUser call starts.
const (
	firstAskPoll = 10 * time.Millisecond
	lastAskPoll  = time.Second
	// Short, since the turn's result waits for it.
	settleTimeout = 400 * time.Millisecond

	nobodyThere = "Nobody is there to answer. Go on with your best judgement, or say in your reply what you need to know."
)

// A question is one AskUser call.
type question struct {
	turn  *turn
	open  context.Context // ends with the call
	close context.CancelFunc

	// Under the conversation's lock.
	ask     *operator.Ask // the latest snapshot; nil until it is found
	givenTo string        // the subject whose plain socket got it as a result
	cutOff  bool          // the stream ended while the call was open
	answer  *answer       // on its way to the agent
}

// name is the id of the frames that put the active question to plain sockets.
func (q *question) name() string {
	return q.ask.InteractionID + "-" + strconv.Itoa(q.ask.ActiveQuestionIndex)
}

// openQuestionLocked returns the question that a client can answer now, or nil.
func (c *conversation) openQuestionLocked() *question {
	t := c.running
	if t == nil || t.stopped != nil || t.source != fromSocket {
		return nil
	}
	if q := t.run.question; q != nil && q.open.Err() == nil && q.ask.Active() != nil {
		return q
	}
	return nil
}

// followQuestionLocked keeps one watcher on the turn's open AskUser call.
func (c *conversation) followQuestionLocked(t *turn) {
	r := t.run
	if r.question != nil {
		r.question.close()
	}
	if t.progress.Asking == 0 {
		return
	}
	q := &question{turn: t}
	q.open, q.close = context.WithCancel(context.Background())
	r.question = q
	r.asking.Go(func() {
		if c.findQuestion(q) {
			<-q.open.Done()
			c.settleQuestion(q)
		}
	})
}

// findQuestion reports whether the question was found. If its turn has nobody to ask, it is answered at once.
func (c *conversation) findQuestion(q *question) (found bool) {
	agent, agentID := c.hub.config.Agent, q.turn.run.agentID
	for pause := firstAskPoll; ; pause = min(2*pause, lastAskPoll) {
		select {
		case <-q.open.Done():
			return found
		case <-time.After(pause):
		}
		ask, _ := agent.PendingAsk(q.open, agentID)
		if ask.Active() == nil {
			continue
		}
		found = true
		c.update(func() { c.updateQuestionLocked(q, ask) })
		if q.turn.source == fromSocket {
			return true
		}
		var answers []operator.Answer
		for _, unanswered := range ask.Questions[ask.ActiveQuestionIndex:] {
			answers = append(answers, operator.Answer{QuestionID: unanswered.ID, SelectedOptionIDs: []string{}, CustomReply: nobodyThere})
		}
		if verdict, _ := agent.Answer(q.open, agentID, ask.InteractionID, answers); verdict.Accepted {
			c.update(func() { c.updateQuestionLocked(q, verdict.Snapshot) })
			return true
		}
	}
}

// settleQuestion tells viewers what became of a question whose call has ended.
func (c *conversation) settleQuestion(q *question) {
	var onItsWay *answer
	c.update(func() { onItsWay = q.answer })
	if onItsWay != nil { // its verdict has the final snapshot
		limit := time.AfterFunc(settleTimeout, onItsWay.abort)
		<-onItsWay.done
		limit.Stop()
	}
	var final operator.Ask
	var cutOff bool
	c.update(func() { final, cutOff = *q.ask, q.cutOff || q.turn.stopped != nil })
	if final.Status != "pending" {
		return
	}

	// What the agent would say, should it be gone or have no route for asking.
	switch {
	case cutOff:
		final.Status = "cancelled"
	case !final.ExpiresAt.IsZero() && time.Until(final.ExpiresAt) < time.Second:
		final.Status = "expired"
	default:
		final.Status = "answered"
	}
	final.Fields = maps.Clone(final.Fields)
	final.Fields["status"] = final.Status
	if final.Status != "cancelled" {
		ctx, cancel := context.WithTimeout(c.hub.calls, settleTimeout)
		defer cancel()
		if told, _ := c.hub.config.Agent.SettledAsk(ctx, final.InteractionID); told != nil && told.Status != "pending" {
			final = *told
		}
	}
	c.update(func() { c.updateQuestionLocked(q, &final) })
}

// updateQuestionLocked publishes a snapshot, if it is news.
func (c *conversation) updateQuestionLocked(q *question, ask *operator.Ask) {
	old := q.ask
	if ask == nil || old != nil && (old.InteractionID != ask.InteractionID || old.Status != "pending" ||
		ask.Status == "pending" && ask.ActiveQuestionIndex <= old.ActiveQuestionIndex) {
		return
	}
	var event store.Event
	if old == nil {
		event = c.hub.event("question.asked", c.id, q.turn, c.attached > 0 && q.turn.source == fromSocket)
	}
	q.ask, q.givenTo = ask, ""
	c.publishLocked(tty.Asked(ask.Fields), event)
}

// offerQuestionLocked sees to it that each plain socket whose next input could be an answer has seen the question.
func (c *conversation) offerQuestionLocked() {
	q := c.openQuestionLocked()
	if q == nil || q.answer != nil {
		return
	}
	t, name := q.turn, q.name()
	for _, s := range c.sessions {
		switch {
		case !s.isPlain():
		case slices.Contains(t.awaiting, s): // the question ends the socket's turn, while the run goes on
			asked := tty.Result{Ending: tty.Ended(tty.OK, "", tty.QuestionText(q.ask)), ID: name, At: time.Now()}
			asked.Steps = max(1, t.progress.Steps-s.stepsBefore)
			s.reader.Unfollow()
			s.reader.Send(asked.Line())
			s.leaveLocked(t)
			s.shown, q.givenTo = name, s.Subject
		case s.turn == nil && s.shown != name:
			s.shown = name
			s.reader.Send(tty.Message(name, tty.QuestionText(q.ask), time.Now()))
		}
	}

	// A plain socket whose own turn waits cannot answer, so it would be stuck until the question expired. That is put up
	// with while someone else could answer, unless it is the run's own client, which has interrupted it by reconnecting.
	canAnswer := func(s *Session) bool { return s.kind == fullSocket || s.isPlain() && s.turn == nil }
	for _, next := range c.turnsLocked()[1:] {
		if next.sender == nil || !next.sender.isPlain() {
			continue
		}
		sameClient := next.Subject == t.Subject
		if sameClient && !t.hasSocket() || !slices.ContainsFunc(c.sessions, canAnswer) {
			c.stopLocked(t, unanswered, sameClient)
		}
	}
}
