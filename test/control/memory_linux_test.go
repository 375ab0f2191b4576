package control

import (
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

var floodMiB = flag.Int("flood", 32, "the size of the turn that is read in flat memory, in MiB")

func (r *rig) peakMiB() int {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Pid())))
	return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))) >> 10
}

func TestAVeryLargeTurnIsReadInFlatMemory(t *testing.T) {
	if harness.Race() {
		t.Skip("the race detector's own memory hides the gateway's")
	}
	t.Parallel()
	r := start(t, env{"GOGC": "25"}) // so that the peak is what it holds, and not how long garbage may lie
	r.floodAndRead("small", 8)
	before := r.peakMiB()
	r.floodAndRead("large", *floodMiB)
	grown := r.peakMiB() - before
	if t.Logf("the peak grew from %d MiB by %d", before, grown); grown > *floodMiB/2 {
		t.Errorf("that is over half of the turn's %d MiB", *floodMiB)
	}
}

// floodAndRead reads a turn in three ways at once.
func (r *rig) floodAndRead(id string, mib int) {
	flood := object{"id": id, "text": fmt.Sprint("flood ", mib)}
	events := r.with("Accept", "text/event-stream").read("POST "+at(id, "turns"), flood) // and not read until the turn is over
	r.want(200, "POST "+at(id, "turns"), flood)

	var readers sync.WaitGroup
	for _, body := range []io.Reader{events.Body, r.read("GET "+at(id, "history?frames=true"), nil).Body, r.read("GET "+at(id, "turns", id+"?frames=true"), nil).Body} {
		readers.Go(func() {
			if n, err := io.Copy(io.Discard, body); err != nil || n < int64(mib)<<20 {
				r.t.Errorf("read %d bytes: %v", n, err)
			}
		})
	}
	readers.Wait()
}
