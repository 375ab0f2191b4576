package bridge

import (
	"slices"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	keepFinished = time.Hour

	// With this many sockets or fewer, whoever queues a frame also writes it, which
	// saves a thread wake-up. With more, that would hold up the agent's stream.
	maxDirectFlushes = 2
)

// A conversation owns its turns, its log and the list of its sessions.
type conversation struct {
	hub *Hub
	id  string

	mu        sync.Mutex // guards all below, and the turns; release it with unlock
	forgotten bool       // no longer in the hub

	sessions  []*Session
	leaving   []*Session // detached, and still writing
	attached  int        // sessions that are not mere watchers
	viewers   int        // sessions on the full stream
	serial    uint64     // of the latest session
	unflushed []*Session // have new frames that their socket has not been told of

	busy    bool // a runner exists; it may be between turns
	running *turn
	waiting []*turn
	abandon *time.Timer
	audits  []audit // of ended turns, to be logged outside the lock

	log        frameLog
	epoch      string    // set once a full-stream socket has been here; finished turns are then kept
	parked     bool      // kept only for resuming, and so counted against the budget
	lastViewed time.Time // when the last such socket left

	mail    mail
	replies []*reply // sent, and not yet confirmed
}

// unlock settles what follows from any change, releases the lock, and then writes.
func (c *conversation) unlock() {
	c.unlockOnly()
	c.hub.reclaim()
}

// settleLocked derives what depends on the sessions and turns, so that no change can forget to.
func (c *conversation) settleLocked() {
	c.offerQuestionLocked()
	c.timeAbandonLocked()
	switch parked := c.epoch != "" && c.viewers == 0; {
	case parked && !c.parked:
		c.parked = true
		c.hub.memory.used.Add(conversationCost)
	case !parked && c.parked:
		c.parked = false
		c.hub.memory.used.Add(-conversationCost)
	}
	if c.epoch == "" && c.running == nil {
		c.log.dropBefore(c.log.next)
		if len(c.sessions)+len(c.leaving) == 0 && !c.busy && !c.forgotten {
			c.forgotten = true
			c.hub.forget(c)
		}
	}
}

// unlockOnly is unlock for those that are reclaiming memory themselves.
func (c *conversation) unlockOnly() {
	c.settleLocked()
	var direct [maxDirectFlushes]*Session
	few := len(c.unflushed) <= len(direct)
	for i, s := range c.unflushed {
		s.unflushed = false
		if few {
			direct[i] = s
		} else {
			s.socket.FlushLater()
		}
	}
	clear(c.unflushed)
	c.unflushed = c.unflushed[:0]
	audits := c.audits
	c.audits = nil
	c.mu.Unlock()

	for _, s := range direct {
		if s != nil {
			s.socket.Flush()
		}
	}
	for _, a := range audits {
		c.hub.logEnd(c.id, a)
	}
}

// publishLocked numbers lines, logs them, and queues them for every full-stream socket.
func (c *conversation) publishLocked(lines []byte) *chunk {
	k := c.log.append(lines)
	c.showLocked(k, k.lines)
	return k
}

func (c *conversation) showLocked(k *chunk, lines []byte) {
	if c.viewers == 0 {
		return
	}
	for _, s := range c.sessions {
		if s.full {
			s.pushLocked(entry{chunk: k, lines: lines})
		}
	}
}

// emitLocked hands a turn's frames to both its audiences, and empties the batch.
func (c *conversation) emitLocked(t *turn, out *tty.Batch) {
	if len(out.Full) > 0 {
		c.showLocked(c.log.extend(out.Full))
	}
	switch {
	case len(out.Plain) == 0:
	case t.answering != nil && t.answering.plain:
		t.answering.keep(out.Plain)
	case t.plain != nil:
		t.plain.sendLocked(out.Plain)
	}
	for _, seconds := range out.ToolSeconds {
		c.hub.config.Metrics.ToolDuration.Observe(seconds)
	}
	out.Reset()
}

// turnsLocked lists the running turn and those that wait.
func (c *conversation) turnsLocked() []*turn {
	if c.running == nil {
		return slices.Clone(c.waiting)
	}
	return append([]*turn{c.running}, c.waiting...)
}

// findLocked returns the running or waiting turn with this id.
func (c *conversation) findLocked(id string) *turn {
	for _, t := range c.turnsLocked() {
		if t.id == id {
			return t
		}
	}
	return nil
}

// orphanedLocked reports whether t is a client's turn whose socket has gone.
func (c *conversation) orphanedLocked(t *turn) bool {
	return t.prompt == nil && !slices.ContainsFunc(c.sessions, func(s *Session) bool { return s.turn == t })
}

// timeAbandonLocked runs the abandon timer for as long as a client's turn has nobody attached.
func (c *conversation) timeAbandonLocked() {
	abandonable := func(t *turn) bool { return t.prompt == nil && t.stopped == nil }
	alone := c.attached == 0 && (c.running != nil && abandonable(c.running) || slices.ContainsFunc(c.waiting, abandonable))
	switch {
	case !alone && c.abandon != nil:
		c.abandon.Stop()
		c.abandon = nil
	case alone && c.abandon == nil:
		var timer *time.Timer
		timer = time.AfterFunc(c.hub.config.AbandonAfter, func() {
			c.mu.Lock()
			defer c.unlock()
			for _, t := range c.turnsLocked() {
				if c.abandon == timer && abandonable(t) {
					c.stopLocked(t, abandoned)
				}
			}
		})
		c.abandon = timer
	}
}

// finishedBeforeLocked is the first seq that is not part of a finished turn.
func (c *conversation) finishedBeforeLocked() uint64 {
	if c.running != nil {
		return c.running.firstSeq
	}
	return c.log.next
}

func (c *conversation) expireLocked(now time.Time) {
	c.log.expire(now.Add(-keepFinished), c.finishedBeforeLocked())
	if now.Sub(c.lastViewed) > keepFinished {
		c.endEpochLocked()
	}
}

// endEpochLocked lets go of a log that has no viewer and nothing to resume.
func (c *conversation) endEpochLocked() {
	if c.epoch != "" && c.viewers == 0 && c.log.size == 0 && !c.busy {
		c.epoch = ""
	}
}
