package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A fault lasts at least as long as hold, and until there is proof that it struck.
type fault struct {
	name    string
	inflict func(s *soak, ctx context.Context, hold time.Duration) error
}

var (
	killGateway = fault{"the gateway is killed", (*soak).killGateway}
	stopGateway = fault{"the gateway is stopped", (*soak).stopGateway}
	deletion    = fault{"a conversation is deleted", (*soak).deleteConversation}
	revocation  = fault{"a subject is revoked", (*soak).revokeSubject}
	survivable  = []fault{
		{"the agent is killed", (*soak).killAgent},
		{"the agent stalls", (*soak).stallAgent},
		{"the agent sends rubbish", (*soak).babble},
		{"nginx is killed", (*soak).restartNginx},
		{"a client stalls in a flood", (*soak).flood},
		{"clients vanish", (*soak).vanish},
		{"a ticket is noisy", (*soak).makeNoise},
		{"the certificate rotates", (*soak).rotateCertificate},
		{"the token rotates", (*soak).rotateToken},
		deletion, revocation,
	}
)

// beat is the mean length of a fault, and of the rest after it.
func (s *soak) beat() time.Duration { return min(s.duration/40, 8*time.Second) + 1 }

// inflict runs the faults. The gateway is restarted only in the first half, since a restart
// would wipe out a leak: the process that is checked at the end has lived through each of the others.
func (s *soak) inflict(ctx context.Context) error {
	if err := s.awaitClients(ctx); err != nil {
		return err
	}
	random, start := rand.New(rand.NewPCG(s.seed, 3)), time.Now()
	play := func(faults []fault, atLeast int, until time.Duration) error {
		var order []int
		for i := 0; i < atLeast || time.Since(start) < until; i++ {
			if i%len(faults) == 0 {
				order = random.Perm(len(faults))
			}
			f := faults[order[i%len(faults)]]
			u, err := s.usage(ctx)
			if err != nil {
				return err
			}
			fmt.Fprintf(s.out, "%7s  %-27s %s\n", time.Since(start).Round(time.Second), f.name, u)
			s.ledger.count("faults: " + f.name)
			if err := f.inflict(s, ctx, time.Duration(random.Int64N(int64(2*s.beat())))); err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			s.pause(ctx, s.beat())
		}
		return nil
	}
	// A kill comes twice as often as any other fault: each catches only a few turns at their worst moments.
	if err := play(append([]fault{killGateway, killGateway, stopGateway}, survivable...), 0, s.duration*2/5); err != nil {
		return err
	}
	for _, f := range []fault{stopGateway, deletion, revocation, killGateway} { // so that even a short run has a kill to undo the two before it
		if err := play([]fault{f}, 1, 0); err != nil {
			return err
		}
	}
	return play(survivable, len(survivable), s.duration)
}

// awaitClients waits for most sockets, since some clients are always stalled or reconnecting.
func (s *soak) awaitClients(ctx context.Context) error {
	return s.await(ctx, "the clients to connect", func() error {
		sockets, err := s.gateway.Metric(ctx, "ttygate_sockets")
		if err == nil && sockets < 0.85*float64(s.sockets) {
			err = fmt.Errorf("%g sockets of %d", sockets, s.sockets)
		}
		return err
	})
}

// until does something, and waits for a series of the gateway's to rise.
func (s *soak) until(ctx context.Context, series string, do func() error) error {
	before, err := s.gateway.Metric(ctx, series)
	if err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return s.await(ctx, series+" to rise", func() error {
		now, err := s.gateway.Metric(ctx, series)
		if err == nil && now <= before {
			err = fmt.Errorf("it is still %g", now)
		}
		return err
	})
}

func (s *soak) killGateway(ctx context.Context, hold time.Duration) error {
	if _, err := s.runningTurn(ctx, func(*input) bool { return true }); err != nil {
		return err
	}
	end := s.killed.begin()
	s.gateway.Kill()
	return s.restartGateway(ctx, hold, end)
}

func (s *soak) stopGateway(ctx context.Context, hold time.Duration) error {
	end := s.stopped.begin()
	if code, err := s.gateway.Stop(ctx); err != nil || code != 0 {
		return errors.Join(fmt.Errorf("exit code %d", code), err)
	}
	return s.restartGateway(ctx, hold, end)
}

func (s *soak) restartGateway(ctx context.Context, hold time.Duration, endSpell func()) error {
	s.pause(ctx, hold/4)
	if err := s.gateway.Restart(ctx); err != nil {
		return err
	}
	endSpell()
	return errors.Join(s.checkRevoked(ctx), s.awaitClients(ctx))
}

// restartNginx loses what nginx has taken from the gateway and not passed on.
func (s *soak) restartNginx(ctx context.Context, hold time.Duration) error {
	end := s.proxyKilled.begin()
	s.killNginx()
	s.pause(ctx, hold/4)
	if err := s.startNginx(ctx); err != nil {
		return err
	}
	end()
	return s.awaitClients(ctx)
}

// runningTurn waits for a fit turn to reach the agent.
func (s *soak) runningTurn(ctx context.Context, fit func(*input) bool) (*input, error) {
	for timeout := time.After(patience); ; {
		select {
		case in := <-s.agent.begun:
			if fit(in) {
				return in, nil
			}
		case <-timeout:
			return nil, fmt.Errorf("no turn reached the agent in %s", patience)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// troubleAgent breaks the agent, and counts it as broken until a turn has gone well after the mend.
func (s *soak) troubleAgent(ctx context.Context, hold time.Duration, harm, mend func() error) error {
	defer s.agentTrouble.begin()()
	if err := harm(); err != nil {
		return err
	}
	s.pause(ctx, hold)
	return s.until(ctx, `ttygate_turns_total{status="ok"}`, mend)
}

const agentErrors = `ttygate_turns_total{status="error_agent"}`

func (s *soak) killAgent(ctx context.Context, hold time.Duration) error {
	return s.troubleAgent(ctx, hold, func() error {
		return s.until(ctx, agentErrors, func() error { s.agent.kill(); return nil })
	}, s.agent.revive)
}

func (s *soak) stallAgent(ctx context.Context, hold time.Duration) error {
	return s.troubleAgent(ctx, hold, func() error {
		before := s.ledger.total(stalls)
		s.agent.stalled.Store(true)
		return s.await(ctx, "a request to stall", func() error {
			if s.ledger.total(stalls) == before {
				return errors.New("none came")
			}
			return nil
		})
	}, func() error { s.agent.stalled.Store(false); return nil })
}

func (s *soak) babble(ctx context.Context, hold time.Duration) error {
	return s.troubleAgent(ctx, hold, func() error {
		return s.until(ctx, agentErrors, func() error { s.agent.babbling.Store(true); return nil })
	}, func() error { s.agent.babbling.Store(false); return nil })
}

// flood has a client read nothing until the gateway has taken in all of a turn that no buffer can hold. It must then get all of it.
func (s *soak) flood(ctx context.Context, hold time.Duration) error {
	over := make(chan struct{})
	defer close(over)
	defer s.pause(ctx, 3*hold)
	return s.until(ctx, `ttygate_turns_total{status="error_provider"}`, func() error {
		before, ordered := s.ledger.total(floods), time.Time{}
		return s.await(ctx, "a flood to begin", func() error {
			if s.ledger.total(floods) > before {
				return nil
			} else if time.Since(ordered) < 5*time.Second {
				return errors.New("none has")
			}
			ordered = time.Now() // again if need be: the client's socket may have closed unnoticed
			return errors.Join(errors.New("none has"), s.order(ctx, 1, action{then: stall, flood: over}))
		})
	})
}

func (s *soak) vanish(ctx context.Context, _ time.Duration) error {
	return s.until(ctx, `ttygate_socket_closes_total{reason="dropped"}`, func() error {
		return s.order(ctx, min(s.sockets/4, 100), action{then: vanish, delay: 20 * time.Millisecond})
	})
}

// order has n clients do an action.
func (s *soak) order(ctx context.Context, n int, a action) error {
	for range n {
		select {
		case s.actions <- a:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
