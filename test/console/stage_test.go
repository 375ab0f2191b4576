package console

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/gateway/console"
	"github.com/ttygate/ttygate/test/harness"
)

// stageTicket reads as a ticket for conversation "c".
var stageTicket = "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"conversation_id":"c"}`)) + ".x"

// A stage serves the console, and lets a test play the gateway frame by frame: for what depends on an exact order of events.
type stage struct {
	t        *testing.T
	url      string
	greeting object // added to each hello
	sockets  chan *websocket.Conn
	socket   *websocket.Conn
	seq      int
}

func newStage(t *testing.T, greeting object) *stage {
	s := &stage{t: t, greeting: greeting, sockets: make(chan *websocket.Conn, 8)}
	files := console.Files("/tty", true)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file := files[r.URL.Path]; file != nil {
			file.ServeHTTP(w, r)
		} else if socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"bearer." + stageTicket}}); err == nil {
			t.Cleanup(func() { _ = socket.CloseNow() })
			s.sockets <- socket
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// staged is a console that is connected to a stage.
func staged(t *testing.T, greeting object) (*stage, *tab) {
	t.Helper()
	s := newStage(t, greeting)
	return s, s.open(newTab(t))
}

func (s *stage) open(p *tab) *tab {
	s.t.Helper()
	p.visit(s.url + "/#ticket=" + stageTicket)
	s.accept()
	return p.connected()
}

// accept greets the next socket.
func (s *stage) accept() {
	s.t.Helper()
	select {
	case s.socket = <-s.sockets:
	case <-time.After(harness.Patience):
		s.t.Fatal("no socket came")
	}
	hello := object{
		"type": "hello", "name": "Ada", "conversation_id": "c", "epoch": "e", "seq": s.seq, "from": s.seq + 1, "scope": "chat", "expires_at": time.Now().Add(time.Hour),
		"features": []string{"steer"}, "models": []string{}, "limits": object{"messageBytes": 1 << 20, "files": 10, "fileBytes": 1 << 20},
	}
	maps.Copy(hello, s.greeting)
	s.aside(hello)
}

// aside sends a frame without a seq.
func (s *stage) aside(frame object) {
	s.t.Helper()
	if err := s.socket.Write(s.t.Context(), websocket.MessageText, must(json.Marshal(frame))); err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) send(frames ...object) {
	s.t.Helper()
	for _, frame := range frames {
		s.seq++
		frame["seq"] = s.seq
		s.aside(frame)
	}
}

// expect returns the page's next frame, which must be of this type. It answers pings on the way.
func (s *stage) expect(frameType string) harness.Frame {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	for {
		var frame harness.Frame
		_, raw, err := s.socket.Read(ctx)
		if err != nil || json.Unmarshal(raw, &frame) != nil || frame.Type != frameType && frame.Type != "ping" {
			s.t.Fatalf("got %s (%v), want %s", raw, err, frameType)
		}
		if frame.Raw = raw; frame.Type == frameType {
			return frame
		}
		s.aside(object{"type": "pong"})
	}
}

// begin has the page send an input, starts its turn, and returns its id.
func (s *stage) begin(p *tab, text string) string {
	s.t.Helper()
	p.enter(text)
	id := s.expect("input").ID
	s.send(began(id, text))
	p.sees("#activity", "Working")
	return id
}

func began(id, text string) object { return object{"type": "input", "id": id, "text": text} }

func delta(text string) object { return object{"type": "delta", "text": text} }

func ended(id, status, reply string) object {
	return object{"type": "result", "id": id, "status": status, "reply": reply, "steps": 1}
}

func with(frame, fields object) object {
	maps.Copy(frame, fields)
	return frame
}
