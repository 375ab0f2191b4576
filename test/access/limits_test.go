package access

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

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
