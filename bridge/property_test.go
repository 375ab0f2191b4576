package bridge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

// unruly does what an input's first word says, and marks all its output with the input.
func unruly(turn *demo.Turn) bool {
	kind, _, _ := strings.Cut(turn.Text, " ")
	mark := "<" + turn.Text + ">"
	turn.Say(mark)
	turn.Tool("Bash", nil, mark)
	switch kind {
	case "slow":
		turn.Sleep(20 * time.Millisecond)
	case "ask":
		turn.Ask("", demo.Question{Header: "H", Question: "Which?", Options: []demo.Option{{Label: "A"}, {Label: "B"}}})
	case "fail":
		turn.Fail(mark)
	case "break":
		turn.Raw(`{"kind":"app`)
		return true
	}
	turn.Reply(mark)
	return true
}

// An actor is one user, whose socket comes and goes.
type actor struct {
	*client // nil while dropped
	full    bool

	awaited  string // the input that has no result yet
	answered bool   // it may have been taken as an answer, and so follow another's run

	epoch   string
	seq     uint64
	results map[string]int
	asked   string
}

type world struct {
	t      *testing.T
	hub    *Hub
	random *rand.Rand
	actors []*actor
	inputs []string // ids sent on full-stream sockets
	serial int
}

func TestRandomInterleavingsKeepEveryPromise(t *testing.T) {
	agent, err := demo.Start(demo.Options{Script: unruly, AskTimeout: 150 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	var worlds sync.WaitGroup
	for seed := range uint64(24) {
		worlds.Go(func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				w := &world{t: t, hub: newHub(t, agent, 64<<20), random: rand.New(rand.NewPCG(seed, 0))}
				w.play()
			})
		})
	}
	worlds.Wait()
}

func (w *world) play() {
	for _, full := range []bool{true, true, false, false} {
		a := &actor{full: full, results: make(map[string]int)}
		w.actors = append(w.actors, a)
		w.connect(a)
	}
	for range 600 {
		w.act(w.actors[w.random.IntN(len(w.actors))])
		time.Sleep(time.Duration(w.random.IntN(3)) * time.Millisecond) // real time: the agent is a real server
	}

	w.hub.runners.Wait()
	for _, a := range w.actors {
		if a.client == nil {
			w.connect(a)
		}
		if w.read(a); a.awaited != "" {
			w.t.Errorf("%q has no result", a.awaited)
		}
		for _, id := range w.inputs {
			if a.full && a.results[id] != 1 {
				w.t.Errorf("%q has %d results", id, a.results[id])
			}
		}
		a.leave()
	}
	requireEmpty(w.t, w.hub)
}

func (w *world) connect(a *actor) {
	a.client = attach(w.t, w.hub, Attachment{Conversation: w.t.Name(), Full: a.full, Resume: a.epoch != "", Epoch: a.epoch, After: a.seq})
	if w.read(a); a.full && a.awaited != "" { // as a careful client does, not knowing whether it arrived
		a.say(`{"type":"input","id":%q,"text":%[1]q}`, a.awaited)
	}
}

func (w *world) act(a *actor) {
	if a.client == nil {
		w.connect(a)
		return
	}
	switch roll := w.random.IntN(20); {
	case roll < 6 && a.awaited == "":
		w.serial++
		a.awaited = fmt.Sprint([]string{"quick", "quick", "slow", "ask", "ask", "fail", "break"}[w.random.IntN(7)], " ", w.serial)
		a.say(`{"type":"input","id":%q,"text":%[1]q}`, a.awaited)
		if a.full {
			w.inputs = append(w.inputs, a.awaited)
		} else {
			a.conversation.mu.Lock()
			a.answered = a.shown != ""
			a.conversation.mu.Unlock()
		}
	case roll == 6:
		a.say(`{"type":"cancel"}`)
	case roll == 7:
		a.leave() // with frames unread
		if a.client = nil; !a.full {
			a.awaited = ""
		}
	case roll == 8 && a.full:
		a.say(`{"type":"steer","id":"aside","text":"quick aside"}`)
	case roll < 12 && a.asked != "":
		a.say(`{"type":"answer","id":"aside","interactionId":%q,"answers":[{"questionId":"q0","customReply":"x"}]}`, a.asked)
	default:
		w.read(a)
	}
}

func (w *world) read(a *actor) {
	for _, f := range a.read() {
		switch {
		case f.Type == "gap", f.Type == "error" && f.ID != "aside":
			w.t.Fatalf("unexpected %+v", f)
		case f.Type == "hello":
			a.epoch = f.Epoch
		case a.full:
			w.checkFull(a, f)
		default:
			w.checkPlain(a, f)
		}
	}
}

func (w *world) checkFull(a *actor, f frame) {
	if f.Seq != 0 {
		if a.seq++; f.Seq != a.seq {
			w.t.Fatalf("%+v where seq %d was due", f, a.seq)
		}
	}
	switch f.Type {
	case "result":
		if f.Seq != 0 { // without one, it is the answer to a resent input
			a.results[f.ID]++
		}
		if f.ID == a.awaited {
			a.awaited = ""
		}
	case "ask":
		a.asked = map[bool]string{true: f.Ask.InteractionID}[f.Ask.Status == "pending"]
	}
}

func (w *world) checkPlain(a *actor, f frame) {
	if f.Type == "message" {
		return
	}
	if a.awaited == "" || f.Seq != 0 || !slices.Contains([]string{"step", "assistant", "tool_call", "tool_result", "result"}, f.Type) {
		w.t.Fatalf("a plain socket that awaits %q got %+v", a.awaited, f)
	}
	text := f.Content + f.Reply
	if own := strings.Contains(text, "<"+a.awaited+">"); strings.Contains(text, "<") && !own && (!a.answered || !strings.HasPrefix(text, "<ask")) {
		w.t.Fatalf("a plain socket that awaits %q got another's %+v", a.awaited, f)
	}
	if f.Type == "result" {
		a.awaited = ""
	}
}
