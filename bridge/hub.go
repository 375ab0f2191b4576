// Package bridge decides whose turn runs next in each conversation, and sees to cancels, questions and steering.
//
// A Session is a client's place in a conversation. It makes a turn of each input (input.go), and submits that to the
// conversation's queue (queue.go). When the turn begins it gets a run, whose goroutine relays the agent's stream into
// the transcript (run.go). Whatever shows frames reads that transcript.
//
// One lock guards a conversation with its sessions and turns: see conversation.update. Calls to the agent are made
// outside it. Locks are taken in this order: a conversation's, the hub's, a transcript's, the store's.
package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
	"github.com/ttygate/ttygate/metrics"
)

// TurnBytes is the most that a running turn holds when the agent's lines are as long as they get, with the kernel's part.
const TurnBytes = 7 << 18

// A running turn's frames are committed this often, which keeps each within a second.
const saveEvery = 750 * time.Millisecond

// Config is what a Hub works with.
type Config struct {
	Agent *operator.Client
	Store *store.Store
	Spool *Spool
	// Buffer is the memory for what clients send or cause. Transcripts may use a quarter as much again, twice.
	Buffer *limit.Limiter
	// Memory is the container's, of which each running turn takes TurnBytes. It may be nil.
	Memory *limit.Limiter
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
	failures    limit.Rate     // of turns that are stored and do not end well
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
	runs          map[*run]struct{} // for the metrics
	idle          chan struct{}     // closed when no slot is taken; nil if nobody waits
	draining      bool
}

// NewHub returns a hub. It ends the turns that a crash left unfinished.
func NewHub(config Config) (*Hub, error) {
	m := config.Metrics
	h := &Hub{
		config: config, conversations: map[string]*conversation{}, runs: map[*run]struct{}{},
		slots: limit.New("turns", "the running turns (TTY_MAX_TURNS)", int64(config.MaxTurns), m).Costs(config.Memory, TurnBytes),
		transcripts: &transcript.Set{
			Store: config.Store, MaxMemory: config.Buffer.Total() / 4, AsMessage: tty.AsMessage, Metrics: m,
			Log: config.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		},
	}
	h.calls, h.endCalls = context.WithCancel(context.Background())
	h.overdue, h.markOverdue = context.WithCancel(context.Background())
	m.BufferBytes.From(func() float64 { return float64(h.transcripts.Memory() + config.Buffer.Used()) })
	m.OldestTurn.From(h.longest((*run).age))
	m.ModelSilence.From(h.longest((*run).silence))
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
	c.users--
	if c.users == 0 && (c.transcript == nil || c.transcript.Release()) && h.conversations[c.id] == c {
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
