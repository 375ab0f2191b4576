package gateway

import (
	"context"
	"runtime"
	"sync"
)

// A flusher writes to the sockets of large audiences in turn. Frames that are
// queued for a socket while it waits its turn share one write.
type flusher struct {
	mu      sync.Mutex
	wake    sync.Cond
	waiting []*socket // each at most once
	stopped bool
}

func (f *flusher) add(s *socket) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting = append(f.waiting, s)
	f.wake.Signal()
}

// run works until ctx ends, on at most half the processors, which leaves the rest for the agent's streams.
func (f *flusher) run(ctx context.Context) {
	var workers sync.WaitGroup
	for range max(1, runtime.GOMAXPROCS(0)/2) {
		workers.Go(func() {
			for s := f.next(); s != nil; s = f.next() {
				s.mu.Lock()
				s.listed = false
				s.mu.Unlock()
				s.flush()
			}
		})
	}
	<-ctx.Done()
	f.mu.Lock()
	f.stopped = true
	f.wake.Broadcast()
	f.mu.Unlock()
	workers.Wait()
}

func (f *flusher) next() *socket {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.waiting) == 0 {
		if f.stopped {
			return nil
		}
		f.wake.Wait()
	}
	s := f.waiting[0]
	f.waiting[0], f.waiting = nil, f.waiting[1:]
	return s
}
