package bridge

import (
	"slices"
	"strings"

	"github.com/ttygate/ttygate/bridge/tty"
)

// A reply is the answer to a client's turn, for as long as it may have to be held.
type reply struct {
	turn   string
	ending *tty.Ending
	seq    uint64 // of its result
	heldAs string // its message's id
}

// placeReplyLocked returns an ended turn's reply if no socket is there for it.
//
// A plain socket cannot resume, and a sleeping laptop's accepts writes too. So
// the reply stays with its session until the client shows that it is alive.
func (c *conversation) placeReplyLocked(t *turn, resultSeq uint64) *reply {
	viewing := func(s *Session) bool { return s.full && !s.watch && !s.queue.isClosed() }
	if t.prompt != nil || t.ending.Status != tty.OK || slices.ContainsFunc(c.sessions, viewing) {
		return nil
	}
	r := &reply{turn: t.id, ending: t.ending, seq: resultSeq}
	if t.plain != nil {
		t.plain.unconfirmed = r
		return nil
	}
	return c.nameReplyLocked(r)
}

// nameReplyLocked links a reply that is about to be held with its result in the log.
func (c *conversation) nameReplyLocked(r *reply) *reply {
	r.heldAs = newID()
	*c.whereaboutLocked(r.heldAs) = whereabout{seq: r.seq, reply: true}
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
