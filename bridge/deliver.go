package bridge

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	confirmWithin = 5 * time.Second
	// One socket's answer is enough, so the others are probed only if the likeliest is slow.
	probeAllAfter = 100 * time.Millisecond
	// Twice what the store holds for a conversation. Forgetting one only risks a repeat, under the same id.
	maxUnconfirmed = 2000
)

// mail is a conversation's messages in flight.
type mail struct {
	deliveries  []*delivery
	probes      uint64
	responsive  *Session               // answered the last probe
	unconfirmed map[string]*whereabout // by message id
}

// A delivery is messages that await an answer to a probe sent behind them.
type delivery struct {
	messages []schedule.Message
	probe    uint64
	outcome  chan bool // takes one value
}

// A whereabout says which sockets have had a message that none has confirmed.
type whereabout struct {
	text   uint32 // its checksum
	serial uint64 // sessions up to this one
	seq    uint64 // sessions whose replay covered this frame

	reply    bool // the frame is a result, and the message its held reply
	replayed bool // some socket has been sent that result
}

func (w *whereabout) reached(s *Session) bool {
	return s.serial <= w.serial || s.full && (s.firstSeq <= w.seq || w.replayed && s.after >= w.seq)
}

// Deliver sends messages to a conversation's sockets, and reports whether one showed that it has them.
func (h *Hub) Deliver(ctx context.Context, conversation string, messages []schedule.Message) (sockets int, confirmed bool) {
	c := h.lock(conversation)
	if len(c.sessions) > 0 {
		c.announceLocked(messages)
	}
	if sockets = c.attached; sockets == 0 {
		c.unlock()
		return 0, false
	}
	c.mail.probes++
	d := &delivery{messages: messages, probe: c.mail.probes, outcome: make(chan bool, 1)}
	c.mail.deliveries = append(c.mail.deliveries, d)
	likeliest := c.mail.responsive
	for i := len(c.sessions) - 1; likeliest == nil || likeliest.watch; i-- {
		likeliest = c.sessions[i]
	}
	likeliest.probeLocked()
	c.unlock()
	likeliest.socket.Flush() // ahead of a large audience

	ctx, cancel := context.WithTimeout(ctx, confirmWithin)
	defer cancel()
	widen := time.NewTimer(probeAllAfter)
	defer widen.Stop()
	for {
		select {
		case confirmed = <-d.outcome:
			return sockets, confirmed
		case <-widen.C:
			c.mu.Lock()
			for _, s := range c.sessions {
				s.probeLocked()
			}
			c.unlock()
		case <-ctx.Done():
			c.mu.Lock()
			c.concludeDeliveriesLocked(false, func(other *delivery) bool { return other == d })
			c.unlock()
			return sockets, <-d.outcome
		}
	}
}

func (s *Session) probeLocked() {
	if probe := s.conversation.mail.probes; !s.watch && s.probed < probe {
		s.probed = probe
		s.pushLocked(entry{probe: probe})
	}
}

// Answered takes the client's answer to a probe: it has every frame before that.
func (s *Session) Answered(probe uint64) {
	c := s.conversation
	c.mu.Lock()
	genuine := probe > 0 && probe <= s.probed
	s.confirmRepliesLocked(func(owed *receipt) bool { return genuine && owed.probe > 0 && owed.probe <= probe })
	inTime := genuine && c.concludeDeliveriesLocked(true, func(d *delivery) bool { return d.probe <= probe })
	if inTime {
		c.mail.responsive = s
	}
	c.unlock()
	if genuine && !inTime {
		c.hub.config.Mailbox.Attached(c.id) // it was asleep, and its messages may have been held since
	}
}

func (c *conversation) concludeDeliveriesLocked(confirmed bool, which func(*delivery) bool) (found bool) {
	c.mail.deliveries = slices.DeleteFunc(c.mail.deliveries, func(d *delivery) bool {
		if !which(d) {
			return false
		}
		for _, m := range d.messages {
			if confirmed {
				delete(c.mail.unconfirmed, m.ID)
			}
		}
		d.outcome <- confirmed
		found = true
		return true
	})
	return found
}

// joinDeliveriesLocked gives a new socket the messages that others have yet to confirm.
func (c *conversation) joinDeliveriesLocked(s *Session) {
	for _, w := range c.mail.unconfirmed {
		w.replayed = w.replayed || w.reply && s.full && s.firstSeq <= w.seq
	}
	for _, d := range c.mail.deliveries {
		c.announceLocked(d.messages)
	}
	if len(c.mail.deliveries) > 0 {
		s.probeLocked()
	}
}

func (c *conversation) leaveDeliveriesLocked(s *Session) {
	if c.mail.responsive == s {
		c.mail.responsive = nil
	}
	if c.attached == 0 {
		c.concludeDeliveriesLocked(false, func(*delivery) bool { return true })
	}
}

// announceLocked queues each message for the sockets that have not had it.
func (c *conversation) announceLocked(messages []schedule.Message) {
	for _, m := range messages {
		w := c.whereaboutLocked(m.ID)
		if sum := crc32.ChecksumIEEE([]byte(m.Text)); !w.reply && w.text != sum {
			*w = whereabout{text: sum} // the id of a message that went unheard may be used again
		}
		if w.reply && slices.ContainsFunc(c.sessions, func(s *Session) bool { return !s.watch && w.reached(s) }) {
			continue
		}
		// A reply stays out of a log that has its result, or whoever resumed later would get both.
		logged := c.epoch != "" && (!w.reply || w.seq < c.log.first())
		lines := tty.Message(m.ID, m.Text)
		unlogged := &chunk{lines: lines, room: cap(lines)}
		publish := logged && w.seq == 0
		for _, s := range c.sessions {
			switch {
			case w.reached(s):
			case s.full && logged:
				publish = true
			default:
				s.pushLocked(entry{chunk: unlogged, lines: unlogged.lines})
			}
		}
		if publish {
			k := c.publishLocked(unlogged.lines)
			c.log.markEnd(k, "")
			w.seq = k.first
		}
		w.serial = c.serial
	}
}

func (c *conversation) whereaboutLocked(id string) *whereabout {
	w := c.mail.unconfirmed[id]
	if w == nil {
		if c.mail.unconfirmed == nil || len(c.mail.unconfirmed) >= maxUnconfirmed {
			c.mail.unconfirmed = make(map[string]*whereabout)
		}
		w = new(whereabout)
		c.mail.unconfirmed[id] = w
	}
	return w
}
