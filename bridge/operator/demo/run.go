package demo

import (
	"fmt"
	"strings"
	"time"
)

// Invented figures, so that usage and cost have something to show.
const (
	promptTokens   = 100
	bytesPerToken  = 4
	inputTokenUSD  = 3e-6
	outputTokenUSD = 15e-6
)

// maxTokenBytes keeps a very long word within the agent's line limit.
const maxTokenBytes = 16 << 10

// run is what a turn's pretend model has done so far.
type run struct {
	began       time.Time
	rounds      int
	calls       int
	input       int // tokens, over all rounds
	output      int
	roundOutput int
	parts       []object
}

// Say streams text, a word at a time.
func (t *Turn) Say(text string) {
	t.stream(text, func(token string) {
		t.Frame(struct {
			Kind  string `json:"kind"`
			Delta string `json:"delta"`
		}{"append", token})
	})
}

// Think streams reasoning, a word at a time.
func (t *Turn) Think(text string) {
	t.stream(text, func(token string) { t.Event(object{"type": "assistant_thought", "text": token}) })
}

// Tool ends the round with a tool call that reports some progress and then its result.
func (t *Turn) Tool(name string, arguments any, result string, progress ...string) {
	t.call(name, arguments, func(id string) object {
		for _, partial := range progress {
			t.Event(object{"type": "tool_call_progress", "id": id, "name": name, "partialResult": partial})
			t.Sleep(10 * t.agent.options.Pace)
		}
		return object{"content": result, "isError": false}
	})
}

// Reply says text and finishes with it.
func (t *Turn) Reply(text string) {
	t.Say(text)
	t.Finish(text)
}

// Finish ends the turn well, with finalText as its reply.
func (t *Turn) Finish(finalText string) {
	t.endRound()
	t.endAttempt()
	frame := object{"kind": "finish", "finalText": finalText, "metadata": object{
		"runId": t.runID, "conversationId": t.ConversationID,
		"contextSources": []string{"/agent/IDENTITY.md"}, // an internal detail, which a gateway must not pass on
		"runtime": object{
			"model": t.Model, "numTurns": t.run.rounds, "durationMs": time.Since(t.run.began).Milliseconds(),
			"usage": object{
				"input_tokens": t.run.input, "output_tokens": t.run.output, "cost_usd": t.run.cost(),
				"cache_read_tokens": nil, "cache_creation_tokens": nil,
			},
		},
	}}
	if len(t.run.parts) > 0 {
		frame["parts"] = t.run.parts
	}
	if !t.over() {
		t.agent.history.add(t.ConversationID, Entry{Role: "assistant", Text: finalText})
		t.end(frame, "closed")
	}
}

// Fail ends the turn with an error frame, as a failed provider does.
func (t *Turn) Fail(message string) {
	t.endAttempt()
	if !t.over() {
		t.end(object{"kind": "error", "message": message, "cancelled": false}, "failed")
	}
}

func (t *Turn) end(frame object, requeueReason string) {
	t.ended = true // from here on, a cancel is too late
	t.Raw(line(frame))
	t.mailbox.close(object{"status": "requeue", "reason": requeueReason})
}

// begin writes a turn's opening events at its first use of the model, so that
// a script of raw bytes controls the whole stream.
func (t *Turn) begin() {
	if !t.run.began.IsZero() {
		return
	}
	t.run.began = time.Now()
	config := object{"model": t.Model, "overridden": t.Model != DefaultModel, "timestamp": timestamp(t.run.began)}
	if t.Effort != "" {
		config["effort"] = t.Effort
	}
	t.telemetry("run_config", config)
	t.Event(object{"type": "provider_status", "kind": "request_started", "model": t.Model})
}

func (t *Turn) stream(text string, write func(token string)) {
	t.begin()
	for text != "" && t.Sleep(t.agent.options.Pace) {
		token := cut(text, maxTokenBytes)
		if token == "" { // not UTF-8
			token = text[:1]
		}
		if space := strings.IndexByte(token, ' '); space >= 0 {
			token = token[:space+1]
		}
		write(token)
		t.run.roundOutput++
		text = text[len(token):]
	}
}

// call wraps work in a tool's events. Work returns the completion's own fields.
func (t *Turn) call(name string, arguments any, work func(id string) object) {
	t.endRound()
	t.run.calls++
	id, began := fmt.Sprintf("call_%d", t.run.calls), time.Now()
	t.Event(object{"type": "tool_call_started", "id": id, "name": name, "arguments": arguments})
	if t.over() {
		return
	}
	completion := work(id) // like the real one, it does not repeat the name
	completion["type"], completion["id"], completion["executionMs"] = "tool_call_completed", id, time.Since(began).Milliseconds()
	t.Event(completion)
}

func (t *Turn) endRound() {
	t.begin()
	input, output := promptTokens+len(t.Text)/bytesPerToken+t.run.output, t.run.roundOutput
	t.telemetry("context_usage", object{
		"model": t.Model, "timestamp": time.Now().UnixMilli(), "contextWindow": contextWindow, "tokens": tokens(input, output),
	})
	if output > 0 {
		t.telemetry("assistant_message_boundary", object{})
	}
	t.run.rounds++
	t.run.input += input
	t.run.output += output
	t.run.roundOutput = 0
}

func (t *Turn) endAttempt() {
	t.begin()
	t.Event(object{"type": "usage_update", "model": t.Model, "cumulativeUsd": t.run.cost(), "tokens": tokens(t.run.input, t.run.output)})
	t.Event(object{"type": "provider_status", "kind": "request_completed", "model": t.Model, "cancelled": false})
}

func (t *Turn) telemetry(kind string, data object) {
	t.Event(object{"type": "runtime_telemetry", "kind": kind, "data": data})
}

func (r *run) cost() float64 {
	return float64(r.input)*inputTokenUSD + float64(r.output)*outputTokenUSD
}

func tokens(input, output int) object {
	return object{"input": input, "output": output, "cacheRead": 0, "cacheCreation": 0}
}
