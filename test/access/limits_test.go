package access

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

// inputOfSize is a frame of exactly that many bytes, whose reply is "hi".
func inputOfSize(size int) string {
	const frame = `{"type":"input","text":"echo hi"}`
	return strings.Repeat(" ", size-len(frame)) + frame
}

// beginMessage sends the start of a text message, and returns the writer for the rest.
func beginMessage(t *testing.T, socket *harness.Socket, part string) io.WriteCloser {
	t.Helper()
	message := must(socket.WS.Writer(t.Context(), websocket.MessageText))
	if _, err := io.WriteString(message, part); err != nil {
		t.Fatal(err)
	}
	return message
}

func TestMaxMessage(t *testing.T) {
	t.Parallel()
	const limit = 256 << 10
	r := start(t, env{"TTY_MAX_MESSAGE": "256KiB"})
	socket := r.Open("stream=full")
	if got := socket.Hello.Get("limits.messageBytes"); got != float64(limit) {
		t.Errorf("hello gives the limit as %v", got)
	}
	for range 2 {
		socket.Send(inputOfSize(limit))
		if result := socket.Until("result", "error").Last(); result.Reply != "hi" {
			t.Fatalf("a message at the limit got %s", result)
		}
	}

	whole, fragmented := r.Open(""), r.Open("")
	// The writes may fail, as the refusal need not wait for their end.
	_ = whole.Conn.Send(t.Context(), inputOfSize(limit+1))
	rest := beginMessage(t, fragmented, strings.Repeat(" ", limit/2))
	_, _ = io.WriteString(rest, inputOfSize(limit/2+1))
	_ = rest.Close()
	for _, over := range []*harness.Socket{whole, fragmented} {
		_, err := over.Conn.Next(t.Context())
		if closed, ok := errors.AsType[*harness.Closed](err); !ok || closed.Code() != 1009 || !strings.Contains(err.Error(), "TTY_MAX_MESSAGE") {
			t.Errorf("a byte over the limit got %v, want 1009 naming the setting", err)
		}
	}
	converse(t, socket)
	harness.Eventually(t, "the spool to empty", func() bool { return r.Metric("ttygate_spool_bytes") == 0 })
}

func TestMaxSockets(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_MAX_SOCKETS": "2"})
	for range 3 { // no refusal may keep a place
		r.wantRefused("no credential", "", "", http.StatusUnauthorized)
		r.wantRefused("a bad query", r.Token, "stream=all", http.StatusBadRequest)
	}
	first, second := r.Open(""), r.watch("")
	if got := r.wantRefused("a third socket", r.Token, "", http.StatusServiceUnavailable); !strings.Contains(got.Text("error"), "TTY_MAX_SOCKETS") {
		t.Errorf("the refusal does not name the limit: %s", got)
	}
	r.wantRefused("no credential, at the limit", "", "", http.StatusUnauthorized)
	if got := r.Metric(`ttygate_refusals_total{limit="sockets"}`); got != 1 {
		t.Errorf("counted %v refusals, want 1", got)
	}
	converse(t, first)
	r.ticket(nil)

	first.Close()
	second.Drop()
	r.waitForSockets(0)
	converse(t, r.Open(""))
	converse(t, r.Open(""))
}

// connect opens a TCP connection to the main listener, and sends it some bytes.
func (r *rig) connect(secure bool, bytes string) net.Conn {
	r.t.Helper()
	dial := new(net.Dialer).DialContext
	if secure {
		dial = (&tls.Dialer{Config: r.TLS}).DialContext
	}
	conn, err := dial(r.t.Context(), "tcp", r.Addr)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, bytes) // the gateway may have shed it already
	return conn
}

func TestUnfinishedHandshakesAreClosed(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_MAX_SOCKETS": "1"})
	stalled := map[string]net.Conn{
		"a silent connection": r.connect(false, ""),
		"half a TLS hello":    r.connect(false, "\x16\x03\x01\x02\x00\x01"),
		"silence after TLS":   r.connect(true, ""),
		"unfinished headers":  r.connect(true, "GET /tty HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+r.Token+"\r\n"),
	}
	socket := r.Open("")
	converse(t, socket)
	deadline := time.Now().Add(harness.Patience)
	for what, conn := range stalled {
		check(conn.SetReadDeadline(deadline))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s was kept open", what)
		}
	}
	converse(t, socket) // the handshake's deadline is not a socket's
}

func TestUnfinishedMessagesDoNotCrowdOutGoodOnes(t *testing.T) {
	if harness.Race() {
		t.Skip("filling the spool takes the race detector too long")
	}
	const spool, part = 512 << 20, 32 << 20
	r := start(t, env{"TTY_TLS": "off"})
	filler := strings.Repeat(" ", part)
	for range spool / part {
		beginMessage(t, r.Open(""), filler)
	}
	harness.Eventually(t, "the spool to fill", func() bool { return r.Metric("ttygate_spool_bytes") > spool-1<<20 })

	socket := r.Open("")
	converse(t, socket)
	// An upload counts as stalled only after a pause, and until then the answer is to try again.
	harness.Eventually(t, "room for a large message", func() bool {
		socket.Send(inputOfSize(2 << 20))
		return socket.Until("result", "error").Last().Reply == "hi"
	})
	if used := r.Metric("ttygate_spool_bytes"); used > spool {
		t.Errorf("the spool holds %v bytes", used)
	}
}
