package schedule

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const (
	forwardTimeout = 5 * time.Second
	// How long a failing fallback is retried: briefly while a sender waits to hear, else long enough for it to restart.
	awaitedPatience = 3 * time.Second
	patience        = 2 * time.Minute

	maxFallbackAnswer = 64 << 10
)

func newFallbackClient() *http.Client {
	return &http.Client{
		Timeout:   forwardTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: fallbackWorkers},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			last := before[len(before)-1].URL
			leavesTLS := last.Scheme == "https" && next.URL.Scheme != "https"
			if next.Method != http.MethodPost || next.URL.Host != last.Host || leavesTLS || len(before) > 2 {
				return http.ErrUseLastResponse // it would lose the message, or show it to others
			}
			return nil
		},
	}
}

// forward sends the fallback, in order, the messages that no socket took.
func (s *Service) forward(ctx context.Context, conversation string) (retry bool) {
	for {
		s.mu.Lock()
		waiting := s.arrivals[conversation]
		if len(waiting) == 0 || !waiting[0].missed {
			s.mu.Unlock()
			return false
		}
		a := waiting[0]
		s.mu.Unlock()

		began := time.Now()
		status, err := s.callFallback(ctx, conversation, a.seq)
		if status/100 != 2 {
			if ctx.Err() != nil {
				return false
			}
			s.config.Log.Warn().Err(err).Int("status", status).Str("conversation", conversation).Msg("TTY_FALLBACK_URL did not take a message")
		}
		if s.afterForward(conversation, a, status, began) {
			return true
		}
	}
}

// afterForward draws the consequences of the fallback's status, which is 0 if it gave none.
func (s *Service) afterForward(conversation string, a *arrival, status int, began time.Time) (retry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting, limit := s.arrivals[conversation], patience
	if slices.ContainsFunc(waiting, (*arrival).awaited) {
		limit = awaitedPatience
	}
	switch {
	case status/100 == 2:
		s.concludeLocked(conversation, a.seq, toUser, forwarded)
	case a.outcome != "": // a socket took it meanwhile
	case status != 0 && status < 500 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		s.giveUpLocked(conversation, a)
	case a.failingSince.IsZero():
		a.failingSince = began
		return true
	case time.Since(a.failingSince) < limit:
		return true
	default: // it is down, and those behind need not each find that out
		for _, a := range slices.Clone(waiting) {
			if a.missed {
				s.giveUpLocked(conversation, a)
			}
		}
	}
	return false
}

func (s *Service) callFallback(ctx context.Context, conversation string, seq uint64) (status int, err error) {
	var body []byte
	err = s.store.view(func(tx *txn) (err error) {
		if e, text := tx.message(seq); e != nil {
			body, err = json.Marshal(map[string]string{"text": string(text), "id": e.id(), "conversation_id": conversation, "handle": s.config.Handle})
		}
		return err
	})
	if body == nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.config.FallbackURL, bytes.NewReader(body))
	if err != nil {
		return 0, withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.fallback.Do(request)
	if err != nil {
		return 0, withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxFallbackAnswer)) // keeps the connection
	return response.StatusCode, nil
}

// withoutURL makes an error fit for the log: a webhook's URL is often its secret.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
