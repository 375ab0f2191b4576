package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// MessageFrame encodes a stored message.
func MessageFrame(e *store.Entry) []byte { return tty.Message(e.ID, e.Text, e.At) }

// MaxTurns is how many turns may run at once.
func (h *Hub) MaxTurns() int { return h.config.MaxTurns }

// A Mailbox is a conversation as its messages and schedules use it. Once that conversation is deleted the mailbox
// changes nothing, so that work under way cannot reach a new one with the same id. It is safe for concurrent use.
type Mailbox struct{ c *conversation }

// Mailbox returns a conversation's, which the caller closes. It does not wait for a deletion
// to end, as the caller may be one of the turns that are being stopped.
func (h *Hub) Mailbox(id string) (Mailbox, error) {
	h.mu.Lock()
	c := h.conversations[id]
	h.mu.Unlock()
	if c != nil && (Mailbox{c}).Deleted() {
		return Mailbox{}, errBeingDeleted
	}
	c, err := h.open(id)
	return Mailbox{c}, err
}

// Close lets the conversation leave memory.
func (m Mailbox) Close() { m.c.hub.release(m.c) }

// Deleted reports whether the conversation's deletion has begun.
func (m Mailbox) Deleted() bool {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	return m.c.deleted
}

func (m Mailbox) unlessDeleted(changeLocked func() error) (err error) {
	m.c.update(func() {
		if err = errBeingDeleted; !m.c.deleted {
			err = changeLocked()
		}
	})
	return err
}

// Post adds a message, in one transaction with what prepare does.
func (m Mailbox) Post(e *store.Entry, prepare func(*store.Tx) error) error {
	return m.unlessDeleted(func() error {
		err := m.c.transcript.Post(MessageFrame(e), e, prepare)
		m.c.unwritten = m.c.unwritten || err == nil && e.History != ""
		return err
	})
}

// Update commits a change, which is told the subject of the running turn, or "". That turn cannot end meanwhile.
func (m Mailbox) Update(change func(tx *store.Tx, subject string) error) error {
	return m.unlessDeleted(func() error {
		var subject string
		if m.c.running != nil {
			subject = m.c.running.Subject
		}
		return m.c.hub.config.Store.Update(func(tx *store.Tx) error { return change(tx, subject) })
	})
}

// Later makes a change as the store's Later does.
func (m Mailbox) Later(change func(*store.Tx)) {
	_ = m.unlessDeleted(func() error { // then there is nothing left to change
		m.c.hub.config.Store.Later(change)
		return nil
	})
}

// AgentID returns the agent's name for the conversation, for a call that writes there.
func (m Mailbox) AgentID() (id string, err error) {
	err = m.unlessDeleted(func() error {
		id = m.c.agentID()
		return nil
	})
	return id, err
}

// Sockets counts those that can take a message, and says whether there are any, watchers included.
func (m Mailbox) Sockets() (listening int, watched bool) {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	return m.c.attached, slices.ContainsFunc(m.c.sessions, (*Session).isSocket)
}

// Deserted returns a channel that is closed once there is no socket that can take a message.
func (m Mailbox) Deserted() (deserted <-chan struct{}) {
	m.c.update(func() {
		if m.c.deserted == nil {
			m.c.deserted = make(chan struct{})
		}
		deserted = m.c.deserted
	})
	return deserted
}

// Settled returns a channel that is closed once a message is no longer owed.
func (m Mailbox) Settled(seq uint64) <-chan struct{} { return m.c.transcript.Settled(seq) }

// Forgive ends a debt that no socket will settle, and reports whether it was one still.
func (m Mailbox) Forgive(seq uint64) bool { return m.c.transcript.Forgive(seq) }

// Prompt runs a scheduled turn, and returns its reply. It calls starting when the run counts as made: just before
// the agent is sent it, or when it ends sooner for a reason that waiting would not mend.
func (m Mailbox) Prompt(ctx context.Context, e *store.Schedule, starting func() error) (string, error) {
	c, h := m.c, m.c.hub
	t, err := h.newTurn(Caller{Subject: e.Subject, Holder: h.config.Holder(e.Subject, e.Conversation)}, fromSchedule, &tty.Frame{Text: e.Prompt})
	if err != nil {
		return "", err
	}
	t.starting = sync.OnceValue(starting)
	c.update(func() {
		if refused := c.submitLocked(t); refused != nil {
			c.rejectLocked(t, refused)
		}
	})
	select {
	case <-t.done:
	case <-ctx.Done():
		c.update(func() { c.stopLocked(t, drained, false) })
		<-t.done
	}
	if t.ending == cancelled || t.ending == timedOut || t.ending.Cause == overCapCause {
		_ = t.starting() // its caller has seen to the error
	}
	if t.ending.Status != tty.OK {
		return "", errors.New(t.ending.Reply())
	}
	return t.ending.Reply(), nil
}
