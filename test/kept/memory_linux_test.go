package kept

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// mebibytes reads a line of a process's status, or returns 0 if it has ended.
func mebibytes(pid int, name string) (size int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), name+":")
	_, _ = fmt.Sscan(rest, &size)
	return size >> 10
}

// The turn has 76 MiB. A large frame is copied a dozen times on its way, but only a few frames are on theirs at once.
func TestStalledReaderGetsAllOfALargeTurnInFlatMemory(t *testing.T) {
	for _, test := range []struct{ frameBytes, mostMiB int }{{20_000, 40}, {4_000_000, 76}} {
		t.Run(fmt.Sprint("frames of ", test.frameBytes), func(t *testing.T) {
			t.Parallel()
			r := start(t, nil)
			ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
			defer cancel()
			stalled := r.dialRaw(r.Target(full("a")))
			r.turn("other", "tools 1 1000")
			before, calls := mebibytes(r.Pid(), "VmHWM"), scaled(80_000_000, 8_000_000)/test.frameBytes
			r.ok(http.MethodPost, "/v1/conversations/a/turns", object{"text": fmt.Sprint("tools ", calls, " ", test.frameBytes)})

			var frame harness.Frame
			for seq := 0; frame.Type != "result"; seq++ {
				_, data, err := stalled.Read(ctx)
				if frame = (harness.Frame{}); err != nil || json.Unmarshal(data, &frame) != nil || frame.Seq != seq {
					t.Fatalf("frame %d = %.100s, %v", seq, data, err)
				}
				if frame.Type == "tool_result" && len(frame.Content) == test.frameBytes {
					calls--
				}
			}
			r.equal("results that are missing", calls, 0)
			grown := mebibytes(r.Pid(), "VmHWM") - before
			if t.Logf("peak memory grew by %d MiB", grown); grown > test.mostMiB && !harness.Race() {
				t.Fail()
			}
		})
	}
}
