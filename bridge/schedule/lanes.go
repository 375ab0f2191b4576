package schedule

import (
	"context"
	"sync"
	"time"
)

const (
	firstRetry = 250 * time.Millisecond
	maxRetry   = 10 * time.Second
)

// lanes runs one kind of work: for each conversation one worker at a time, which keeps
// its messages in order, and a bounded number of workers in all.
type lanes struct {
	limit int
	work  func(ctx context.Context, conversation string) (retry bool)
	wg    sync.WaitGroup

	mu     sync.Mutex
	ctx    context.Context // nil unless run is running
	active map[string]*lane
	ready  []*lane // waiting for a worker, oldest first
	busy   int
}

type lane struct {
	conversation string
	running      bool
	again        bool // woken while running
	urgent       bool
	queued       bool
	backoff      time.Duration
	timer        *time.Timer // set while backing off
}

func newLanes(limit int, work func(context.Context, string) bool) *lanes {
	return &lanes{limit: limit, work: work, active: map[string]*lane{}}
}

// run starts workers until ctx ends, and then waits for them.
func (ls *lanes) run(ctx context.Context) {
	ls.mu.Lock()
	ls.ctx = ctx
	ls.fillLocked()
	ls.mu.Unlock()

	<-ctx.Done()

	ls.mu.Lock()
	ls.ctx = nil
	ls.mu.Unlock()
	ls.wg.Wait()
}

// wake makes sure that work begins for a conversation after this call.
// Urgent work has a caller waiting, so it waits for neither a backoff nor a free worker.
func (ls *lanes) wake(conversation string, urgent bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.active[conversation]
	if l == nil {
		l = &lane{conversation: conversation}
		ls.active[conversation] = l
	}
	l.urgent = l.urgent || urgent
	switch {
	case l.running:
		l.again = true
	case l.urgent || l.timer == nil:
		ls.submitLocked(l)
	}
}

func (ls *lanes) submitLocked(l *lane) {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	if l.urgent && ls.ctx != nil {
		l.backoff = 0
		ls.startLocked(l)
	} else if !l.queued {
		l.queued = true
		ls.ready = append(ls.ready, l)
	}
	ls.fillLocked()
}

func (ls *lanes) fillLocked() {
	for ls.ctx != nil && ls.busy < ls.limit && len(ls.ready) > 0 {
		l := ls.ready[0]
		if ls.ready = ls.ready[1:]; len(ls.ready) == 0 {
			ls.ready = nil
		}
		if l.queued { // else it jumped the queue
			ls.startLocked(l)
		}
	}
}

func (ls *lanes) startLocked(l *lane) {
	l.running, l.again, l.urgent, l.queued = true, false, false, false
	ls.busy++
	ctx := ls.ctx
	ls.wg.Go(func() { ls.finish(l, ls.work(ctx, l.conversation)) })
}

func (ls *lanes) finish(l *lane, retry bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.running = false
	ls.busy--
	switch {
	case retry && !l.urgent:
		l.backoff = min(max(2*l.backoff, firstRetry), maxRetry)
		var timer *time.Timer
		timer = time.AfterFunc(l.backoff, func() {
			ls.mu.Lock()
			defer ls.mu.Unlock()
			if l.timer == timer {
				ls.submitLocked(l)
			}
		})
		l.timer = timer
	case l.again:
		l.backoff = 0
		ls.submitLocked(l)
	default:
		delete(ls.active, l.conversation)
	}
	ls.fillLocked()
}
