package bridge

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxSteering = 8 // unsettled, in one turn
	// The agent settles live input by the end of the turn. The next one waits this long for word of that.
	settleSteerWithin = 2 * time.Second
	// Each is a request of its own that stays open, so only a head start keeps them in order.
	steerHeadStart = 50 * time.Millisecond
)

// A steering is one steer frame, as the next one waits for it.
type steering struct {
	sent     context.Context // ends when it has had its head start
	reported chan struct{}
}

func (s *Session) steerLocked(command *tty.Command) error {
	c := s.conversation
	t := c.running
	switch {
	case t == nil:
		return errors.New("no turn is running: send an input instead")
	case t.steering >= maxSteering:
		return errors.New("8 steer frames are unsettled already: wait for a steered frame")
	}
	t.steering++
	sent, markSent := context.WithCancel(context.Background())
	previous, this := t.lastSteer, &steering{sent, make(chan struct{})}
	t.lastSteer = this
	t.calls.Go(func() {
		defer close(this.reported)
		if previous != nil {
			<-previous.sent.Done()
		}
		settled := c.steer(t, command.Text, markSent)
		markSent()
		if previous != nil {
			<-previous.reported
		}
		s.reportSteer(t, command, settled)
	})
	return nil
}

func (s *Session) reportSteer(t *turn, command *tty.Command, settled operator.Settlement) {
	c := s.conversation
	var next *turn
	var nextID string
	if settled.Status == "requeue" {
		var err error
		nextID = newID()
		if next, err = c.hub.newTurn(nextID, s.subject, nil, &operator.Request{Conversation: c.id, Text: command.Text}); err != nil {
			settled, nextID = operator.Settlement{Status: "unavailable", Reason: err.Error()}, ""
		}
	}

	c.mu.Lock()
	defer c.unlock()
	t.steering--
	c.log.markEnd(c.publishLocked(tty.Steered(command.ID, command.Text, settled.Status, settled.Reason, nextID)), "")
	if next != nil {
		c.requeueLocked(next)
	}
}

// requeueLocked puts a turn before those that wait, but behind others that were requeued.
func (c *conversation) requeueLocked(t *turn) {
	t.requeued = true
	c.submitLocked(t)
	if last := len(c.waiting) - 1; last >= 0 && c.waiting[last] == t {
		if i := slices.IndexFunc(c.waiting, func(w *turn) bool { return !w.requeued }); i >= 0 {
			c.waiting = slices.Insert(c.waiting[:last], i, t)
		}
	}
}

func (c *conversation) steer(t *turn, text string, markSent func()) operator.Settlement {
	select {
	case <-t.accepted:
	case <-t.done:
	}
	if isClosed(t.done) {
		if t.ending.Status == tty.Aborted {
			return operator.Settlement{Status: "discarded", Reason: "cancelled"}
		}
		return operator.Settlement{Status: "requeue", Reason: "closed"}
	}

	ctx, cancel := context.WithCancel(c.hub.calls)
	defer cancel()
	defer context.AfterFunc(t.live, func() { time.AfterFunc(settleSteerWithin, cancel) })()
	defer time.AfterFunc(steerHeadStart, markSent).Stop()
	settled, err := c.hub.config.Agent.Steer(ctx, c.id, newID(), text)
	if refusal, ok := errors.AsType[*operator.StatusError](err); ok && (refusal.Status < 500 || refusal.Status == http.StatusNotImplemented) {
		return operator.Settlement{Status: "unavailable", Reason: refusal.Error()}
	}
	if err != nil || settled.Status == "" {
		return operator.Settlement{Status: "uncertain", Reason: "delivery_uncertain"}
	}
	return settled
}
