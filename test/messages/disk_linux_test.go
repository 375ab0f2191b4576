package messages

import (
	"net/http"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestFailingDiskRefusesAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	limitFiles := func(size uint64) {
		if err := unix.Prlimit(r.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Fatal(err)
		}
	}
	r.post(object{"text": "accepted"}, "held")
	limitFiles(0)
	for route, body := range map[string]object{"messages": {"text": "refused", "id": "a"}, "schedules": {"text": "refused", "in": "1ms"}} {
		response := r.Do(http.MethodPost, harness.ConversationPath(room, route), body)
		if response.Status != http.StatusInsufficientStorage {
			t.Errorf("%s = %s", route, response)
		}
		mentions(t, response.Text("error"), "cannot write", "file too large")
	}
	socket := r.Open(inRoom)
	r.expect(socket, "accepted")
	if reply := socket.Turn("echo turns go on").Last().Reply; reply != "turns go on" {
		t.Errorf("reply = %q", reply)
	}

	limitFiles(unix.RLIM_INFINITY)
	r.post(object{"text": "retried", "id": "a"}, "delivered")
	r.expect(socket, "retried")
	r.expectRecorded("accepted", "retried")
}
