package bridge

import (
	"slices"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

const maxWaiting = 8

// A conversation runs its turns one at a time, and knows who is attached.
type conversation struct {
	hub    *Hub
	id     string
	opened time.Time

	loading    sync.Once // sets the next two
	transcript *transcript.Transcript
	loadErr    error

	// Under the hub's lock.
	users   int
	erasing chan struct{} // closed when it has been deleted

	mu        sync.Mutex // guards the fields below, the turns and the sessions; see update
	sessions  []*Session
	attached  int  // sockets that are not mere watchers
	unwritten bool // the agent's history may lack a message
	deleted   bool
	deserted  chan struct{} // closed when attached is 0; nil if nobody waits for that

	running  *turn
	waiting  []*turn
	commands []*turn // that have no result yet
	calls    int     // to the agent, which the next turn waits for lest they hit it
	slot     *Caller // who took the conversation's slot, if it has one
	abandon  *time.Timer
}

func (c *conversation) load() error {
	c.loading.Do(func() {
		loaded, unwritten, err := c.hub.transcripts.Load(c.id)
		if c.loadErr = err; err == nil {
			c.transcript, c.unwritten = loaded, unwritten
		}
	})
	return c.loadErr
}

// update makes a change under the lock, and draws its consequences, so that no change can forget to.
// Then, outside the lock, it has the sockets write.
func (c *conversation) update(changeLocked func()) {
	defer c.transcript.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	changeLocked()
	c.offerQuestionLocked()
	c.advanceLocked()
	c.timeAbandonLocked()
	if c.attached == 0 && c.deserted != nil {
		close(c.deserted)
		c.deserted = nil
	}
}

// spawn starts work that keeps the conversation in memory. Hub.Run waits for it.
func (c *conversation) spawn(work func()) {
	c.hub.retain(c)
	c.hub.workers.Go(func() {
		defer c.hub.release(c)
		work()
	})
}

// callLocked spawns a call to the agent that the next turn waits for.
func (c *conversation) callLocked(call func()) {
	c.calls++
	c.spawn(func() {
		call()
		c.update(func() { c.calls-- })
	})
}

// agentID is the agent's name for the conversation.
func (c *conversation) agentID() string { return operator.AgentID(c.id, c.transcript.Generation()) }

// admitLocked says why the conversation can take no turn of this caller's now. Otherwise it has a slot.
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

// submitLocked is the one door for turns. It commits a turn, to run now or after those before it, or says why not.
func (c *conversation) submitLocked(t *turn) (refused *tty.Ending) {
	if refused = c.admitLocked(t); refused != nil {
		t.body.Close()
		return refused
	}
	if c.running == nil && c.calls == 0 {
		c.beginLocked(t)
		return nil
	}
	c.transcript.Commit(nil, t.change("waiting"), nil)
	t.input.Cut(maxWaitingEchoBytes)
	t.storedText = t.input.Truncated
	place := slices.IndexFunc(c.waiting, func(other *turn) bool { return t.requeued && !other.requeued })
	if place < 0 {
		place = len(c.waiting)
	}
	c.waiting = slices.Insert(c.waiting, place, t)
	return nil
}

// advanceLocked begins the next turn if it can, and frees the slot when there is none.
func (c *conversation) advanceLocked() {
	for c.running == nil && c.calls == 0 && len(c.waiting) > 0 {
		t := c.waiting[0]
		c.waiting = slices.Delete(c.waiting, 0, 1)
		if refused := c.hub.overCap(t.Subject); refused != nil {
			c.hub.audit(c.id, t, c.endLocked(t, refused))
			continue
		}
		c.hub.slots.Move(c.slot.Holder, t.Holder, 1)
		c.slot = &t.Caller
		c.beginLocked(t)
	}
	if c.slot != nil && c.running == nil && len(c.waiting) == 0 && !c.compactingLocked() {
		c.hub.freeSlot(c.slot.Holder) // before the result is out, so that whoever sees it finds the place free
		c.slot, c.waiting = nil, nil
	}
}

// turnsLocked lists the running turn and those that wait.
func (c *conversation) turnsLocked() []*turn {
	if c.running == nil {
		return slices.Clone(c.waiting)
	}
	return append([]*turn{c.running}, c.waiting...)
}

// stopSomeLocked stops turns, for a socket or for nobody, and returns them.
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

// timeAbandonLocked runs the abandon timer for as long as a socket's turn has nobody attached.
func (c *conversation) timeAbandonLocked() {
	abandonable := func(t *turn) bool { return t != nil && t.source == fromSocket && t.stopped == nil }
	alone := c.attached == 0 && (abandonable(c.running) || slices.ContainsFunc(c.waiting, abandonable))
	switch {
	case !alone && c.abandon != nil:
		c.abandon.Stop()
		c.abandon = nil
	case alone && c.abandon == nil:
		var timer *time.Timer
		timer = time.AfterFunc(c.hub.config.AbandonAfter, func() {
			c.update(func() {
				c.stopSomeLocked(abandoned, nil, func(t *turn) bool { return c.abandon == timer && abandonable(t) })
			})
		})
		c.abandon = timer
	}
}

// endInterruptedLocked gives a result to a turn that a crash cut off.
func (c *conversation) endInterruptedLocked(id string) {
	e := c.transcript.Turn(id)
	if e == nil {
		return
	}
	t := &turn{
		Caller: Caller{Subject: e.Subject}, input: tty.Input{ID: id, At: e.At}, done: make(chan struct{}), committed: true,
		seq: e.Seq, owed: e.Owed, progress: tty.Progress{Steps: e.Steps, Model: e.Model, Usage: tty.Usage(e.Usage)},
	}
	c.transcript.NewEpoch()
	c.hub.audit(c.id, t, c.endLocked(t, interrupted))
}

// publishLocked commits a frame that is not the agent's own.
func (c *conversation) publishLocked(line []byte, event store.Event) {
	c.transcript.Commit(line, &store.Change{Event: event}, nil)
}
