package tty

import (
	"bytes"
	"slices"

	"github.com/ttygate/ttygate/bridge/operator"
)

// A Batch collects the frames for a turn's two audiences.
type Batch struct {
	Full  []byte // for the conversation's log
	Plain []byte // for the plain socket whose turn it is

	ToolSeconds []float64 // durations of the calls that completed
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	b.Full, b.Plain, b.ToolSeconds = b.Full[:0], b.Plain[:0], b.ToolSeconds[:0]
}

// both takes full, which is Full and one more frame, and gives that frame to plain sockets too.
func (b *Batch) both(full []byte) {
	b.Plain, b.Full = append(b.Plain, full[len(b.Full):]...), full
}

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

// A Translator turns one turn's agent frames into tty frames. The zero value is ready.
type Translator struct {
	Ending *Ending // set by the terminal frame
	Usage  Usage
	RunID  string
	Spoke  bool // some text, thought or tool call has come

	parser operator.Parser

	accepted  bool
	rounds    int
	plainBase int // rounds that the plain socket's earlier turns took
	phase     phase
	sawUsage  bool // the provider marks its rounds with context_usage

	text     []byte   // this round's, still escaped
	usual    int      // the length of its deltas that fit in usualRoundBytes
	cut      bool     // its end is missing
	narrated bool     // text has been handed on
	withheld [][]byte // earlier rounds' text that may yet be part of the reply

	calls toolCalls

	hasUsage bool
	model    string
}

// Steps is the number of step frames so far.
func (t *Translator) Steps() int {
	if t.accepted {
		return max(1, t.rounds)
	}
	return 0
}

// Accept announces step 1, as the agent has taken the turn.
func (t *Translator) Accept(out *Batch) {
	t.accepted = true
	out.both(step(out.Full, 1))
}

// RestartPlain begins a new turn for plain sockets, within the same run: the answer to a question.
func (t *Translator) RestartPlain(out *Batch) {
	t.plainBase = t.Steps()
	out.Plain = step(out.Plain, 1)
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
		if t.frame(out, f); t.Ending != nil {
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
			out.Full = textFrame(out.Full, "delta", delta)
		}
	case "replace":
		if len(f.Text.Chars()) > 0 {
			t.talk(out)
		}
		t.replace(out, f.Text.Chars())
	case "status":
		out.Full = textFrame(out.Full, "status", f.Text.Chars())
	case "event":
		if f.Type.IsString() && !t.event(out, f) {
			out.Full = line(raw(begin(out.Full, "event"), "event", f.Event))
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
			out.Full = textFrame(out.Full, "thought", thought)
		}
	case "runtime_warning":
		out.Full = textFrame(out.Full, "warning", f.EventMessage.Chars())
	case "tool_call_started":
		t.callStarted(out, f)
	case "tool_call_progress":
		callProgress(out, f)
	case "tool_call_completed":
		t.callCompleted(out, f)
	case "runtime_telemetry":
		return t.telemetry(out, f)
	case "provider_status":
		if kind := string(f.EventKind.Chars()); kind == "retry_started" || kind == "failover_started" {
			t.endMessage()
			t.replace(out, nil) // the agent does not retract the failed attempt's text
		}
		return false
	case "usage_update":
		t.addUsage(f.Event)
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
	case "assistant_message_boundary":
		t.endMessage()
	case "context_compaction":
		if decode[struct {
			Status string `json:"status"`
		}](f.Data).Status == "running" {
			out.both(line(number(begin(out.Full, "compaction"), "messageCount", 0)))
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
	t.narrated = false
	t.rounds++
	if t.rounds > 1 { // Accept announced the first
		out.Full = step(out.Full, t.rounds)
	}
	if n := t.rounds - t.plainBase; n > 1 {
		out.Plain = step(out.Plain, n)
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
		if t.text = append(t.text, text...); size <= usualRoundBytes {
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
	out.Full = textFrame(out.Full, "replace", text)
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
		out.both(line(chars(begin(out.Full, "assistant"), "content", text)))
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
	e := &Ending{Status: OK, reply: bytes.Clone(f.FinalText)}
	if !f.FinalText.IsString() {
		e.reply = append(append([]byte{'"'}, bytes.Join(t.replyRounds(), []byte(`\n\n`))...), '"')
	}
	if bytes.HasPrefix(f.Parts, []byte("[")) {
		e.parts = bytes.Clone(f.Parts)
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
	e := Ended(ErrorProvider, "The agent reported an error.")
	if len(f.Message.Chars()) > 0 {
		e.reply = bytes.Clone(f.Message)
	}
	// The agent sends no code for these, so only its words tell them apart.
	switch {
	case string(f.Cancelled) == "true":
		e.Status = Aborted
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
