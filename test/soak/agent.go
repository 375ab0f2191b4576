package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	floodPrefix = "flood "
	thinking    = 40 * time.Millisecond // time for a client to vanish before its reply begins
	stalls      = "agent stalls in a request"
	floods      = "floods"
)

// floodLine is sent often enough to fill the buffers between the gateway and a stalled client, and a replay's 8 MiB.
var floodLine = `{"kind":"event","event":{"type":"tool_call_completed","id":"flood","name":"Read","content":"` + strings.Repeat("x", 250<<10) + `"}}` + "\n"

func floodLines() int {
	if harness.Race() { // the gateway would read them so slowly that the agent gave up
		return 2
	}
	return 48
}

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
	*soak
	address  string
	running  *demo.Agent
	stalled  atomic.Bool
	babbling atomic.Bool
	begun    chan *input // for a fault that waits to strike a running turn
}

func (a *agent) revive() error {
	running, err := demo.Start(demo.Options{Listen: a.address, Pace: 3 * time.Millisecond, Script: a.script, Wrap: a.wrap})
	if err == nil {
		a.running = running
	}
	return err
}

func (a *agent) kill() { a.running.Close() }

func (a *agent) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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

// take notes that a turn has reached the agent.
func (a *agent) take(t *demo.Turn) error {
	id, _ := operator.ClientID(t.ConversationID)
	r := a.rooms[id]
	if r == nil || r.input(t.Text) == nil {
		return fmt.Errorf("the agent got %q in %s, where nobody sent it", t.Text, t.ConversationID)
	}
	in := r.input(t.Text)
	if in.ran.Swap(true) && !r.deleted.since(in.sent) {
		return fmt.Errorf("the agent got %q twice", t.Text)
	}
	r.saw(inputFact(in.text), in.sent)
	select {
	case a.begun <- in:
	default:
	}
	return nil
}

func (a *agent) script(t *demo.Turn) bool {
	if strings.HasPrefix(t.Text, noiseText) {
		<-t.Context().Done()
		return true
	}
	a.check(a.take(t))
	t.Say("Let me look.")
	t.Tool("Bash", map[string]string{"command": "date"}, "Sat 2 Jan\n", "working")
	t.Sleep(thinking)
	a.stall(t.Context())
	if strings.HasPrefix(t.Text, floodPrefix) {
		a.ledger.count(floods)
		for range floodLines() {
			t.Raw(floodLine)
		}
		t.Fail("The flood is over.") // no other turn ends so, which lets a metric show it
	}
	if a.babbling.Load() {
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
	t.Reply(replyTo(t.Text))
	return true
}
