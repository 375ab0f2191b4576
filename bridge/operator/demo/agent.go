package demo

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	basePath  = "/gui"
	keepAlive = 5 * time.Second // Node's default, which the real agent keeps
)

// Options configure an Agent. The zero value is a fast agent with no key.
type Options struct {
	// Listen is the address to serve on. Default: 127.0.0.1:0.
	Listen string
	// Listener, if set, is served in its place, and closed with the agent. One in memory lets a test run on a fake clock.
	Listener net.Listener
	// Key, if set, is the bearer token that every route requires.
	Key string
	// Pace is the delay between tokens.
	Pace time.Duration
	// WarmUp is how long a turn takes to reach its model, which it announces
	// with request_started. A real agent takes half a second. See Turn.Steering.
	WarmUp time.Duration
	// AskTimeout is how long a question waits for its answer. Default: 10 minutes.
	AskTimeout time.Duration
	// Without names capabilities to lack, as /v1/info spells them; or "cancel";
	// or "roundCost", for an older agent whose context_usage has no costUsd.
	Without []string
	// Remind sets the reminder that a user asked for. If it is nil, the tool call fails.
	Remind func(ctx context.Context, agentConversationID, text string, in time.Duration) error
	// Script is offered each turn once it is first on its conversation, and
	// returns false to leave it to the built-in script. It must return when
	// the turn's context ends. If it wrote no terminal frame, the stream ends
	// without one, unless the turn was cancelled.
	Script func(*Turn) bool
	// Wrap surrounds the agent's handler, to record, delay or refuse requests.
	Wrap func(http.Handler) http.Handler
}

// An Agent is a running scripted agent. Its methods are safe for concurrent use.
type Agent struct {
	options Options
	addr    net.Addr
	server  *http.Server
	stop    context.CancelFunc
	running sync.WaitGroup // the accept loop and every connection

	queues    queues
	history   history
	asks      asks
	artifacts recent[artifact]
	cron      cron
}

// Start serves a new agent until Close.
func Start(options Options) (_ *Agent, err error) {
	for _, name := range options.Without {
		if capabilities()[name] == nil && name != "cancel" && name != "roundCost" {
			return nil, fmt.Errorf("start demo agent: no capability is named %q", name)
		}
	}
	listener := options.Listener
	if listener == nil {
		if listener, err = net.Listen("tcp", cmp.Or(options.Listen, "127.0.0.1:0")); err != nil {
			return nil, fmt.Errorf("start demo agent: %w", err)
		}
	}
	options.AskTimeout = cmp.Or(options.AskTimeout, 10*time.Minute)

	ctx, stop := context.WithCancel(context.Background())
	a := &Agent{options: options, addr: listener.Addr(), stop: stop}
	handler := a.routes()
	if options.Wrap != nil {
		handler = options.Wrap(handler)
	}
	a.server = &http.Server{
		Handler:           handler,
		IdleTimeout:       keepAlive,
		ReadHeaderTimeout: time.Minute,
		MaxHeaderBytes:    16 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnState:         a.track,
	}
	a.running.Go(func() { _ = a.server.Serve(listener) }) // it ends with Close
	return a, nil
}

// URL is the base URL of the operator API.
func (a *Agent) URL() string { return "http://" + a.addr.String() + basePath }

// Close cuts every connection, as a crash would, and waits for the agent's
// goroutines. It may be called twice.
func (a *Agent) Close() {
	_ = a.server.Close()
	a.stop()
	a.running.Wait()
}

func (a *Agent) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		a.running.Add(1)
	case http.StateClosed, http.StateHijacked:
		a.running.Done()
	default:
	}
}

func (a *Agent) lacks(capability string) bool { return slices.Contains(a.options.Without, capability) }
