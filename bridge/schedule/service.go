// Package schedule owns what nobody asked for just now: it times messages and prompts, follows the
// agent's cron jobs, sees each message to a socket, the fallback and the agent's history, and posts webhooks.
//
// Every message takes one path, whatever its source. It is committed to its transcript with marks for what is still
// to be done, and workers clear those. The clearing is committed a moment later, so a crash can repeat work but never skip it.
package schedule

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/metrics"
)

// How many conversations each kind of work may occupy. Work that a caller waits for goes beyond these.
const (
	deliveryWorkers = 1024 // a dead socket holds one for 5 s
	historyWorkers  = 16
	promptWorkers   = 32

	agentPoll  = 250 * time.Millisecond
	storeRetry = time.Second
)

// Config holds a Service's settings.
type Config struct {
	Hub   *bridge.Hub
	Store *store.Store
	Agent *operator.Client

	FallbackURL  string // may be empty
	EventsURL    string // may be empty
	EventsSecret func() string
	Handle       string            // the agent's name, for the fallback
	CronRoutes   map[string]string // the agent's job ids to conversations
	Zone         *time.Location    // for schedules that name none

	// Dial, if set, replaces the network for webhooks.
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// A Service keeps one gateway's messages and schedules. Its methods are safe for concurrent use.
type Service struct {
	config   Config
	hub      *bridge.Hub
	store    *store.Store
	fallback *webhook

	deliveries, histories, prompts *workers

	rescheduled chan struct{} // nudges the timer; never closed
	stopped     chan struct{} // closed when Run has ended

	mu       sync.Mutex // guards the fields below; never held across I/O
	posting  map[postKey]*posting
	catchUps map[string]*catchUp // by conversation
}

// New returns a service, which does nothing of its own until Run.
func New(config Config) (*Service, error) {
	s := &Service{
		config: config, hub: config.Hub, store: config.Store,
		fallback:    newWebhook("TTY_FALLBACK_URL", config.FallbackURL, config.Metrics.FallbackPosts, &config),
		rescheduled: make(chan struct{}, 1), stopped: make(chan struct{}),
		posting: map[postKey]*posting{}, catchUps: map[string]*catchUp{},
	}
	s.deliveries, s.histories, s.prompts = newWorkers(deliveryWorkers, s.deliver), newWorkers(historyWorkers, s.writeHistory), newWorkers(promptWorkers, s.prompt)
	backlog, err := store.Read(s.store, func(tx *store.Tx) map[*workers][]string {
		undecided, due, prompts := tx.Backlog()
		return map[*workers][]string{s.deliveries: undecided, s.histories: due, s.prompts: prompts}
	})
	for work, conversations := range backlog {
		for _, conversation := range conversations {
			work.wake(conversation, false)
		}
	}
	return s, err
}

// Run does the service's work until ctx ends and its goroutines have stopped. Call it once.
func (s *Service) Run(ctx context.Context) {
	defer close(s.stopped)
	defer s.fallback.client.CloseIdleConnections()
	var wg sync.WaitGroup
	for _, run := range []func(context.Context){s.deliveries.run, s.histories.run, s.prompts.run, s.timerLoop, s.followLoop, s.eventLoop} {
		wg.Go(func() { run(ctx) })
	}
	for s.expire(ctx); sleep(ctx, time.Minute); {
		s.expire(ctx)
	}
	wg.Wait()
}

// sleep reports whether ctx lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// await reports whether ready became true before ctx ended. A worker that waits here keeps its
// place, so an outage of the agent costs the same however many conversations are behind it.
func await(ctx context.Context, ready func() bool) bool {
	for ctx.Err() == nil && !ready() {
		sleep(ctx, agentPoll)
	}
	return ctx.Err() == nil
}
