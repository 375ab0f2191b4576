package schedule

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/metrics"
)

const (
	postTimeout    = 5 * time.Second
	postsAtOnce    = 16
	maxAnswerBytes = 64 << 10
	// Events that come within this time share one read of the store.
	gatherEvents = 20 * time.Millisecond
)

// A webhook posts JSON to one URL, which is never logged, as it often is the secret.
type webhook struct {
	setting, url string
	client       *http.Client
	places       chan struct{} // one for each post under way
	posts        metrics.Counters
	log          zerolog.Logger
}

func newWebhook(setting, url string, posts metrics.Counters, config *Config) *webhook {
	return &webhook{setting, url, &http.Client{
		Timeout:   postTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: config.Dial, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: postsAtOnce},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			last := before[len(before)-1].URL
			leavesTLS := last.Scheme == "https" && next.URL.Scheme != "https"
			if next.Method != http.MethodPost || next.URL.Host != last.Host || leavesTLS || len(before) > 2 {
				return http.ErrUseLastResponse // it would lose the body, or show it to others
			}
			return nil
		},
	}, make(chan struct{}, postsAtOnce), posts, config.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute})}
}

// post returns the answer's status, or 0 if there was none. It calls build only once it has a place, so that few bodies are in memory.
func (w *webhook) post(ctx context.Context, build func() ([]byte, http.Header)) int {
	select {
	case w.places <- struct{}{}:
		defer func() { <-w.places }()
	case <-ctx.Done():
		return 0
	}
	body, header := build()
	if body == nil {
		return 0
	}
	status, err := w.send(ctx, body, header)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if status/100 == 2 {
		w.posts["taken"].Inc()
	} else if ctx.Err() == nil {
		w.posts["failed"].Inc()
		w.log.Warn().Err(err).Int("status", status).Msg(w.setting + " did not take a post")
	}
	return status
}

func (w *webhook) send(ctx context.Context, body []byte, header http.Header) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header = header
	header.Set("Content-Type", "application/json")
	response, err := w.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxAnswerBytes)) // keeps the connection
	return response.StatusCode, nil
}

// CheckEventsSecret says why a secret cannot sign Standard Webhooks.
func CheckEventsSecret(secret string) error {
	if _, err := standardwebhooks.NewWebhook(secret); err != nil || len(secret) < 24 {
		return errors.New("must be whsec_ and 24 bytes or more in base64: make one with `echo whsec_$(openssl rand -base64 32)`")
	}
	return nil
}

// eventLoop posts the stored events until each is taken, or a day old. With no URL, old ones only expire.
func (s *Service) eventLoop(ctx context.Context) {
	receiver := newWebhook("TTY_EVENTS_URL", s.config.EventsURL, s.config.Metrics.EventPosts, &s.config)
	defer receiver.client.CloseIdleConnections()
	for pause := firstRetry; ctx.Err() == nil; {
		events, _ := store.Read(s.store, func(tx *store.Tx) []store.Event { return tx.DueEvents(postsAtOnce) }) // logged
		finished := make(chan bool, len(events))
		var posts sync.WaitGroup
		for _, event := range events {
			posts.Go(func() {
				if s.postEvent(ctx, receiver, event) {
					finished <- true
					s.store.Later(func(tx *store.Tx) { tx.DeleteEvent(event.ID) })
				} else {
					s.store.Later(func(tx *store.Tx) { tx.RequeueEvent(event.ID) })
				}
			})
		}
		switch posts.Wait(); {
		case len(finished) > 0:
			pause = firstRetry
		case len(events) > 0:
			sleep(ctx, pause)
			pause = min(2*pause, maxRetry)
		default:
			select {
			case <-ctx.Done():
			case <-s.store.Events:
			case <-time.After(time.Minute):
			}
			sleep(ctx, gatherEvents)
		}
	}
}

func (s *Service) postEvent(ctx context.Context, receiver *webhook, event store.Event) (finished bool) {
	if receiver.url != "" && receiver.post(ctx, func() ([]byte, http.Header) {
		signer, err := standardwebhooks.NewWebhook(s.config.EventsSecret())
		if err != nil {
			receiver.log.Error().Msg("TTY_EVENTS_SECRET_FILE no longer holds a secret; events wait")
			return nil, nil
		}
		now := time.Now()
		signature, _ := signer.Sign(event.ID, now, []byte(event.Body)) // it has no way to fail
		return []byte(event.Body), http.Header{
			"Webhook-Id": {event.ID}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signature},
		}
	})/100 == 2 {
		return true
	}
	if time.Since(event.At) < day || ctx.Err() != nil {
		return false
	}
	receiver.posts[expired].Inc()
	receiver.log.Error().Str("event", event.ID).Msg("giving up on an event after a day")
	return true
}
