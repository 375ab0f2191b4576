package schedule

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// A socket has this long to show that it has a message.
	proveWithin = 5 * time.Second
	// How long a failing fallback is retried: briefly while a sender waits to hear, else long enough for it to restart.
	sendersPatience = 3 * time.Second
	patience        = 2 * time.Minute

	holdFor      = 7 * day
	expireAtOnce = 256
)

// deliver decides, in order, whether a conversation's new messages are forwarded or held. The transcript has sent them to the sockets already.
func (s *Service) deliver(ctx context.Context, conversation string, _ bool) (retry bool) {
	box, err := s.hub.Mailbox(conversation)
	if err != nil {
		return true
	}
	defer box.Close()
	var gaveUp time.Time // on the fallback, which holds for all the messages that had come by then
	for after := uint64(0); ; {
		m, err := store.Read(s.store, func(tx *store.Tx) *store.Entry { return tx.Undecided(conversation, after) })
		if m == nil || box.Deleted() {
			return err != nil
		}
		if !awaitSocket(ctx, box, m) && s.config.FallbackURL != "" && m.At.After(gaveUp) && s.forward(ctx, box, m) {
			gaveUp = time.Now()
		}
		if !isClosed(box.Settled(m.Seq)) {
			if ctx.Err() != nil {
				return false
			}
			s.config.Metrics.Messages[held].Inc()
		}
		box.Later(func(tx *store.Tx) { tx.Decide(conversation, m.Seq) })
		if p := s.postingOf(m); p != nil {
			signal(p.decided)
		}
		after = m.Seq
	}
}

// awaitSocket reports whether a socket took a message in time.
func awaitSocket(ctx context.Context, box bridge.Mailbox, m *store.Entry) bool {
	settled := box.Settled(m.Seq)
	select {
	case <-settled:
	case <-box.Deserted():
	case <-ctx.Done():
	case <-time.After(proveWithin - max(0, time.Since(m.At))):
	}
	return isClosed(settled)
}

// dropUnlessTaken reports whether a message that is not to be held had to be dropped.
func (s *Service) dropUnlessTaken(box bridge.Mailbox, m *store.Entry) bool {
	// Even if its sender has hung up: a retry must learn what became of it.
	if awaitSocket(context.Background(), box, m) || !box.Forgive(m.Seq) {
		return false
	}
	s.config.Metrics.Messages[unheard].Inc()
	box.Later(func(tx *store.Tx) {
		tx.Drop(m.Conversation, m.Seq)
		tx.ForgetPost(postKey(m))
	})
	_ = s.store.Update(func(*store.Tx) error { return nil }) // now if the disk allows, so that a crash cannot bring it back
	return true
}

// forward offers a message to the fallback, until that takes or refuses it, a socket takes it, or patience runs out.
func (s *Service) forward(ctx context.Context, box bridge.Mailbox, m *store.Entry) (gaveUp bool) {
	build := func() (body []byte, _ http.Header) {
		stored, _ := store.Read(s.store, func(tx *store.Tx) *store.Entry { return tx.Message(m.Conversation, m.Seq) }) // logged
		if stored != nil && !box.Deleted() {
			body, _ = json.Marshal(map[string]string{"text": stored.Text, "id": m.ID, "conversation_id": m.Conversation, "handle": s.config.Handle})
		}
		return body, http.Header{}
	}
	began := time.Now()
	for pause := firstRetry; ; pause = min(2*pause, maxRetry) {
		switch status, tried := s.fallback.post(ctx, build), time.Since(began); {
		case status/100 == 2:
			if p := s.postingOf(m); p != nil {
				p.forwarded.Store(true)
			}
			s.config.Metrics.Messages[forwarded].Inc()
			box.Forgive(m.Seq)
			return false
		case status != 0 && status < 500 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
			return false
		case pause > firstRetry && (tried >= patience || tried >= sendersPatience && len(s.postingsIn(m.Conversation)) > 0):
			return true
		}
		select {
		case <-box.Settled(m.Seq):
			return false
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}

// expiryLoop gives up on what has waited too long for a socket or for the agent's history. It stays in the transcript.
func (s *Service) expiryLoop(ctx context.Context) {
	for started := time.Now(); ctx.Err() == nil; {
		// Counting from the start uses the monotonic clock, so that a clock which jumps ahead drops nothing.
		cutOff := started.Add(time.Since(started) - holdFor)
		overdue, _ := store.Read(s.store, func(tx *store.Tx) []store.Entry { return tx.Overdue(cutOff, expireAtOnce) }) // logged
		if len(overdue) == 0 || s.expire(overdue) != nil || len(overdue) < expireAtOnce {
			sleep(ctx, time.Minute)
		}
	}
}

func (s *Service) expire(overdue []store.Entry) error {
	for _, e := range overdue {
		box, err := s.hub.Mailbox(e.Conversation)
		if err != nil {
			continue // it is dropped below all the same
		}
		defer box.Close() // last, so that each conversation is loaded once
		if box.Forgive(e.LastSeq) {
			s.config.Metrics.Messages[expired].Inc()
			s.log.Warn().Str("conversation", e.Conversation).Msg("a message expired before reaching a socket")
		}
	}
	return s.store.Update(func(tx *store.Tx) error {
		for _, e := range overdue {
			tx.Drop(e.Conversation, e.Seq)
		}
		return nil
	})
}
