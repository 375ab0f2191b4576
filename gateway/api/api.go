// Package api is the HTTP routes: what each takes and answers. The gateway decides who reaches them.
package api

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/metrics"
)

// A download has a connection to the agent, whose file waits there, in the kernel.
const downloadBytes = 384 << 10

// Config is what an API is made from.
type Config struct {
	Authority *auth.Authority
	Store     *store.Store
	Agent     *operator.Client

	// Only their settings: New links the parts.
	Turns     bridge.Config
	Schedules schedule.Config

	SpoolDir                                string
	MaxMessage, MaxBuffer                   int64
	MaxMemory                               int64 // for connections, turns and downloads; 0 is no limit
	MaxSockets, MaxDownloads, MaxSpoolFiles int

	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// An API is the routes, and the parts behind them, which the socket uses too.
type API struct {
	Config

	Hub      *bridge.Hub
	Spool    *bridge.Spool
	Messages *schedule.Service
	Access   *limit.Log

	Sockets, Downloads, Buffer, Memory *limit.Limiter
}

// New makes the parts, which do nothing of their own until Run.
func New(config Config) (a *API, err error) {
	m := config.Metrics
	config.Schedules.Zone = cmp.Or(config.Schedules.Zone, time.UTC)
	a = &API{
		Config: config, Access: &limit.Log{Out: config.Log},
		Spool:     bridge.NewSpool(config.SpoolDir, max(bridge.MaxSpoolBytes, 8*config.MaxMessage), config.MaxSpoolFiles, config.Store.GiveWay, m),
		Sockets:   limit.New("sockets", fmt.Sprintf("%d sockets (TTY_MAX_SOCKETS)", config.MaxSockets), int64(config.MaxSockets), m),
		Downloads: limit.New("downloads", fmt.Sprintf("%d downloads", config.MaxDownloads), int64(config.MaxDownloads), m),
		Buffer:    limit.New("buffer", "buffer memory (TTY_MAX_BUFFER)", config.MaxBuffer, m),
	}
	a.Memory = limit.New("memory", "memory for connections and turns (TTY_MAX_MEMORY)", cmp.Or(config.MaxMemory, math.MaxInt64), m)
	a.Downloads.Costs(a.Memory, downloadBytes)
	turns, schedules := config.Turns, config.Schedules
	turns.Agent, turns.Store, turns.Spool, turns.Buffer, turns.Access, turns.Log, turns.Metrics = a.Agent, a.Store, a.Spool, a.Buffer, a.Access, a.Log, m
	turns.Memory, turns.Holder, turns.BeforeTurn = a.Memory, auth.Holder, func(ctx context.Context, conversation string, seq uint64) bool {
		return a.Messages.BeforeTurn(ctx, conversation, seq)
	}
	if a.Hub, err = bridge.NewHub(turns); err != nil {
		return nil, err
	}
	schedules.Hub, schedules.Store, schedules.Agent, schedules.Log, schedules.Metrics = a.Hub, a.Store, a.Agent, a.Log, m
	a.Messages, err = schedule.New(schedules)
	return a, err
}

// Run runs the parts until ctx ends, and returns when they have stopped.
func (a *API) Run(ctx context.Context) {
	var parts sync.WaitGroup
	parts.Go(func() { a.Access.Run(ctx) })
	parts.Go(func() { a.Messages.Run(ctx) })
	a.Hub.Run(ctx)
	parts.Wait()
}
