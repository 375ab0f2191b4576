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
	commands []*turn // each /stop or /reset whose result awaits those of the turns that it stopped
	calls    int     // to the agent, which the next turn waits for lest they hit it
	slot     *Caller // who took the conversation's slot, if it has one
	abandon  *time.Timer
}

func (c *conversation) load() error {
	c.loading.Do(func() {
		loaded, unwritten, err := c.hub.transcripts.Load(c.id)
		if err != nil {
			c.loadErr = err
			return
		}
		c.transcript, c.unwritten = loaded, unwritten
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
				if c.abandon == timer { // else it was stopped just too late
					c.stopSomeLocked(abandoned, nil, abandonable)
				}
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
	c.endLocked(t, interrupted)
}

// publishLocked commits a frame that is not the agent's own.
func (c *conversation) publishLocked(line []byte, event store.Event) {
	c.transcript.Commit(line, &store.Change{Event: event}, nil)
}
