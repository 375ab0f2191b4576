package gateway

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// streaming is an agent whose every turn has deltas of these sizes.
func streaming(sizes ...int) demo.Options {
	return demo.Options{Script: func(turn *demo.Turn) bool {
		for _, size := range sizes {
			turn.Frame(map[string]string{"kind": "append", "delta": strings.Repeat("x", size)})
		}
		turn.Finish("done")
		return true
	}}
}

var input = frame(fin|text, `{"type":"input","text":"go"}`)

// hideSocket takes the one socket out of the real heartbeat's sight, so that a test can play minutes of beats at once.
func (g *testGateway) hideSocket(t *testing.T) *socket {
	s := g.onlySocket(t)
	g.sockets.mu.Lock()
	defer g.sockets.mu.Unlock()
	delete(g.sockets.open, s)
	return s
}

// The kernel and the test's own buffers stand for a proxy's: the gateway has written all of it long before it is read.
func TestAReaderIsNotSilentHoweverFarBehind(t *testing.T) {
	sizes := []int{200_000}
	for range 400 {
		sizes = append(sizes, 1000)
	}
	g := startGateway(t, streaming(append(sizes, writeBytes-100, writeBytes, 70_000, 500_000, 1)...), auth.Config{})
	client := g.dialRaw(t, "stream=full", bearer, input)
	s := g.hideSocket(t)
	type received struct {
		op      byte
		payload string
	}
	var backlog []received
	for last := (received{}); !strings.Contains(last.payload, `"result"`); backlog = append(backlog, last) {
		last.op, last.payload = client.next()
	}

	read := 0
	for _, next := range backlog {
		for read += len(next.payload); read >= slowestReader; read -= slowestReader {
			s.beat(time.Now())
		}
		if next.op == ping {
			client.send(frame(fin|pong, next.payload), frame(fin|ping, "handled?"))
			if client.until(pong, "handled?"); s.isClosing() {
				t.Fatal("closed while it was reading")
			}
		}
	}
	beats := 0
	for ; !s.isClosing(); beats++ {
		s.beat(time.Now())
	}
	if beats > silentAfter+1 || client.closeCode() != 1001 {
		t.Errorf("once it had stopped, it lasted %d s", beats)
	}
}

func TestALargeFrameEarnsTimeOnlyForAClientThatHasReachedIt(t *testing.T) {
	g := startGateway(t, streaming(1<<20), auth.Config{})
	client := g.dialRaw(t, "stream=full", bearer, input)
	s := g.hideSocket(t)
	if size := client.until(ping, ""); len(size) != sizePing || binary.BigEndian.Uint32([]byte(size)) < 1<<20 {
		t.Fatalf("the first ping is %q", size)
	}
	for range silentAfter + 1 {
		s.beat(time.Now())
	}
	if !s.isClosing() {
		t.Error("a dead client outlived its minute")
	}
}

func (g *testGateway) wantNothingCharged(t *testing.T) {
	t.Helper()
	g.client.CloseIdleConnections()
	harness.Eventually(t, "nothing is charged", func() bool {
		b := g.budget
		return b.connections.Used()|b.memory.Used()|b.queues.Used()|b.writers.Used()|b.largeReads.Used()|g.config.Buffer.Used() == 0
	})
}

func TestEverythingArrivesWhenNothingMayBeQueued(t *testing.T) {
	g := startGateway(t, streaming(5, 20_000, 1, 70_000), auth.Config{})
	const others = math.MaxInt64 / 16 * 15
	g.budget.queues.Add("", others)
	socket := g.open(t, "stream=full&conversation_id=a")
	if got := len(socket.Turn("go").Of("delta").Text()); got != 90_006 {
		t.Errorf("the socket got %d bytes", got)
	}
	history := harness.Request(t, g.client, http.MethodGet, "https://"+g.main+"/v1/conversations/a/history?frames=true", token, nil)
	if got := strings.Count(string(history.Body), "x"); got < 90_006 {
		t.Errorf("history has %d bytes", got)
	}
	socket.Close()
	g.budget.queues.Give("", others)
	g.wantNothingCharged(t)
}

func TestAClosedSocketKeepsItsQueueOnlyForAWhile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says what is queued")
	}
	g := startGateway(t, streaming(1<<20, 1<<20, 1<<20, 1<<20, 1<<20), auth.Config{})
	client := g.dialRaw(t, "stream=full", bearer, nil)
	// Left to itself, the client's kernel may grow its buffer and take the rest after the close.
	if err := client.Conn.(*tls.Conn).NetConn().(*net.TCPConn).SetReadBuffer(16 << 10); err != nil {
		t.Fatal(err)
	}
	client.send(input)
	w := g.onlySocket(t).wire
	harness.Eventually(t, "the socket has stalled", func() bool { return w.isStalled() && g.config.Hub.Idle(t.Context()) == nil && w.isStalled() })
	if w.Close(); w.Queued() > 256<<10 || g.budget.queues.Used() == 0 || g.budget.connections.Used() != 1 {
		t.Errorf("the kernel has %d bytes, and %d are paid for", w.Queued(), g.budget.queues.Used())
	}
	w.mu.Lock()
	w.closeBy -= stallTimeout - 1
	w.mu.Unlock()
	g.wantNothingCharged(t)
	if _, err := io.Copy(io.Discard, client.in); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %v", err)
	}
}

func (w *wire) isStalled() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.waiting > 0
}

func TestUnfinishedHandshakesAreClosed(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	server, tcp := g.newServer(g.mainRoutes()), must(Listen(t.Context(), "127.0.0.1:0"))
	server.ReadHeaderTimeout /= 20
	var serving sync.WaitGroup
	defer serving.Wait()
	defer server.Close()
	serving.Go(func() { _ = server.Serve(newListener(tcp, g.config.TLS, g.budget, g.budget.fitsHandshake)) })
	g.main = tcp.Addr().String()

	socket := g.open(t, "")
	stalled := map[string]net.Conn{}
	for sent, secure := range map[string]bool{"": false, "\x16\x03\x01\x02\x00\x01": false, "G": true, "GET /tty HTTP/1.1\r\n" + bearer: true} {
		stalled[sent] = must(net.Dial("tcp", g.main))
		defer stalled[sent].Close()
		out := stalled[sent]
		if secure {
			trust := g.trust.Clone()
			trust.ServerName = "127.0.0.1"
			out = tls.Client(out, trust)
		}
		_, _ = io.WriteString(out, sent) // on a busy machine it may be closed already
	}
	for sent, conn := range stalled {
		_ = conn.SetReadDeadline(time.Now().Add(harness.Patience))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a connection that sent %q was kept open", sent)
		}
	}
	if got := socket.Turn("echo hi").Last(); got.Reply != "hi" { // the handshake's deadline is not a socket's
		t.Errorf("afterwards: %s", got)
	}
}
