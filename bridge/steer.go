package bridge

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxSteers    = 100 // in one turn, as for the agent
	maxUnsettled = 8
	// The agent settles live input by the end of the turn. The next one waits this long for word of that.
	settleSteerWithin = 2 * time.Second
	// Each is a request of its own that may stay open, so only a head start keeps them in order.
	steerHeadStart = 500 * time.Millisecond
	// For an agent that never says when it has asked its model.
	startWithin = 5 * time.Second
)

var discarded = operator.Settlement{Status: "discarded", Reason: "cancelled"}

// A steer is live input for a running turn.
type steer struct {
	id, agentID, text string
	sent              chan struct{} // closed when it has had its head start
	reported          chan struct{} // closed after its first steered frame

	appliedAt int // the step in which the agent queued it, or 0; under the conversation's lock
}

// steerLocked offers text to the running turn. Steers reach the agent in order, and are reported in order.
func (s *Session) steerLocked(f *tty.Frame) error {
	c := s.conversation
	t := c.running
	switch {
	case t == nil || t.command != "":
		return errors.New("no turn is running: send an input instead")
	case t.run.unsettled >= maxUnsettled:
		return fmt.Errorf("%d steer frames are unsettled already: wait for a steered frame", maxUnsettled)
	case len(t.run.steers) >= maxSteers:
		return fmt.Errorf("this turn has been steered %d times, which is all that the agent takes", maxSteers)
	}
	r, earlier := t.run, t.run.steers
	this := &steer{id: f.ID, agentID: uuid.NewString(), text: f.Text, sent: make(chan struct{}), reported: make(chan struct{})}
	r.steers = append(r.steers, this)
	r.unsettled++
	c.callLocked(func() {
		defer close(this.reported)
		for _, other := range earlier {
			<-other.sent
		}
		settled := c.offerSteer(t, this)
		for _, other := range earlier {
			<-other.reported
		}
		s.reportSteer(t, this, settled)
	})
	return nil
}

// offerSteer returns what became of a steer.
func (c *conversation) offerSteer(t *turn, s *steer) operator.Settlement {
	markSent := sync.OnceFunc(func() { close(s.sent) })
	defer markSent()
	// Live input that comes before the agent has asked its model is refused, and so is all that follows it.
	select {
	case <-t.run.started:
	case <-t.run.live.Done():
	case <-time.After(startWithin - t.run.age()):
	}
	if t.run.live.Err() == nil {
		defer time.AfterFunc(steerHeadStart, markSent).Stop()
		ctx, cancel := context.WithCancel(c.hub.calls)
		defer cancel()
		defer context.AfterFunc(t.run.live, func() { time.AfterFunc(settleSteerWithin, cancel) })()
		settled, err := c.hub.config.Agent.Steer(ctx, t.run.agentID, s.agentID, s.text)
		switch refusal, _ := errors.AsType[*operator.StatusError](err); {
		case refusal != nil && (refusal.Status < http.StatusInternalServerError || refusal.Status == http.StatusNotImplemented):
			return operator.Settlement{Status: "unavailable", Reason: operator.Public(err).Error()}
		case err != nil || settled.Status == "":
			return operator.Settlement{Status: "uncertain", Reason: "delivery_uncertain"}
		case settled.Status != "unavailable" || settled.Reason != "inactive": // else the run has yet to begin, or is ending
			return settled
		}
	}
	return operator.Settlement{Status: "requeue", Reason: "closed"}
}

// reportSteer tells viewers what became of a steer, and makes a turn of one that was not taken.
func (s *Session) reportSteer(t *turn, this *steer, settled operator.Settlement) {
	c := s.conversation
	c.update(func() {
		var next string
		if settled.Status == "requeue" {
			settled, next = s.requeueLocked(t, this, settled)
		}
		t.run.unsettled--
		c.publishLocked(tty.Steered(this.id, this.text, settled.Status, settled.Reason, next), store.Event{})
		if settled.Status == "applied" {
			this.appliedAt = max(1, t.progress.Steps)
		}
		if t.ending != nil {
			c.reportUnreadLocked(t, this)
		}
	})
}

// requeueLocked submits a steer as the next turn, and returns that turn's id, or else what has become of it.
func (s *Session) requeueLocked(t *turn, this *steer, settled operator.Settlement) (_ operator.Settlement, id string) {
	c := s.conversation
	if t.stopped != nil || s.cancelOnClose && !s.attachedLocked() { // it must not outlive the stop
		return discarded, ""
	}
	next, err := c.hub.newTurn(s.Caller, fromSocket, &tty.Frame{Text: this.text, Model: t.model, Effort: t.effort})
	if err != nil {
		return operator.Settlement{Status: "unavailable", Reason: err.Error()}, ""
	}
	next.requeued, next.owed = true, !s.cancelOnClose
	if s.attachedLocked() {
		next.sender = s
	}
	if refused := c.submitLocked(next); refused != nil {
		return operator.Settlement{Status: "unavailable", Reason: refused.Reply()}, ""
	}
	return settled, next.id()
}

// reportUnreadLocked is for a turn whose stream has ended. Applied only means queued for the model's next round.
func (c *conversation) reportUnreadLocked(t *turn, s *steer) {
	if s.appliedAt > 0 && !t.run.translator.HasRead(s.agentID, s.appliedAt) {
		c.publishLocked(tty.Steered(s.id, s.text, "unread", "", ""), store.Event{})
	}
}
