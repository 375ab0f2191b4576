package sharing

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

var full = flag.Bool("full", false, "run each load at full size, in the chart's memory limit")

type (
	env    = map[string]string
	object = harness.Object
)

func TestMain(m *testing.M) {
	check(flag.Set("test.parallel", "4")) // many wait seconds for a stalled client to be given up
	harness.Main(m)
}

// check and must are for set-up that has no reason to fail.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// size picks a load's size.
func size(small, large int) int {
	if *full {
		return large
	}
	return small
}

// A box is what a gateway may use. A zero is no limit.
type box struct{ memory, files int }

// A rig is a gateway in a box, and a scripted agent. Besides its usual script, that one holds the turn "wait"
// and the file "silent" for ever, and answers "flood N" with N lines of 256 KiB. After "recite N" they are its reply too.
type rig struct {
	*harness.Gateway
	t      *testing.T
	narrow *http.Client // its connections take little that it does not read, so that this machine's memory is not what runs out
}

var longLine = `{"kind":"append","delta":"` + strings.Repeat("x", 256<<10-100) + "\"}\n"

func start(t *testing.T, b box, settings env) *rig {
	t.Helper()
	return startWith(t, b, settings, demo.Options{
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.URL.Path, "/silent") {
					<-r.Context().Done()
				} else {
					next.ServeHTTP(w, r)
				}
			})
		},
		Script: func(turn *demo.Turn) bool {
			var verb string
			var lines int
			if turn.Text == "wait" {
				<-turn.Context().Done()
			} else if _, err := fmt.Sscan(turn.Text, &verb, &lines); err != nil {
				return false
			}
			for range lines {
				turn.Raw(longLine)
			}
			turn.Finish(map[string]string{"flood": "done", "recite": ""}[verb])
			return true
		},
	})
}

// startWith also checks, when the test ends, that the gateway is alive and has stayed in its box.
func startWith(t *testing.T, b box, settings env, agent demo.Options) *rig {
	t.Helper()
	config := harness.Config{AgentURL: harness.StartAgent(t, agent).URL(), Binary: "/bin/sh", Env: env{}}
	maps.Copy(config.Env, settings)
	script := ""
	if b.files > 0 {
		script = fmt.Sprintf("ulimit -n %d && ", b.files)
	}
	var group *cgroup
	if b.memory > 0 && !harness.Race() { // the detector multiplies memory
		group = newCgroup(t, b.memory)
	}
	if group != nil {
		script += fmt.Sprintf("echo $$ > %q/cgroup.procs && ", group.path)
	} else if b.memory > 0 {
		config.Env["TTY_MAX_MEMORY"] = fmt.Sprint(b.memory)
	}
	config.Args = []string{"-c", script + `exec "$0"`, must(harness.Binary())}
	r := &rig{t: t, Gateway: harness.Start(t, config)}
	r.TLS.DynamicRecordSizingDisabled = true
	r.narrow = &http.Client{Transport: &http.Transport{TLSClientConfig: r.TLS, DialContext: (&net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { check(syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 8<<10)) })
	}}).DialContext}}
	if b.memory > 0 && !harness.Race() {
		r.watchMemory(group, b.memory)
	}
	r.repeat(func(ctx context.Context) {
		probe := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: probeTimeout}
		if got, err := harness.Do(ctx, probe, http.MethodGet, r.AdminURL("/healthz"), "", nil); ctx.Err() == nil && got.Status != http.StatusOK {
			t.Errorf("/healthz: %s, %v", got, err)
		}
	})
	return r
}

// limit is one of those that the gateway logged as it started.
func (r *rig) limit(name string) int { return int(r.LogLines("limits")[0][name].(float64)) }

func (r *rig) ticket(request object) string {
	r.t.Helper()
	got := r.Do(http.MethodPost, "/v1/tickets", request)
	if got.Status != http.StatusCreated {
		r.t.Fatalf("making a ticket: %s", got)
	}
	return got.Text("ticket")
}

func (r *rig) as(credential, query string) harness.Target {
	target := r.Target(query)
	target.Credential = credential
	return target
}

// each does n things, so many at a time. An error fails the test.
func (r *rig) each(n, atOnce int, do func(ctx context.Context, i int) error) {
	r.t.Helper()
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(r.t.Context(), 3*harness.Patience)
			defer cancel()
			return do(ctx, i)
		})
	}
	if err := group.Wait(); err != nil {
		r.t.Fatal(err)
	}
}

// stalled opens a socket that reads nothing, for as long as the test.
func (r *rig) stalled(ctx context.Context, credential, query string) (*websocket.Conn, error) {
	target := r.as(credential, query)
	target.Client = r.narrow
	ws, err := harness.DialRaw(ctx, target)
	if err == nil {
		r.t.Cleanup(func() { _ = ws.CloseNow() })
	}
	return ws, err
}

// open opens one that reads.
func (r *rig) open(ctx context.Context, credential, query string) (*harness.Conn, error) {
	conn, err := harness.Dial(ctx, r.as(credential, query))
	if err == nil {
		r.t.Cleanup(conn.Drop)
	}
	return conn, err
}

// connect opens a connection to the main listener, for as long as the test, and sends it some bytes.
func (r *rig) connect(ctx context.Context, secure bool, bytes string) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if secure {
		dial = (&tls.Dialer{Config: r.TLS}).DialContext
	}
	conn, err := dial(ctx, "tcp", r.Addr)
	if err == nil {
		r.t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, bytes) // the gateway may have refused it already
	}
	return conn, err
}

// head is the head of a request.
func head(request, credential string, length int) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", request, credential, length)
}

func noise(bytes int) []byte {
	data := make([]byte, bytes)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

var withImage = sync.OnceValue(func() string {
	return `{"type":"input","text":"echo hi","images":[{"mediaType":"image/png","data":"` + base64.StdEncoding.EncodeToString(noise(40<<10)) + `"}]}`
})

// A user is the quiet one.
type user struct {
	*rig
	ticket string
	socket *harness.Socket
}

func (r *rig) quietUser() user {
	u := user{rig: r, ticket: r.ticket(object{"subject": "quiet", "conversation_id": "quiet"})}
	u.socket = harness.Open(r.t, r.as(u.ticket, ""))
	return u
}

// noticesNothing uses the old socket, a new one and new connections for all that a user does.
func (u user) noticesNothing() {
	u.t.Helper()
	fresh := harness.Open(u.t, u.as(u.ticket, "stream=full"))
	defer fresh.Close()
	file, _ := fresh.Turn("file").Last().Get("parts.0.reference.id").(string)
	for _, input := range []any{harness.Input("echo hi"), withImage()} {
		u.socket.Send(input)
		if got := u.socket.Until("result", "error").Last(); got.Status != "ok" {
			u.t.Errorf("the quiet user's turn: %s", got)
		}
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: u.TLS, DisableKeepAlives: true}}
	for _, call := range [][3]string{{"GET", "history"}, {"GET", "files/" + file}, {"POST", "turns", withImage()}} {
		if got := harness.Request(u.t, client, call[0], u.URL(harness.ConversationPath("quiet", call[1])), u.ticket, call[2]); got.Status != http.StatusOK {
			u.t.Errorf("the quiet user's %s %s: %.200s", call[0], call[1], got)
		}
	}
}
