package main

import (
	"context"
	"hash/crc32"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

const (
	floodPrefix = "flood "
	thinking    = 40 * time.Millisecond // time for a client to vanish before its reply begins
	stalls      = "agent stalls in a request"
)

// floodLine is sent often enough to overflow a socket's queue of 8 MiB, and the kernel's buffers before it.
var floodLine = `{"kind":"event","event":{"type":"tool_call_completed","id":"flood","name":"Read","content":"` + strings.Repeat("x", 250<<10) + `"}}` + "\n"

const floodLines = 80

var rubbish = []string{
	"<html>502 Bad Gateway</html>\n",
	"\x00\xff\xfe\r\n",
	"\n\n[]\nnull\n",
	`{"kind":"append","delta":"bad ` + "\xc3\x28" + ` and half \ud83d"}` + "\n",
	`{"kind":"append","delta":{"not":"text"}}` + "\n",
	`{"kind":"event","event":{"type":"tool_call_completed","id":7,"content":[null]}}` + "\n",
	`{"kind":"unheard-of","event":null}` + "\n",
	strings.Repeat("[", 20_000) + "\n",
}

func replyTo(input string) string { return "You said \"" + input + "\", and here is my answer 🙂" }

// An agent is the demo agent with faults that can be switched on. Only one goroutine kills and revives it.
type agent struct {
	url      string
	ledger   *ledger
	running  *demo.Agent
	stalled  atomic.Bool
	babbling atomic.Bool
	latest   sync.Map // conversation → the reply of its latest turn
}

func startAgent(l *ledger) (*agent, error) {
	a := &agent{ledger: l}
	return a, a.revive()
}

// revive starts the agent, at the address that it had before.
func (a *agent) revive() error {
	previous, err := url.Parse(a.url)
	if err != nil {
		return err
	}
	running, err := demo.Start(demo.Options{Listen: previous.Host, Pace: 3 * time.Millisecond, Script: a.script, Wrap: a.wrap})
	if err == nil {
		a.running, a.url = running, running.URL()
	}
	return err
}

func (a *agent) kill() { a.running.Close() }

func (a *agent) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The gateway sends this before the conversation's next turn, and may have hung up with the reply unread.
		if conversation, ok := strings.CutSuffix(r.URL.Path, "/cancel"); ok {
			if reply, ok := a.latest.Load(path.Base(conversation)); ok {
				a.ledger.settle(reply.(string))
			}
		}
		a.stall(r.Context())
		if a.babbling.Load() && !strings.HasSuffix(r.URL.Path, "/turns") {
			http.Error(w, rubbish[0], http.StatusBadGateway)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a *agent) stall(ctx context.Context) {
	if a.stalled.Load() {
		a.ledger.count(stalls)
	}
	for a.stalled.Load() && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
}

func (a *agent) script(t *demo.Turn) bool {
	reply := replyTo(t.Text)
	a.latest.Store(t.ConversationID, reply)
	t.Say("Let me look.")
	t.Tool("Bash", map[string]string{"command": "date"}, "Sat 2 Jan\n", "working")
	t.Sleep(thinking)
	a.stall(t.Context())
	if strings.HasPrefix(t.Text, floodPrefix) {
		for range floodLines {
			t.Raw(floodLine)
		}
		t.Fail("The flood is over.") // no other turn ends so, which lets a metric show it
	}
	babbling := a.babbling.Load()
	if babbling {
		switch choice := int(crc32.ChecksumIEEE([]byte(t.Text)) % 100); {
		case choice == 0:
			t.Raw(strings.Repeat("x", 9<<20)) // over the limit for a line
		case choice < 20:
			t.Raw(`{"kind":"append","del`)
			return true
		default:
			t.Raw(rubbish[choice%len(rubbish)])
		}
	}
	// A socket that was still open could acknowledge the result and never read it, so only an orphan is surely owed.
	lost, orphan := a.ledger.orphans.Load(reply)
	t.Reply(reply)
	if orphan && !babbling && t.Context().Err() == nil {
		a.ledger.owe(reply, lost.(func() bool))
	}
	return true
}
