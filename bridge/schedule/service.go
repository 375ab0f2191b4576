// Package schedule owns the messages that nobody asked for just now: it stores
// them, times them and sees each to a socket, the fallback and the agent's history.
//
// Every message takes one path, whatever its source. It is committed to the store
// with the duties that it is owed, and workers clear those duties one by one. The
// clearing is committed a moment later, so a crash can repeat a duty but never skip one.
package schedule

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/metrics"
)

// How many conversations each kind of work may occupy. Work that a caller waits for goes beyond these.
const (
	deliveryWorkers = 1024 // a dead socket holds one for 5 s
	fallbackWorkers = 16
	historyWorkers  = 16
	promptWorkers   = 32

	agentPoll = 250 * time.Millisecond
)

// Config holds a Service's settings.
type Config struct {
	DataDir     string
	Agent       *operator.Client
	FallbackURL string            // may be empty
	Handle      string            // the agent's name, for the fallback
	CronRoutes  map[string]string // the agent's job ids to conversations
	Zone        *time.Location    // for schedules that name none; nil is UTC
	Log         zerolog.Logger
	Metrics     *metrics.Metrics
}

// A Message is what a socket receives.
type Message struct{ ID, Text string }

// Conversations reaches sockets and runs turns.
type Conversations interface {
	// Deliver sends messages in order to every socket that lacks them, and reports whether one
	// answered a ping behind them; one that attaches meanwhile counts too. It returns at once
	// with no socket, and else within 5 s or when ctx ends.
	Deliver(ctx context.Context, conversation string, messages []Message) (sockets int, confirmed bool)
	// Prompt runs a turn. It calls starting just before the agent is asked, and stops if that fails.
	// If it never called starting, nothing ran.
	Prompt(ctx context.Context, conversation, prompt string, starting func() error) (reply string, err error)
}

// An Error is a refusal, with the HTTP status to give it.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

func refuse(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

// A Service keeps one data folder's messages and schedules. Its methods are safe for concurrent use.
type Service struct {
	config        Config
	store         *store
	fallback      *http.Client
	conversations Conversations // set by Run, before any worker starts

	deliveries, forwards, records, prompts *lanes

	rescheduled chan struct{} // nudges the timer; never closed
	stopped     chan struct{} // closed when Run has ended

	mu         sync.Mutex // guards the fields below; never held across I/O
	held       queues     // owed to a socket
	unrecorded queues     // owed to the agent's history
	arrivals   map[string][]*arrival
	recorded   map[string]chan struct{}  // closed when a conversation's history advances; made by a turn that waits
	posting    map[postKey]chan struct{} // closed when the post of that id has returned
}

// Open opens the store in config.DataDir. Nothing is delivered until Run.
func Open(config Config) (*Service, error) {
	config.Zone = cmp.Or(config.Zone, time.UTC)
	store, err := openStore(config)
	if err != nil {
		return nil, err
	}
	s := &Service{
		config:      config,
		store:       store,
		fallback:    newFallbackClient(),
		rescheduled: make(chan struct{}, 1),
		stopped:     make(chan struct{}),
		held:        queues{seqs: map[string][]uint64{}, gauge: config.Metrics.HeldMessages},
		unrecorded:  queues{seqs: map[string][]uint64{}, gauge: config.Metrics.VerbatimBacklog},
		arrivals:    map[string][]*arrival{},
		recorded:    map[string]chan struct{}{},
		posting:     map[postKey]chan struct{}{},
	}
	s.deliveries = newLanes(deliveryWorkers, s.deliver)
	s.forwards = newLanes(fallbackWorkers, s.forward)
	s.records = newLanes(historyWorkers, s.record)
	s.prompts = newLanes(promptWorkers, s.prompt)
	for _, load := range []func(*txn) error{s.loadMessages, s.loadSchedules} {
		if err := store.view(load); err != nil {
			_ = store.close()
			return nil, err
		}
	}
	return s, nil
}

// Run does the service's work until ctx ends and its goroutines have stopped. Call it once.
func (s *Service) Run(ctx context.Context, conversations Conversations) {
	defer close(s.stopped)
	defer s.fallback.CloseIdleConnections()
	s.conversations = conversations
	s.expire(ctx)

	var wg sync.WaitGroup
	for _, run := range []func(context.Context){
		s.deliveries.run, s.forwards.run, s.records.run, s.prompts.run,
		s.store.flushLoop, s.timerLoop, s.followLoop,
	} {
		wg.Go(func() { run(ctx) })
	}
	for sleep(ctx, expireEvery) {
		s.expire(ctx)
	}
	wg.Wait()
}

// Close commits what is outstanding and releases the store. Call it after Run has returned.
func (s *Service) Close() error { return s.store.close() }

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
