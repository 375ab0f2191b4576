package kept

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/test/harness"
)

// A volume is a small tmpfs in a mount namespace of its own, with a gateway on it.
type volume struct {
	*rig
	dir string // as this process reaches it
}

func startOnVolume(t *testing.T, size string) volume {
	t.Helper()
	binary, err := harness.Binary()
	if err != nil {
		t.Fatal(err)
	}
	dir, own, enter := t.TempDir(), "-m", "-m"
	if os.Geteuid() != 0 {
		own, enter = "-Urm", "-U -m --preserve-credentials"
	}
	holder := exec.CommandContext(t.Context(), harness.Need(t, "unshare"), own, "sh", "-c", `mount -t tmpfs -o size="$0" tmpfs "$1" && echo && exec cat`, size, dir)
	_, _ = holder.StdinPipe() // so that cat lasts as long as this process
	mounted, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = holder.Wait() }) // it has been killed
	if !bufio.NewScanner(mounted).Scan() {
		harness.Lacks(t, "the right to mount a tmpfs")
	}
	wrapper := filepath.Join(t.TempDir(), "ttygate")
	write(t, wrapper, fmt.Appendf(nil, "#!/bin/sh\nexec %s -t %d %s %s \"$@\"\n", harness.Need(t, "nsenter"), holder.Process.Pid, enter, binary))
	r := startWith(t, harness.Config{Binary: wrapper, Env: map[string]string{"TTY_DATA_DIR": dir, "TTY_TLS": "off"}})
	return volume{r, fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)}
}

// fill takes all that is free, as another program might.
func (v volume) fill() {
	file, err := os.OpenFile(filepath.Join(v.dir, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		v.t.Fatal(err)
	}
	defer file.Close()
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(zeros)
	}
}

// fillAll takes the store's reserve too, as a program that keeps on writing would.
func (v volume) fillAll() {
	v.fill()
	_ = os.Remove(filepath.Join(v.dir, "ttygate.db-reserve"))
	v.fill()
}

func (v volume) free() { _ = os.Remove(filepath.Join(v.dir, "filler")) }

func (r *rig) upload(conversation string, size int) harness.Response {
	r.t.Helper()
	file := object{"name": "a.pdf", "mediaType": "application/pdf", "data": base64.StdEncoding.EncodeToString(make([]byte, size))}
	return r.Do(http.MethodPost, harness.ConversationPath(conversation, "turns"), object{"text": "echo got it", "files": []object{file}})
}

func TestHistoryGivesWayBeforeAnythingIsRefused(t *testing.T) {
	t.Parallel()
	v := startOnVolume(t, "28m")
	v.turn("small", "echo spared")
	v.post("large", "held")
	for i := range scaled(16, 8) {
		if v.turn("large", "tools 20 100000"); i%4 == 3 {
			v.restart() // nothing that it needs to know is only in memory
		}
	}
	v.turn("large", "reply 2000000")
	v.post("small", noise(150_000))
	v.equal("an upload that needs more than is free", v.upload("large", 5<<20).Status, http.StatusOK)
	v.turn("large", "echo last")

	v.equal("failures", v.LogLines("cannot write to the store"), "[]")
	v.restart()
	v.equal("small", replies(v.visit(full("small")+"&after=0")), "[spared]")
	frames := v.visit(full("large") + "&last=100")
	v.equal("large", []string{frames[0].Type, frames[1].Text, frames.Last().Reply}, "[gap held last]")
}

// A log that has no room to be copied, or a row that has none to be deleted, would stop all writes for good.
func TestLargeRepliesNeverJamASmallDisk(t *testing.T) {
	t.Parallel()
	v := startOnVolume(t, "12m")
	v.turn("old", "echo spared")
	v.turn("huge", "reply 3000000")
	v.equal("a reply that the disk has no room for is refused", v.Metric("ttygate_store_errors_total") > 0, true)
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			_, _ = v.Process.Do(t.Context(), http.MethodPost, fmt.Sprint("/v1/conversations/", i, "/turns"), object{"text": "reply 1200000"})
		})
	}
	clients.Wait()
	v.post("old", "accepted")
	v.equal("stored turns", v.ok(http.MethodGet, "/v1/usage?by=subject", nil).Get("usage.0.turns"), 9)
	v.equal("old", replies(v.visit(full("old")+"&after=0")), "[spared]")
}

func TestDiskThatIsFilledForAMomentCostsNoHistory(t *testing.T) {
	t.Parallel()
	v := startOnVolume(t, "48m")
	v.turn("old", "tools 3 100000")
	for _, fill := range []func(){v.fill, func() { v.Kill(); v.fill(); v.Restart() }} {
		fill()
		for range 10 {
			v.turn("new", "tools 1 20000")
		}
		v.free()
		v.restart() // which sets the reserve aside again
	}
	v.fill()
	v.post("new", "accepted")
	v.free()
	v.restart()
	v.equal("failures", v.LogLines("cannot write to the store"), "[]")
	v.inOrder(v.visit(full("old")+"&after=0"), 1)
	v.equal("old", replies(v.visit(full("old")+"&after=0")), "[done]")
	v.equal("new", len(replies(v.visit(full("new")+"&after=0"))), 20)
}

func TestReplyThatEndsOnAFullDiskIsStoredAfterwards(t *testing.T) {
	t.Parallel()
	v := startOnVolume(t, "48m")
	v.turn("old", "tools 3 100000")
	v.leave(v.Target(plain("a")))
	v.ok(http.MethodDelete, "/v1/conversations/other", nil) // which leaves the log no room of its own
	v.fillAll()
	v.resume()
	v.awaitMetric("ttygate_running_turns", 0)
	live := v.Open(full("b"))
	frames := live.Turn("echo turns go on")
	live.Close()
	refusal := v.Do(http.MethodPost, "/v1/conversations/c/messages", object{"text": "refused"})
	v.equal("a message", refusal.Status, http.StatusInsufficientStorage)
	v.mentions(refusal.Text("error"), "disk is full")

	v.free()
	harness.Eventually(t, "the turns to be stored", func() bool {
		return v.ok(http.MethodGet, "/v1/usage?by=subject", nil).Get("usage.0.turns") == 3.0
	})
	v.Restart()
	v.equal("the reply", v.visit(plain("a")).Text(), "waited")
	v.equal("the other turn", raw(v.visit(resume(live.Hello, 0))), raw(frames))
	v.equal("old", replies(v.visit(full("old")+"&after=0")), "[done]")
}

func TestGatewayStartsOnAFullDisk(t *testing.T) {
	t.Parallel()
	v := startOnVolume(t, "48m")
	v.turn("a", "echo before")
	v.equal("exit code", v.Stop(), 0)
	v.fillAll()
	v.Restart()
	socket := v.Open(full("a") + "&after=0")
	v.equal("replay", replies(pending(socket)), "[before]")
	v.equal("turn", socket.Turn("echo meanwhile").Last().Reply, "meanwhile")
	v.free()
	socket.Close()
	v.restart()
	v.equal("afterwards", replies(v.visit(full("a")+"&after=0")), "[before meanwhile]")
}

func TestFailingDiskLosesOnlyWhatMemoryCannotHold(t *testing.T) {
	t.Parallel()
	r := start(t, map[string]string{"TTY_MAX_BUFFER": "4MiB"})
	limitFiles := func(size uint64) {
		if err := unix.Prlimit(r.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Fatal(err)
		}
	}
	limitFiles(0)
	socket := r.Open(full("long"))
	live := socket.Turn("tools 100 20000")
	socket.Close()
	r.inOrder(live, 1)
	r.equal("the long turn", live.Last().Reply, "done")
	lost := int(r.Metric("ttygate_frames_lost_total")) // before the next turn, whose middle may be lost too
	r.leave(r.Target(plain("short")))
	r.resume()
	r.awaitMetric("ttygate_running_turns", 0)
	r.equal("errors are counted", r.Metric("ttygate_store_errors_total") > 0, true)
	r.mentions(r.Logs(), "cannot write to the store", "frames are lost")

	limitFiles(unix.RLIM_INFINITY)
	r.restart()
	kept := r.visit(resume(socket.Hello, 0))
	r.inOrder(kept, 1)
	r.equal("gaps", len(kept.Of("gap")) > 0, true)
	r.equal("frames kept and lost", len(kept)-len(kept.Of("gap"))+lost, live.Last().Seq)
	r.equal("the ends of the long turn", []string{kept[0].Type, kept.Last().Reply}, "[input done]")
	r.equal("the reply of a later one", r.visit(plain("short")).Text(), "waited")
}
