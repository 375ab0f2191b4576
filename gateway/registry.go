package gateway

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gobwas/ws"
)

// One patrol does the work of several timers for every socket. These count its rounds.
const (
	patrolEvery   = time.Second
	pingEvery     = 20
	silentAfter   = 60
	draggingAfter = 300
)

// A registry is the open sockets, which net/http forgets once they are upgraded.
type registry struct {
	mu       sync.Mutex
	open     map[*socket]struct{}
	places   int // open sockets, and those being upgraded
	refusing bool
	taken    sync.WaitGroup // one for each place
	closing  bool
}

// reserve takes a place for a socket, to be given back with leave.
func (g *Gateway) reserve() error {
	r := &g.sockets
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.refusing:
		return errDraining
	case r.places >= g.config.MaxSockets:
		g.config.Metrics.Refusals["sockets"].Inc()
		return fmt.Errorf("the gateway has its limit of %d sockets (TTY_MAX_SOCKETS)", g.config.MaxSockets)
	}
	r.places++
	r.taken.Add(1)
	g.config.Metrics.Sockets.Inc()
	return nil
}

func (g *Gateway) leave(s *socket) {
	r := &g.sockets
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, s)
	r.places--
	g.config.Metrics.Sockets.Dec()
	r.taken.Done()
}

func (r *registry) enter(s *socket) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s] = struct{}{}
	if r.closing {
		s.close(closeShutdown)
	}
}

func (r *registry) refuseMore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = true
}

// appendAll copies the sockets, so that they are visited outside the lock.
func (r *registry) appendAll(sockets []*socket) []*socket {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(sockets, maps.Keys(r.open))
}

// closeAll closes every socket behind its queued frames, and cuts off those that do not take them promptly.
func (r *registry) closeAll() {
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	for _, s := range r.appendAll(nil) {
		s.close(closeShutdown)
	}
	cutOff := time.AfterFunc(lingerFor+time.Second, func() {
		for _, s := range r.appendAll(nil) {
			s.wire.Close()
		}
	})
	defer cutOff.Stop()
	r.taken.Wait()
}

// patrol pings sockets, and closes the silent and the expired, until ctx ends.
func (g *Gateway) patrol(ctx context.Context) {
	rounds := time.NewTicker(patrolEvery)
	defer rounds.Stop()
	var sockets []*socket
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-rounds.C:
			sockets = g.sockets.appendAll(sockets[:0])
			for _, s := range sockets {
				s.inspect(now)
			}
			clear(sockets)
		}
	}
}

func (s *socket) inspect(now time.Time) {
	s.age++
	s.quiet++
	if s.heard.Swap(false) {
		s.quiet = 0
	}
	s.session.Chase()
	spent := s.inMessage.Load()
	if spent > 0 {
		s.inMessage.CompareAndSwap(spent, spent+1)
	}
	switch {
	case !s.gateway.config.Authority.Live(s.grant.Load(), now):
		s.close(closeExpired)
	case s.quiet >= silentAfter:
		s.close(closeSilent)
	case spent > draggingAfter:
		s.close(closeDragging)
	case s.age%pingEvery == 0:
		s.queueControl(ws.OpPing, nil)
		s.FlushLater()
	}
}
