package harness_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

// The harness is tested on a stand-in, this same program run with an argument,
// so that a fault in the gateway is not mistaken for one here.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "serve":
		serve()
		os.Exit(3)
	case "refuse":
		fmt.Fprintln(os.Stderr, "bad settings")
		os.Exit(2)
	}
	harness.Main(m)
}

func standIn(command string) harness.Config {
	self, err := os.Executable()
	check(err)
	return harness.Config{Binary: self, Args: []string{command}}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func serve() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	mux := http.NewServeMux()
	mux.HandleFunc("/tty", echo)
	mux.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "# HELP turns 9\nturns{status=\"ok\"} 2\nturns{status=\"not ok\"} 3\nturns_more 7\n")
	})
	mux.HandleFunc("/env", func(w http.ResponseWriter, r *http.Request) {
		check(json.NewEncoder(w).Encode(harness.Object{"path": os.Getenv("PATH"), "auth": r.Header["Authorization"]}))
	})
	listen := func(setting string) *httptest.Server {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", os.Getenv(setting))
		check(err)
		return &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux, ReadHeaderTimeout: harness.Patience}}
	}
	main, admin := listen("TTY_LISTEN"), listen("TTY_ADMIN_LISTEN")
	main.StartTLS()
	admin.Start()
	dir := os.Getenv("TTY_DATA_DIR")
	check(os.MkdirAll(dir, 0o700))
	check(os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: main.Certificate().Raw}), 0o600))
	fmt.Fprintf(os.Stderr, `{"listen":"%s","admin":"%s","message":"listening"}`+"\n", main.Listener.Addr(), admin.Listener.Addr())
	<-ctx.Done()
}

// echo greets a socket with its query, and sends back every message but "bye".
func echo(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+harness.Token && r.Header.Get("Sec-WebSocket-Protocol") != "bearer."+harness.Token {
		http.Error(w, `{"error":"who?"}`, http.StatusUnauthorized)
		return
	}
	ws, err := websocket.Accept(w, r, nil)
	check(err)
	message := fmt.Appendf(nil, `{"type":"hello","text":%q}`, r.URL.RawQuery)
	for err == nil && string(message) != "bye" && ws.Write(r.Context(), websocket.MessageText, message) == nil {
		_, message, err = ws.Read(r.Context())
	}
	_ = ws.Close(4401, "")
}

func TestProcessLifecycle(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, standIn("serve"))
	if got := g.Do(http.MethodGet, "/env", nil); got.Get("path") != "" || got.Text("auth.0") != "Bearer "+harness.Token {
		t.Errorf("want the token and no PATH, got %s", got)
	}
	if one, all := g.Metric(`turns{status="ok"}`), g.Metric("turns"); one != 2 || all != 5 {
		t.Errorf("metrics = %v and %v, want 2 and 5", one, all)
	}
	if _, err := g.Process.Metric(t.Context(), "turn"); err == nil {
		t.Error("read a missing series")
	}

	socket := g.Open("")
	g.Restart()
	if code := socket.CloseCode(); code != 1006 {
		t.Errorf("close code after a kill = %d", code)
	}
	if runs := g.LogLines("listening"); len(runs) != 2 || runs[1]["listen"] != runs[0]["listen"] {
		t.Errorf("want two runs on one address, got %v", runs)
	}
	if code := g.Stop(); code != 3 {
		t.Errorf("exit code = %d, want 3", code)
	}
	g.Close()
	if _, err := os.Stat(g.DataDir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the data folder is left: %v", err)
	}
}

func TestFailedStartShowsTheLogs(t *testing.T) {
	t.Parallel()
	_, err := harness.Launch(t.Context(), standIn("refuse"))
	if err == nil || !strings.Contains(err.Error(), "exit status 2") || !strings.Contains(err.Error(), "bad settings") {
		t.Errorf("err = %v", err)
	}
}

func TestSocketOnAnyURL(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(echo))
	t.Cleanup(server.Close)
	if got := harness.Refused(t, harness.Target{URL: server.URL}); got.Status != http.StatusUnauthorized || got.Text("error") != "who?" {
		t.Errorf("refusal = %s", got)
	}

	socket := harness.Open(t, harness.Target{URL: server.URL, Query: "a=b", Credential: harness.Token, Subprotocol: true})
	over, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := socket.Conn.Next(over); !errors.Is(err, context.Canceled) {
		t.Errorf("an abandoned wait gave %v", err)
	}
	socket.Send(harness.Input("one"))
	socket.Send(`{"type":"result","parts":[{"size":2}]}`)
	frames := socket.Until("result")
	if socket.Hello.Text != "a=b" || frames.Types() != "input result" || frames.Of("input").Text() != "one" || frames.Last().Get("parts.0.size") != 2.0 {
		t.Errorf("got %s, then %s", socket.Hello, frames)
	}
	for _, bad := range []string{"{", "{\"text\":\"\xff\"}"} {
		socket.Send(bad)
		if _, err := socket.Conn.Next(t.Context()); err == nil {
			t.Errorf("%q passed as a frame", bad)
		}
	}
	socket.Send("bye")
	if code := socket.CloseCode(); code != 4401 {
		t.Errorf("close code = %d", code)
	}
}

// verdict is a test that only notes how it was ended.
type verdict struct {
	testing.TB
	ended chan string
}

func (v verdict) Skipf(string, ...any)  { v.ended <- "skip"; runtime.Goexit() }
func (v verdict) Fatalf(string, ...any) { v.ended <- "fail"; runtime.Goexit() }

func TestNeed(t *testing.T) {
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		v := verdict{t, make(chan string, 1)}
		go func() { v.ended <- "found " + harness.Need(v, "no-such-program") }()
		if got := <-v.ended; got != want {
			t.Errorf("CI=%q: %s, want %s", ci, got, want)
		}
	}
}
