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

// A workers runs one kind of work: for each conversation one worker at a time, which keeps
// its messages in order, and a bounded number of workers in all.
type workers struct {
	limit int
	work  func(ctx context.Context, conversation string) (retry bool)
	wg    sync.WaitGroup

	mu     sync.Mutex
	ctx    context.Context // nil unless run is running
	active map[string]*job
	ready  []*job // waiting for a worker, oldest first
	busy   int
}

type job struct {
	conversation string
	running      bool
	again        bool // woken while running
	urgent       bool
	queued       bool
	backoff      time.Duration
	timer        *time.Timer // set while backing off
}

func newWorkers(limit int, work func(context.Context, string) bool) *workers {
	return &workers{limit: limit, work: work, active: map[string]*job{}}
}

// run starts workers until ctx ends, and then waits for them.
func (ws *workers) run(ctx context.Context) {
	ws.mu.Lock()
	ws.ctx = ctx
	ws.fillLocked()
	ws.mu.Unlock()

	<-ctx.Done()

	ws.mu.Lock()
	ws.ctx = nil
	ws.mu.Unlock()
	ws.wg.Wait()
}

// wake makes sure that work begins for a conversation after this call.
// Urgent work has a caller waiting, so it waits for neither a backoff nor a free worker.
func (ws *workers) wake(conversation string, urgent bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	j := ws.active[conversation]
	if j == nil {
		j = &job{conversation: conversation}
		ws.active[conversation] = j
	}
	j.urgent = j.urgent || urgent
	switch {
	case j.running:
		j.again = true
	case j.urgent || j.timer == nil:
		ws.submitLocked(j)
	}
}

func (ws *workers) submitLocked(j *job) {
	if j.timer != nil {
		j.timer.Stop()
		j.timer = nil
	}
	if j.urgent && ws.ctx != nil {
		j.backoff = 0
		ws.startLocked(j)
	} else if !j.queued {
		j.queued = true
		ws.ready = append(ws.ready, j)
	}
	ws.fillLocked()
}

func (ws *workers) fillLocked() {
	for ws.ctx != nil && ws.busy < ws.limit && len(ws.ready) > 0 {
		j := ws.ready[0]
		if ws.ready = ws.ready[1:]; len(ws.ready) == 0 {
			ws.ready = nil
		}
		if j.queued { // else it jumped the queue
			ws.startLocked(j)
		}
	}
}

func (ws *workers) startLocked(j *job) {
	j.running, j.again, j.urgent, j.queued = true, false, false, false
	ws.busy++
	ctx := ws.ctx
	ws.wg.Go(func() { ws.finish(j, ws.work(ctx, j.conversation)) })
}

func (ws *workers) finish(j *job, retry bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	j.running = false
	ws.busy--
	switch {
	case retry && !j.urgent:
		j.backoff = min(max(2*j.backoff, firstRetry), maxRetry)
		var timer *time.Timer
		timer = time.AfterFunc(j.backoff, func() {
			ws.mu.Lock()
			defer ws.mu.Unlock()
			if j.timer == timer {
				ws.submitLocked(j)
			}
		})
		j.timer = timer
	case j.again:
		j.backoff = 0
		ws.submitLocked(j)
	default:
		delete(ws.active, j.conversation)
	}
	ws.fillLocked()
}
