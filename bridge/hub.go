// Package bridge owns conversations and their turns. It takes clients' frames
// from sessions, runs turns on the agent, and queues the frames that result.
//
// Locks are taken in this order: a conversation's, then the hub's or a queue's.
// None is held across I/O.
package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/metrics"
)

// Config is what a Hub works with.
type Config struct {
	Agent   *operator.Client
	Mailbox Mailbox
	Spool   *Spool

	Handle, Name, Description string

	AbandonAfter time.Duration
	MaxTurns     int
	MaxBuffer    int64 // all logs and queues together

	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// A Mailbox keeps messages until a socket has them.
type Mailbox interface {
	Attached(conversation string)
	HoldReply(conversation, id, text string) error
	AwaitHistory(ctx context.Context, conversation string)
}

// A Hub holds every conversation. Its methods are safe for concurrent use.
type Hub struct {
	config  Config
	memory  budget
	runners sync.WaitGroup

	// calls outlives single turns, and ends with Run.
	calls    context.Context
	endCalls context.CancelFunc
	// outsiders ends when a drain has timed out.
	outsiders      context.Context
	abortOutsiders context.CancelFunc

	mu            sync.Mutex
	conversations map[string]*conversation
	busy          map[*conversation]time.Time // those with turns, and when their turn began
	idle          chan struct{}               // closed when busy empties; nil if nobody waits
	draining      bool
}

// NewHub returns an empty hub.
func NewHub(config Config) *Hub {
	h := &Hub{
		config:        config,
		conversations: make(map[string]*conversation),
		busy:          make(map[*conversation]time.Time),
	}
	h.memory.limit = config.MaxBuffer
	h.calls, h.endCalls = context.WithCancel(context.Background())
	h.outsiders, h.abortOutsiders = context.WithCancel(context.Background())
	config.Metrics.BufferBytes.From(func() float64 { return float64(h.memory.used.Load()) })
	config.Metrics.SpoolBytes.From(func() float64 { return float64(config.Spool.Used()) })
	config.Metrics.OldestTurn.From(h.oldestTurnSeconds)
	return h
}

// Run expires old logs until ctx ends. It then aborts what still runs, and waits for it.
func (h *Hub) Run(ctx context.Context) {
	sweep := time.NewTicker(time.Minute)
	defer sweep.Stop()
	for {
		select {
		case now := <-sweep.C:
			h.each(func(c *conversation) { c.expireLocked(now) })
		case <-ctx.Done():
			h.endCalls()
			h.Drain(ctx)
			h.runners.Wait()
			return
		}
	}
}

// Drain refuses new turns, lets running ones finish until ctx ends, and aborts the rest.
// When it returns, every turn has its result.
func (h *Hub) Drain(ctx context.Context) {
	h.mu.Lock()
	h.draining = true
	h.mu.Unlock()
	h.each(func(c *conversation) {
		for len(c.waiting) > 0 {
			c.stopLocked(c.waiting[0], drained)
		}
	})
	if h.Idle(ctx) == nil {
		return
	}
	h.abortOutsiders()
	var ending []chan struct{}
	h.each(func(c *conversation) {
		if c.running != nil {
			c.stopLocked(c.running, drained)
			ending = append(ending, c.running.done)
		}
	})
	for _, done := range ending {
		<-done
	}
}

// Idle returns once no turn is running.
func (h *Hub) Idle(ctx context.Context) error {
	h.mu.Lock()
	if len(h.busy) == 0 {
		h.mu.Unlock()
		return nil
	}
	if h.idle == nil {
		h.idle = make(chan struct{})
	}
	idle := h.idle
	h.mu.Unlock()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lock returns a conversation, locked, and makes it if need be.
func (h *Hub) lock(id string) *conversation {
	for {
		h.mu.Lock()
		c := h.conversations[id]
		if c == nil {
			c = &conversation{hub: h, id: id, log: frameLog{memory: &h.memory, next: 1}}
			h.conversations[id] = c
		}
		h.mu.Unlock()
		c.mu.Lock()
		if !c.forgotten {
			return c
		}
		c.mu.Unlock()
	}
}

func (h *Hub) all() []*conversation {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.conversations))
}

// each visits every conversation under its lock.
func (h *Hub) each(visit func(*conversation)) {
	for _, c := range h.all() {
		c.mu.Lock()
		visit(c)
		c.unlock()
	}
}

func (h *Hub) forget(c *conversation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.conversations, c.id)
}

// admit says why a conversation may take no turn now. Otherwise it counts as busy until release.
func (h *Hub) admit(c *conversation, newRunner bool) *cause {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, busy := h.busy[c]
	switch {
	case h.draining:
		return refusedDraining
	case busy:
	case len(h.busy) >= h.config.MaxTurns:
		return refusedBusy
	default:
		h.busy[c] = time.Now()
	}
	if newRunner {
		h.runners.Add(1)
	}
	return nil
}

// Outside makes room for a turn that runs past the hub, through the operator proxy.
// Until done is called it counts for the limit on turns and for Idle, and a drain that times out calls abort.
func (h *Hub) Outside(abort func()) (done func(), err error) {
	c := new(conversation)
	if refused := h.admit(c, true); refused != nil {
		return nil, errors.New(refused.reply)
	}
	stop := context.AfterFunc(h.outsiders, abort)
	return func() {
		stop()
		h.release(c)
		h.runners.Done()
	}, nil
}

func (h *Hub) began(c *conversation, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.busy[c] = at
}

func (h *Hub) release(c *conversation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.busy, c)
	if len(h.busy) == 0 && h.idle != nil {
		close(h.idle)
		h.idle = nil
	}
}

func (h *Hub) oldestTurnSeconds() (oldest float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, began := range h.busy {
		oldest = max(oldest, time.Since(began).Seconds())
	}
	return oldest
}
