package gateway

import (
	"context"
	"slices"
	"sync"
	"time"
)

const timerTick = 10 * time.Millisecond

// timers is time.AfterFunc on one goroutine. That would start one for each of ten thousand stalled sockets, just when memory is short.
type timers struct {
	added chan struct{} // wakes run; never closed

	mu      sync.Mutex
	waiting []timer // at most two for each connection
}

type timer struct {
	due  time.Duration // by clock
	call func()        // must not wait
}

func (t *timers) after(wait time.Duration, call func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting = append(t.waiting, timer{clock() + wait, call}); len(t.waiting) == 1 {
		signal(t.added)
	}
}

func (t *timers) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.added:
		}
		time.Sleep(timerTick)
		for _, call := range t.takeDue() {
			call()
		}
	}
}

func (t *timers) takeDue() (due []func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := clock()
	t.waiting = slices.DeleteFunc(t.waiting, func(next timer) bool {
		if next.due <= now {
			due = append(due, next.call)
		}
		return next.due <= now
	})
	if len(t.waiting) > 0 {
		signal(t.added)
	}
	return due
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
