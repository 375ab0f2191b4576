// Package schedule owns what nobody asked for just now: it times messages and prompts, follows the
// agent's cron jobs, sees each message to a socket, the fallback and the agent's history, and posts events.
//
// Every message takes one path, whatever its source. It is committed to its transcript with marks for what is still
// to be done, and workers clear those. The clearing is committed a moment later, so a crash can repeat work but never skip it.
//
// The tests of all that needs a hub and a store are in test/world.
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

const (
	deliveryWorkers = 1024 // a dead socket holds one for 5 s
	historyWorkers  = 16   // each holds a text of up to 800 KB

	storeRetry = time.Second
	day        = 24 * time.Hour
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
	config           Config
	hub              *bridge.Hub
	store            *store.Store
	log              zerolog.Logger // for what may repeat without end
	fallback, events *webhook

	deliveries, histories, prompts *pool

	rescheduled chan struct{} // wakes the timer; never closed
	stopped     chan struct{} // closed when Run has ended

	mu       sync.Mutex                     // never held across I/O; taken after the store's
	postings map[string]map[string]*posting // by conversation and id
}

// New returns a service, which does nothing of its own until Run.
func New(config Config) (*Service, error) {
	s := &Service{
		config: config, hub: config.Hub, store: config.Store, log: sampled(config.Log, 10, time.Minute),
		fallback:    newWebhook("TTY_FALLBACK_URL", config.FallbackURL, config.Metrics.FallbackPosts, &config),
		events:      newWebhook("TTY_EVENTS_URL", config.EventsURL, config.Metrics.EventPosts, &config),
		rescheduled: make(chan struct{}, 1), stopped: make(chan struct{}), postings: map[string]map[string]*posting{},
	}
	s.deliveries = newPool(deliveryWorkers, s.deliver)
	s.histories = newPool(historyWorkers, s.writeHistory)
	// Prompts leave half of the turns to people, and one holder's quarter leaves half of the workers to others.
	s.prompts = newPool(max(1, s.hub.MaxTurns()/2), s.runPrompts)
	backlog, err := store.Read(s.store, func(tx *store.Tx) map[*pool][]string {
		undecided, due, prompts := tx.Backlog()
		return map[*pool][]string{s.deliveries: undecided, s.histories: due, s.prompts: prompts}
	})
	for pool, conversations := range backlog {
		for _, conversation := range conversations {
			pool.wake(conversation, false)
		}
	}
	return s, err
}

// Run does the service's work until ctx ends and its goroutines have stopped. Call it once.
func (s *Service) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, run := range []func(context.Context){s.deliveries.run, s.histories.run, s.prompts.run, s.timerLoop, s.followLoop, s.eventLoop, s.expiryLoop} {
		wg.Go(func() { run(ctx) })
	}
	wg.Wait()
	s.fallback.client.CloseIdleConnections()
	s.events.client.CloseIdleConnections()
	close(s.stopped)
}

func sampled(log zerolog.Logger, lines uint32, period time.Duration) zerolog.Logger {
	return log.Sample(&zerolog.BurstSampler{Burst: lines, Period: period})
}

// await reports whether something came before ctx ended.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-ctx.Done():
		return false
	case <-c:
		return true
	}
}

// sleep reports whether ctx lasted for d.
func sleep(ctx context.Context, d time.Duration) bool { return await(ctx, time.After(d)) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
