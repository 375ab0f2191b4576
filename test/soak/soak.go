package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	minSockets = 32   // with fewer, a fault may find no client to strike
	maxSockets = 9000 // with the latecomers and the noise, below 20,000 open files

	// These rates keep the gateway and the soak together well under one core.
	actionInterval  = time.Second / 60
	dialInterval    = time.Second / 150
	requestInterval = time.Second / 30 // messages and turns over HTTP

	// patience bounds each wait: longer than any fault, and than the gateway's retries after one.
	patience = 90 * time.Second
)

// A soak is one run. Its fields are set once, and safe for concurrent use, unless they say otherwise.
type soak struct {
	options
	excuses
	out       io.Writer
	dir       string
	fail      context.CancelCauseFunc
	gateway   *harness.Process
	agent     *agent
	nginxAddr string
	rooms     map[string]*room

	credential atomic.Pointer[credential] // the newest token
	actions    chan action                // taken by whichever client has been idle longest
	dials      <-chan time.Time
	calm       chan struct{} // closed when the faults are over
	ledger     ledger

	// These belong to the goroutine that inflicts the faults.
	killNginx      func()
	revokedTickets []*credential
}

func run(ctx context.Context, o options, out io.Writer) (err error) {
	if o.sockets < minSockets || o.sockets > maxSockets || o.duration <= 0 {
		return fmt.Errorf("-sockets must be from %d to %d, and -duration above 0", minSockets, maxSockets)
	}
	s := &soak{
		options: o, out: out, actions: make(chan action), dials: time.Tick(dialInterval), calm: make(chan struct{}),
		rooms: map[string]*room{}, killNginx: func() {},
	}
	for i := range s.population() {
		subject := ""
		if id := conversation(i); crc32.ChecksumIEEE([]byte(id))%3 > 0 {
			subject = "user of " + id
		}
		s.rooms[conversation(i)] = newRoom(conversation(i), subject, &s.excuses)
	}
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	if s.dir, err = os.MkdirTemp("", "ttygate-soak-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)

	s.agent = &agent{soak: s, begun: make(chan *input)}
	var listen, adminListen string
	for _, address := range []*string{&listen, &adminListen, &s.nginxAddr, &s.agent.address} {
		var release func()
		if *address, release, err = holdPort(); err != nil {
			return err
		}
		defer release()
	}
	if err := s.agent.revive(); err != nil {
		return err
	}
	defer s.agent.kill()

	certificates, err := s.writeCertificates()
	if err != nil {
		return err
	}
	s.credential.Store(newToken())
	if err := s.writeTokens(s.credential.Load()); err != nil {
		return err
	}
	s.gateway, err = harness.Launch(ctx, harness.Config{Binary: o.binary, AgentURL: s.agent.running.URL(), Env: map[string]string{
		"TTY_LISTEN": listen, "TTY_ADMIN_LISTEN": adminListen,
		"TTY_TOKEN": "", "TTY_TOKEN_FILE": s.path(tokenFile), "TTY_TLS_CERT": s.path(pairFile), "TTY_TLS_KEY": s.path(pairFile),
		"TTY_MAX_SOCKETS": fmt.Sprint(4 * s.socketShare()), "TTY_MAX_TURNS": fmt.Sprint(4 * s.turnShare()),
	}})
	if err != nil {
		return err
	}
	defer s.gateway.Close()
	for _, certificate := range certificates {
		s.gateway.TLS.RootCAs.AddCert(certificate)
	}
	// A request can lose the race with the close of an idle connection, through no fault of the gateway's.
	s.gateway.Client.CloseIdleConnections()
	s.gateway.Client = &http.Client{Transport: &http.Transport{TLSClientConfig: s.gateway.TLS, DisableKeepAlives: true}}

	err = s.endure(ctx)
	fmt.Fprintf(out, "\n%s", &s.ledger)
	logs := s.gateway.Logs()
	if err == nil && strings.Contains(logs, "panic") {
		err = errors.New("the gateway logged a panic")
	}
	if err != nil {
		return fmt.Errorf("%w\n\nThe gateway's log ends:\n%s", cmp.Or(context.Cause(ctx), err), logs[max(0, len(logs)-4<<10):])
	}
	return nil
}

func (s *soak) endure(ctx context.Context) error {
	before, err := s.usage(ctx)
	if err != nil {
		return err
	}
	defer func() { s.killNginx() }()
	if err := s.startNginx(ctx); err != nil {
		return err
	}
	present, dismiss := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer dismiss()
	for i := range s.population() {
		c := newClient(s, i)
		clients.Go(func() { s.check(c.run(present)) })
	}

	var load sync.WaitGroup
	load.Go(func() { s.act(ctx) })
	load.Go(func() { s.makeRequests(ctx) })
	s.check(s.inflict(ctx))
	close(s.calm)
	load.Wait()

	err = s.await(ctx, "every result and message", func() error {
		if n := s.ledger.awaited.Load(); n > 0 {
			return fmt.Errorf("%d inputs have no result", n)
		}
		return s.zero(ctx, "ttygate_running_turns", "ttygate_held_messages", "ttygate_verbatim_backlog")
	})
	if err = errors.Join(err, s.auditAll(ctx)); err != nil {
		return err
	}
	dismiss()
	clients.Wait()
	return s.recovered(ctx, before)
}

// population adds the latecomers, who connect only at the end: their messages must outlast every kill.
func (s *soak) population() int { return s.sockets + s.sockets/16 }

// conversation gives one client in three its own; the others share one in pairs.
func conversation(client int) string { return fmt.Sprint("c", client*2/3) }

// paced keeps the load light under the race detector too, which makes SQLite some twenty times slower.
func paced(interval time.Duration) time.Duration {
	if harness.Race() {
		return 10 * interval
	}
	return interval
}

// act hands out actions at a steady rate until the calm.
func (s *soak) act(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 1))
	// Few clients are stalled at a time. In a full run, some outlast the gateway's 60 s of silence.
	longestStall := min(12*s.beat(), time.Duration(s.sockets)*25*time.Millisecond)
	for s.pause(ctx, paced(actionInterval)) {
		select {
		case s.actions <- randomAction(random, longestStall):
		default: // every client is busy or away
		}
	}
}

// check ends the run at its first error.
func (s *soak) check(err error) {
	if err != nil {
		s.fail(err)
	}
}

// pause waits, and reports false at once if the faults or the run are over.
func (s *soak) pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.calm:
	case <-ctx.Done():
	}
	return false
}

// await repeats a check until it passes.
func (s *soak) await(ctx context.Context, what string, check func() error) error {
	for deadline := time.Now().Add(patience); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("waited %s for %s:\n%w", patience, what, err)
		}
	}
	return context.Cause(ctx)
}

func (s *soak) path(name string) string { return filepath.Join(s.dir, name) }
