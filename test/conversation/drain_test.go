package conversation

import (
	"context"
	"net/http"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const goingAway = 1001

// run runs a subcommand with the gateway's settings.
func run(t *testing.T, g *harness.Gateway, args ...string) (output string, ok bool) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	printed, err := g.Command(ctx, args...).CombinedOutput()
	return string(printed), err == nil
}

// blocks starts a call that must not return before the chat is released. The function that it returns waits for it.
func blocks(c *chat, what string, call func() bool) (wait func()) {
	wait = background(func() {
		ok := call()
		select {
		case <-c.released:
			want(c.t, what+" succeeded", ok, true)
		default:
			c.t.Errorf("%s returned while a turn was running", what)
		}
	})
	c.t.Cleanup(wait)
	return wait
}

func TestSIGTERMLetsARunningTurnFinish(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	running, waiting, late := c.plain(), c.plain(), c.chat(t).plain()
	running.begin("hold")
	waiting.say("echo waiting")
	waiting.quiet()
	want(t, "signal", g.Signal(syscall.SIGTERM), nil)

	waiting.ends("aborted")
	wantWords(t, awaitUnready(t, g), "shutting down")
	want(t, "/healthz", admin(g, "/healthz").Status, http.StatusOK)
	want(t, "a new socket", harness.Refused(t, c.target()).Status, http.StatusServiceUnavailable)
	late.say("echo late")
	late.ends("rejected")

	c.release()
	running.ends("ok", "Released.")
	for _, s := range []*socket{running, waiting, late} {
		want(t, "close code", s.CloseCode(), goingAway)
	}
	want(t, "exit code", g.Wait(), 0)
}

func TestReplyFinishedInADrainOutlivesTheProcess(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	gone := c.plain()
	gone.begin("hold")
	gone.Drop()
	c.awaitSockets(0)
	want(t, "signal", g.Signal(syscall.SIGTERM), nil)
	awaitUnready(t, g)
	c.release()
	want(t, "exit code", g.Wait(), 0)
	g.Restart()
	want(t, "message", c.plain().Expect("message").Text, "Released.")
}

func TestDrainTimeoutAbortsWhatIsLeft(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, settings{"TTY_DRAIN_TIMEOUT": "200ms"})
	other := c.chat(t)
	other.intercept("compact", neverAnswer)
	running, asking, compacting := c.plain(), c.chat(t).full(), other.plain()
	running.begin("hold")
	compacting.say("/compact")
	other.awaitCall("compact")
	asking.say("ask")
	asking.awaitAsk("pending")
	want(t, "exit code", g.Stop(), 0)
	for _, s := range []*socket{running, asking, compacting} {
		s.ends("aborted")
		want(t, "close code", s.CloseCode(), goingAway)
	}
	c.awaitAbort()
}

func TestDrainCommandWaitsAndLeavesTheProcessUp(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	s := c.plain()
	s.begin("hold")
	wait := blocks(c, "drain", func() bool {
		_, ok := run(t, g, "drain")
		return ok
	})
	awaitUnready(t, g)
	c.release()
	wait()
	s.ends("ok", "Released.")
	want(t, "close code", s.CloseCode(), goingAway)

	for _, args := range [][]string{{"health"}, {"drain"}} {
		if output, ok := run(t, g, args...); !ok {
			t.Errorf("%s failed after the drain: %s", args, output)
		}
	}
	output, ready := run(t, g, "health", "ready")
	want(t, "ready", ready, false)
	wantWords(t, output, "shutting down")
	want(t, "exit code", g.Stop(), 0)
	_, healthy := run(t, g, "health")
	want(t, "healthy after the exit", healthy, false)
}

func TestIdleAnswersOnceNoTurnIsRunning(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	want(t, "/idle", admin(g, "/idle").Status, http.StatusOK)
	s := c.plain()
	s.begin("hold")
	wait := blocks(c, "/idle", func() bool {
		response, err := harness.Do(t.Context(), g.Client, http.MethodGet, g.AdminURL("/idle"), "", nil)
		return err == nil && response.Status == http.StatusOK
	})
	c.chat(t).plain().carriesOn() // the end of another turn is not enough
	c.release()
	wait()
	s.ends("ok")
	s.carriesOn() // it is no drain
}

func TestInstalledCopyRuns(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "bin")
	for range 2 { // a pod that restarts finds its earlier copy
		if output, err := shared.gateway.Command(t.Context(), "install", dir).CombinedOutput(); err != nil {
			t.Fatalf("install: %v\n%s", err, output)
		}
	}
	health := exec.CommandContext(t.Context(), filepath.Join(dir, "ttygate"), "health", "ready")
	health.Env = shared.gateway.Command(t.Context()).Env
	if output, err := health.CombinedOutput(); err != nil {
		t.Errorf("the copy: %v\n%s", err, output)
	}
}
