package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// One heartbeat does the work of several timers for every socket. These count its beats.
const (
	beatEvery     = time.Second
	pingEvery     = 20
	silentAfter   = 60
	draggingAfter = 300
)

// A registry is the open sockets, which net/http forgets once they are upgraded.
type registry struct {
	mu       sync.Mutex
	open     map[*socket]struct{}
	refusing bool
	taken    sync.WaitGroup // open sockets, and those being upgraded
	closing  bool
}

// reserve takes a place for a socket, to be given back with leave.
func (g *Gateway) reserve(s *socket) error {
	r := &g.sockets
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		return errDraining
	}
	if err := g.config.Sockets.Take(s.holder, 1); err != nil {
		return err
	}
	r.taken.Add(1)
	g.config.Metrics.Sockets.Inc()
	return nil
}

func (g *Gateway) leave(s *socket) {
	r := &g.sockets
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, s)
	g.config.Sockets.Give(s.holder, 1)
	g.config.Metrics.Sockets.Dec()
	r.taken.Done()
}

func (r *registry) enter(s *socket) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s] = struct{}{}
	if r.closing {
		s.dismiss()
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

// closeAll closes every socket behind its last frames, and cuts off those that do not take them promptly.
func (r *registry) closeAll() {
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	for _, s := range r.appendAll(nil) {
		s.dismiss()
	}
	cutOff := time.AfterFunc(lingerFor+time.Second, func() {
		for _, s := range r.appendAll(nil) {
			s.wire.Close()
		}
	})
	defer cutOff.Stop()
	r.taken.Wait()
}

// heartbeat pings sockets, and closes the silent and the expired, until ctx ends.
func (g *Gateway) heartbeat(ctx context.Context) {
	rounds := time.NewTicker(beatEvery)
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
	case s.age%pingEvery == 0 || s.written.Load() > s.pinged.Load():
		s.queuePing()
		s.FlushLater()
	}
}
