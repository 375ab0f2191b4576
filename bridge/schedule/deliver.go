package schedule

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// The first offer is small: it may find no socket, and each post to a large mailbox makes one.
	firstOfferBytes = 64 << 10
	maxOfferBytes   = 256 << 10 // many sockets may return at once
	// Sockets that have just been silent for 5 s get only this long for what was posted meanwhile.
	secondChance = time.Second
)

// An arrival is a message that has no outcome yet. Service.mu guards it until done is closed.
type arrival struct {
	seq      uint64
	optional bool // dropped unless a socket takes it
	forward  bool // goes to the fallback unless a socket takes it

	missed       bool      // no socket took it, so it waits for the fallback
	failingSince time.Time // when the first failed attempt to forward it began

	sockets int
	outcome string
	done    chan struct{} // nil if no caller waits
}

func (a *arrival) awaited() bool { return a.done != nil }

// arrivalLocked returns where a message is among its conversation's arrivals.
func (s *Service) arrivalLocked(conversation string, seq uint64) (int, bool) {
	return slices.BinarySearchFunc(s.arrivals[conversation], seq, func(a *arrival, seq uint64) int { return cmp.Compare(a.seq, seq) })
}

// Attached starts delivering what is held for a conversation, which has a new or newly woken socket.
func (s *Service) Attached(conversation string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held.seqs[conversation]) > 0 {
		s.deliveries.wake(conversation, true)
	}
}

// deliver offers a conversation's mailbox to its sockets, always from the oldest message on.
func (s *Service) deliver(ctx context.Context, conversation string) (retry bool) {
	for limit, silent := firstOfferBytes, false; ; {
		s.mu.Lock()
		seqs := slices.Clone(s.held.seqs[conversation])
		s.mu.Unlock()
		if len(seqs) == 0 {
			return false
		}
		taken, sockets, err := s.offer(ctx, conversation, seqs, limit, silent)
		if taken == 0 && ctx.Err() != nil || !s.afterOffer(conversation, seqs, taken, sockets) {
			return err != nil
		}
		if silent = taken == 0 && sockets > 0; taken > 0 {
			limit = maxOfferBytes
		}
	}
}

// offer delivers the first of seqs that fit in limit bytes, and returns how many were confirmed.
func (s *Service) offer(ctx context.Context, conversation string, seqs []uint64, limit int, silent bool) (taken, sockets int, err error) {
	var messages []Message
	err = s.store.view(func(tx *txn) error {
		size := 0
		for _, seq := range seqs {
			e, text := tx.message(seq)
			if size += len(e) + len(text); size > limit && len(messages) > 0 {
				break
			}
			if taken++; e != nil {
				messages = append(messages, Message{e.id(), string(text)})
			}
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	if silent {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, secondChance)
		defer cancel()
	}
	sockets, confirmed := s.conversations.Deliver(ctx, conversation, messages)
	if !confirmed {
		return 0, sockets, nil
	}
	return taken, sockets, nil
}

// afterOffer draws the consequences of an offer of seqs, and reports whether another is due.
func (s *Service) afterOffer(conversation string, seqs []uint64, taken, sockets int) (more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var missed []*arrival
	for _, a := range s.arrivals[conversation] {
		if a.seq > seqs[len(seqs)-1] {
			more = true
			break
		}
		a.sockets = sockets
		if taken == 0 && !a.missed {
			missed = append(missed, a)
		}
	}
	for _, seq := range seqs[:taken] {
		s.concludeLocked(conversation, seq, toUser, delivered)
	}
	for _, a := range missed {
		if a.missed = true; a.forward {
			s.forwards.wake(conversation, a.awaited())
		} else {
			s.giveUpLocked(conversation, a)
		}
	}
	return more || taken > 0 && taken < len(seqs)
}

// giveUpLocked holds or drops an arrival that nobody took, unless it has an outcome by now.
func (s *Service) giveUpLocked(conversation string, a *arrival) {
	switch {
	case a.outcome != "":
	case a.optional:
		s.concludeLocked(conversation, a.seq, allDuties, unheard)
	default:
		s.concludeLocked(conversation, a.seq, toFallback, held)
	}
}

// concludeLocked gives a message an outcome, which discharges some of its duties.
func (s *Service) concludeLocked(conversation string, seq uint64, done duties, outcome string) {
	if s.dischargeLocked(conversation, seq, done) || outcome == held {
		s.config.Metrics.Messages[outcome].Inc()
	}
	i, found := s.arrivalLocked(conversation, seq)
	if !found {
		return
	}
	a := s.arrivals[conversation][i]
	if s.arrivals[conversation] = cut(s.arrivals[conversation], i); len(s.arrivals[conversation]) == 0 {
		delete(s.arrivals, conversation)
	}
	a.outcome = outcome
	if a.optional {
		s.records.wake(conversation, false) // it stopped at this message
	}
	if a.awaited() {
		close(a.done)
	}
}
