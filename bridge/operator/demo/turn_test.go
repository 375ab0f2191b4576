package demo_test

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestTurnValidation(t *testing.T) {
	c := start(t, demo.Options{})
	image := func(fields string) string {
		return `"attachments":[{"kind":"image","mimeType":"image/png","data":"aGk=",` + fields + `}]`
	}
	eleven := `"attachments":[` + strings.Repeat(`{"kind":"image","mimeType":"image/png","data":""},`, 10) + `{"kind":"image","mimeType":"image/png","data":""}]`
	for status, bodies := range map[int][]string{
		200: {
			`"text":"hi","unknown":null,"metadata":7`, `"text":" "`, `"text":"hi","client":"acp","toolEnvironment":{}`, eleven,
			image(`"sizeBytes":2,"name":"a","durationSeconds":0`), image(`"mimeType":"IMAGE/PNG"`), image(`"data":""`),
		},
		400: {
			`"text":""`, `"Text":"hi"`, `"text":1`, `"text":"hi","conversationId":" "`, `"text":"hi",`,
			`"text":"hi","client":null`, `"text":"hi","client":"cli"`, `"text":"hi","attachments":null`, `"attachments":[null]`,
			`"text":"hi","toolEnvironment":{}`, `"text":null,` + image(`"name":"a"`), `"client":"web",` + eleven,
			`"client":"acp",` + image(`"name":"a"`), image(`"name":null`), image(`"text":null`), image(`"data":null`),
			image(`"kind":"document"`), image(`"mimeType":"image/jpg"`), image(`"mimeType":"image/png; a=b"`),
			image(`"data":"aGk"`), image(`"data":"aGl="`), image(`"data":"aG\nk="`), image(`"data":"-_-_"`),
			image(`"sizeBytes":3`), image(`"sizeBytes":null`), image(`"sizeBytes":{}`), image(`"durationSeconds":-1`),
		},
	} {
		for _, fields := range bodies {
			if got := c.call("/turns", `{"conversationId":"a",`+fields+`}`); got.status != status {
				t.Errorf("%s: got %d %.200s, want %d", fields, got.status, got.body, status)
			}
		}
	}
	c.has(c.turn(" ").last(), "kind", "error", "cancelled", "false")
	c.header.Del("Content-Type")
	c.expect(c.call("/turns", `{"conversationId":"a","text":"hi"}`), 400)
}

func TestScriptSeesTheRequestAndOwnsTheBytes(t *testing.T) {
	requests := make(chan demo.Request, 1)
	c := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		requests <- turn.Request
		turn.Raw(`{"kind":"app`)
		return true
	}})
	got := c.call("/turns", object{
		"conversationId": " a ", "metadata": object{"tui": object{"model": "p:m", "effort": "silly"}},
		"attachments": []object{{"kind": "document", "mimeType": "text/csv", "data": base64.StdEncoding.EncodeToString([]byte("x,y"))}},
	})
	if got.body != `{"kind":"app` || got.header.Get("Content-Type") != "application/x-ndjson" {
		t.Errorf("got %+v", got)
	}
	if r := <-requests; r.ConversationID != "a" || r.Model != "p:m" || r.Effort != "" || string(r.Attachments[0].Data) != "x,y" {
		t.Errorf("the script saw %+v", r)
	}
}

func TestTurnsOnOneConversationRunInOrder(t *testing.T) {
	g := newGate()
	c := start(t, demo.Options{Script: g.script})
	c.open(id, "hold")
	c.open(id, "echo second") // its headers come while it waits
	third := c.open(id, "echo third")
	c.has(c.open("web:other", "echo free").rest().last(), "finalText", "free")
	g.finish()
	third.rest()
	var texts []string
	for _, entry := range c.History(id) {
		texts = append(texts, entry.Text)
	}
	if want := []string{"hold", "released", "echo second", "second", "echo third", "third"}; !slices.Equal(texts, want) {
		t.Errorf("history = %q, want %q", texts, want)
	}
}

func TestCancelHitsWhatIsThereAndIsNotRemembered(t *testing.T) {
	c := start(t, demo.Options{})
	running, waiting := c.open(id, "slow"), c.open(id, "echo never")
	c.expect(c.call(conversation+"/cancel", ""), 202, "cancelled", id)
	for _, s := range []stream{running, waiting} {
		c.has(s.rest().last(), "kind", "error", "cancelled", "true")
	}
	c.expect(c.call(conversation+"/cancel", ""), 202)
	c.has(c.turn("echo later").last(), "finalText", "later")
}

func TestHangingUpAbortsThatTurnOnly(t *testing.T) {
	c := start(t, demo.Options{})
	running, waiting := c.open(id, "slow 1h"), c.open(id, "echo next")
	_ = running.Close()
	c.has(waiting.rest().last(), "finalText", "next")
}

func TestCloseCutsStreams(t *testing.T) {
	g := newGate()
	c := start(t, demo.Options{Script: g.script})
	running := c.open(id, "hold")
	<-g.held
	c.Close()
	if data, err := io.ReadAll(running.lines); len(data) > 0 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read %q, %v; want a cut", data, err)
	}
}

// The two five-second limits share a test, so as to share the wait.
func TestSlowReadersAndIdleConnectionsAreDropped(t *testing.T) {
	cause := make(chan error, 1)
	c := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		for chunk := strings.Repeat("x", 1<<20); turn.Sleep(0); {
			turn.Raw(chunk)
		}
		cause <- context.Cause(turn.Context())
		return true
	}})
	c.open(id, "never read")

	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, c.URL()+"/v1/info", nil)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", request.Host)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(time.Minute)), request.Write(conn)); err != nil {
		t.Fatal(err)
	}
	if data, err := io.ReadAll(conn); err != nil || !strings.Contains(string(data), "Keep-Alive: timeout=5\r\n") {
		t.Errorf("an idle connection read %q, %v", data, err)
	}
	if err := <-cause; !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.Canceled) {
		t.Errorf("the unread turn ended with %v", err)
	}
}
