package bridge

import (
	"context"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/tty"
)

// admit says why a caller may start no turn now. Otherwise it takes a slot, unless the conversation has one.
func (h *Hub) admit(caller Caller, takeSlot bool) *tty.Ending {
	if refused := h.overCap(caller.Subject); refused != nil {
		return refused
	}
	if !h.failures.Allows(caller.Holder) {
		return refusedFailures
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining {
		return refusedDraining
	}
	if !takeSlot {
		return nil
	}
	err := h.slots.Take(caller.Holder, 1)
	if err == nil {
		return nil
	}
	cause := busyCause
	if limit.IsOverShare(err) {
		cause = "share"
	}
	return tty.Ended(tty.Rejected, cause, "Too many turns are running: "+err.Error()+". Try again shortly.")
}

func (h *Hub) freeSlot(holder string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.slots.Give(holder, 1)
	if h.idle != nil && h.slots.Used() == 0 {
		close(h.idle)
		h.idle = nil
	}
}

// Drain refuses new turns, lets running ones finish until ctx ends, and aborts the rest.
// When it returns, every turn has its result.
func (h *Hub) Drain(ctx context.Context) {
	h.mu.Lock()
	h.draining = true
	h.mu.Unlock()
	h.stopAll(drained, func(t *turn) bool { return t.run == nil })
	if h.Idle(ctx) != nil {
		h.markOverdue()
		h.stopAll(drained, func(*turn) bool { return true })
	}
}

// stopAll stops turns in every conversation, and waits for their results.
func (h *Hub) stopAll(why *tty.Ending, which func(*turn) bool) {
	var stopped []*turn
	h.each(func(c *conversation) {
		c.update(func() { stopped = append(stopped, c.stopSomeLocked(why, nil, which)...) })
	})
	awaitResults(stopped)
}

// Idle returns once no turn is running.
func (h *Hub) Idle(ctx context.Context) error {
	h.mu.Lock()
	if h.slots.Used() == 0 {
		h.mu.Unlock()
		return nil
	}
	if h.idle == nil {
		h.idle = make(chan struct{})
	}
	idle := h.idle
	h.mu.Unlock()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
