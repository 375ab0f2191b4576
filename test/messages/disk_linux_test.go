package messages

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func (r *rig) limitFiles(size uint64) {
	if err := unix.Prlimit(r.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
		r.t.Fatal(err)
	}
}

func TestFailingDiskRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	r.post(object{"text": "accepted"}, "held")
	r.limitFiles(0)
	for route, body := range map[string]object{"messages": {"text": "refused", "id": "a"}, "schedules": {"text": "refused", "in": "1ms"}} {
		response := r.Do(http.MethodPost, harness.ConversationPath(room, route), body)
		if response.Status != http.StatusInsufficientStorage {
			t.Errorf("%s = %s", route, response)
		}
		mentions(t, response.Text("error"), "cannot write", "TTY_DATA_DIR", "the volume is failing")
	}
	socket := r.Open(inRoom)
	r.expect(socket, "accepted")
	if reply := socket.Turn("echo turns go on").Last().Reply; reply != "turns go on" {
		t.Errorf("reply = %q", reply)
	}

	r.limitFiles(unix.RLIM_INFINITY)
	r.post(object{"text": "retried", "id": "a"}, "delivered")
	r.expect(socket, "retried")
	r.expectRecorded("accepted", "retried")
}

func TestPromptsReplyWaitsForAFailingDisk(t *testing.T) {
	t.Parallel()
	turn := newGate()
	r := start(t, demo.Options{Script: turn.script}, nil)
	socket := r.Open(inRoom + "&stream=full")
	r.schedule(object{"prompt": "wait", "in": "1ms"})
	turn.await(t)
	r.limitFiles(0)
	close(turn.open)
	socket.Until("result")
	failures := r.Metric("ttygate_store_errors_total")
	harness.Eventually(t, "more attempts", func() bool { return r.Metric("ttygate_store_errors_total") > failures+1 })

	r.limitFiles(unix.RLIM_INFINITY)
	r.expect(socket, "waited")
	if runs := len(turn.reached); runs != 1 {
		t.Errorf("the prompt ran %d times", runs)
	}
}
