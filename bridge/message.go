package bridge

import (
	"context"
	"errors"
	"slices"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// This file is what package schedule needs of the conversations.

// MessageFrame encodes a stored message.
func MessageFrame(e *store.Entry) []byte { return tty.Message(e.ID, e.Text, e.At) }

// Post adds a message to its conversation, in one transaction with what prepare does.
func (h *Hub) Post(e *store.Entry, prepare func(*store.Tx) error) (err error) {
	if openErr := h.with(e.Conversation, func(c *conversation) {
		if err = errBeingDeleted; !c.deleted {
			err = c.transcript.Post(MessageFrame(e), e, prepare)
			c.unwritten = c.unwritten || e.History != ""
		}
	}); openErr != nil {
		return openErr
	}
	return err
}

// Sockets counts those in a conversation that can take a message, and says whether there are any, watchers included.
func (h *Hub) Sockets(id string) (listening int, watched bool) {
	_ = h.with(id, func(c *conversation) {
		listening, watched = c.attached, slices.ContainsFunc(c.sessions, (*Session).isSocket)
	}) // logged
	return listening, watched
}

// Track returns a channel that is closed when a message is no longer owed, and one that is closed when the conversation
// has no socket to take it. They work until done is called.
func (h *Hub) Track(id string, seq uint64) (settled, deserted <-chan struct{}, done func(), err error) {
	c, err := h.open(id)
	if err != nil {
		return nil, nil, nil, err
	}
	c.update(func() {
		if c.deserted == nil {
			c.deserted = make(chan struct{})
		}
		deserted = c.deserted
	})
	return c.transcript.Settled(seq), deserted, func() { h.release(c) }, nil
}

// Forgive ends a debt that no socket will settle, and reports whether it was one still.
func (h *Hub) Forgive(id string, seq uint64) (owed bool) {
	_ = h.with(id, func(c *conversation) { owed = c.transcript.Forgive(seq) }) // logged
	return owed
}

// AgentID returns the agent's name for a conversation, for a call that writes there.
func (h *Hub) AgentID(id string) (agentID string, err error) {
	err = h.with(id, func(c *conversation) { agentID = c.agentID() })
	return agentID, err
}

// RunningSubject returns the subject of a conversation's running turn, or "".
func (h *Hub) RunningSubject(id string) (subject string) {
	_ = h.with(id, func(c *conversation) { // logged
		if c.running != nil {
			subject = c.running.Subject
		}
	})
	return subject
}

// Prompt runs a scheduled turn, and returns its reply. It calls starting just before the agent is sent it.
func (h *Hub) Prompt(ctx context.Context, e *store.Schedule, starting func() error) (string, error) {
	t, err := h.newTurn(Caller{Subject: e.Subject, Holder: h.config.Holder(e.Subject, e.Conversation)}, fromSchedule, &tty.Frame{Text: e.Prompt})
	if err != nil {
		return "", err
	}
	c, err := h.open(e.Conversation)
	if err != nil {
		t.body.Close()
		return "", err
	}
	defer h.release(c)
	t.starting = starting
	c.update(func() {
		if refused := c.submitLocked(t); refused != nil {
			t.answerLocked(refused)
		}
	})
	select {
	case <-t.done:
	case <-ctx.Done():
		c.update(func() { c.stopLocked(t, drained, false) })
		<-t.done
	}
	if t.ending.Cause == overCapCause { // waiting would not help, so this run counts as made
		_ = starting()
	}
	if t.ending.Status != tty.OK {
		return "", errors.New(t.ending.Reply())
	}
	return t.ending.Reply(), nil
}
