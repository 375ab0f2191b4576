package bridge

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/schedule"
)

// deliver starts a delivery, and gives its outcome as "sockets confirmed".
func deliver(t *testing.T, h *Hub, m schedule.Message) <-chan string {
	outcome := make(chan string, 1)
	go func() { outcome <- fmt.Sprint(h.Deliver(t.Context(), "a", []schedule.Message{m})) }()
	return outcome
}

// answerProbes reads as a live client does, and returns the types of the frames.
func (c *client) answerProbes() string {
	frames := c.read()
	for _, f := range frames {
		if f.Probe > 0 {
			c.Answered(f.Probe)
		}
	}
	return types(frames)
}

func TestOnlyAnAnsweredProbeConfirmsAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, message := newHub(t, nil, 1<<20), schedule.Message{ID: "m", Text: "hi"}
		expect := func(what, got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("%s: %q, want %q", what, got, want)
			}
		}
		watcher := attach(t, h, Attachment{Conversation: "a", Watch: true})
		expect("with a watcher", <-deliver(t, h, message), "0 false")

		awake, asleep := attach(t, h, Attachment{Conversation: "a"}), attach(t, h, Attachment{Conversation: "a"})
		began := time.Now()
		outcome := deliver(t, h, message)
		synctest.Wait()
		asleep.Answered(99) // never asked for
		expect("with no answer", fmt.Sprint(<-outcome, " ", time.Since(began)), "2 false 5s")
		expect("the first time", types(awake.read()), "hello message")

		outcome = deliver(t, h, message)
		time.Sleep(2 * probeAllAfter)
		expect("the second time", awake.answerProbes(), "")
		expect("with one answer", <-outcome, "2 true")
		expect("the watcher", watcher.answerProbes(), "hello message")

		awake.leave()
		outcome = deliver(t, h, schedule.Message{ID: "n", Text: "again"})
		time.Sleep(time.Second)
		expect("the sleeper", types(asleep.read()), "hello message message")
		reused := deliver(t, h, schedule.Message{ID: "n", Text: "other words"})
		synctest.Wait()
		expect("an id used again", types(asleep.read()), "message")
		<-outcome
		<-reused
		outcome = deliver(t, h, schedule.Message{ID: "o", Text: "once more"})
		time.Sleep(time.Second)
		newcomer := attach(t, h, Attachment{Conversation: "a", Full: true})
		expect("a socket that came meanwhile", newcomer.answerProbes(), "hello message")
		expect("with its answer", <-outcome, "1 true")

		for _, c := range []*client{watcher, asleep, newcomer} {
			c.leave()
		}
		requireEmpty(t, h)
	})
}

func TestAHeldReplyArrivesOnceEitherWay(t *testing.T) {
	release := make(chan struct{})
	agent, err := demo.Start(demo.Options{Script: func(turn *demo.Turn) bool {
		<-release
		turn.Finish("done")
		return true
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()

	for _, resume := range []bool{true, false} {
		h := newHub(t, agent, 1<<20)
		first := attach(t, h, Attachment{Conversation: "a", Full: true})
		first.say(`{"type":"input","text":"work"}`)
		epoch := first.read()[0].Epoch
		first.leave()
		release <- struct{}{}
		h.runners.Wait()

		second := attach(t, h, Attachment{Conversation: "a", Full: true, Resume: resume, Epoch: epoch})
		outcome := deliver(t, h, h.config.Mailbox.(*mailbox).held[0])
		var frames []frame
		for len(frames) == 0 || frames[len(frames)-1].Probe == 0 {
			frames = append(frames, second.read()...)
			runtime.Gosched()
		}
		second.Answered(frames[len(frames)-1].Probe)
		frames = slices.DeleteFunc(frames, func(f frame) bool { return f.Text != "done" && f.Reply != "done" })
		if got, want := types(frames), map[bool]string{true: "result", false: "message"}[resume]; got != want || <-outcome != "1 true" {
			t.Errorf("resuming %v: the reply came as %q, want %q", resume, got, want)
		}
		second.leave()
	}
}

func TestAReplyIsHeldOnlyIfNoSocketCanHaveReadIt(t *testing.T) {
	agent, err := demo.Start(demo.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	// turn runs one on a socket of its own, which then goes without a word.
	turn := func(h *Hub) {
		c := attach(t, h, Attachment{Conversation: "a"})
		c.say(`{"type":"input","text":"echo hi"}`)
		h.runners.Wait()
		c.leave()
	}
	asleep := func(c *client) {
		c.read()
		c.Detach()
		c.Release(0)
	}
	for name, test := range map[string]struct {
		then func(h *Hub, viewer *client, epoch string)
		held int
	}{
		"gone before the write": {func(_ *Hub, c *client, _ string) { c.leave() }, 1},
		"gone after the write":  {func(_ *Hub, c *client, _ string) { c.read(); c.leave() }, 0},
		"gone with later frames unsent": {func(h *Hub, c *client, _ string) {
			c.read()
			publish(h, "a", 1)
			c.leave()
		}, 0},
		"asleep":                   {func(_ *Hub, c *client, _ string) { c.Chase(); asleep(c) }, 1},
		"asleep through two turns": {func(h *Hub, c *client, _ string) { turn(h); asleep(c) }, 2},
		"asleep only after a probe": {func(_ *Hub, c *client, _ string) {
			c.Chase()
			c.answerProbes()
			asleep(c)
		}, 0},
		"asleep, and resumed meanwhile": {func(h *Hub, c *client, epoch string) {
			resumed := attach(t, h, Attachment{Conversation: "a", Full: true, Resume: true, Epoch: epoch})
			resumed.read()
			resumed.leave()
			asleep(c)
		}, 0},
	} {
		h := newHub(t, agent, 1<<20)
		viewer := attach(t, h, Attachment{Conversation: "a", Full: true})
		epoch := viewer.read()[0].Epoch
		turn(h)
		test.then(h, viewer, epoch)
		if held := h.config.Mailbox.(*mailbox).held; len(held) != test.held {
			t.Errorf("%s: held %v", name, held)
		}
		requireEmpty(t, h)
	}
}

func TestAResumeWithAGapStillGetsTheHeldReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub(t, nil, 1<<20)
		watcher := attach(t, h, Attachment{Conversation: "a", Watch: true})
		defer watcher.leave()
		publish(h, "a", 1)
		publish(h, "a", 1) // stands for the result
		c := h.lock("a")
		held := c.claimReplyLocked(&reply{seq: 2}, true)
		c.log.dropBefore(3)
		c.unlock()

		resumed := attach(t, h, Attachment{Conversation: "a", Full: true, Resume: true, Epoch: watcher.read()[0].Epoch, After: 1})
		defer resumed.leave()
		outcome := deliver(t, h, schedule.Message{ID: held.heldAs, Text: "done"})
		synctest.Wait()
		if got := resumed.answerProbes(); got != "hello gap message" || <-outcome != "1 true" {
			t.Errorf("got %s", got)
		}
	})
}
