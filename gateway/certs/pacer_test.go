package certs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"
	protocol "github.com/mholt/acmez/v3/acme"
	"github.com/rs/zerolog"
)

func TestRestartLoopFailsFiveTimesAnHourAtMost(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		fail := func(domain string, err error) time.Time {
			restarted := pacer{storage: &certmagic.FileStorage{Path: dir}}
			check(restarted.onEvent(t.Context(), "cert_obtaining", map[string]any{"identifier": domain}))
			check(restarted.onEvent(t.Context(), "cert_failed", map[string]any{"identifier": domain, "error": err}))
			return time.Now()
		}
		var times []time.Time
		for i := range 40 {
			times = append(times, fail("a.test", fmt.Errorf("solving: %w", protocol.Problem{})))
			if i >= 5 && times[i].Sub(times[i-5]) <= time.Hour || i > 0 && times[i].Sub(times[i-1]) > 25*time.Minute {
				t.Fatalf("orders at %v", times)
			}
		}
		for range 9 {
			if now := time.Now(); !fail("b.test", errors.New("no route to the CA")).Equal(now) {
				t.Fatal("a domain that was never refused had to wait")
			}
		}
	})
}

func TestFailedValidationsDelayTheOrderAfterARestart(t *testing.T) {
	r := newACMERig(t, 90*day, "localhost")
	r.source.Store(build(t, Config{})) // answers no challenge
	for range 2 {
		if err := build(t, r.cfg).magic.ManageSync(t.Context(), r.cfg.ACMEDomains); !errors.As(err, new(protocol.Problem)) {
			t.Fatalf("got %v, want the CA's refusal", err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.cfg.Log = zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
		if strings.HasPrefix(message, "waiting to stay within") {
			cancel()
		}
	}))
	if err := build(t, r.cfg).magic.ManageSync(ctx, r.cfg.ACMEDomains); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a wait", err)
	}
}
