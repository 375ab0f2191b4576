package main

import (
	"slices"
	"sync"
	"time"
)

// A spell is a fault that comes and goes. It lets a check ask whether the fault explains what it saw.
type spell struct {
	mu    sync.Mutex
	times []*period
}

type period struct{ from, to time.Time } // to is zero while it lasts

// begin returns the function that ends it.
func (s *spell) begin() (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &period{from: time.Now()}
	s.times = append(s.times, p)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		p.to = time.Now()
	})
}

// during reports whether the spell held at any time between two.
func (s *spell) during(from, to time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.times, func(p *period) bool { return !p.from.After(to) && (p.to.IsZero() || !p.to.Before(from)) })
}

func (s *spell) since(t time.Time) bool { return s.during(t, time.Now()) }

// excuses are the spells that bear on every conversation.
type excuses struct {
	killed, stopped spell // the gateway, until it is ready again
	proxyKilled     spell
	agentTrouble    spell
	withdrawing     spell // a token, and so its tickets
}
