package schedule

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const room = "room" // the conversation of most tests

// A world is a service on a fake clock, with scripted sockets, agent and fallback.
type world struct {
	*Service
	*testing.T
	config Config
	server string
	stop   func()

	mu       sync.Mutex
	socket   socketState
	received []Message
	batches  []int // the bytes of text in each delivery
	prompts  []string
	turn     func(ctx context.Context, starting func() error) (string, error)

	down           bool
	verbatimStatus []int // the next answers; then 200
	history        []string
	keys           map[string]bool
	fallbackStatus []int
	forwardedPosts []map[string]string
	jobs           []*fakeJob
}

type socketState int

const (
	absent socketState = iota
	dead
	live
)

// inWorld runs a test that starts at 2000-01-01T00:00:00Z. The HTTP server is outside
// the bubble and keeps no connection, so the clock stands still only during a request.
func inWorld(t *testing.T, test func(w *world)) {
	t.Parallel()
	w := &world{keys: map[string]bool{}}
	server := httptest.NewServer(w.routes())
	server.Config.SetKeepAlivesEnabled(false)
	defer server.Close()
	synctest.Test(t, func(t *testing.T) {
		base, _ := url.Parse(server.URL)
		w.T, w.server = t, server.URL
		w.config = Config{DataDir: t.TempDir(), Handle: "bot", Agent: operator.New(operator.Config{URL: base, Metrics: metrics.New("")})}
		w.setAgent(true)
		w.start()
		defer func() { w.stop() }()
		test(w)
	})
}

func (w *world) start() {
	w.config.Metrics = metrics.New("")
	s, err := Open(w.config)
	w.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	go s.Run(ctx, w)
	w.Service = s
	w.stop = sync.OnceFunc(func() {
		synctest.Wait() // a dial that is cut off leaves an idle connection, which would stop the clock
		cancel()
		<-s.stopped
		w.must(s.Close())
	})
	synctest.Wait()
}

func (w *world) restartAfter(d time.Duration) {
	w.stop()
	time.Sleep(d)
	w.start()
}

// crash restarts from the file as it is now, with nothing that an orderly stop would have written.
func (w *world) crash() {
	synctest.Wait()
	file, err := os.ReadFile(filepath.Join(w.config.DataDir, storeFile))
	w.must(err)
	w.stop()
	w.must(os.WriteFile(filepath.Join(w.config.DataDir, storeFile), file, 0o600))
	w.start()
}

func (w *world) withFallback(statuses ...int) {
	w.with(func() { w.fallbackStatus = statuses })
	w.config.FallbackURL = w.server + "/hook/secret"
	w.restartAfter(0)
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// setAgent starts or stops the agent, and lets the client probe it once.
func (w *world) setAgent(up bool) {
	w.with(func() { w.down = !up })
	ctx, cancel := context.WithTimeout(context.Background(), time.Nanosecond)
	defer cancel()
	w.config.Agent.Watch(ctx)
}

func (w *world) setSocket(state socketState) {
	w.with(func() { w.socket = state })
	if state != absent {
		w.Attached(room)
	}
	synctest.Wait()
}

func (w *world) Deliver(ctx context.Context, _ string, messages []Message) (int, bool) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		w.mu.Lock()
		state := w.socket
		if state == live {
			size := 0
			for _, m := range messages {
				size += len(m.Text)
			}
			w.received, w.batches = append(w.received, messages...), append(w.batches, size)
		}
		w.mu.Unlock()
		if state != dead || !sleep(ctx, time.Second) {
			return min(int(state), 1), state == live
		}
	}
}

func (w *world) Prompt(ctx context.Context, _, prompt string, starting func() error) (string, error) {
	w.mu.Lock()
	turn := w.turn
	w.mu.Unlock()
	return turn(ctx, func() error {
		err := starting()
		if err == nil {
			w.with(func() { w.prompts = append(w.prompts, prompt) })
		}
		return err
	})
}

// setTurn makes every prompt take some time and then end in a reply or a failure.
func (w *world) setTurn(takes time.Duration, reply string, failure error) {
	w.with(func() {
		w.turn = func(ctx context.Context, starting func() error) (string, error) {
			if err := starting(); err != nil {
				return "", err
			}
			if !sleep(ctx, takes) {
				return "", ctx.Err()
			}
			return reply, failure
		}
	})
}

func (w *world) routes() http.Handler {
	next := func(statuses *[]int) int {
		if len(*statuses) == 0 {
			return http.StatusOK
		}
		status := (*statuses)[0]
		*statuses = (*statuses)[1:]
		return status
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/info", func(rw http.ResponseWriter, _ *http.Request) {
		_, _ = rw.Write([]byte(`{"schema":1,"capabilities":{"cron":` + strconv.FormatBool(len(w.jobs) > 0) + `}}`))
	})
	mux.HandleFunc("POST /v1/conversations/{id}/verbatim", func(rw http.ResponseWriter, r *http.Request) {
		var body struct{ Text, IdempotencyKey string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		status := next(&w.verbatimStatus)
		if status == http.StatusOK && !w.keys[body.IdempotencyKey] {
			w.keys[body.IdempotencyKey], w.history = true, append(w.history, body.Text)
		}
		rw.WriteHeader(status)
	})
	mux.HandleFunc("/hook/secret", func(rw http.ResponseWriter, r *http.Request) {
		var body map[string]string
		_ = json.NewDecoder(r.Body).Decode(&body)
		status := next(&w.fallbackStatus)
		if status == http.StatusOK {
			w.forwardedPosts = append(w.forwardedPosts, body)
		}
		rw.Header().Set("Location", r.URL.Path)
		rw.WriteHeader(status)
	})
	w.cronRoutes(mux)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.with(func() {
			if w.down && strings.HasPrefix(r.URL.Path, "/v1/") {
				panic(http.ErrAbortHandler)
			}
			mux.ServeHTTP(rw, r)
		})
	})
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
	if e, ok := errors.AsType[*Error](err); !ok || e.Status != status || !strings.Contains(e.Message, cause) {
		w.Errorf("error = %#v, want %d with %q", err, status, cause)
	}
}

func (w *world) post(post Post, outcome string) Receipt {
	w.Helper()
	receipt, err := w.Post(w.Context(), room, post)
	if err != nil || receipt.Outcome != outcome {
		w.Errorf("post %.20q = %+v, %v; want %s", post.Text, receipt, err, outcome)
	}
	return receipt
}

func (w *world) add(request Request) Schedule {
	w.Helper()
	made, err := w.Add(room, request)
	w.must(err)
	return made
}

// snapshot reads something that the fakes have noted, once the service is at rest.
func snapshot[T any](w *world, list *[]T) (copied []T) {
	synctest.Wait()
	w.with(func() { copied = slices.Clone(*list) })
	return copied
}

func (w *world) receivedTexts() (texts []string) {
	for _, m := range snapshot(w, &w.received) {
		texts = append(texts, m.Text)
	}
	return texts
}

func (w *world) wantReceived(texts ...string) {
	w.Helper()
	w.equal("received", w.receivedTexts(), texts)
}

func (w *world) wantHistory(texts ...string) {
	w.Helper()
	w.equal("history", snapshot(w, &w.history), texts)
}

func (w *world) wantMetric(metric prometheus.Collector, want int) {
	w.Helper()
	synctest.Wait()
	w.equal("metric", int(testutil.ToFloat64(metric)), want)
}

// wantNothingLeft checks that finished work leaves nothing in memory or in the store.
func (w *world) wantNothingLeft() {
	w.Helper()
	w.pass(maxRetry + time.Second)
	s := w.Service
	left := map[string]int{}
	s.mu.Lock()
	left["memory"] = len(s.held.seqs) + len(s.unrecorded.seqs) + len(s.arrivals) + len(s.recorded) + len(s.posting)
	s.mu.Unlock()
	for _, ls := range []*lanes{s.deliveries, s.forwards, s.records, s.prompts} {
		ls.mu.Lock()
		left["lanes"] += len(ls.active) + len(ls.ready)
		ls.mu.Unlock()
	}
	w.must(s.store.view(func(tx *txn) error {
		for _, bucket := range [][]byte{envelopeBucket, textBucket, scheduleBucket, dueBucket, recurringBucket} {
			left["store"] += count(tx, bucket, nil)
		}
		return nil
	}))
	w.equal("left", left, map[string]int{"memory": 0, "lanes": 0, "store": 0})
	for _, gauge := range []prometheus.Gauge{w.config.Metrics.HeldMessages, w.config.Metrics.VerbatimBacklog, w.config.Metrics.Schedules} {
		w.wantMetric(gauge, 0)
	}
}

// together runs n calls at once, which lets them share syncs.
func together(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

func (w *world) fillMailbox() {
	together(maxHeld, func(i int) {
		if err := w.HoldReply(room, strconv.Itoa(i), "filler"); err != nil {
			w.Error(err)
		}
	})
}

// tune changes the store between commits.
func (w *world) tune(change func(*store)) {
	w.store.committing <- struct{}{}
	change(w.store)
	<-w.store.committing
}

func (w *world) commits() (n int) {
	w.must(w.store.view(func(tx *txn) error {
		n = tx.ID()
		return nil
	}))
	return n
}
