package attach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxOpenCalls  = 256
	maxRemembered = 16 << 20 // bytes of a turn's streamed text: twice the longest reply
)

// A call is a tool call that has not ended.
type call struct{ id, label string }

// A transcript words the frames of turns for a screen.
type transcript struct {
	screen *screen

	// The running turn's.
	activity string // for the status row
	calls    []call
	rounds   []string // the text shown in earlier rounds
	round    strings.Builder
	shown    int  // bytes in rounds and round
	patchy   bool // frames were missed, so the text shown has a hole
	muted    bool // a scheduled prompt, whose reply comes as a message
}

// said shows an input, marked by lead.
func (t *transcript) said(lead, text string) {
	t.screen.paragraph()
	t.screen.line(bold, lead+strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  "))
}

// status says what the running turn is doing.
func (t *transcript) status() string {
	switch n := len(t.calls); n {
	case 0:
		return cmp.Or(t.activity, "working")
	case 1:
		return t.calls[0].label
	default:
		return fmt.Sprintf("%d tools: %s", n, t.calls[n-1].label)
	}
}

func (t *transcript) reset() { *t = transcript{screen: t.screen} }

// progress shows a frame from the middle of a turn.
func (t *transcript) progress(f *frame) {
	if t.muted {
		return
	}
	switch f.Type {
	case "delta":
		t.write(f.Text)
	case "thought":
		t.activity = "thinking"
		t.screen.stream(dim, f.Text)
	case "replace":
		t.revise(f.Text)
	case "step":
		t.screen.endLine()
		t.closeRound()
	case "status":
		t.activity = f.Text
	case "compaction":
		t.activity = "summarising the conversation"
	case "warning":
		t.screen.line(yellow, "! "+f.Text)
	case "tool_call":
		// Questions and steering show themselves.
		if len(t.calls) < maxOpenCalls && !strings.HasSuffix(f.Name, "AskUser") && !strings.HasPrefix(f.ID, "live-input:") {
			t.calls = append(t.calls, call{f.ID, oneLine(oneLine(f.Name, 60)+" "+mainArgument(f.Arguments), 260)})
		}
	case "tool_result":
		t.endCall(f)
	}
}

func (t *transcript) write(text string) {
	t.activity = "writing"
	t.screen.stream(plain, text)
	if t.shown += len(text); t.shown <= maxRemembered {
		t.round.WriteString(text)
	}
}

// revise replaces the round's text. What has scrolled away cannot be taken back, so it says so.
func (t *transcript) revise(text string) {
	rest, extends := strings.CutPrefix(text, t.round.String())
	if !extends {
		t.screen.line(dim, "(revised)")
		t.round.Reset()
	}
	t.write(rest)
}

func (t *transcript) closeRound() {
	t.activity = ""
	if t.round.Len() > 0 {
		t.rounds = append(t.rounds, t.round.String())
		t.round.Reset()
	}
}

func (t *transcript) endCall(f *frame) {
	i := slices.IndexFunc(t.calls, func(c call) bool { return c.id == f.ID })
	if i < 0 {
		return
	}
	label := t.calls[i].label
	t.calls, t.activity = slices.Delete(t.calls, i, i+1), ""
	took := " (" + duration(time.Duration(f.DurationMs*float64(time.Millisecond))) + ")"
	label = oneLine(label, t.screen.width-3-len(took)) + took
	if f.IsError {
		t.screen.line(red, "✗ "+label+"\n  "+oneLine(f.Content, t.screen.width-3))
	} else {
		t.screen.line(dim, "✓ "+label)
	}
}

// result ends the turn with whatever of the reply has not been streamed.
func (t *transcript) result(f *frame, parts []string) {
	defer t.reset()
	if t.muted {
		return
	}
	for _, unfinished := range t.calls {
		t.screen.line(dim, "· "+oneLine(unfinished.label, t.screen.width-16)+" (unfinished)")
	}
	if f.Status != "ok" {
		t.failure(f)
		return
	}
	t.closeRound()
	if rest, ok := unstreamed(f.Reply, t.rounds, t.patchy); ok {
		t.screen.stream(plain, rest)
	} else {
		t.screen.line(dim, "(the whole reply)")
		t.screen.line(plain, f.Reply)
	}
	for _, line := range parts {
		t.screen.line(cyan, line)
	}
	if tokens := f.Usage.Tokens; tokens.Input+tokens.Output > 0 {
		usage := fmt.Sprintf("%s %d tokens in, %d out", f.Model, tokens.Input, tokens.Output)
		if f.Usage.CostUSD > 0 {
			usage += fmt.Sprintf(", $%.4f", f.Usage.CostUSD)
		}
		t.screen.line(dim, oneLine(usage, t.screen.width-1))
	}
	t.screen.endLine()
}

func (t *transcript) failure(f *frame) {
	if f.Status == "aborted" {
		t.screen.line(yellow, "■ "+cmp.Or(f.Reply, "cancelled"))
	} else {
		t.screen.line(red, "✗ "+f.Status+": "+f.Reply)
	}
}

// unstreamed returns what reply adds to the rounds shown, if it agrees with
// them. A reply is the last round, or the last few, and may have been cut short.
func unstreamed(reply string, rounds []string, patchy bool) (rest string, ok bool) {
	if len(rounds) == 0 {
		return reply, true
	}
	last := rounds[len(rounds)-1]
	if !patchy && strings.Contains(last, strings.TrimSuffix(strings.TrimSpace(reply), "… [truncated]")) {
		return "", true
	}
	cut := func(text, round string) (string, bool) {
		return strings.CutPrefix(strings.TrimSpace(text), strings.TrimSpace(round))
	}
	if rest, ok = cut(reply, last); ok {
		return rest, true
	}
	rest = reply
	for _, round := range rounds {
		rest, ok = cut(rest, round)
	}
	return rest, ok
}

// mainArgument picks from a tool's JSON arguments, which the agent may have cut short: one with a
// well-known name, or else the first string. The agent adds workdir, and two numbers, to every call.
func mainArgument(arguments string) (first string) {
	decoder := jsontext.NewDecoder(strings.NewReader(arguments))
	if open, _ := decoder.ReadToken(); open.Kind() != '{' {
		return arguments
	}
	for decoder.PeekKind() == '"' {
		var name string
		var value any
		if json.UnmarshalDecode(decoder, &name) != nil || json.UnmarshalDecode(decoder, &value) != nil {
			break
		}
		switch text, _ := value.(string); name {
		case "command", "file_path", "pattern", "query", "url":
			return cmp.Or(text, first)
		case "workdir":
		default:
			first = cmp.Or(first, text)
		}
	}
	return first
}

func duration(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%dms", d.Milliseconds())
	}
	return d.Round(time.Second / 10).String()
}
