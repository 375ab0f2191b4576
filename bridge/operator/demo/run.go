package demo

import (
	"crypto/rand"
	"strings"
	"time"
)

// maxTokenBytes keeps a very long word within the agent's line limit.
const maxTokenBytes = 16 << 10

// run is what a turn's pretend model has done so far.
type run struct {
	began       time.Time
	inRound     bool
	roundOutput int // tokens
	calls       int
	attempt     usage
	steering    []string // read, and not yet given to the script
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

// Reply says text and finishes with it.
func (t *Turn) Reply(text string) {
	t.Say(text)
	t.Finish(text)
}

// Finish ends the turn well, with finalText as its reply. If live input is
// still unread, the model has another round, whose reply quotes that input.
func (t *Turn) Finish(finalText string) {
	t.endRound()
	for !t.over() && !t.steers.stopTaking() {
		finalText = steered(t.Steering())
		t.Say(finalText)
		t.endRound()
	}
	t.endAttempt()
	frame := object{"kind": "finish", "finalText": finalText, "metadata": object{
		"runId": t.runID, "conversationId": t.ConversationID,
		"contextSources": []string{"/agent/IDENTITY.md"}, // an internal detail, which a gateway must not pass on
		"runtime": object{
			"model": t.Model, "numTurns": t.run.attempt.rounds, "durationMs": time.Since(t.run.began).Milliseconds(),
			"usage": object{
				"input_tokens": t.run.attempt.input, "output_tokens": t.run.attempt.output, "cost_usd": t.run.attempt.usd,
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

// Retry ends the provider's attempt as failed, and begins another, whose usage counts from 0.
func (t *Turn) Retry() {
	t.endAttempt()
	t.run.attempt, t.run.inRound, t.run.roundOutput = usage{}, false, 0
	t.providerStatus("retry_started")
	t.providerStatus("request_started")
}

// Compact summarises the context between two rounds, and reports the attempt's usage so far.
func (t *Turn) Compact() {
	t.ReportUsage()
	operation := rand.Text()
	for _, status := range []string{"running", "succeeded"} {
		t.telemetry("context_compaction", object{"operationId": operation, "status": status, "trigger": "proactive", "timestamp": time.Now().UnixMilli()})
		t.Sleep(10 * t.agent.options.Pace)
	}
}

func (t *Turn) end(frame object, requeueReason string) {
	t.ended = true // from here on, a cancel is too late
	t.steers.close(object{"status": "requeue", "reason": requeueReason})
	t.Raw(line(frame))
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
	t.Sleep(t.agent.options.WarmUp)
	t.startTaking()
}

func (t *Turn) stream(text string, write func(token string)) {
	t.beginRound()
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

// beginRound is the only moment at which the model reads live input.
func (t *Turn) beginRound() {
	t.begin()
	if !t.run.inRound {
		t.run.inRound = true
		t.readSteering()
	}
}

func (t *Turn) endRound() {
	t.beginRound()
	t.countRound()
	if t.run.roundOutput > 0 {
		t.telemetry("assistant_message_boundary", object{})
	}
	t.run.inRound, t.run.roundOutput = false, 0
}

func (t *Turn) nextRound() {
	if t.run.inRound {
		t.endRound()
	}
	t.beginRound()
}

func (t *Turn) endAttempt() {
	t.ReportUsage()
	t.providerStatus("request_completed")
}

func (t *Turn) providerStatus(kind string) {
	t.Event(object{"type": "provider_status", "kind": kind, "model": t.Model})
}

func (t *Turn) telemetry(kind string, data object) {
	t.Event(object{"type": "runtime_telemetry", "kind": kind, "data": data})
}
