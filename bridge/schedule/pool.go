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

// A pool does one kind of work. A conversation has one worker at a time, which keeps its
// messages in order, and only so many conversations have one. It is safe for concurrent use.
type pool struct {
	size int
	// work does all that a conversation has. If it asks for a retry, it is called again after a backoff.
	work    func(ctx context.Context, conversation string, urgent bool) (retry bool)
	workers sync.WaitGroup

	mu    sync.Mutex      // guards the fields below and the jobs
	ctx   context.Context // nil unless run is running
	jobs  map[string]*job
	queue []*job // oldest first; some may have jumped it
	busy  int
}

// A job is a conversation that has work.
type job struct {
	conversation string
	done         chan struct{} // closed when it has no more

	state   jobState
	woken   bool // since its worker began
	urgent  bool
	backoff time.Duration
	retry   *time.Timer // set while it is backing off
}

type jobState int

const (
	queued jobState = iota
	running
	backingOff
)

func newPool(size int, work func(context.Context, string, bool) bool) *pool {
	return &pool{size: size, work: work, jobs: map[string]*job{}}
}

// run starts workers until ctx ends, and then waits for them.
func (p *pool) run(ctx context.Context) {
	p.update(func() { p.ctx = ctx })
	<-ctx.Done()
	p.update(func() { p.ctx = nil })
	p.workers.Wait()
}

// update makes a change under the lock, and then gives queued jobs to the free workers.
func (p *pool) update(changeLocked func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for changeLocked(); p.ctx != nil && p.busy < p.size && len(p.queue) > 0; {
		j := p.queue[0]
		if p.queue[0], p.queue = nil, p.queue[1:]; j.state == queued {
			p.startLocked(j)
		}
	}
}

// wake makes sure that work begins for a conversation after this call, and returns a channel that is closed when
// it has none left. Urgent work has a caller waiting, so it waits for neither a backoff nor a free worker.
func (p *pool) wake(conversation string, urgent bool) (done <-chan struct{}) {
	p.update(func() {
		j, known := p.jobs[conversation]
		if !known {
			j = &job{conversation: conversation, done: make(chan struct{})}
			p.jobs[conversation] = j
		}
		j.woken, j.urgent, done = true, j.urgent || urgent, j.done
		if !known || urgent && j.state != running {
			j.backoff = 0
			p.submitLocked(j)
		}
	})
	return done
}

func (p *pool) submitLocked(j *job) {
	if j.retry != nil {
		j.retry.Stop()
		j.retry = nil
	}
	if j.urgent && p.ctx != nil {
		p.startLocked(j)
	} else {
		j.state, p.queue = queued, append(p.queue, j)
	}
}

func (p *pool) startLocked(j *job) {
	ctx, urgent := p.ctx, j.urgent
	j.state, j.woken = running, false
	p.busy++
	p.workers.Go(func() {
		retry := p.work(ctx, j.conversation, urgent)
		p.update(func() { p.finishLocked(j, retry) })
	})
}

func (p *pool) finishLocked(j *job, retry bool) {
	p.busy--
	switch {
	case j.woken && (!retry || j.urgent):
		j.backoff = 0
		p.submitLocked(j)
	case retry:
		j.state, j.backoff = backingOff, min(max(2*j.backoff, firstRetry), maxRetry)
		j.retry = time.AfterFunc(j.backoff, func() {
			p.update(func() {
				if j.state == backingOff {
					p.submitLocked(j)
				}
			})
		})
	default:
		delete(p.jobs, j.conversation)
		close(j.done)
	}
}
