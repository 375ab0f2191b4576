package bridge

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ttygate/ttygate/bridge/tty"
)

// Older replies of a conversation that no socket confirms are taken as received.
const maxUnconfirmedReplies = 16

// A reply is the answer to a client's turn, for as long as it may have to be held.
//
// A sleeping laptop's socket accepts writes too. So a reply is kept until one of
// the sockets that were sent it shows that it has it, and is held after all if none does.
type reply struct {
	turn     string
	ending   *tty.Ending // nil once a client has it
	seq      uint64      // of its result
	receipts int         // that sessions still owe
	heldAs   string      // its message's id
}

// A receipt is what one session owes for a reply. It follows the result through the queue.
type receipt struct {
	reply *reply
	probe uint64 // the first that was sent behind it, or 0

	// The socket's offset before the write that ended the result, plus one; 0 while it is queued.
	written atomic.Int64
}

// placeReplyLocked returns an ended turn's reply if no socket is there for it.
func (c *conversation) placeReplyLocked(t *turn, resultSeq uint64) *reply {
	if t.prompt != nil || t.ending.Status != tty.OK {
		return nil
	}
	r := &reply{turn: t.id, ending: t.ending, seq: resultSeq}
	if len(c.replies) == maxUnconfirmedReplies {
		c.confirmReplyLocked(c.replies[0])
	}
	for _, s := range c.sessions {
		if s == t.plain || s.full && !s.watch {
			s.oweLocked(r)
		}
	}
	if r.receipts == 0 {
		return c.claimReplyLocked(r, false)
	}
	c.replies = append(c.replies, r)
	return nil
}

func (s *Session) oweLocked(r *reply) {
	r.receipts++
	owed := &receipt{reply: r}
	s.receipts = append(slices.DeleteFunc(s.receipts, func(old *receipt) bool { return old.reply.ending == nil }), owed)
	s.unprobed.Store(true)
	s.pushLocked(entry{receipt: owed})
}

// resumeRepliesLocked lets a socket that resumes confirm the replies that others were sent.
func (s *Session) resumeRepliesLocked() {
	for _, r := range slices.Clone(s.conversation.replies) {
		switch {
		case s.watch:
		case s.after >= r.seq:
			s.conversation.confirmReplyLocked(r)
		case s.firstSeq <= r.seq:
			s.oweLocked(r)
		}
	}
}

// Chase probes a client that has not shown that it has its replies. The edge
// calls it about once a second, which keeps the probe off the path of a turn.
func (s *Session) Chase() {
	if !s.unprobed.Swap(false) {
		return
	}
	c := s.conversation
	c.mu.Lock()
	defer c.mu.Unlock()
	s.receipts = slices.DeleteFunc(s.receipts, func(owed *receipt) bool { return owed.reply.ending == nil })
	if len(s.receipts) == 0 {
		return
	}
	c.mail.probes++
	s.probed = c.mail.probes
	for _, owed := range s.receipts {
		owed.probe = cmp.Or(owed.probe, s.probed)
	}
	if s.queue.push(entry{probe: s.probed}) {
		s.socket.FlushLater()
	}
}

// confirmRepliesLocked settles the receipts that the client has given.
func (s *Session) confirmRepliesLocked(given func(*receipt) bool) {
	s.receipts = slices.DeleteFunc(s.receipts, func(owed *receipt) bool {
		if !given(owed) {
			return false
		}
		s.conversation.confirmReplyLocked(owed.reply)
		return true
	})
}

func (r *receipt) writtenWithin(bytes int64) bool {
	written := r.written.Load()
	return written > 0 && written <= bytes
}

func (c *conversation) confirmReplyLocked(r *reply) {
	r.ending = nil
	c.replies = slices.DeleteFunc(c.replies, func(other *reply) bool { return other == r })
}

// leaveRepliesLocked returns the replies for which this session was the last hope.
func (s *Session) leaveRepliesLocked(received int64) (lost []*reply) {
	c := s.conversation
	s.confirmRepliesLocked(func(owed *receipt) bool { return owed.writtenWithin(received) })
	for _, owed := range s.receipts {
		r := owed.reply
		if r.receipts--; r.receipts == 0 && r.ending != nil {
			lost = append(lost, c.claimReplyLocked(r, true))
		}
	}
	s.receipts = nil
	return lost
}

// claimReplyLocked links a reply that is about to be held with its result in the log.
func (c *conversation) claimReplyLocked(r *reply, sent bool) *reply {
	r.heldAs = newID()
	*c.whereaboutLocked(r.heldAs) = whereabout{seq: r.seq, reply: true, replayed: sent}
	c.replies = slices.DeleteFunc(c.replies, func(other *reply) bool { return other == r })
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
