package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

// noiseText begins a turn that the agent never ends.
const noiseText = "noise"

// The gateway's limits are four times these shares. The other three quarters are just enough for everyone else.
func (s *soak) socketShare() int { return (s.population()+s.sockets/8)/3 + 16 }
func (s *soak) turnShare() int   { return min(64, s.population()/4) }

// makeNoise has one ticket take all the sockets and turns that it can, and keep asking for more. That excuses nothing for anyone else.
func (s *soak) makeNoise(ctx context.Context, hold time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience+hold)
	defer cancel()
	ticket, err := s.mint(ctx, s.credential.Load(), newRoom("", "noisy "+rand.Text(), &s.excuses), harness.Object{"scope": "own"})
	if ticket == nil {
		return cmp.Or(err, errors.New("no ticket was made"))
	}
	target := s.gateway.Target("on_close=cancel") // each in a new conversation
	target.Credential = ticket.token

	var socket *harness.Conn
	for n := range s.socketShare() {
		if socket, err = harness.Dial(ctx, target); err != nil {
			return fmt.Errorf("socket %d: %w", n+1, err)
		}
		defer socket.Drop()
		if n < s.turnShare() {
			err = socket.Send(ctx, harness.Input(noiseText))
			if _, waitErr := socket.Until(ctx, "step"); err != nil || waitErr != nil {
				return fmt.Errorf("turn %d: %w", n+1, cmp.Or(err, waitErr))
			}
		}
	}

	large := noiseText + strings.Repeat(" x", 20<<10)
	for began := time.Now(); ; {
		extra, err := harness.Dial(ctx, target)
		if err == nil {
			extra.Drop()
		}
		if refusal, ok := errors.AsType[*harness.Refusal](err); !ok || refusal.Status != http.StatusTooManyRequests {
			return errors.Join(errors.New("a socket beyond the share did not get 429"), err)
		}
		for range 10 {
			if frames, err := socket.Turn(ctx, large); err != nil || frames.Last().Status != "rejected" {
				return errors.Join(fmt.Errorf("a turn beyond the share got %s", frames.Last()), err)
			}
			s.ledger.count("noisy inputs rejected")
		}
		if !s.pause(ctx, 20*time.Millisecond) || time.Since(began) >= hold {
			return nil
		}
	}
}
