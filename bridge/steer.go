package bridge

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxUnsettled = 8 // in one turn
	// The agent settles live input by the end of the turn. The next one waits this long for word of that.
	settleSteerWithin = 2 * time.Second
	// Each is a request of its own that stays open, so only a head start keeps them in order.
	steerHeadStart = 50 * time.Millisecond
	// For an agent that never says when it has asked its model.
	startWithin = 5 * time.Second
)

// A steer is live input for a running turn.
type steer struct {
	id, agentID, text string
	sent              context.Context // ends when it has had its head start
	reported          chan struct{}

	appliedAt int // the step in which the agent queued it, or 0; under the conversation's lock
}

func (s *steer) unsettled() bool {
	select {
	case <-s.reported:
		return false
	default:
		return true
	}
}

func (s *Session) steerLocked(f *tty.Frame) error {
	c := s.conversation
	t := c.running
	if t == nil {
		return errors.New("no turn is running: send an input instead")
	}
	// They are reported in order, so the unsettled ones come last.
	r, n := t.run, len(t.run.steers)
	if n >= maxUnsettled && r.steers[n-maxUnsettled].unsettled() {
		return errors.New("8 steer frames are unsettled already: wait for a steered frame")
	}
	sent, markSent := context.WithCancel(context.Background())
	this := &steer{id: f.ID, agentID: uuid.NewString(), text: f.Text, sent: sent, reported: make(chan struct{})}
	r.steers = slices.DeleteFunc(r.steers, func(old *steer) bool { return !old.unsettled() && old.appliedAt < t.progress.Steps })
	var previous *steer
	if len(r.steers) > 0 {
		previous = r.steers[len(r.steers)-1]
	}
	r.steers = append(r.steers, this)
	c.callLocked(func() {
		defer close(this.reported)
		if previous != nil {
			<-previous.sent.Done()
		}
		settled := c.offerSteer(t, this, markSent)
		if markSent(); previous != nil {
			<-previous.reported
		}
		s.reportSteer(t, this, settled)
	})
	return nil
}

func (c *conversation) offerSteer(t *turn, s *steer, markSent func()) operator.Settlement {
	// Live input that comes before the agent has asked its model is refused, and so is all that follows it.
	select {
	case <-t.run.started:
	case <-t.done:
	case <-time.After(startWithin - t.run.age()):
	}
	ctx, cancel := context.WithCancel(c.hub.calls)
	defer cancel()
	defer context.AfterFunc(t.run.live, func() { time.AfterFunc(settleSteerWithin, cancel) })()
	defer time.AfterFunc(steerHeadStart, markSent).Stop()
	for pause := time.After(0); ; pause = time.After(2 * steerHeadStart) {
		select {
		case <-t.done:
		case <-pause:
		}
		select {
		case <-t.done:
			if t.ending.Status == tty.Aborted {
				return operator.Settlement{Status: "discarded", Reason: "cancelled"}
			}
			return operator.Settlement{Status: "requeue", Reason: "closed"}
		default:
		}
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
}

func (s *Session) reportSteer(t *turn, this *steer, settled operator.Settlement) {
	c := s.conversation
	var next *turn
	var err error
	if settled.Status == "requeue" {
		if next, err = c.hub.newTurn(s.Caller, fromSocket, &tty.Frame{Text: this.text, Model: t.model, Effort: t.effort}); err != nil {
			settled = operator.Settlement{Status: "unavailable", Reason: err.Error()}
		}
	}
	c.update(func() {
		var nextID string
		attached := slices.Contains(c.sessions, s)
		switch {
		case next == nil:
		case t.stopped == cancelled || s.cancelOnClose && !attached: // it must not outlive the stop
			next.body.Close()
			settled = operator.Settlement{Status: "discarded", Reason: "cancelled"}
		default:
			if next.command, next.requeued, next.owed = "", true, !s.cancelOnClose; attached {
				next.sender = s
			}
			if refused := c.submitLocked(next); refused != nil {
				settled = operator.Settlement{Status: "unavailable", Reason: refused.Reply()}
			} else {
				nextID = next.id()
			}
		}
		c.publishLocked(tty.Steered(this.id, this.text, settled.Status, settled.Reason, nextID), store.Event{})
		if settled.Status == "applied" {
			if this.appliedAt = max(1, t.progress.Steps); t.ending != nil {
				c.reportUnreadLocked(t, this)
			}
		}
	})
}

// reportUnreadLocked says so if a turn's stream has ended with no model round after a steer: applied only means queued.
func (c *conversation) reportUnreadLocked(t *turn, s *steer) {
	step := s.appliedAt
	if exact, marked := t.run.translator.SteeredAt[s.agentID]; marked {
		step = exact
	}
	if s.appliedAt > 0 && step >= t.progress.Steps {
		c.publishLocked(tty.Steered(s.id, s.text, "unread", "", ""), store.Event{})
	}
}
