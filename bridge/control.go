package bridge

import (
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// Activity is what is going on in a conversation.
type Activity struct {
	Opened  time.Time // stands in for its creation, while nothing of it is stored
	Sockets []Attached
	Turn    string         // the id of the running one
	Ask     map[string]any // its pending question
}

// Attached describes a socket.
type Attached struct {
	Subject, Scope string
	Since          time.Time
}

func (c *conversation) activity() (a Activity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a.Opened = c.opened
	for _, s := range c.sessions {
		if s.isSocket() {
			a.Sockets = append(a.Sockets, Attached{s.Subject, s.scope, s.since})
		}
	}
	if c.running != nil {
		a.Turn = c.running.id()
	}
	if q := c.openQuestionLocked(); q != nil {
		a.Ask = q.ask.Fields
	}
	return a
}

// Activity costs nothing for a conversation that is not in use.
func (h *Hub) Activity(id string) Activity {
	h.mu.Lock()
	c := h.conversations[id]
	h.mu.Unlock()
	if c == nil {
		return Activity{}
	}
	return c.activity()
}

// Active returns the conversations whose activity passes a test, each with its Opened.
func (h *Hub) Active(test func(Activity) bool) map[string]time.Time {
	active := map[string]time.Time{}
	h.each(func(c *conversation) {
		if a := c.activity(); test(a) {
			active[c.id] = a.Opened
		}
	})
	return active
}

// Head returns where a conversation stands.
func (h *Hub) Head(id string) (head store.Head, err error) {
	err = h.with(id, func(c *conversation) { head = c.transcript.Head() })
	return head, err
}

// Cancel stops a conversation's turn with an id, or with none all its turns, and returns their ids once they have ended.
func (h *Hub) Cancel(id, turnID string) ([]string, error) {
	var stopped []*turn
	err := h.with(id, func(c *conversation) {
		stopped = c.stopSomeLocked(cancelled, nil, func(t *turn) bool { return turnID == "" || t.id() == turnID })
	})
	awaitResults(stopped)
	ids := []string{}
	for _, t := range stopped {
		ids = append(ids, t.id())
	}
	return ids, err
}

// Revoke stops a subject's turns, and sends away its clients whose credentials no longer hold.
func (h *Hub) Revoke(subject string) {
	h.each(func(c *conversation) {
		c.update(func() {
			c.evictLocked(Withdrawn, func(s *Session) bool { return s.Subject == subject && s.Live != nil && !s.Live() })
		})
	})
	h.stopAll(revoked, func(t *turn) bool { return t.Subject == subject })
}

// Transfer sends away the clients that were in a conversation only as its former owner.
func (h *Hub) Transfer(id, owner string) error {
	return h.with(id, func(c *conversation) {
		c.evictLocked(Withdrawn, func(s *Session) bool { return s.AsOwner && s.Subject != owner })
	})
}

func (c *conversation) evictLocked(why Eviction, which func(*Session) bool) {
	for _, s := range c.sessions {
		if which(s) {
			s.evictLocked(why)
		}
	}
}

// Delete stops a conversation's turns, sends its clients away, and erases it from the store's files.
// It returns the names under which the agent may still have it.
func (h *Hub) Delete(id string) (agentIDs []string, err error) {
	c, err := h.open(id)
	if err != nil {
		return nil, err
	}
	defer h.release(c)
	h.mu.Lock()
	first := c.erasing == nil
	if first {
		c.erasing = make(chan struct{})
	}
	h.mu.Unlock()
	if !first {
		return h.Delete(id) // which waits for the other
	}
	if err := c.erase(); err != nil {
		return nil, err
	}
	for generation := range c.transcript.Head().Generation + 1 {
		agentIDs = append(agentIDs, operator.AgentID(id, generation))
	}
	return agentIDs, h.config.Store.Purge()
}

var errBeingDeleted = limit.Refuse(http.StatusConflict, "the conversation is being deleted")

// erase leaves the conversation of no more use. Whoever opens its id meanwhile waits, and gets a new one.
func (c *conversation) erase() error {
	h := c.hub
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.conversations, c.id)
		close(c.erasing)
	}()
	var stopped []*turn
	c.update(func() {
		c.deleted = true
		stopped = c.stopSomeLocked(deleted, nil, func(*turn) bool { return true })
	})
	awaitResults(stopped)
	c.update(func() { c.evictLocked(Deleted, (*Session).isSocket) })
	defer c.transcript.Flush()
	return c.transcript.Erase()
}

// Kept reports whether the turn of Submit is in the history, where it can be looked up later.
func (s *Session) Kept() bool {
	s.conversation.mu.Lock()
	defer s.conversation.mu.Unlock()
	if s.turn != nil {
		return s.turn.command == ""
	}
	return s.outcome.Status != string(tty.Rejected) && s.outcome.Cause != "command"
}

// HTTPStatus is that of the answer which carries the turn's result.
func (o Outcome) HTTPStatus() int {
	switch status := tty.Status(o.Status); {
	case status == tty.OK:
		return http.StatusOK
	case status == tty.Aborted:
		return http.StatusConflict
	case status != tty.Rejected:
		return http.StatusBadGateway
	case o.Cause == refusedWithdrawn.Cause:
		return http.StatusUnauthorized
	case o.Cause == refusedDraining.Cause || o.Cause == busyCause || o.Cause == refusedDeleted.Cause:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// WorthRetrying reports whether the turn was refused for a reason that soon passes.
func (o Outcome) WorthRetrying() bool {
	return o.Status == string(tty.Rejected) && o.Cause != overCapCause
}

// ErasedResult stands in for the result of a turn that was stopped by the deletion which has erased it. For any other it is nil.
func (o Outcome) ErasedResult() []byte {
	if o.Cause != deleted.Cause {
		return nil
	}
	ending := deleted
	if o.Status == string(tty.Rejected) {
		ending = refusedDeleted
	}
	return (&tty.Result{Ending: ending, ID: o.ID, At: time.Now()}).Line()
}

func (o Outcome) refusal(why string) error { return limit.Refuse(o.HTTPStatus(), "%s", why) }
