package sharing

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

// A distant connection takes a round trip over each of its answers to the gateway.
type distant struct {
	net.Conn
	test      context.Context
	answering atomic.Bool
}

func (d *distant) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	d.answering.Store(true)
	return n, err
}

func (d *distant) Write(p []byte) (int, error) {
	if d.answering.Swap(false) && d.test.Err() == nil {
		time.Sleep(400 * time.Millisecond)
	}
	return d.Conn.Write(p)
}

func TestADistantCrowdGetsInAtTheFirstTry(t *testing.T) {
	t.Parallel()
	r := start(t, box{memory: size(56, 384) << 20}, nil) // either has room for fewer handshakes than that
	clients, old := size(400, 4000), r.TLS.Clone()
	old.MaxVersion = tls.VersionTLS12
	r.narrow = &http.Client{Transport: &http.Transport{TLSClientConfig: old, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &distant{Conn: conn, test: t.Context()}, err
	}}}
	began := time.Now()
	r.each(clients, clients, func(ctx context.Context, _ int) error {
		_, err := r.stalled(ctx, r.Token, "")
		return err
	})
	t.Logf("%d clients were in after %v", clients, time.Since(began))
}

func TestKeptAliveClientsKeepTheirConnections(t *testing.T) {
	t.Parallel()
	r := start(t, box{memory: size(128, 384) << 20}, env{"TTY_TLS": "off", "TTY_MAX_SOCKETS": "10"})
	clients := make([]net.Conn, 700) // more than may be pending
	for round := range 2 {
		r.each(len(clients), 16, func(ctx context.Context, i int) error {
			if round == 0 {
				clients[i] = must(r.connect(ctx, false, ""))
			}
			fmt.Fprint(clients[i], head("GET /v1/usage", r.Token, 0))
			answer, err := http.ReadResponse(bufio.NewReader(clients[i]), nil)
			if err == nil && (answer.StatusCode != http.StatusOK || answer.Close) {
				return fmt.Errorf("%s, closing: %v", answer.Status, answer.Close)
			} else if err == nil {
				_, err = io.Copy(io.Discard, answer.Body)
			}
			return err
		})
	}
}

func wantOK(got harness.Response, err error) error {
	if err == nil && got.Status != http.StatusOK {
		err = errors.New(got.String())
	}
	return err
}

// post sends messages all at once, each on a connection of its own.
func (r *rig) post(messages, bytes int) {
	r.t.Helper()
	body := []byte(`{"text":"` + strings.Repeat("x", bytes) + `"}`)
	r.each(messages, messages, func(ctx context.Context, i int) error {
		return wantOK(harness.Do(ctx, r.Client, http.MethodPost, r.URL(harness.ConversationPath(fmt.Sprint("post", i), "messages")), r.Token, body))
	})
}

func TestWithFewFilesEverythingIsServedOrRefusedAtOnce(t *testing.T) {
	t.Parallel()
	files := size(400, 1024)
	r := start(t, box{files: files}, env{"TTY_MAX_BUFFER": "1MiB"})
	first := r.Open("")
	var opened, refused atomic.Int32
	r.each(files, 64, func(ctx context.Context, _ int) error {
		conn, err := r.open(ctx, r.Token, "")
		if refusal, ok := errors.AsType[*harness.Refusal](err); ok && strings.Contains(refusal.Text("error"), "TTY_MAX_SOCKETS") {
			refused.Add(1)
			return nil
		} else if err == nil && int(opened.Add(1)) < r.limit("turns") {
			err = conn.Send(ctx, harness.Input("wait"))
		}
		return err
	})
	if int(opened.Load())+1 != r.limit("sockets") || refused.Load() == 0 {
		t.Errorf("%d sockets opened, and %d were refused", opened.Load(), refused.Load())
	}
	r.each(r.limit("downloads"), 16, func(ctx context.Context, _ int) error {
		_, err := r.connect(ctx, true, head("GET /v1/conversations/a/files/silent", r.Token, 0))
		return err
	})
	r.post(size(150, 1000), 40_000) // these wait their turn
	first.Send(withImage())
	if got := first.Until("result", "error").Last(); got.Status != "ok" || strings.Contains(r.Logs(), "too many open files") {
		t.Errorf("the last turn that fits: %s", got)
	}
}
