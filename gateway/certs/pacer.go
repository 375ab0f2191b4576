package certs

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/caddyserver/certmagic"
	protocol "github.com/mholt/acmez/v3/acme"
	"github.com/rs/zerolog"
)

// Let's Encrypt allows five failed validations of a name in an hour. These are the pauses
// after the first to the fifth in the last hour, and add up to more than one.
var pauses = []time.Duration{0, time.Minute, 10 * time.Minute, 25 * time.Minute, 25 * time.Minute}

// A pacer holds back orders for a domain that the CA has lately refused. It keeps the
// times of the refusals in storage, so that restarts do not start the count again.
type pacer struct {
	storage certmagic.Storage
	ca      string
	log     zerolog.Logger
}

// onEvent is called by certmagic, under its lock for the domain, around first orders and renewals alike.
func (p pacer) onEvent(ctx context.Context, event string, data map[string]any) error {
	domain, _ := data["identifier"].(string)
	failure, _ := data["error"].(error)
	key := path.Join("refusals", certmagic.StorageKeys.Safe(p.ca), certmagic.StorageKeys.Safe(domain))
	switch {
	case event == "cert_obtaining":
		if wait := pause(p.refusals(ctx, key)); wait > 0 {
			p.log.Warn().Str("domain", domain).Stringer("wait", wait.Round(time.Second)).Msg("waiting to stay within the CA's limit on failures")
			sleep(ctx, wait)
		}
		return ctx.Err()
	case event == "cert_failed" && errors.As(failure, new(protocol.Problem)): // a CA that was not reached counts nothing
		times, err := json.Marshal(append(p.refusals(ctx, key), time.Now()))
		if err = errors.Join(err, p.storage.Store(ctx, key, times)); err != nil {
			p.log.Error().Err(err).Msg("cannot keep count of the CA's refusals")
		}
	}
	return nil
}

// refusals returns those of the last hour, oldest first.
func (p pacer) refusals(ctx context.Context, key string) (times []time.Time) {
	stored, _ := p.storage.Load(ctx, key)
	_ = json.Unmarshal(stored, &times) // a missing or damaged record must not stop an order
	return slices.DeleteFunc(times, func(t time.Time) bool { return time.Since(t).Abs() > time.Hour })
}

func pause(refusals []time.Time) time.Duration {
	n := len(refusals)
	if n == 0 {
		return 0
	}
	return pauses[min(n, len(pauses))-1] - max(time.Since(refusals[n-1]), 0)
}
