package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxWaiting = 8

	// A cancelled turn has 2 s to end. The agent gets most of that to end it itself.
	cancelGrace   = 1500 * time.Millisecond
	cancelTimeout = 10 * time.Second
)

// submitLocked is the one door for turns. It commits a turn, to run now or after those before it, or says why not.
func (c *conversation) submitLocked(t *turn) (refused *tty.Ending) {
	if refused = c.admitLocked(t); refused != nil {
		t.body.Close()
		return refused
	}
	if c.running == nil && c.calls == 0 && len(c.waiting) == 0 {
		c.beginLocked(t)
		return nil
	}
	c.transcript.Commit(nil, t.change("waiting"), nil)
	t.input.Cut(maxWaitingEchoBytes)
	t.storedText = t.input.Truncated
	// What was meant for the last turn goes before the inputs that wait.
	place := slices.IndexFunc(c.waiting, func(other *turn) bool { return t.requeued && !other.requeued })
	if place < 0 {
		place = len(c.waiting)
	}
	c.waiting = slices.Insert(c.waiting, place, t)
	return nil
}

// admitLocked says why the conversation cannot take a turn now. Otherwise it has a slot.
func (c *conversation) admitLocked(t *turn) *tty.Ending {
	switch {
	case c.deleted:
		return refusedDeleted
	case t.Live != nil && !t.Live():
		return refusedWithdrawn
	case len(c.waiting) >= maxWaiting:
		c.hub.config.Metrics.Refusals["waiting"].Inc()
		return refusedQueue
	}
	refused := c.hub.admit(t.Caller, c.slot == nil)
	if refused == nil && c.slot == nil {
		c.slot = &t.Caller
	}
	return refused
}

// advanceLocked begins the next turn if it can, and frees the slot when there is none.
func (c *conversation) advanceLocked() {
	for c.running == nil && c.calls == 0 && len(c.waiting) > 0 {
		t := c.waiting[0]
		c.waiting = slices.Delete(c.waiting, 0, 1)
		if refused := c.hub.overCap(t.Subject); refused != nil { // the turns before it may have spent the rest
			c.endLocked(t, refused)
			continue
		}
		c.hub.slots.Move(c.slot.Holder, t.Holder, 1)
		c.slot = &t.Caller
		c.beginLocked(t)
	}
	if c.slot != nil && c.running == nil && len(c.waiting) == 0 {
		c.hub.freeSlot(c.slot.Holder) // before the result is out, so that whoever sees it finds the place free
		c.slot, c.waiting = nil, nil
	}
}

func (c *conversation) beginLocked(t *turn) {
	c.running, t.run = t, c.hub.newRun(c.agentID())
	if timeout := c.hub.config.TurnTimeout; timeout > 0 {
		t.run.after(timeout, func() { c.update(func() { c.stopLocked(t, timedOut, false) }) })
	}
	if t.command != "" { // only /compact takes a turn's place
		c.transcript.Commit(nil, t.change("running"), nil)
		c.spawn(func() { c.compact(t) })
		return
	}
	if t.storedText {
		if e := c.transcript.Turn(t.id()); e != nil {
			t.input.Text, t.input.Truncated = e.Text, e.Truncated
		}
	}
	t.seq = c.transcript.Commit(t.input.Line(), t.change("running"), nil)
	t.input.Text, t.input.Files = "", nil
	for _, s := range t.awaiting {
		s.followLocked(t.seq)
	}
	unwritten := c.unwritten
	c.unwritten = false
	c.spawn(func() { c.runTurn(t, unwritten) })
}

// turnsLocked lists the running turn and those that wait.
func (c *conversation) turnsLocked() []*turn {
	if c.running == nil {
		return slices.Clone(c.waiting)
	}
	return append([]*turn{c.running}, c.waiting...)
}

// stopSomeLocked stops turns, for a session or for nobody, and returns them.
func (c *conversation) stopSomeLocked(why *tty.Ending, by *Session, which func(*turn) bool) (stopped []*turn) {
	for _, t := range c.turnsLocked() {
		if which(t) {
			c.stopLocked(t, why, by != nil && by.isSocket() && by.Subject == t.Subject)
			stopped = append(stopped, t)
		}
	}
	return stopped
}

func awaitResults(turns []*turn) {
	for _, t := range turns {
		<-t.done
	}
}

// stopLocked aborts a turn. One that is running ends within 2 s, whatever the agent does.
// A sender that stops its own turn is not owed the result.
func (c *conversation) stopLocked(t *turn, why *tty.Ending, bySender bool) {
	if t.ending != nil {
		return
	}
	t.owed = t.owed && !bySender
	if t.stopped != nil {
		return
	}
	t.stopped = why
	r := t.run
	if r == nil {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *turn) bool { return other == t })
		c.endLocked(t, why)
		return
	}
	if r.question != nil {
		r.question.abortAnswer()
	}
	// The agent forgets a /cancel that comes before it has registered the turn, but not a hang-up.
	if t.progress.Steps > 0 {
		r.after(cancelGrace, r.hangUp)
	} else {
		r.hangUp()
	}
	if r.sent {
		c.callLocked(func() {
			ctx, cancel := context.WithTimeout(c.hub.calls, cancelTimeout)
			defer cancel()
			if c.hub.config.Agent.Cancel(ctx, r.agentID) != nil {
				r.hangUp()
			}
		})
	}
}

// endLocked commits a turn's one result, and gives it to those who await it.
// The audit line of a turn that ran is left to its goroutine, so that the result need not wait for the log.
func (c *conversation) endLocked(t *turn, ending *tty.Ending) {
	defer close(t.done)
	t.ending = ending
	t.body.Close()
	if c.running == t {
		c.running = nil
		c.hub.endRun(t.run)
	}

	if ending.Status != tty.OK {
		c.hub.failures.Count(t.Holder)
	}

	reply := ending.Reply()
	t.owed = t.owed && (strings.TrimSpace(reply) != "" || len(ending.Parts) > 0)
	change := t.change(string(ending.Status))
	change.Entry.Cause, change.Entry.Reply, change.Entry.Parts = commandCause, reply, string(ending.Parts)
	if t.command == "" {
		change.Entry.Cause = ending.Cause
		change.Event = c.hub.event("turn.ended", c.id, t, c.attached > 0 || len(t.awaiting) > 0)
		c.hub.count(t)
	}
	var plain *transcript.Reader
	if i := slices.IndexFunc(t.awaiting, (*Session).isPlain); i >= 0 {
		plain = t.awaiting[i].reader
	}
	seq := c.transcript.Commit(t.resultLine(), change, plain)
	for _, s := range t.awaiting {
		s.showResultLocked(t, seq)
	}
	t.awaiting, t.sender = nil, nil
	if t.run == nil && t.command == "" {
		c.hub.audit(c.id, t)
	}
}
