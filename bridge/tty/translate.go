package tty

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ttygate/ttygate/bridge/operator"
)

// A Batch collects what some of the agent's lines become.
type Batch struct {
	Lines       []byte
	ToolSeconds []float64 // durations of the calls that completed
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() { b.Lines, b.ToolSeconds = b.Lines[:0], b.ToolSeconds[:0] }

// The agent marks only the ends of model rounds. Their starts follow from what came before.
type phase uint8

const (
	idle phase = iota
	talking
	ended
	callingTools
)

// A round's text is kept to be repeated whole. Past the size of a line it could not
// be. When memory is short, it is cut to the size at which the agent cuts its own reply.
const (
	maxRoundBytes   = operator.MaxLineBytes
	usualRoundBytes = 256 << 10

	maxWithheld = 4
)

// Progress is how far a turn has come.
type Progress struct {
	Steps   int
	Usage   Usage
	Model   string
	Started bool // the model has been asked, so the agent takes live input
	Spoke   bool // some text, thought or tool call has come
	Asking  int  // the ordinal of the oldest AskUser call that is open, or 0
}

// A Translator turns one turn's agent frames into tty frames. The zero value is ready.
type Translator struct {
	Progress
	Ending *Ending // set by the terminal frame
	RunID  string

	parser operator.Parser

	rounds   int
	phase    phase
	sawUsage bool // the provider marks its rounds with context_usage

	text     []byte   // this round's, still escaped
	usual    int      // the length of its deltas that fit in usualRoundBytes
	cut      bool     // its end is missing
	narrated bool     // text has been handed on
	withheld [][]byte // earlier rounds' text that may yet be part of the reply

	calls  toolCalls
	steers map[string]steerMark // by id

	earlierAttempts Usage
	hasTotals       bool // of this attempt
}

// Accept announces step 1, as the agent has taken the turn.
func (t *Translator) Accept(out *Batch) { t.Steps, out.Lines = 1, step(out.Lines, 1) }

// AwaitsModel reports whether no tool is running.
func (t *Translator) AwaitsModel() bool { return t.phase != callingTools }

// A steerMark is where the stream says that the agent has queued a live input.
type steerMark struct {
	step  int // the latest that had been announced
	asked int // the latest for which the model had been asked: one more, if its first word was awaited
}

// HasRead reports whether a model round began after a live input was queued. Step is used if the stream has not marked it.
func (t *Translator) HasRead(id string, step int) bool {
	mark, marked := t.steers[id]
	switch {
	case !marked:
	case t.Ending != nil && t.Ending.Status == OK: // the agent adds a round rather than finish with it unread
		step = mark.step
	default:
		step = mark.asked
	}
	return t.Steps > step
}

func (t *Translator) markSteer(id string) {
	mark := steerMark{t.Steps, t.Steps}
	if t.phase == idle {
		mark.asked = t.rounds + 1
	}
	if t.steers == nil {
		t.steers = map[string]steerMark{}
	}
	t.steers[id] = mark
}

// Feed translates whole lines, up to the terminal frame.
func (t *Translator) Feed(out *Batch, lines []byte) error {
	for agentLine := range bytes.Lines(lines) {
		if agentLine = bytes.TrimSpace(agentLine); len(agentLine) == 0 {
			continue
		}
		f, err := t.parser.Parse(agentLine)
		if err != nil {
			return err
		}
		t.frame(out, f)
		if t.Ending != nil {
			break
		}
	}
	return nil
}

func (t *Translator) frame(out *Batch, f *operator.Frame) {
	switch string(f.Kind.Chars()) {
	case "append":
		if delta := f.Delta.Chars(); len(delta) > 0 {
			t.talk(out)
			t.keep(delta)
			out.Lines = textFrame(out.Lines, "delta", delta)
		}
	case "replace":
		if len(f.Text.Chars()) > 0 {
			t.talk(out)
		}
		t.replace(out, f.Text.Chars())
	case "status":
		out.Lines = textFrame(out.Lines, "status", f.Text.Chars())
	case "event":
		if f.Type.IsString() && !t.event(out, f) {
			out.Lines = line(raw(begin(out.Lines, "event"), "event", f.Event))
		}
	case "finish":
		t.finish(f)
	case "error":
		t.fail(f)
	}
}

// event reports whether the event has become a frame of its own.
func (t *Translator) event(out *Batch, f *operator.Frame) bool {
	switch string(f.Type.Chars()) {
	case "assistant_thought":
		if thought := f.EventText.Chars(); len(thought) > 0 {
			t.talk(out)
			out.Lines = textFrame(out.Lines, "thought", thought)
		}
	case "runtime_warning":
		out.Lines = textFrame(out.Lines, "warning", f.EventMessage.Chars())
	case "tool_call_started":
		t.callStarted(out, f)
	case "tool_call_progress":
		callProgress(out, f)
	case "tool_call_completed":
		t.callCompleted(out, f)
	case "runtime_telemetry":
		return t.telemetry(out, f)
	case "provider_status":
		switch string(f.EventKind.Chars()) {
		case "request_started":
			t.Started, t.Model = true, cmp.Or(f.Model.Text(), t.Model)
			t.beginAttempt()
		case "retry_started", "failover_started":
			t.beginAttempt()
			t.endMessage()
			t.replace(out, nil) // the agent does not retract the failed attempt's text
		}
		return false
	case "usage_update":
		t.countTotals(f.Event)
		return false
	default:
		return false
	}
	return true
}

func (t *Translator) telemetry(out *Batch, f *operator.Frame) bool {
	switch string(f.EventKind.Chars()) {
	case "context_usage":
		if t.phase != talking {
			t.openRound(out)
		}
		t.phase, t.sawUsage = ended, true
		t.countRound(f.Data)
	case "assistant_message_boundary":
		t.endMessage()
	case "context_compaction":
		if decode[struct {
			Status string `json:"status"`
		}](f.Data).Status == "running" {
			out.Lines = line(number(begin(out.Lines, "compaction"), "messageCount", 0))
			return true
		}
	}
	return false
}

func (t *Translator) talk(out *Batch) {
	if t.phase != talking {
		t.openRound(out)
	}
	t.phase, t.Spoke = talking, true
}

func (t *Translator) endMessage() {
	if t.phase == talking {
		t.phase = ended
	}
}

func (t *Translator) openRound(out *Batch) {
	t.clearText()
	t.narrated, t.Started = false, true
	t.rounds++
	if t.rounds > 1 { // Accept announced the first
		t.Steps, out.Lines = t.rounds, step(out.Lines, t.rounds)
	}
}

func (t *Translator) clearText() {
	t.text, t.usual, t.cut = t.text[:0], 0, false
	if t.Excess() > 0 {
		t.text = nil
	}
}

func (t *Translator) keep(text []byte) {
	switch size := len(t.text) + len(text); {
	case t.cut:
	case size > maxRoundBytes:
		t.cutText(len(t.text))
	default:
		t.text = append(t.text, text...)
		if size <= usualRoundBytes {
			t.usual = size
		}
	}
}

func (t *Translator) cutText(length int) {
	t.text, t.cut = slices.Concat(t.text[:length], []byte("… [truncated]")), true
}

// Excess is the memory that an unusually long round holds.
func (t *Translator) Excess() int { return max(0, cap(t.text)-2*usualRoundBytes) }

// Shrink gives up the Excess. Every delta still streams, but the round's text can no longer be repeated whole.
func (t *Translator) Shrink() {
	if t.Excess() > 0 {
		t.cutText(t.usual)
	}
}

func (t *Translator) replace(out *Batch, text []byte) {
	t.clearText()
	t.keep(text)
	t.withheld = nil
	out.Lines = textFrame(out.Lines, "replace", text)
}

// narrate hands on the round's text at a tool call. If the call only decorates
// the reply, the agent will repeat the text there, unless a real call follows.
func (t *Translator) narrate(out *Batch, decoratesReply bool) {
	if !t.narrated && !isBlank(t.text) {
		if decoratesReply && len(t.withheld) < maxWithheld && len(t.text) <= usualRoundBytes/maxWithheld {
			t.withheld = append(t.withheld, bytes.Clone(t.text))
		} else {
			t.withheld, decoratesReply = append(t.withheld, t.text), false
		}
	}
	t.narrated = true
	if decoratesReply {
		return
	}
	for _, text := range t.withheld {
		out.Lines = line(chars(begin(out.Lines, "assistant"), "content", text))
	}
	clear(t.withheld)
	t.withheld = t.withheld[:0]
}

func isBlank(escaped []byte) bool {
	for {
		escaped = bytes.TrimLeft(escaped, " ")
		if len(escaped) < 2 || escaped[0] != '\\' || bytes.IndexByte([]byte("nrt"), escaped[1]) < 0 {
			return len(escaped) == 0
		}
		escaped = escaped[2:]
	}
}

func (t *Translator) finish(f *operator.Frame) {
	e := &Ending{Status: OK, Cause: "finished", reply: bytes.Clone(f.FinalText)}
	if !f.FinalText.IsString() {
		e.reply = append(append([]byte{'"'}, bytes.Join(t.replyRounds(), []byte(`\n\n`))...), '"')
	}
	if bytes.HasPrefix(f.Parts, []byte("[")) {
		e.Parts = bytes.Clone(f.Parts)
	}
	t.readMetadata(f)
	t.Ending = e
}

// replyRounds is the text that no assistant frame has carried.
func (t *Translator) replyRounds() [][]byte {
	if t.narrated && len(t.withheld) > 0 || len(t.text) == 0 {
		return t.withheld
	}
	return append(t.withheld, t.text)
}

func (t *Translator) fail(f *operator.Frame) {
	e := Ended(ErrorProvider, "agent_error", "The agent reported an error.")
	if len(f.Message.Chars()) > 0 {
		e.reply = bytes.Clone(f.Message)
	}
	// The agent sends no code for these, so only its words tell them apart.
	switch {
	case string(f.Cancelled) == "true":
		// The gateway knows better if it asked for that.
		e = Ended(ErrorAgent, "agent_cancelled", "The agent stopped the turn by itself, perhaps to shut down.")
	case bytes.Contains(f.Message, []byte("Unable to write run artifacts")):
		e.Status, e.Cause = ErrorAgent, "agent_disk"
	case bytes.Contains(f.Message, []byte("max turns reached")):
		e.Status = ErrorMaxSteps
	case bytes.Contains(f.Message, []byte("Agent is at capacity")):
		e.Status = ErrorAgent
	}
	t.Ending = e
}

func step(b []byte, n int) []byte { return line(number(begin(b, "step"), "n", int64(n))) }

func textFrame(b []byte, frameType string, escaped []byte) []byte {
	return line(chars(begin(b, frameType), "text", escaped))
}
