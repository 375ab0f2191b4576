package access

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const memoryLimit = 128 << 20

// limited returns a way to run the gateway under memoryLimit. GOMEMLIMIT only
// guides the collector, so the caller checks the peak too.
func limited(t *testing.T, agentURL string) harness.Config {
	config := harness.Config{AgentURL: agentURL, Env: env{"GOMEMLIMIT": strconv.Itoa(memoryLimit)}}
	if group, err := newCgroup(t); err != nil {
		t.Logf("no cgroup, so only the peak resident set is checked: %v", err)
	} else {
		config.Binary = "/bin/sh"
		config.Args = []string{"-c", `echo $$ > "$0" && exec "$1"`, filepath.Join(group, "cgroup.procs"), must(harness.Binary())}
	}
	return config
}

// newCgroup makes a group below this process's own, whose limits therefore still hold, and removes it after the test.
func newCgroup(t *testing.T) (string, error) {
	if fs := new(unix.Statfs_t); unix.Statfs(os.TempDir(), fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		return "", errors.New("the data folder is on a tmpfs, where the spool would count as memory")
	}
	mount, limit, own := "/sys/fs/cgroup/memory", "memory.limit_in_bytes", findInFile("/proc/self/cgroup", `:memory:(.*)`)
	if own == "" {
		mount, limit, own = "/sys/fs/cgroup", "memory.max", findInFile("/proc/self/cgroup", `(?m)^0::(.*)`)
	}
	group, err := os.MkdirTemp(filepath.Join(mount, own), "ttygate-test-")
	if err != nil {
		return "", err
	}
	t.Cleanup(func() { harness.Eventually(t, "the cgroup to empty", func() bool { return os.Remove(group) == nil }) })
	file, err := os.OpenFile(filepath.Join(group, limit), os.O_WRONLY, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = fmt.Fprint(file, memoryLimit)
	return group, err
}

func findInFile(path, pattern string) string {
	text, _ := os.ReadFile(path) // a missing file has no match
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func wantPeakWithinLimit(t *testing.T, g *harness.Gateway) {
	t.Helper()
	peak := must(strconv.Atoi(findInFile(fmt.Sprintf("/proc/%d/status", g.Pid()), `VmHWM:\s*(\d+) kB`))) << 10
	if t.Logf("peak resident set: %d MiB", peak>>20); peak > memoryLimit {
		t.Errorf("that is over %d MiB", memoryLimit>>20)
	}
}

func TestLargeImagesFitIn128MiB(t *testing.T) {
	const senders, images = 8, 4
	image := make([]byte, 6<<20) // 8 MiB in base64
	if harness.Race() {
		image = image[:96<<10] // the detector multiplies memory and time, so it checks only the concurrency
	}
	must(rand.NewChaCha8([32]byte{}).Read(image))
	input := must(json.Marshal(object{
		"type": "input", "text": "look",
		"images": slices.Repeat([]object{{"mediaType": "image/png", "data": base64.StdEncoding.EncodeToString(image)}}, images),
	}))

	// The agent reads no large turn until all have come, so that the gateway has them all at once.
	var arrived, finished atomic.Int32
	reading := make(chan struct{}, 1) // then one at a time, as each takes the agent several times its size
	reading <- struct{}{}
	release := sync.OnceFunc(func() { <-reading })
	agent := harness.StartAgent(t, demo.Options{
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.ContentLength > int64(len(image)) {
					arrived.Add(1)
					reading <- struct{}{}
					defer func() { <-reading }()
				}
				next.ServeHTTP(w, r)
			})
		},
		Script: func(turn *demo.Turn) bool {
			if len(turn.Attachments) == 0 {
				return false
			}
			intact := slices.DeleteFunc(turn.Attachments, func(a demo.Attachment) bool { return !bytes.Equal(a.Data, image) })
			turn.Reply(fmt.Sprint(len(intact), " intact"))
			return true
		},
	})
	defer release()
	config := harness.Config{AgentURL: agent.URL()}
	if !harness.Race() {
		config = limited(t, agent.URL())
	}
	g := harness.Start(t, config)

	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	for range senders {
		conn := g.Open("").Conn
		sending.Go(func() {
			defer finished.Add(1)
			if err := conn.Send(t.Context(), input); err != nil {
				t.Error(err)
			} else if frames, err := conn.Until(t.Context(), "result", "error"); frames.Last().Reply != fmt.Sprint(images, " intact") {
				t.Errorf("a large turn ended with %s, %v", frames.Last(), err)
			}
		})
	}
	ninth := g.Open("")
	converseUntil := func(count *atomic.Int32, what string) {
		for done := range int32(senders) {
			harness.Eventually(t, what, func() bool {
				reached := count.Load() > done
				converse(t, ninth)
				return reached || t.Failed()
			})
		}
	}
	converseUntil(&arrived, "the large turns to reach the agent")
	release()
	converseUntil(&finished, "the large turns to finish")

	harness.Eventually(t, "the spool to empty", func() bool { return g.Metric("ttygate_spool_bytes") == 0 })
	if !harness.Race() {
		wantPeakWithinLimit(t, g)
	}
}

func startLimited(t *testing.T, useTLS string) *rig {
	t.Helper()
	if harness.Race() {
		t.Skip("the race detector multiplies memory")
	}
	config := limited(t, harness.StartAgent(t, demo.Options{}).URL())
	config.Env["TTY_TLS"] = useTLS
	return &rig{t: t, Gateway: harness.Start(t, config)}
}

func TestUnfinishedHandshakesFitIn128MiB(t *testing.T) {
	// A TLS hello that declares 64 KiB, and stops after three of its four records.
	const record = "\x16\x03\x01\x40\x00"
	filler := strings.Repeat("\x00", 16<<10)
	hello := record + "\x01\x00\xff\xff" + filler[4:] + strings.Repeat(record+filler, 2) + record
	headers := "GET /tty HTTP/1.1\r\n"
	for i := 0; len(headers) < 30<<10; i++ {
		headers += fmt.Sprintf("%x:\r\n", i)
	}
	for _, stall := range []struct{ name, tls, bytes string }{{"hello", "on", hello}, {"headers", "off", headers}} {
		t.Run(stall.name, func(t *testing.T) {
			r := startLimited(t, stall.tls)
			socket := r.Open("")
			for range 2000 {
				r.connect(false, stall.bytes)
			}
			converse(t, socket)
			converse(t, r.Open(""))
			wantPeakWithinLimit(t, r.Gateway)
		})
	}
}

func TestUnfinishedMessagesFitIn128MiB(t *testing.T) {
	r := startLimited(t, "off")
	socket, part := r.Open(""), strings.Repeat(" ", 32<<10)
	ticket := r.ticket(object{"scope": "watch"})
	for range 2000 {
		beginMessage(t, r.openAs(ticket, ""), part)
	}
	converse(t, socket)
	wantPeakWithinLimit(t, r.Gateway)
}
