package kept

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

func TestDemoResumesExactlyAcrossARestart(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, Gateway: harness.Start(t, harness.Config{Args: []string{"demo"}})}
	r.mentions(r.SocketURL(), "wss://")
	socket := r.Open(full("a"))
	live := socket.Turn("echo one two three")
	r.post("a", "news")
	live = append(live, socket.Turn("echo four five")...)
	socket.Close()
	r.restart()

	for after := range len(live) + 1 {
		resumed := r.Open(resume(socket.Hello, after))
		r.equal("hello", []any{resumed.Hello.Epoch, resumed.Hello.Seq, resumed.Hello.Get("from")}, []any{socket.Hello.Epoch, len(live), after + 1})
		r.equal(fmt.Sprint("frames after ", after), raw(pending(resumed)), raw(live[after:]))
		resumed.Close()
	}
	r.inOrder(r.Open(full("a")).Turn("echo on"), len(live)+1)
}

func TestReplaysOfThreeHundredTurns(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	turns := scaled(300, 30)
	socket := r.Open(full("a"))
	var live harness.Frames
	for i := range turns {
		if live = append(live, socket.Turn(fmt.Sprint("echo ", i))...); i == turns-2 {
			r.post("a", "news")
		}
	}
	socket.Close()
	r.restart()

	inputs, gap := live.Of("input"), []string{`{"type":"gap"}`}
	for query, want := range map[string]struct {
		from int
		gap  []string
	}{
		"":                        {len(live) + 1, nil},
		"&after=0":                {1, nil},
		"&last=0":                 {len(live) + 1, nil},
		"&last=1":                 {inputs[turns-1].Seq, nil},
		"&last=2":                 {inputs[turns-2].Seq, nil},
		"&last=1000":              {1, nil},
		"&epoch=x&after=5":        {1, gap},
		"&epoch=x&after=5&last=1": {inputs[turns-1].Seq, gap},
		"&after=5&last=1&epoch=" + socket.Hello.Epoch: {6, nil},
		"&after=99999&epoch=" + socket.Hello.Epoch:    {1, gap},
	} {
		again := r.Open(full("a") + query)
		r.equal("from, for "+query, again.Hello.Get("from"), want.from)
		r.equal("frames for "+query, raw(pending(again)), append(want.gap, raw(live[want.from-1:])...))
		again.Close()
	}
}

func TestClientWithNoPositionGetsTheLastEightMiBInWholeTurns(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	for range 3 {
		r.turn("a", "tools 15 200000")
	}
	socket := r.Open(full("a") + "&after=0")
	frames := pending(socket)
	r.equal("start", frames[:2].Types(), "gap input")
	r.equal("from", socket.Hello.Get("from"), frames[1].Seq)
	r.equal("turns", replies(frames), "[done done]")
	r.inOrder(frames, 1)
}

func TestIDIsRememberedWithItsContent(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ask := func(text string) harness.Frame {
		socket := r.Open(full("a"))
		defer socket.Close()
		socket.Send(object{"type": "input", "id": "1", "text": text})
		return socket.Until("result", "error").Last()
	}
	first := ask("echo first")
	for range 2 {
		other, again := ask("echo second"), ask("echo first")
		r.equal("other content", other.Type+" "+other.ID, "error 1")
		r.equal("the same", []any{again.Reply, again.Get("at"), again.Seq}, []any{"first", first.Get("at"), 0})
		r.equal("over HTTP", r.Do(http.MethodPost, "/v1/conversations/a/turns", object{"id": "1", "text": "echo second"}).Status, http.StatusConflict)
		r.restart()
	}
	r.equal("turns", r.ok(http.MethodGet, "/v1/conversations/a", nil).Get("turns"), 1)
}

func TestCrashEndsUnfinishedTurnsAndChangesOnlyTheirEpochs(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	idle, busy := r.Open(full("idle")), r.Open(full("busy"))
	finished := idle.Turn("echo finished")
	busy.Send(harness.Input("wait"))
	seen := busy.Until("tool_result")
	waiting := r.Open(full("busy"))
	waiting.Send(object{"type": "input", "id": "queued", "text": "echo never"})
	pending(waiting)
	time.Sleep(1500 * time.Millisecond) // the promise is a second
	r.Restart()

	r.equal("an idle conversation's resume", raw(r.visit(resume(idle.Hello, 1))), raw(finished[1:]))
	socket := r.Open(resume(busy.Hello, seen.Last().Seq))
	frames := pending(socket)
	r.equal("the epoch is kept", socket.Hello.Epoch == busy.Hello.Epoch, false)
	r.equal("frames", frames.Types(), "gap "+seen.Types()+" result result")
	for i, id := range []string{seen[0].ID, "queued"} {
		entry := r.ok(http.MethodGet, "/v1/conversations/busy/turns/"+id, nil)
		r.equal("turn", []string{frames.Of("result")[i].ID, entry.Text("status"), entry.Text("text")}, []string{id, "aborted", []string{"wait", "echo never"}[i]})
	}
	r.equal("cause", r.LogLines("turn ended")[1]["cause"], "interrupted")
	socket.Close()
	r.restart()
	r.equal("a resume in the new epoch", r.visit(resume(socket.Hello, socket.Hello.Seq)), "[]")
}

// A load is clients that run turns until their sockets end.
type load struct {
	clients sync.WaitGroup
	mu      sync.Mutex
	seen    map[string]harness.Frames // results, by conversation
}

func (l *load) start(r *rig, conversations ...string) (stop func()) {
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	begun := make(chan struct{}, len(conversations))
	for _, id := range conversations {
		l.clients.Go(func() {
			begin := sync.OnceFunc(func() { begun <- struct{}{} })
			defer begin()
			socket, err := harness.Dial(ctx, r.Target(full(id)))
			if err != nil {
				r.t.Error(err)
				return
			}
			defer socket.Drop()
			for err == nil {
				var frames harness.Frames
				frames, err = socket.Turn(ctx, []string{"echo a few words", "tools 2 3000"}[rand.IntN(2)])
				l.mu.Lock()
				l.seen[id] = append(l.seen[id], frames.Of("result")...)
				l.mu.Unlock()
				begin()
			}
		})
	}
	for range conversations {
		<-begun
	}
	return func() {
		cancel()
		l.clients.Wait()
	}
}

// expectKept checks that a conversation's transcript is whole, and has each of the results as it was seen.
func (r *rig) expectKept(conversation string, results harness.Frames) {
	r.t.Helper()
	frames := r.visit(full(conversation) + "&last=1000000")
	r.inOrder(frames, 1)
	r.equal("inputs and results", len(frames.Of("input")), len(frames.Of("result")))
	for _, seen := range results {
		if seen.Seq > len(frames) || !slices.Equal(frames[seen.Seq-1].Raw, seen.Raw) {
			r.t.Fatalf("the transcript of %s lacks %s", conversation, seen)
		}
	}
}

func TestEveryResultThatWasSeenSurvivesFiftyKills(t *testing.T) {
	t.Parallel()
	r, l := start(t, nil), &load{seen: map[string]harness.Frames{}}
	rounds := scaled(50, 5)
	for range rounds {
		stop := l.start(r, "a", "b", "c")
		time.Sleep(rand.N(10 * time.Millisecond))
		r.Kill()
		stop()
		r.Restart()
	}
	for id, results := range l.seen {
		r.equal("a result in every round", len(results) >= rounds, true)
		r.expectKept(id, results)
	}
}
