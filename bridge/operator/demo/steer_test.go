package demo_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func liveInput(inputID, text string) object {
	return object{"id": inputID, "text": text, "receivedAt": "2026-11-03T09:15:02.000Z"}
}

func TestEarlyLiveInputIsNeverApplied(t *testing.T) {
	g := newGate()
	c := start(t, demo.Options{Script: g.script})
	path := conversation + "/live-input"
	c.expect(c.call(path, liveInput("1", "hi")), 200, "status", "unavailable", "reason", "inactive")
	c.expect(c.call(path, liveInput("1", " ")), 400)
	c.expect(c.call(path, object{"id": "1", "text": "hi", "receivedAt": "soon"}), 400)

	for _, test := range []struct {
		status, reason string
		end            func()
	}{
		{"requeue", "closed", g.finish},
		{"requeue", "failed", func() { g.next <- func(turn *demo.Turn) { turn.Fail("no") } }},
		{"discarded", "cancelled", func() { c.call(conversation+"/cancel", "") }},
		{"uncertain", "delivery_uncertain", func() { g.next <- func(*demo.Turn) {} }},
	} {
		running := c.open(id, "hold")
		turn := <-g.held
		c.expect(c.call(path, liveInput("0", strings.Repeat("😀", 4001))), 200, "reason", "too_large")
		settlement := c.callLater(path, liveInput("1", "hi"))
		eventually(t, "the input", func() bool { return turn.Steered() == 1 })
		test.end()
		c.expect(<-settlement, 200, "status", test.status, "reason", test.reason)
		running.rest()
	}
}

func TestEarlyLiveInputSpoilsTheRestOfTheTurn(t *testing.T) {
	g := newGate()
	c := start(t, demo.Options{Script: g.script})
	running := c.open(id, "hold")
	turn := <-g.held
	early := c.callLater(conversation+"/live-input", liveInput("1", "early"))
	eventually(t, "the input", func() bool { return turn.Steered() == 1 })
	g.next <- func(turn *demo.Turn) {
		turn.Say("Working.")
		for turn.Steered() < 2 && turn.Sleep(time.Millisecond) {
			continue
		}
		turn.Finish("Done.")
	}
	c.has(running.until("runtime_warning"), "event.warningKind", "live_input_failed")
	running.until("append")
	c.expect(c.call(conversation+"/live-input", liveInput("2", "in time")), 200, "status", "requeue")
	c.expect(<-early, 200, "status", "requeue")
}

func TestWarmUpKeepsTheBuiltInScriptFromTakingInput(t *testing.T) {
	turns := make(chan *demo.Turn, 1)
	c := start(t, demo.Options{WarmUp: time.Hour, Script: func(turn *demo.Turn) bool {
		turns <- turn
		return false
	}})
	c.open(id, "slow")
	turn, settlement := <-turns, c.callLater(conversation+"/live-input", liveInput("1", "early"))
	eventually(t, "the input", func() bool { return turn.Steered() == 1 })
	turn.Cancel()
	c.expect(<-settlement, 200, "status", "discarded")
}

func TestAppliedInputIsReadOnlyByALaterRound(t *testing.T) {
	for name, test := range map[string]struct {
		then  func(*demo.Turn)
		read  bool
		reply string
	}{
		"a tool":  {func(turn *demo.Turn) { turn.Tool("Read", nil, ""); turn.Reply("Done.") }, true, "Done."},
		"the end": {func(turn *demo.Turn) { turn.Finish("Done.") }, true, "You steered me: “left”."},
		"failure": {func(turn *demo.Turn) { turn.Tool("Read", nil, ""); turn.Fail("no") }, false, "null"},
		"cancel":  {func(turn *demo.Turn) { turn.Cancel(); turn.Reply("Done.") }, false, "null"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate()
			c := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
				turn.Say("Working.")
				return g.script(turn)
			}})
			running := c.open(id, "hold")
			<-g.held
			c.expect(c.call(conversation+"/live-input", liveInput("1", "left")), 200, "status", "applied")
			g.next <- test.then
			reply := running.rest().reply()
			if read := slices.Contains(c.History(id), demo.Entry{Role: "user", Text: "left"}); read != test.read || reply != test.reply {
				t.Errorf("read: %t, with the reply %q", read, reply)
			}
		})
	}
}

func TestLiveInputIsBoundedAndIdempotent(t *testing.T) {
	c := start(t, demo.Options{})
	c.open(id, "slow 1h")
	path := conversation + "/live-input"
	for i := range 100 {
		c.expect(c.call(path, liveInput(show(i), "hi")), 200, "status", "applied")
	}
	c.expect(c.call(path, liveInput("100", "hi")), 200, "reason", "full")
	c.expect(c.call(path, liveInput("7", "hi")), 200, "status", "applied")
}
