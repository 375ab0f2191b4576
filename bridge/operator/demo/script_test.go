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
	usage := got.of("usage_update")[0]
	c.has(usage, "event.model", demo.OtherModel, "event.tokens.output", show(len(got.of("append"))+len(got.of("assistant_thought"))))
	c.has(got.last(), "metadata.runtime.numTurns", "3", "metadata.runtime.model", demo.OtherModel,
		"metadata.runtime.usage.cost_usd", at(usage, "event.cumulativeUsd"))
	if at(usage, "event.cumulativeUsd") == "0" {
		t.Error("the turn cost nothing")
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
