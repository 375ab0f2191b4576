// Package gateway is the network edge: the two listeners, their routes, the
// WebSocket upgrade, and every socket's reads and writes.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/gateway/api"
)

const (
	handshakeTimeout = 10 * time.Second
	requestTimeout   = 30 * time.Second
	idleTimeout      = 2 * time.Minute
	maxHeaderBytes   = 32 << 10
	// How long requests in flight may take to finish once the sockets are closed.
	stopTimeout = 2 * time.Second
)

// Config is what a Gateway serves, and how.
type Config struct {
	TLS      *tls.Config  // nil serves plain HTTP
	TLSReady func() error // says why there is no certificate yet; may be nil
	CAFile   string       // the local CA's certificate, if that is in use

	Path    string
	Origins []string // none means any
	Console bool
	Proxy   bool // serve the operator proxy

	DrainTimeout time.Duration

	MaxConnections int   // the open files for the main listener; 0 is no limit
	MaxHandshakes  int   // of those, the ones that have yet to show a credential
	MaxQueued      int64 // memory for what clients have yet to take; 0 is no limit

	*api.API
}

// A Gateway serves the main and the admin listener.
type Gateway struct {
	config  Config
	sockets registry
	flusher flusher
	budget  *budget
	bodies  *semaphore.Weighted // the tokens' part of the buffer

	drainOnce sync.Once
	draining  chan struct{} // closed when a drain is asked for
	drained   chan struct{} // closed when it is over
}

// New returns a gateway that is ready to Serve.
func New(config Config) *Gateway {
	g := &Gateway{config: config, draining: make(chan struct{}), drained: make(chan struct{})}
	g.budget, g.bodies = newBudget(&config), semaphore.NewWeighted(config.Buffer.Total()/4)
	g.sockets.open = make(map[*socket]struct{})
	g.flusher.wake.L = &g.flusher.mu
	config.Metrics.Ready.From(func() float64 {
		if g.ready() != nil {
			return 0
		}
		return 1
	})
	return g
}

// Serve runs until ctx ends or a listener fails. It then drains, and returns
// when every connection is closed.
func (g *Gateway) Serve(ctx context.Context, main, admin net.Listener) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	workers.Go(func() { g.flusher.run(running) })
	workers.Go(func() { g.heartbeat(running) })
	workers.Go(func() { g.budget.timers.run(running) })

	group, ctx := errgroup.WithContext(ctx)
	serve := func(listener net.Listener, routes []api.Route) {
		server := g.newServer(routes)
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serve %s: %w", listener.Addr(), err)
			}
			return nil
		})
		group.Go(func() error {
			<-ctx.Done()
			<-g.drained
			grace, cancel := context.WithTimeout(running, stopTimeout)
			defer cancel()
			if server.Shutdown(grace) != nil {
				return server.Close()
			}
			return nil
		})
	}
	serve(newListener(main, g.config.TLS, g.budget, g.budget.fitsHandshake), g.mainRoutes())
	serve(newListener(admin, nil, g.budget, func(pending int) bool { return pending < AdminConnections }), g.adminRoutes())

	select {
	case <-ctx.Done():
		g.startDrain()
	case <-g.draining:
	}
	g.drain(running)
	return group.Wait()
}

func (g *Gateway) newServer(routes []api.Route) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true) // WebSockets need it, and nothing here gains from HTTP/2
	return &http.Server{
		Handler:           weighHeaders(g.handler(routes)),
		Protocols:         &protocols,
		ReadHeaderTimeout: handshakeTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ConnContext:       withWire,
		ConnState:         noteIdle,
		ErrorLog:          log.New(serverLog{g.config.Log}, "", 0),
	}
}

func (g *Gateway) startDrain() { g.drainOnce.Do(func() { close(g.draining) }) }

func (g *Gateway) drain(ctx context.Context) {
	g.config.Log.Info().Msg("draining")
	g.sockets.refuseMore()
	ctx, cancel := context.WithTimeout(ctx, g.config.DrainTimeout)
	defer cancel()
	g.config.Hub.Drain(ctx)
	g.sockets.closeAll()
	g.config.Log.Info().Msg("drained")
	close(g.drained)
}

var errDraining = limit.Refuse(http.StatusServiceUnavailable, "the gateway is shutting down")

// ready says why the gateway should get no traffic.
func (g *Gateway) ready() error {
	select {
	case <-g.draining:
		return errDraining
	default:
	}
	if g.config.TLSReady != nil {
		if err := g.config.TLSReady(); err != nil {
			return err
		}
	}
	return g.config.Agent.Ready()
}

// serverLog routes net/http's own lines to zerolog.
type serverLog struct{ log zerolog.Logger }

func (s serverLog) Write(line []byte) (int, error) {
	level, text := zerolog.WarnLevel, strings.TrimSpace(string(line))
	if strings.Contains(text, "TLS handshake error") {
		level = zerolog.DebugLevel // anyone on the network can cause these
	}
	s.log.WithLevel(level).Str("detail", text).Msg("http server")
	return len(line), nil
}
