package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	minSockets = 32   // with fewer, a fault may find no client to strike
	maxSockets = 9000 // below the gateway's limit, with room for the latecomers

	// These rates keep the gateway and the soak together well under one core.
	actionInterval  = time.Second / 60
	dialInterval    = time.Second / 150
	messageInterval = time.Second / 20

	// patience bounds each wait: longer than any fault, and than the gateway's retries after one.
	patience = 90 * time.Second
)

// A soak is one run. Its fields are set once, and safe for concurrent use.
type soak struct {
	options
	excuses
	out     io.Writer
	dir     string
	fail    context.CancelCauseFunc
	gateway *harness.Process
	agent   *agent

	credential atomic.Pointer[credential] // the newest
	actions    chan action                // taken by whichever client has been idle longest
	dials      <-chan time.Time
	calm       chan struct{} // closed when the faults are over
	ledger     ledger
}

func run(ctx context.Context, o options, out io.Writer) (err error) {
	if o.sockets < minSockets || o.sockets > maxSockets || o.duration <= 0 {
		return fmt.Errorf("-sockets must be from %d to %d, and -duration above 0", minSockets, maxSockets)
	}
	s := &soak{options: o, out: out, actions: make(chan action), dials: time.Tick(dialInterval), calm: make(chan struct{})}
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	if s.dir, err = os.MkdirTemp("", "ttygate-soak-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dir)
	if s.agent, err = startAgent(&s.ledger); err != nil {
		return err
	}
	defer s.agent.kill()

	certificates, err := s.writeCertificates()
	if err != nil {
		return err
	}
	s.credential.Store(newCredential())
	if err := s.writeTokens(s.credential.Load()); err != nil {
		return err
	}
	s.gateway, err = harness.Launch(ctx, harness.Config{Binary: o.binary, AgentURL: s.agent.url, Env: map[string]string{
		"TTY_TOKEN": "", "TTY_TOKEN_FILE": s.path(tokenFile), "TTY_TLS_CERT": s.path(pairFile), "TTY_TLS_KEY": s.path(pairFile),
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
	present, dismiss := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer dismiss()
	rooms := map[string]*room{}
	for i := range s.population() {
		rooms[conversation(i)] = cmp.Or(rooms[conversation(i)], new(room))
		c := newClient(s, i, rooms[conversation(i)])
		clients.Go(func() { s.check(c.run(present)) })
	}

	var load sync.WaitGroup
	load.Go(func() { s.act(ctx) })
	load.Go(func() { s.postMessages(ctx) })
	s.check(s.inflict(ctx))
	close(s.calm)
	load.Wait()

	err = s.await(ctx, "every result and message", func() error {
		return errors.Join(s.ledger.outstanding(), s.zero(ctx, "ttygate_running_turns", "ttygate_held_messages", "ttygate_verbatim_backlog"))
	})
	if err != nil {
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

// act hands out actions at a steady rate until the calm.
func (s *soak) act(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 1))
	// Few clients are stalled at a time. In a full run, some outlast the gateway's 60 s of silence.
	longestStall := min(12*s.beat(), time.Duration(s.sockets)*25*time.Millisecond)
	for s.pause(ctx, actionInterval) {
		select {
		case s.actions <- randomAction(random, longestStall):
		default: // every client is busy or away
		}
	}
}

// postMessages posts to random conversations until the calm.
func (s *soak) postMessages(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 2))
	var posts errgroup.Group
	posts.SetLimit(s.sockets / 8)                                             // a slow machine gets less load, not a backlog
	interval := max(messageInterval, s.duration/time.Duration(200*s.sockets)) // so that no mailbox fills
	for n := 0; s.pause(ctx, interval); n++ {
		to := conversation(random.IntN(s.population()))
		posts.Go(func() error {
			s.check(s.post(ctx, to, fmt.Sprint(messagePrefix, n)))
			return nil
		})
	}
	_ = posts.Wait()
}

func (s *soak) post(ctx context.Context, conversation, id string) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	sent, credential := time.Now(), s.credential.Load()
	response, err := harness.Do(ctx, s.gateway.Client, http.MethodPost, s.gateway.URL(harness.ConversationPath(conversation, "messages")),
		credential.token, harness.Object{"id": id, "text": messageText(conversation, id)})
	switch {
	case err == nil && response.Status == http.StatusOK:
		s.ledger.accept(id, response.Text("outcome"))
	case err != nil && s.gatewayDown.since(sent), response.Status == http.StatusUnauthorized && credential.withdrawn.Load():
		s.ledger.count("messages not accepted")
	default:
		return fmt.Errorf("post %s to %s: %w", id, conversation, cmp.Or(err, errors.New(response.String())))
	}
	return nil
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
