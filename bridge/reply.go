package bridge

import (
	"strings"

	"github.com/ttygate/ttygate/bridge/tty"
)

// A reply is the answer to a client's turn, for as long as it may have to be held.
//
// A sleeping laptop's socket accepts writes too. So a reply stays with the sessions
// that were sent it, and is held after all if each of them turns out to be dead.
type reply struct {
	turn   string
	ending *tty.Ending // nil once a client has it
	seq    uint64      // of its result
	sentTo int         // sessions that may still show that they have it
	heldAs string      // its message's id
}

// placeReplyLocked returns an ended turn's reply if no socket is there for it.
func (c *conversation) placeReplyLocked(t *turn, resultSeq uint64) *reply {
	if t.prompt != nil || t.ending.Status != tty.OK {
		return nil
	}
	r := &reply{turn: t.id, ending: t.ending, seq: resultSeq}
	for _, s := range c.sessions {
		if s == t.plain || s.full && !s.watch {
			s.unconfirmed = r
			r.sentTo++
		}
	}
	if r.sentTo == 0 {
		return c.claimReplyLocked(r, false)
	}
	c.lastReply = r
	return nil
}

// confirmReplyLocked takes a sign of life as proof that the client has its last reply, unless that is still queued.
func (s *Session) confirmReplyLocked() {
	if s.unconfirmed != nil && s.queue.allTaken() {
		s.unconfirmed.ending = nil
		s.unconfirmed = nil
	}
}

// leaveReplyLocked returns the session's last reply if it was that reply's last hope.
func (s *Session) leaveReplyLocked(lost bool) *reply {
	r := s.unconfirmed
	if r == nil {
		return nil
	}
	r.sentTo--
	if !lost {
		r.ending = nil
	}
	if r.ending == nil || r.sentTo > 0 {
		return nil
	}
	return s.conversation.claimReplyLocked(r, true)
}

// resumeReplyLocked hands the last reply on to a socket whose stream includes it.
func (s *Session) resumeReplyLocked() {
	switch r := s.conversation.lastReply; {
	case r == nil || s.watch:
	case s.firstSeq <= r.seq:
		s.unconfirmed = r
		r.sentTo++
	case s.resumed:
		r.ending = nil
	}
}

// claimReplyLocked links a reply that is about to be held with its result in the log.
func (c *conversation) claimReplyLocked(r *reply, sent bool) *reply {
	r.heldAs = newID()
	*c.whereaboutLocked(r.heldAs) = whereabout{seq: r.seq, reply: true, replayed: sent}
	if c.lastReply == r {
		c.lastReply = nil
	}
	return r
}

// hold stores a reply, if there is one, for the next socket.
func (c *conversation) hold(r *reply) {
	if r == nil {
		return
	}
	text := r.ending.Reply()
	if strings.TrimSpace(text) == "" {
		return
	}
	if err := c.hub.config.Mailbox.HoldReply(c.id, r.heldAs, text); err != nil {
		c.hub.config.Log.Error().Err(err).Str("turn", r.turn).Str("conversation", c.id).Msg("a reply that no socket received could not be held")
	}
}
