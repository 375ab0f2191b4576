package schedule

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/metrics"
)

const (
	postTimeout    = 5 * time.Second
	postsAtOnce    = 16
	maxAnswerBytes = 64 << 10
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
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: config.Dial, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: postsAtOnce}
	return &webhook{
		setting: setting, url: url, client: &http.Client{Timeout: postTimeout, Transport: transport, CheckRedirect: checkRedirect},
		places: make(chan struct{}, postsAtOnce), posts: posts, log: sampled(config.Log, 10, time.Minute),
	}
}

// checkRedirect refuses one that would lose the body, or show it to others.
func checkRedirect(next *http.Request, before []*http.Request) error {
	last := before[len(before)-1].URL
	leavesTLS := last.Scheme == "https" && next.URL.Scheme != "https"
	if next.Method != http.MethodPost || next.URL.Host != last.Host || leavesTLS || len(before) > 2 {
		return http.ErrUseLastResponse
	}
	return nil
}

// post returns the answer's status, or 0 if there was none. It calls build only once it has
// a place, so that few bodies are in memory, and posts nothing if that gives no body.
func (w *webhook) post(ctx context.Context, build func() ([]byte, http.Header)) int {
	select {
	case w.places <- struct{}{}:
		defer func() { <-w.places }()
	case <-time.After(postTimeout): // a sender may be waiting
		return 0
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
