// Package bridge decides whose turn runs next in each conversation, and sees to cancels, questions and steering.
//
// Whatever starts a turn submits it to its conversation, and whatever shows frames reads the
// conversation's transcript. Locks are taken in this order: a conversation's, the hub's, a transcript's, the store's.
package bridge

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
	"github.com/ttygate/ttygate/metrics"
)

// A running turn's frames are committed this often, which keeps each within a second.
const saveEvery = 750 * time.Millisecond

// Config is what a Hub works with.
type Config struct {
	Agent *operator.Client
	Store *store.Store
	Spool *Spool
	// Buffer is the memory for what clients send or cause. Transcripts may use a quarter as much again, twice.
	Buffer *limit.Limiter
	// BeforeTurn writes the messages before a seq to the agent's history, and reports whether that was done in time.
	BeforeTurn func(ctx context.Context, conversation string, seq uint64) bool
	// Holder says whose share a scheduled turn of a subject's uses.
	Holder func(subject, conversation string) string

	Handle, Name, Description string

	AbandonAfter time.Duration
	TurnTimeout  time.Duration // 0 is none
	MonthlyUSD   *float64      // for a subject with no cap of its own
	MaxTurns     int
	Events       bool // store an event for each turn and question

	Log     zerolog.Logger
	Access  *limit.Log
	Metrics *metrics.Metrics
}

// A Caller is who a turn is run for.
type Caller struct {
	Subject  string
	Holder   string      // whose share of each limit it uses; "" has none
	Operator bool        // looks into others' conversations
	AsOwner  bool        // is there only because it owns the conversation
	Live     func() bool // reports whether its credential still holds; may be nil
}

// A Hub holds the conversations that are in use. Its methods are safe for concurrent use.
type Hub struct {
	config      Config
	transcripts *transcript.Set
	slots       *limit.Limiter // one for each conversation that has turns
	caps        caps
	workers     sync.WaitGroup

	// calls outlives single turns, and ends with Run.
	calls    context.Context
	endCalls context.CancelFunc
	// overdue ends when a drain has timed out.
	overdue     context.Context
	markOverdue context.CancelFunc

	mu            sync.Mutex
	conversations map[string]*conversation
	timings       map[*timing]struct{} // of the running turns
	idle          chan struct{}        // closed when no slot is taken; nil if nobody waits
	draining      bool
}

// NewHub returns a hub. It ends the turns that a crash left unfinished.
func NewHub(config Config) (*Hub, error) {
	m := config.Metrics
	h := &Hub{
		config: config, conversations: map[string]*conversation{}, timings: map[*timing]struct{}{},
		slots: limit.New("turns", "the running turns (TTY_MAX_TURNS)", int64(config.MaxTurns), m),
		transcripts: &transcript.Set{
			Store: config.Store, MaxMemory: config.Buffer.Total() / 4, AsMessage: tty.AsMessage, Metrics: m,
			Log: config.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		},
	}
	h.calls, h.endCalls = context.WithCancel(context.Background())
	h.overdue, h.markOverdue = context.WithCancel(context.Background())
	m.BufferBytes.From(func() float64 { return float64(h.transcripts.Memory() + config.Buffer.Used()) })
	m.OldestTurn.From(h.longestSince(func(t *timing) *atomic.Int64 { return &t.began }))
	m.ModelSilence.From(h.longestSince(func(t *timing) *atomic.Int64 { return &t.silentSince }))
	unfinished, err := store.Read(config.Store, func(tx *store.Tx) []store.Entry {
		h.caps.own = tx.Caps()
		return tx.Unfinished()
	})
	for _, e := range unfinished {
		_ = h.with(e.Conversation, func(c *conversation) { c.endInterruptedLocked(e.ID) }) // logged, and it harms no other
	}
	return h, err
}

// Run saves running turns until ctx ends. It then aborts what still runs, and waits for it.
func (h *Hub) Run(ctx context.Context) {
	saves := time.NewTicker(saveEvery)
	defer saves.Stop()
	for ctx.Err() == nil {
		select {
		case <-saves.C:
		case <-ctx.Done():
			h.endCalls()
			h.Drain(ctx)
			h.workers.Wait()
		}
		h.each(func(c *conversation) { c.transcript.Save() })
	}
}

// Drain refuses new turns, lets running ones finish until ctx ends, and aborts the rest.
// When it returns, every turn has its result.
func (h *Hub) Drain(ctx context.Context) {
	h.mu.Lock()
	h.draining = true
	h.mu.Unlock()
	h.stopAll(drained, func(t *turn) bool { return t.run == nil })
	if h.Idle(ctx) != nil {
		h.markOverdue()
		h.stopAll(drained, func(*turn) bool { return true })
	}
}

// stopAll stops turns in every conversation, and waits for their results.
func (h *Hub) stopAll(why *tty.Ending, which func(*turn) bool) {
	var stopped []*turn
	h.each(func(c *conversation) {
		c.update(func() { stopped = append(stopped, c.stopSomeLocked(why, nil, which)...) })
	})
	awaitResults(stopped)
}

// Idle returns once no turn is running.
func (h *Hub) Idle(ctx context.Context) error {
	h.mu.Lock()
	if h.slots.Used() == 0 {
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

// admit says why a caller may start no turn now. Otherwise it takes a slot, if asked to.
func (h *Hub) admit(caller Caller, takeSlot bool) *tty.Ending {
	if refused := h.overCap(caller.Subject); refused != nil {
		return refused
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining {
		return refusedDraining
	}
	if !takeSlot {
		return nil
	}
	if err := h.slots.Take(caller.Holder, 1); limit.IsOverShare(err) {
		return refusedShare
	} else if err != nil {
		return refusedBusy
	}
	return nil
}

func (h *Hub) freeSlot(holder string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.slots.Give(holder, 1); h.idle != nil && h.slots.Used() == 0 {
		close(h.idle)
		h.idle = nil
	}
}

// open returns a conversation, which stays in memory until release.
func (h *Hub) open(id string) (*conversation, error) {
	h.mu.Lock()
	c := h.conversations[id]
	for c != nil && c.erasing != nil {
		erased := c.erasing
		h.mu.Unlock()
		<-erased
		h.mu.Lock()
		c = h.conversations[id]
	}
	if c == nil {
		c = &conversation{hub: h, id: id, opened: time.Now()}
		h.conversations[id] = c
	}
	c.users++
	h.mu.Unlock()
	if err := c.load(); err != nil {
		h.release(c)
		return nil, err
	}
	return c, nil
}

func (h *Hub) retain(c *conversation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c.users++
}

// release forgets a conversation that nothing uses, unless a failing disk has yet to take some of it.
func (h *Hub) release(c *conversation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.users--; c.users == 0 && (c.transcript == nil || c.transcript.Release()) && h.conversations[c.id] == c {
		delete(h.conversations, c.id)
	}
}

// with makes one change to a conversation.
func (h *Hub) with(id string, changeLocked func(*conversation)) error {
	c, err := h.open(id)
	if err != nil {
		return err
	}
	defer h.release(c)
	c.update(func() { changeLocked(c) })
	return nil
}

// each visits every conversation that is in memory.
func (h *Hub) each(visit func(*conversation)) {
	h.mu.Lock()
	all := make([]*conversation, 0, len(h.conversations))
	for _, c := range h.conversations {
		c.users++
		all = append(all, c)
	}
	h.mu.Unlock()
	for _, c := range all {
		if c.load() == nil {
			visit(c)
		}
		h.release(c)
	}
}
