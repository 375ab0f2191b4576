package tty

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/ttygate/ttygate/bridge/operator"
)

// The agent can lose a completion, so calls may stay open for good.
const (
	maxOpenCalls = 1024
	maxNameBytes = 1024
)

// toolCalls pairs completions, which may have no name, with their starts.
type toolCalls struct {
	open []toolCall
	asks int // questions started so far
}

type toolCall struct {
	id, name  string // escaped
	synthetic bool
	round     int
	ask       int // its ordinal among the turn's AskUser calls
}

// asking returns the ordinal of the oldest AskUser call that is open, or 0.
func (c *toolCalls) asking() int {
	for _, call := range c.open {
		if call.ask > 0 {
			return call.ask
		}
	}
	return 0
}

func (t *Translator) callStarted(out *Batch, f *operator.Frame) {
	name := f.Name.Chars()
	synthetic := isSynthetic(f)
	if !synthetic {
		if t.rounds == 0 || t.phase == idle && !t.sawUsage {
			t.openRound(out)
		}
		t.phase, t.Spoke = callingTools, true
		t.narrate(out, isTool(name, "PublishReplyFile") || isTool(name, "SuggestReplies") || isTool(name, "ProposeRestart"))
	}
	if len(t.calls.open) == maxOpenCalls {
		t.calls.open = t.calls.open[1:]
	}
	if len(f.ID)+len(name) <= maxNameBytes {
		call := toolCall{id: string(f.ID.Chars()), name: string(name), synthetic: synthetic, round: t.rounds}
		if !synthetic && isTool(name, "AskUser") {
			t.calls.asks++
			call.ask = t.calls.asks
		}
		t.calls.open = append(t.calls.open, call)
		t.Asking = t.calls.asking()
		if id, isInput := strings.CutPrefix(call.id, "live-input:"); isInput && len(t.steers) < maxOpenCalls {
			t.markSteer(id)
		}
	}

	arguments := []byte(f.Arguments)
	if isAbsent(f.Arguments) {
		arguments = []byte("{}")
	}
	b := chars(chars(begin(out.Lines, "tool_call"), "id", f.ID.Chars()), "name", name)
	out.Lines = line(marked(quoted(b, "arguments", arguments), "synthetic", synthetic))
}

func callProgress(out *Batch, f *operator.Frame) {
	b := chars(begin(out.Lines, "tool_progress"), "id", f.ID.Chars())
	var text strings.Builder
	partial := decode[struct {
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
	}](f.Partial)
	for _, block := range partial.Content {
		text.WriteString(block.Text)
	}
	if text.Len() > 0 {
		out.Lines = line(quoted(b, "content", text.String()))
	} else {
		out.Lines = line(content(b, f.Partial))
	}
}

func (t *Translator) callCompleted(out *Batch, f *operator.Frame) {
	call, realCalls := toolCall{synthetic: isSynthetic(f)}, 0
	open := t.calls.open[:0]
	for _, c := range t.calls.open {
		if c.id == string(f.ID.Chars()) {
			call = c
			continue
		}
		open = append(open, c)
		if !c.synthetic && c.round == t.rounds { // an earlier round's has lost its completion
			realCalls++
		}
	}
	t.calls.open = open
	t.Asking = t.calls.asking()

	millis, err := strconv.ParseFloat(string(f.Millis), 64)
	if err != nil || millis < 0 || millis > math.MaxInt32 {
		millis = 0
	} else if !call.synthetic {
		out.ToolSeconds = append(out.ToolSeconds, millis/1000)
	}
	if !call.synthetic && realCalls == 0 {
		t.phase = idle
	}

	name := f.Name.Chars()
	if len(name) == 0 {
		name = []byte(call.name)
	}
	b := chars(chars(begin(out.Lines, "tool_result"), "id", f.ID.Chars()), "name", name)
	b = number(content(b, f.Content), "durationMs", int64(math.Round(millis)))
	out.Lines = line(marked(marked(b, "isError", string(f.IsError) == "true"), "synthetic", call.synthetic))
}

// content adds a value as a string, which is what clients count on.
func content(b []byte, value operator.Raw) []byte {
	start := len(b)
	if value.IsString() || isAbsent(value) {
		b = chars(b, "content", value.Chars())
	} else {
		b = quoted(b, "content", value)
	}
	return b[:start+len(describeImages(b[start:]))]
}

func isAbsent(value operator.Raw) bool { return len(value) == 0 || string(value) == "null" }

func isSynthetic(f *operator.Frame) bool {
	return decode[struct {
		Synthetic bool `json:"synthetic"`
	}](f.EventMeta).Synthetic
}

// isTool matches a built-in tool, also where it is served over MCP.
func isTool(name []byte, tool string) bool {
	server, found := bytes.CutSuffix(name, []byte(tool))
	return found && (len(server) == 0 || bytes.HasPrefix(server, []byte("mcp__")) && bytes.HasSuffix(server, []byte("__")))
}
