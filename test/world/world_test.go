// Package world tests the gateway below its sockets, in one process and on a fake clock: the real store, hub and
// message service, between scripted clients, the demo agent and a receiver of webhooks. Days pass in moments,
// and a crash is a copy of the data folder.
package world

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/metrics"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	room         = "room" // the conversation of most tests
	day          = 24 * time.Hour
	drainTimeout = 2 * time.Second

	// The documented limits.
	maxHeld      = 1000
	maxTextChars = 200_000
)

// A world is a gateway and all that it talks to. Its methods are for the test's goroutine, unless they say otherwise.
type world struct {
	*testing.T
	*api.API // the gateway that is running

	config       api.Config // the settings of the next start
	maxHeldBytes int64      // another of them
	dir          string
	agent        *agent
	receiver     *receiver
	log          list[string]
	clients      []*client

	stopParts func() // the hub and the message service
	halt      func() // those and all the rest
}

// inWorld runs a test that begins at 2000-01-01T00:00:00Z, with the gateway up.
func inWorld(t *testing.T, test func(*world)) {
	t.Parallel()
	onFolder(t, t.TempDir(), test)
}

// skipUnderRace is for a test that is all bulk. The race detector makes SQLite ten times slower, and other tests take the same paths.
func skipUnderRace(t *testing.T) {
	if harness.Race() {
		t.Skip("too slow under the race detector")
	}
}

// onFolder is inWorld for a folder that may have been used before, at any time.
func onFolder(t *testing.T, dir string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, dir: dir, agent: startAgent(t), receiver: startReceiver(t)}
		w.config = api.Config{
			MaxMessage: 1 << 20, MaxBuffer: 64 << 20, MaxSockets: 100, MaxDownloads: 10, MaxSpoolFiles: 100,
			Turns:     bridge.Config{Handle: "bot", AbandonAfter: time.Hour, MaxTurns: 256},
			Schedules: schedule.Config{Handle: "bot", Dial: w.receiver.dial, EventsSecret: func() string { return eventsSecret }},
		}
		w.start()
		defer func() {
			if w.kill(); t.Failed() {
				log := w.log.all()
				t.Logf("the log ends:\n%s", strings.Join(log[max(0, len(log)-25):], ""))
			}
		}()
		test(w)
	})
}

// Write takes a line of the gateway's log, on any goroutine.
func (w *world) Write(line []byte) (int, error) {
	w.log.add(string(line))
	return len(line), nil
}

// start puts the parts together as the program does.
func (w *world) start() {
	config, log, m := w.config, zerolog.New(w).With().Timestamp().Logger(), metrics.New("")
	base, err := url.Parse(w.agent.URL())
	w.must(err)
	config.Store, err = store.Open(store.Config{Dir: w.dir, MaxHistory: 1 << 30, MaxHeld: w.maxHeldBytes, Log: log, Metrics: m})
	w.must(err)
	config.Agent = operator.New(operator.Config{URL: base, Dial: w.agent.dial, Log: log, Metrics: m})
	config.SpoolDir, config.Log, config.Metrics = w.dir, log, m
	stopWatching, stopStore := background(config.Agent.Watch), background(config.Store.Run)
	synctest.Wait()
	w.API, err = api.New(config)
	w.must(err)
	w.stopParts = background(w.API.Run)
	w.halt = sync.OnceFunc(func() {
		w.stopParts()
		stopStore()
		stopWatching()
		config.Agent.Close()
		w.must(config.Store.Close())
	})
	synctest.Wait()
}

func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// stop does what SIGTERM does.
func (w *world) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	w.Hub.Drain(ctx)
	w.dropClients()
	w.halt()
}

// kill stops the gateway so that nobody hears any more of it.
func (w *world) kill() {
	for _, c := range w.clients {
		c.set(dark)
	}
	agentWas, receiverWas := w.agent.setDown(true), w.receiver.setDown(true)
	w.dropClients()
	w.halt()
	w.agent.setDown(agentWas)
	w.receiver.setDown(receiverWas)
}

func (w *world) dropClients() {
	synctest.Wait()
	for _, c := range w.clients {
		c.drop()
	}
	w.clients = nil
}

func (w *world) restartAfter(d time.Duration) {
	synctest.Wait()
	w.stop()
	time.Sleep(d)
	w.start()
}

// crash restarts from the files as they are now, with nothing that an orderly stop would have written.
func (w *world) crash() {
	synctest.Wait()
	old, files := w.dir, w.files()
	w.dir = w.TempDir()
	for name, data := range files {
		w.must(os.WriteFile(filepath.Join(w.dir, name), data, 0o600))
	}
	w.kill()
	w.must(os.RemoveAll(old))
	w.start()
}

// files reads the data folder, leaving empty the file that only sets disk aside.
func (w *world) files() map[string][]byte {
	entries, err := os.ReadDir(w.dir)
	w.must(err)
	files := map[string][]byte{}
	for _, entry := range entries {
		if files[entry.Name()] = nil; !strings.HasSuffix(entry.Name(), "-reserve") {
			files[entry.Name()], err = os.ReadFile(filepath.Join(w.dir, entry.Name()))
			w.must(err)
		}
	}
	return files
}

// editStore runs SQL on the store of a gateway that it stops for that.
func (w *world) editStore(script string) {
	w.stop()
	db, err := sql.Open("sqlite", filepath.Join(w.dir, store.File))
	w.must(err)
	_, err = db.Exec(script)
	w.must(errors.Join(err, db.Close()))
	w.start()
}

// pass lets time go by, and everything come to rest.
func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// post may be called from any goroutine, as may equal and refused.
func (w *world) post(post schedule.Post, outcome string) schedule.Receipt {
	w.Helper()
	receipt, err := w.Messages.Post(w.Context(), room, post)
	if err != nil || receipt.Outcome != outcome {
		w.Errorf("post %.20q = %+v, %v; want %s", post.Text, receipt, err, outcome)
	}
	return receipt
}

// fillMailbox holds as many messages as the room may have.
func (w *world) fillMailbox() {
	together(maxHeld, func(int) { w.post(schedule.Post{Text: "filler"}, "held") })
}

func (w *world) add(request schedule.Request) *schedule.Schedule {
	w.Helper()
	made, err := w.Messages.Add(room, request, false)
	w.must(err)
	return made
}

// entries returns a conversation's turns and messages, as the store has them.
func (w *world) entries(conversation string) []store.Entry {
	synctest.Wait()
	entries, err := store.Read(w.Store, func(tx *store.Tx) []store.Entry {
		page, _ := tx.History(conversation, 0, 1<<20, 1<<30)
		return page
	})
	w.must(err)
	return entries
}

// metric reads a gauge or a counter by its name, less the prefix, and its label's value if it has one.
func (w *world) metric(name string, label ...string) (sum int) {
	w.Helper()
	synctest.Wait()
	families, err := w.Metrics.Registry.Gather()
	w.must(err)
	for _, family := range families {
		if family.GetName() != "ttygate_"+name {
			continue
		}
		for _, series := range family.GetMetric() {
			if len(label) == 0 || series.GetLabel()[0].GetValue() == label[0] {
				sum += int(series.GetGauge().GetValue() + series.GetCounter().GetValue())
			}
		}
		return sum
	}
	w.Fatalf("there is no metric %s", name)
	return 0
}

func (w *world) wantMetric(want int, name string, label ...string) {
	w.Helper()
	w.equal(fmt.Sprint(name, label), w.metric(name, label...), want)
}

func (w *world) logged(words string) bool {
	synctest.Wait()
	return slices.ContainsFunc(w.log.all(), func(line string) bool { return strings.Contains(line, words) })
}

// wantNothingLeft checks that once the clients have gone, no work and no memory outlasts a retry.
func (w *world) wantNothingLeft() {
	w.Helper()
	w.pass(11 * time.Second)
	w.dropClients()
	for _, gauge := range []string{"held_messages", "verbatim_backlog", "schedules", "store_bytes", "events_backlog", "running_turns", "buffer_bytes", "spool_bytes"} {
		w.wantMetric(0, gauge)
	}
	w.equal("conversations in memory", w.Hub.Active(func(bridge.Activity) bool { return true }), map[string]time.Time{})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if !reflect.DeepEqual(got, want) {
		w.Errorf("%s = %.600s, want %.600s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (w *world) refused(err error, status int, cause string) {
	w.Helper()
	if e, ok := errors.AsType[*limit.Refusal](err); !ok || e.Status != status || !strings.Contains(e.Message, cause) {
		w.Errorf("error = %#v, want %d with %q", err, status, cause)
	}
}

// together runs n calls at once.
func together(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

// A list is safe for concurrent use.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// take removes the first item, or returns the zero value.
func (l *list[T]) take() (first T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.items) > 0 {
		first, l.items = l.items[0], l.items[1:]
	}
	return first
}
