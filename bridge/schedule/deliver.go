package schedule

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// A socket has this long to show that it has a message.
	proveWithin = 5 * time.Second
	// How long a failing fallback is retried: briefly while a sender waits to hear, else long enough for it to restart.
	awaitedPatience = 3 * time.Second
	patience        = 2 * time.Minute

	holdFor = 7 * day
)

// deliver gives a conversation's new messages their outcomes, in order. The transcript has sent them to the sockets already.
func (s *Service) deliver(ctx context.Context, conversation string) (retry bool) {
	var fallbackDown time.Time // when it was given up, which holds for all that had come by then
	for after := uint64(0); ; {
		m, err := store.Read(s.store, func(tx *store.Tx) *store.Entry { return tx.Undecided(conversation, after) })
		if m == nil {
			return err != nil
		}
		settled, deserted, done, err := s.hub.Track(conversation, m.Seq)
		if err != nil {
			return true
		}
		outcome := held
		if awaitSocket(ctx, m, settled, deserted) {
			outcome = delivered
		} else if s.config.FallbackURL != "" && m.At.After(fallbackDown) {
			outcome = s.forward(ctx, m, settled, &fallbackDown)
		}
		if done(); outcome == held && ctx.Err() != nil {
			return false
		}
		if outcome != delivered { // the transcript counts those
			s.config.Metrics.Messages[outcome].Inc()
		}
		s.store.Later(func(tx *store.Tx) { tx.Decide(conversation, m.Seq) })
		if p := s.postingOf(m); p != nil && len(p.outcome) == 0 && !p.optional {
			p.outcome <- outcome
		}
		after = m.Seq
	}
}

func (s *Service) postingOf(m *store.Entry) *posting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.posting[keyOf(m)]
}

// awaitSocket reports whether a socket took a message in time.
func awaitSocket(ctx context.Context, m *store.Entry, settled, deserted <-chan struct{}) bool {
	select {
	case <-settled:
	case <-deserted:
	case <-ctx.Done():
	case <-time.After(min(proveWithin, time.Until(m.At.Add(proveWithin)))):
	}
	select {
	case <-settled:
		return true
	default:
		return false
	}
}

// deliverOrDrop gives its outcome to a message that is not to be held.
func (s *Service) deliverOrDrop(m *store.Entry, p *posting) (outcome string) {
	outcome = delivered
	if settled, deserted, done, err := s.hub.Track(m.Conversation, m.Seq); err == nil {
		defer done()
		awaitSocket(context.Background(), m, settled, deserted)
	}
	if s.hub.Forgive(m.Conversation, m.Seq) {
		outcome = unheard
		s.config.Metrics.Messages[unheard].Inc()
		key := keyOf(m)
		s.store.Later(func(tx *store.Tx) {
			tx.Drop(m.Conversation, m.Seq)
			tx.ForgetPost(key[:])
		})
		_ = s.store.Update(func(*store.Tx) error { return nil }) // now, so that a crash cannot bring it back; logged
	}
	s.mu.Lock()
	p.decided = true
	s.mu.Unlock()
	s.histories.wake(m.Conversation, false)
	return outcome
}

// forward offers a message to the fallback, until that or a socket takes it, or it is not worth trying again.
func (s *Service) forward(ctx context.Context, m *store.Entry, settled <-chan struct{}, down *time.Time) (outcome string) {
	began := time.Now()
	for pause := firstRetry; ; pause = min(2*pause, maxRetry) {
		status := s.fallback.post(ctx, func() (body []byte, _ http.Header) {
			if stored, _ := store.Read(s.store, func(tx *store.Tx) *store.Entry { return tx.Message(m.Conversation, m.Seq) }); stored != nil && stored.ID == m.ID {
				body, _ = json.Marshal(map[string]string{"text": stored.Text, "id": m.ID, "conversation_id": m.Conversation, "handle": s.config.Handle})
			}
			return body, http.Header{}
		})
		switch {
		case status/100 == 2:
			s.hub.Forgive(m.Conversation, m.Seq)
			return forwarded
		case status != 0 && status < 500 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
			return held
		case pause > firstRetry && time.Since(began) >= s.patience(m.Conversation):
			*down = time.Now()
			return held
		}
		select {
		case <-settled:
			return delivered
		case <-ctx.Done():
			return held
		case <-time.After(pause):
		}
	}
}

func (s *Service) patience(conversation string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.posting {
		if p.conversation == conversation {
			return awaitedPatience
		}
	}
	return patience
}

// expire gives up on what has waited too long for a socket or for the agent's history. It stays in the transcript.
func (s *Service) expire(ctx context.Context) {
	for ctx.Err() == nil {
		overdue, _ := store.Read(s.store, func(tx *store.Tx) []store.Entry { return tx.Overdue(time.Now().Add(-holdFor), 256) }) // logged
		lost := 0
		for _, e := range overdue {
			if s.hub.Forgive(e.Conversation, e.LastSeq) {
				lost++
			}
		}
		if s.config.Metrics.Messages[expired].Add(float64(lost)); lost > 0 {
			s.config.Log.Warn().Int("messages", lost).Msg("messages expired before reaching a socket")
		}
		if len(overdue) == 0 || s.store.Update(func(tx *store.Tx) error {
			for _, e := range overdue {
				tx.Drop(e.Conversation, e.Seq)
			}
			return nil
		}) != nil {
			return
		}
	}
}
