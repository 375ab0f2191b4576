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

func TestAReplyIsHeldIfItCannotHaveBeenRead(t *testing.T) {
	agent, err := demo.Start(demo.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	for name, test := range map[string]struct {
		full, written, answeredPing, silent bool
		held                                int
	}{
		"dropped after the write":   {written: true},
		"dropped before the write":  {held: 1},
		"asleep":                    {written: true, silent: true, held: 1},
		"asleep on the full stream": {full: true, written: true, silent: true, held: 1},
		"asleep only later":         {written: true, answeredPing: true, silent: true},
	} {
		h := newHub(t, agent, 1<<20)
		c := attach(t, h, Attachment{Conversation: "a", Full: test.full})
		c.say(`{"type":"input","text":"echo hi"}`)
		h.runners.Wait()
		if test.written {
			c.read()
		}
		if test.answeredPing {
			c.Answered(0)
		}
		c.Detach()
		c.Release(test.silent)
		if held := h.config.Mailbox.(*mailbox).held; len(held) != test.held {
			t.Errorf("%s: held %v", name, held)
		}
	}
}
