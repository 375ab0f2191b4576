package demo_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestKeywords(t *testing.T) {
	c := start(t, demo.Options{AskTimeout: time.Millisecond})
	c.call("/conversations/other/verbatim", keyed("not ours", "k"))
	for _, test := range []struct{ text, want string }{
		{"Good morning", "I am scripted: there is no model"},
		{"my profile is a task", "You said “my profile is a task”"},
		{"HELP!", "echo TEXT"},
		{"Show me your Tools.", "92% full"},
		{"could you ask me about tools?", "no answer"},
		{"go slowly for 0.5s", "1 2 Done."},
		{"What did I say?", "- You: Good morning"},
		{"hesitate for 0.01s", "no answer"},
		{"remind me", "how long"},
		{"remind me in 1s", "could not set"},
		{"echo", "something to say"},
	} {
		if got := c.turn(test.text).reply(); !strings.Contains(got, test.want) || strings.Contains(got, "not ours") {
			t.Errorf("%q: reply %q lacks %q", test.text, got, test.want)
		}
	}
	c.call(conversation+"/verbatim", keyed("Stand up", "k"))
	if got := c.turn("history").reply(); !strings.HasSuffix(got, "- Me: Stand up") {
		t.Errorf("history = %q", got)
	}
	c.has(c.turn("now FAIL").last(), "kind", "error", "cancelled", "false")
	c.has(c.turn("fail on a full disk").last(), "message", "Unable to write run artifacts.", "cancelled", "false")
	c.has(c.turn("fail by SHUTDOWN").last(), "kind", "error", "cancelled", "true")
}

func TestEchoStreamsExactlyItsText(t *testing.T) {
	c := start(t, demo.Options{})
	for _, text := range []string{"tools", " two  words\n<b>😀</b> ", strings.Repeat("€", 20_000)} {
		got, streamed := c.turn("Please ECHO "+text), ""
		for _, frame := range got.of("append") {
			streamed += at(frame, "delta")
		}
		if got.reply() != text || streamed != text {
			t.Errorf("echo %.40q: streamed %.40q, replied %.40q", text, streamed, got.reply())
		}
	}
}

func TestToolsReportRoundsUsageAndTheModel(t *testing.T) {
	c := start(t, demo.Options{})
	got := split(c.call("/turns", object{"conversationId": id, "text": "tools", "metadata": object{"tui": object{"model": demo.OtherModel}}}).body)
	for event, want := range map[string]int{"tool_call_started": 2, "tool_call_progress": 3, "tool_call_completed": 2, "usage_update": 1} {
		if count := len(got.of(event)); count != want {
			t.Fatalf("%d of %s, want %d", count, event, want)
		}
	}
	c.has(got.of("tool_call_started")[0], "event.arguments", `{"command":"df -h /var","max_output_chars":64000,"timeout":120000,"workdir":"/agent"}`)
	usage := got.of("usage_update")[0]
	c.has(usage, "event.model", demo.OtherModel, "event.tokens.output", show(len(got.of("append"))+len(got.of("assistant_thought"))))
	c.has(got.last(), "metadata.runtime.numTurns", "3", "metadata.runtime.model", demo.OtherModel,
		"metadata.runtime.usage.cost_usd", at(usage, "event.cumulativeUsd"))
	if at(usage, "event.cumulativeUsd") == "0" {
		t.Error("the turn cost nothing")
	}
}

func TestUsageRepeatsWithinAnAttemptAndIsMissingAfterACancel(t *testing.T) {
	c := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		for _, turn.RoundUSD = range []float64{0.5, 1.5} {
			turn.Tool("Read", nil, "")
			turn.Compact()
		}
		turn.Retry()
		turn.CostUnknown = true
		turn.Tool("Read", nil, "")
		turn.Retry()
		turn.Tool("Read", nil, "")
		turn.Cancel()
		return true
	}})
	got := c.turn("go")
	var totals, rounds []string
	for _, update := range got.of("usage_update") {
		totals = append(totals, at(update, "event.cumulativeUsd")+"/"+at(update, "event.knownCostUsd"))
	}
	for _, event := range got.of("runtime_telemetry") {
		if at(event, "event.kind") == "context_usage" {
			rounds = append(rounds, at(event, "event.data.costUsd"))
		}
	}
	if got, want := fmt.Sprint(totals, rounds), "[0.5/null 2/null 2/null null/1.5] [0.5 1.5 1.5 1.5]"; got != want {
		t.Errorf("totals and rounds = %s, want %s", got, want)
	}
}

func TestSummariseReportsUsageTwice(t *testing.T) {
	if updates := start(t, demo.Options{}).turn("summarise").of("usage_update"); len(updates) != 2 {
		t.Errorf("updates = %s", updates)
	}
}

func TestAnEffortThatTheModelLacksRunsAsLow(t *testing.T) {
	c := start(t, demo.Options{})
	c.expect(c.call("/info", nil), 200, "modelOptions."+demo.OtherModel+".effortLevels", `["low","medium","high"]`)
	for asked, want := range map[string]string{"xhigh": "at xhigh effort", "ultra": "at low effort"} {
		got := c.call("/turns", object{"conversationId": id, "text": "model", "metadata": object{"tui": object{"effort": asked}}})
		if reply := split(got.body).reply(); !strings.Contains(reply, want) {
			t.Errorf("%s: %q", asked, reply)
		}
	}
}

func TestAnImageComesAsJSONTextWithinTheLineLimit(t *testing.T) {
	c := start(t, demo.Options{})
	c.has(at(c.turn("photo").of("tool_call_completed")[0], "event.content"), "type", "image", "mimeType", "image/jpeg")
	large := c.turn("a large photo").of("tool_call_completed")[0]
	c.has(large, "event.metadata.truncated", "true")
	if content := at(large, "event.content"); len(large) >= 262_144 || !strings.HasSuffix(content, "AAAA… [truncated]") {
		t.Errorf("a line of %d bytes, whose content ends %q", len(large), content[len(content)-40:])
	}
}

func TestADocumentIsSeenOnlyThroughItsText(t *testing.T) {
	c := start(t, demo.Options{})
	for text, want := range map[string]string{"": "only a path", "hi": "begins “hi”"} {
		got := c.call("/turns", object{"conversationId": id, "attachments": []object{{"kind": "document", "mimeType": "text/plain", "data": "aGk=", "text": text}}})
		if reply := split(got.body).reply(); !strings.Contains(reply, want) {
			t.Errorf("text %q: reply = %q", text, reply)
		}
	}
}

func TestAttachmentsAreAcknowledged(t *testing.T) {
	c := start(t, demo.Options{})
	for _, text := range []string{"", "what is in this file?"} {
		got := c.call("/turns", object{"conversationId": id, "text": text, "attachments": []object{{"kind": "image", "mimeType": "image/png", "data": "aGk="}}})
		if reply := split(got.body).reply(); !strings.Contains(reply, "(image/png, 2 bytes)") {
			t.Errorf("%q: reply = %q", text, reply)
		}
	}
}

func TestSlowTakesSteering(t *testing.T) {
	c := start(t, demo.Options{})
	running := c.open(id, "slow 1h")
	c.expect(c.call(conversation+"/live-input", liveInput("in", "Enough now")), 200, "status", "applied")
	got := running.rest()
	c.has(got.of("tool_call_completed")[0], "event.id", "live-input:in", "event.metadata.synthetic", "true")
	if !strings.Contains(got.reply(), "Enough now") {
		t.Errorf("reply = %q", got.reply())
	}
}

func TestRemind(t *testing.T) {
	reminders := make(chan string, 1)
	c := start(t, demo.Options{Remind: func(_ context.Context, conversationID, text string, in time.Duration) error {
		if strings.Contains(text, "break") {
			return errors.New("the store is full")
		}
		reminders <- fmt.Sprint(conversationID, "|", text, "|", in)
		return nil
	}})
	for text, want := range map[string]string{
		"remind me in 10s to stretch":               "stretch|10s",
		"Please REMIND ME to ask Bo in 2 Minutes.":  "ask Bo|2m0s",
		"remind me in an hour":                      "time is up|1h0m0s",
		"remind me in 1.5 seconds, to fail, thanks": "fail, thanks|1.5s",
	} {
		c.has(c.turn(text).of("tool_call_completed")[0], "event.isError", "false")
		if got := <-reminders; got != id+"|Reminder: "+want {
			t.Errorf("%q set %q, want %q", text, got, want)
		}
	}
	c.has(c.turn("remind me in 1s to break").of("tool_call_completed")[0], "event.isError", "true", "event.content", "the store is full")
}
