package schedule

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// Events that come within this time share one read of the store.
	gatherEvents = 20 * time.Millisecond
	// A failed event waits for a quarter of its age, within these bounds.
	minEventPause, maxEventPause = time.Second, 10 * time.Minute
	// The shortest that the Standard Webhooks specification allows.
	minSecretBytes = 24
)

// CheckEventsSecret says why a secret cannot sign Standard Webhooks.
func CheckEventsSecret(secret string) error {
	if _, err := standardwebhooks.NewWebhook(secret); err != nil || len(strings.TrimPrefix(secret, "whsec_")) < minSecretBytes*4/3 {
		return errors.New("must be whsec_ and 24 bytes or more in base64: make one with `echo whsec_$(openssl rand -base64 32)`")
	}
	return nil
}

// eventLoop posts the stored events until each is taken, or a day old. Each has its own retries, so none waits for another.
func (s *Service) eventLoop(ctx context.Context) {
	var posts sync.WaitGroup
	defer posts.Wait()
	underWay, finished := map[string]bool{}, make(chan string, postsAtOnce)
	for ctx.Err() == nil {
		for len(finished) > 0 {
			delete(underWay, <-finished)
		}
		wait := time.Minute
		events, _ := store.Read(s.store, func(tx *store.Tx) []store.QueuedEvent { return tx.NextEvents(postsAtOnce) }) // logged
		for _, event := range events {
			switch left := time.Until(event.Due); {
			case underWay[event.ID] || len(underWay) == postsAtOnce:
			case left > 0 && left <= maxEventPause: // more means that the clock has gone back
				wait = min(wait, left)
			default:
				underWay[event.ID] = true
				posts.Go(func() {
					s.postEvent(ctx, event.Event)
					finished <- event.ID
				})
			}
		}
		select {
		case id := <-finished:
			delete(underWay, id)
		case <-s.store.Events:
		case <-time.After(wait):
		case <-ctx.Done():
		}
		if len(events) < postsAtOnce {
			sleep(ctx, gatherEvents)
		}
	}
}

// postEvent makes one attempt. With no URL that fails, so events from before it was unset expire.
func (s *Service) postEvent(ctx context.Context, event store.Event) {
	taken := s.events.url != "" && s.events.post(ctx, func() ([]byte, http.Header) { return s.sign(event) })/100 == 2
	switch age := time.Since(event.At); {
	case taken:
		s.store.Later(func(tx *store.Tx) { tx.DeleteEvent(event.ID) })
	case ctx.Err() != nil:
	case age < day:
		due := time.Now().Add(min(max(age/4, minEventPause), maxEventPause))
		s.store.Later(func(tx *store.Tx) { tx.RetryEvent(event.ID, due) })
	default: // with all that are as old, or a receiver that hangs would let them pile up
		var lost int
		if s.store.Update(func(tx *store.Tx) error {
			lost = tx.DeleteEventsBefore(time.Now().Add(-day))
			return nil
		}) != nil {
			sleep(ctx, maxRetry)
		} else if lost > 0 {
			s.events.posts[expired].Add(float64(lost))
			s.log.Error().Int("events", lost).Msg("giving up on events that TTY_EVENTS_URL has not taken in a day")
		}
	}
}

func (s *Service) sign(event store.Event) ([]byte, http.Header) {
	secret := s.config.EventsSecret()
	if err := CheckEventsSecret(secret); err != nil {
		s.log.Error().Msg("events wait, as TTY_EVENTS_SECRET_FILE has changed: it " + err.Error())
		return nil, nil
	}
	now, body := time.Now(), []byte(event.Body)
	signer, _ := standardwebhooks.NewWebhook(secret) // checked above
	signature, _ := signer.Sign(event.ID, now, body) // it has no way to fail
	return body, http.Header{"Webhook-Id": {event.ID}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signature}}
}
