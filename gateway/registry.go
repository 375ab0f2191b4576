package gateway

import (
	"maps"
	"slices"
	"sync"
	"time"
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
			s.wire.reset()
		}
	})
	defer cutOff.Stop()
	r.taken.Wait()
}
