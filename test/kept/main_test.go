// Package kept tests, on the built binary, that conversations are kept and that what is owed arrives.
package kept

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type object = harness.Object

// A rig is a gateway in front of a demo agent that knows these turns too:
//
//	wait          says a word, waits for rig.resume, and replies "waited" with a file
//	tools N SIZE  calls N tools, whose results of that size do not compress
//	reply SIZE    replies with that much
type rig struct {
	*harness.Gateway
	t       *testing.T
	resumes chan struct{}
}

func start(t *testing.T, env map[string]string) *rig {
	t.Helper()
	return startWith(t, harness.Config{Env: env})
}

func startWith(t *testing.T, config harness.Config) *rig {
	t.Helper()
	r := &rig{t: t, resumes: make(chan struct{}, 16)}
	config.AgentURL = harness.StartAgent(t, demo.Options{Script: r.script}).URL()
	r.Gateway = harness.Start(t, config)
	return r
}

func (r *rig) script(turn *demo.Turn) bool {
	var count, size int
	if _, err := fmt.Sscanf(turn.Text, "tools %d %d", &count, &size); err == nil {
		for range count {
			turn.Tool("Read", object{}, noise(size))
		}
		turn.Reply("done")
	} else if _, err := fmt.Sscanf(turn.Text, "reply %d", &size); err == nil {
		turn.Finish(noise(size))
	} else if turn.Text == "wait" {
		turn.Tool("Read", object{}, "begun")
		select {
		case <-r.resumes:
			turn.Attach("notes.txt", "text/plain", []byte("the file"))
			turn.Reply("waited")
		case <-turn.Context().Done():
		}
	} else {
		return false
	}
	return true
}

func (r *rig) resume() { r.resumes <- struct{}{} }

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return base64.StdEncoding.EncodeToString(data)[:size]
}

// scaled is smaller under the race detector, which makes SQLite many times slower.
func scaled(usual, raced int) int {
	if harness.Race() {
		return raced
	}
	return usual
}

func plain(conversation string) string { return "conversation_id=" + conversation }
func full(conversation string) string  { return plain(conversation) + "&stream=full" }

func resume(hello harness.Frame, after int) string {
	return fmt.Sprintf("%s&epoch=%s&after=%d", full(hello.ConversationID), hello.Epoch, after)
}

func (r *rig) equal(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("%s = %.600s, want %.600s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) mentions(text any, wants ...string) {
	r.t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(text), want) {
			r.t.Errorf("%.600q lacks %q", fmt.Sprint(text), want)
		}
	}
}

func (r *rig) ok(method, path string, body any) harness.Response {
	r.t.Helper()
	response := r.Do(method, path, body)
	if response.Status/100 != 2 {
		r.t.Fatalf("%s %s = %.300s", method, path, response)
	}
	return response
}

// turn runs one over HTTP, so that nothing of it is owed.
func (r *rig) turn(conversation, text string) {
	r.t.Helper()
	r.ok(http.MethodPost, harness.ConversationPath(conversation, "turns"), object{"text": text})
}

func (r *rig) post(conversation, text string) {
	r.t.Helper()
	r.ok(http.MethodPost, harness.ConversationPath(conversation, "messages"), object{"text": text})
}

func (r *rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	harness.Eventually(r.t, fmt.Sprint(series, " = ", want), func() bool { return r.Metric(series) == want })
}

// restart stops the gateway cleanly, and starts it again.
func (r *rig) restart() {
	r.t.Helper()
	r.equal("exit code", r.Stop(), 0)
	r.Restart()
}

// pending returns all that a socket has been sent so far, which is what comes before the answer to a ping.
func pending(socket *harness.Socket) harness.Frames {
	socket.Send(object{"type": "ping"})
	frames := socket.Until("pong")
	return frames[:len(frames)-1]
}

// visit returns what a new socket is sent behind its hello.
func (r *rig) visit(query string) harness.Frames {
	r.t.Helper()
	socket := r.Open(query)
	defer socket.Close()
	return pending(socket)
}

// leave starts a turn that waits, on a socket that then drops.
func (r *rig) leave(target harness.Target) {
	r.t.Helper()
	socket := harness.Open(r.t, target)
	socket.Send(harness.Input("wait"))
	socket.Until("tool_result")
	socket.Drop()
	r.awaitMetric("ttygate_sockets", 0)
}

func replies(frames harness.Frames) (list []string) {
	for _, result := range frames.Of("result") {
		list = append(list, result.Reply)
	}
	return list
}

func raw(frames harness.Frames) (list []string) {
	for _, frame := range frames {
		list = append(list, string(frame.Raw))
	}
	return list
}

// inOrder checks that seq rises by one from a first, except across a gap.
func (r *rig) inOrder(frames harness.Frames, first int) {
	r.t.Helper()
	for i, frame := range frames {
		if frame.Type == "gap" {
			continue
		}
		if afterGap := i > 0 && frames[i-1].Type == "gap"; frame.Seq < first || afterGap != (frame.Seq > first) {
			r.t.Fatalf("got %s where seq %d was due; behind a gap: %v", frame, first, afterGap)
		}
		first = frame.Seq + 1
	}
}
