package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// image is the base64 of the largest image that the protocol allows.
var image = sync.OnceValue(func() string { return strings.Repeat("iVBORw0KGgo+Zm9/", 8<<20/16) })

// An agent plays scripts: as NDJSON to the bridges, and as tty frames to the proxies, which translate nothing.
type agent struct {
	*httptest.Server
	scripts sync.Map     // name → *script
	events  atomic.Int64 // webhooks that it has taken
}

type connKey struct{}

func startAgent(jwks string) *agent {
	mux := http.NewServeMux()
	a := &agent{Server: httptest.NewUnstartedServer(mux)}
	mux.HandleFunc("POST /gui/v1/turns", a.serveTurn)
	mux.HandleFunc("GET /tty", a.serveSocket)
	mux.HandleFunc("POST /events", func(http.ResponseWriter, *http.Request) { a.events.Add(1) })
	for route, answer := range map[string]string{
		"GET /gui/v1/info":                         `{"schema":1,"pid":1,"model":"bench:script","capabilities":{"attachments":true,"historyAppend":true}}`,
		"POST /gui/v1/conversations/{id}/verbatim": `{"recorded":true}`,
		"POST /gui/v1/conversations/{id}/cancel":   `{}`,
		"GET /jwks":                                jwks,
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, answer)
		})
	}
	a.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	a.Start()
	return a
}

// learn names a script, and plays it for that name until ctx ends.
func (a *agent) learn(ctx context.Context, s *script) *script { return a.learnAs(ctx, s, rand.Text()) }

func (a *agent) learnAs(ctx context.Context, s *script, name string) *script {
	s.name = name
	a.scripts.Store(name, s)
	context.AfterFunc(ctx, func() { a.scripts.Delete(name) })
	return s
}

// find returns the script that a request asks for, if the request came whole.
func (a *agent) find(body io.Reader) (*script, error) {
	var request struct {
		Text        string `json:"text"`
		Attachments []struct {
			Data string `json:"data"`
		} `json:"attachments"`
	}
	if err := json.UnmarshalRead(body, &request); err != nil {
		return nil, err
	}
	found, ok := a.scripts.Load(request.Text)
	if !ok {
		return nil, fmt.Errorf("no script is named %q", request.Text)
	}
	s, intact := found.(*script), 0
	for _, attachment := range request.Attachments {
		if attachment.Data == image() {
			intact++
		}
	}
	if intact != s.images {
		return nil, fmt.Errorf("%d of %d images arrived intact", intact, s.images)
	}
	return s, nil
}

func (a *agent) serveTurn(w http.ResponseWriter, r *http.Request) {
	s, err := a.find(r.Body)
	if err != nil {
		fmt.Fprintf(w, `{"kind":"error","message":%s}`+"\n", quote(err.Error()))
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Keep-Alive", "timeout=5")
	_ = http.NewResponseController(w).Flush()
	// net/http would merge the tokens into larger chunks, or spend a system call on each.
	// So they go straight to the connection, between its headers and its last chunk.
	s.play(r.Context().Value(connKey{}).(net.Conn), func(w write) []byte { return w.chunks })
}

func (a *agent) serveSocket(w http.ResponseWriter, r *http.Request) {
	conn, _, _, err := ws.UpgradeHTTP(r, w)
	if conn != nil {
		defer conn.Close()
	}
	if err != nil {
		return
	}
	_, _ = conn.Write(serverFrame(`{"type":"hello","handle":"bot","name":"bot","conversation_id":` + quote(r.FormValue("conversation_id")) + `}`))
	for {
		input, err := wsutil.ReadClientText(conn)
		if err != nil {
			return
		}
		s, err := a.find(bytes.NewReader(input))
		if err != nil {
			return
		}
		_, _ = conn.Write(serverFrame(`{"type":"step","n":1}`))
		s.play(conn, func(w write) []byte { return w.frames })
	}
}

// play keeps to the clock, so a slow reader does not slow the pace.
func (s *script) play(conn net.Conn, encoding func(write) []byte) {
	start := time.Now()
	for i, w := range s.writes {
		time.Sleep(time.Until(start.Add(time.Duration(i) * s.pace)))
		if _, err := conn.Write(encoding(w)); err != nil {
			return
		}
	}
}
