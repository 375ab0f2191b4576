package tty

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge/operator"
)

var update = flag.Bool("update", false, "rewrite the expected frames in testdata")

// translated is a turn's frames for each audience.
type translated struct{ Full, Plain []byte }

// translate runs a whole stream through a translator.
func translate(stream []byte) (frames translated, err error) {
	var t Translator
	out := new(Batch)
	t.Accept(out)
	err = t.Feed(out, stream)
	frames = translated{out.Lines, show(out.Lines, PlainProgress(0))}
	if t.Ending != nil {
		result := (&Result{Ending: t.Ending, ID: "turn", Progress: t.Progress}).Line()
		frames = translated{append(frames.Full, result...), append(frames.Plain, show(result, PlainResult(0))...)}
	}
	return frames, err
}

func show(lines []byte, view func([]byte, uint64, []byte) (_, _, _ []byte)) (shown []byte) {
	for frame := range bytes.Lines(lines) {
		if head, body, tail := view(frame[:len(frame)-1], 0, nil); body != nil {
			shown = append(slices.Concat(shown, head, body, tail), '\n')
		}
	}
	return shown
}

// The steps and endings are those that the agent's reference gives for each stream.
var samples = map[string]struct {
	status Status
	steps  int
}{
	"streams/plain": {OK, 1}, "streams/tools-multi-round": {OK, 4}, "streams/parallel-tools": {OK, 2},
	"streams/replace": {OK, 2}, "streams/failover-and-warning": {OK, 2}, "streams/compaction": {OK, 2},
	"streams/ask-user": {OK, 2}, "streams/truncated-and-oversized": {OK, 3}, "streams/cancelled": {ErrorAgent, 1},
	"streams/failed": {ErrorMaxSteps, 2}, "streams/unknown-kinds": {OK, 1},
	"recorded/plain": {OK, 1}, "recorded/think": {OK, 1}, "recorded/tools": {OK, 3}, "recorded/ask": {OK, 2},
	"recorded/loop": {ErrorMaxSteps, 6}, "recorded/cancelled": {ErrorAgent, 1}, // the gateway had not asked for it
	"recorded/read-image": {OK, 2}, "recorded/steer-in-final-text": {OK, 2}, "recorded/steer-too-early": {OK, 1}, "recorded/scheduled-prompt-asks": {OK, 2},
	"recorded/fail": {ErrorProvider, 1}, // no round began, but step 1 went out when the turn was accepted
}

func samplePaths(t testing.TB) []string {
	paths, err := filepath.Glob("testdata/*/*.ndjson")
	if err != nil || len(paths) != len(samples) {
		t.Fatalf("%d streams for %d samples: %v", len(paths), len(samples), err)
	}
	return paths
}

func read(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// abridge keeps the expected frames readable: a very long line is its ends and its checksum.
func abridge(lines []byte) (short []byte) {
	for frame := range bytes.Lines(lines) {
		if n := len(frame); n > 4096 {
			frame = fmt.Appendf(nil, "%s <%d bytes, CRC %08x> %s", frame[:150], n, crc32.ChecksumIEEE(frame), frame[n-80:])
		}
		short = append(short, frame...)
	}
	return short
}

func TestSampleStreamsGiveTheirExactFrames(t *testing.T) {
	for _, path := range samplePaths(t) {
		name := strings.TrimSuffix(strings.TrimPrefix(path, "testdata/"), ".ndjson")
		t.Run(name, func(t *testing.T) {
			out, err := translate(read(t, path))
			if err != nil {
				t.Fatal(err)
			}
			for audience, got := range map[string][]byte{"plain": out.Plain, "full": out.Full} {
				checkFrames(t, got)
				ending := fmt.Sprintf(`{"type":"result","status":%q,.*"steps":%d[,}].*\n$`, samples[name].status, samples[name].steps)
				if !regexp.MustCompile(ending).Match(got) {
					t.Errorf("%s frames do not end in %s", audience, ending)
				}
				if bytes.Contains(got, []byte("providerSessionId")) {
					t.Errorf("%s frames hold the agent's raw metadata", audience)
				}
				golden := "testdata/" + name + "." + audience
				if *update {
					if err := os.WriteFile(golden, abridge(got), 0o644); err != nil {
						t.Fatal(err)
					}
				}
				if want := read(t, golden); !bytes.Equal(abridge(got), want) {
					t.Errorf("%s frames:\n%s\nwant:\n%s", audience, abridge(got), want)
				}
			}
		})
	}
}

// checkFrames holds lines to what the strictest client demands.
func checkFrames(t testing.TB, lines []byte) {
	t.Helper()
	for frame := range bytes.Lines(lines) {
		var fields map[string]any
		if !jsontext.Value(frame).IsValid(jsontext.AllowDuplicateNames(true)) {
			t.Fatalf("not valid JSON in UTF-8: %q", frame)
		}
		decoder := json.NewDecoder(bytes.NewReader(frame))
		decoder.UseNumber()
		if err := decoder.Decode(&fields); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"text", "content", "name", "id", "reply", "arguments"} {
			value, present := fields[name]
			text, isString := value.(string)
			if present && !isString || name == "arguments" && present && !json.Valid([]byte(text)) {
				t.Fatalf("bad %s in %s", name, frame)
			}
		}
	}
}

func event(fields string) string { return `{"kind":"event","event":{` + fields + "}}\n" }

func say(text string) string { return `{"kind":"append","delta":"` + text + "\"}\n" }

func call(id, name string) string {
	return event(`"type":"tool_call_started","id":"`+id+`","name":"`+name+`"`) + event(`"type":"tool_call_completed","id":"`+id+`"`)
}

func TestOddStreams(t *testing.T) {
	const finish = `{"kind":"finish"}`
	for name, test := range map[string]struct{ stream, has, lacks string }{
		"CRLF and blank lines":   {"\r\n" + strings.TrimSpace(say("a")) + "\r\n\n" + finish, `"reply":"a"`, ""},
		"fields in any order":    {`{ "delta" : "a" , "kind" : "append" }` + "\n" + finish, `"text":"a"`, ""},
		"bytes that are no text": {say("a\xff\xfeb") + finish, "\"reply\":\"a\uFFFDb\"", ""},
		"a lone half":            {say(`a\ude00b`) + finish, `"reply":"a\ufffdb"`, ""},
		"a half with no partner": {say(`a\ud83d`) + say("b") + finish, `"reply":"a\ufffdb"`, ""},
		"an escaped backslash":   {say(`\\ud83d`) + say(`\ude00`) + finish, `"reply":"\\ud83d\ufffd"`, ""},
		"a cut tool result":      {event(`"type":"tool_call_completed","id":"1","content":"x\ud83d"`), `"content":"x\ufffd"`, ""},
		"frames after the end":   {finish + "\nrubbish\n" + say("late"), `"status":"ok"`, "late"},
		"negative usage":         {event(`"type":"usage_update","cumulativeUsd":-1,"tokens":{"input":"x","output":2}`) + finish, `{"input":0,"output":2,`, `"costUsd":-`},
		"a fractional duration":  {event(`"type":"tool_call_completed","executionMs":1.6`), `"durationMs":2}`, ""},
		"an agent at capacity":   {`{"kind":"error","message":"Agent is at capacity (max 4 pending runs)."}`, `"error_agent"`, ""},
		"an error with no words": {`{"kind":"error","message":7}`, `"reply":"The agent reported an error."`, ""},
		"text that is the reply": {say("Here.") + call("1", "SuggestReplies") + finish, `"reply":"Here."`, `"assistant"`},
		"a round of blanks":      {say(`\n \n`) + call("1", "Bash"), `"tool_call"`, `"assistant"`},
		"text that was not":      {say("Here.") + call("1", "PublishReplyFile") + call("2", "Bash"), `{"type":"assistant","content":"Here."}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := translate([]byte(test.stream))
			checkFrames(t, out.Full)
			if got := string(out.Full); err != nil || !strings.Contains(got, test.has) || test.lacks != "" && strings.Contains(got, test.lacks) {
				t.Errorf("error %v, frames:\n%swant %s and not %s", err, got, test.has, test.lacks)
			}
		})
	}
}

func TestUsage(t *testing.T) {
	var (
		attempt = event(`"type":"provider_status","kind":"request_started"`)
		retry   = event(`"type":"provider_status","kind":"retry_started"`) + attempt
		round   = event(`"type":"runtime_telemetry","kind":"context_usage","data":{"costUsd":0.25,"tokens":{"input":10,"cacheRead":1}}`)
		update  = func(fields string) string { return event(`"type":"usage_update",` + fields) }
		finish  = func(usage string) string { return `{"kind":"finish","metadata":{"runtime":{"usage":` + usage + `}}}` }
		totals  = update(`"cumulativeUsd":2,"tokens":{"input":30}`)
	)
	for name, test := range map[string]struct {
		stream string
		want   Usage
	}{
		"rounds add up":                {round + round, Usage{Input: 20, CacheRead: 2, CostUSD: 0.5}},
		"totals replace them":          {round + update(`"cumulativeUsd":0.5`) + totals + totals, Usage{Input: 30, CostUSD: 2}},
		"later rounds add to totals":   {totals + round, Usage{Input: 40, CacheRead: 1, CostUSD: 2.25}},
		"attempts add up":              {round + retry + totals + retry + totals, Usage{Input: 70, CacheRead: 1, CostUSD: 4.25}},
		"only a part of the cost":      {update(`"cumulativeUsd":null,"knownCostUsd":1,"tokens":{"output":3}`), Usage{Output: 3, CostUSD: 1}},
		"totals with no cost":          {round + update(`"cumulativeUsd":null,"tokens":{"input":30}`), Usage{Input: 30, CostUSD: 0.25}},
		"totals with no tokens":        {round + update(`"cumulativeUsd":1`), Usage{Input: 10, CacheRead: 1, CostUSD: 1}},
		"totals only in the finish":    {totals + retry + round + finish(`{"input_tokens":5,"cost_usd":1}`), Usage{Input: 35, CostUSD: 3}},
		"a finish that repeats totals": {totals + finish(`{"input_tokens":30,"cost_usd":2}`), Usage{Input: 30, CostUSD: 2}},
		"a finish that knows nothing":  {round + finish(`{"input_tokens":null,"cost_usd":null}`), Usage{Input: 10, CacheRead: 1, CostUSD: 0.25}},
	} {
		var translator Translator
		if err := translator.Feed(new(Batch), []byte(attempt+test.stream)); err != nil || translator.Usage != test.want {
			t.Errorf("%s: %+v (%v), want %+v", name, translator.Usage, err, test.want)
		}
	}
}

func TestTheModelIsAwaitedWheneverNoToolRuns(t *testing.T) {
	started := func(id string) string { return event(`"type":"tool_call_started","id":"` + id + `"`) }
	steered := event(`"type":"tool_call_started","id":"live-input:1","metadata":{"synthetic":true}`)
	for name, test := range map[string]struct {
		stream string
		awaits bool
	}{
		"at first":                {"", true},
		"in mid-text":             {say("a"), true},
		"with steering queued":    {say("a") + steered, true},
		"in a tool":               {started("1"), false},
		"after one of two":        {started("1") + call("2", "Bash"), false},
		"after a tool":            {call("1", "Bash"), true},
		"after a lost completion": {started("1") + say("a") + call("2", "Bash"), true},
	} {
		var translator Translator
		if err := translator.Feed(new(Batch), []byte(test.stream)); err != nil || translator.AwaitsModel() != test.awaits {
			t.Errorf("%s: %v (%v)", name, translator.AwaitsModel(), err)
		}
	}
}

func TestLinesThatAreNotObjectsEndTheStream(t *testing.T) {
	for _, bad := range []string{`<html>`, `[]`, `"x"`, `{"kind":"append"`, `{"kind":"append","delta":"a"} x`, "{\"kind\":\"append\",\"delta\":\"\x01\"}", `{"kind":"append","delta":"\q"}`, `{"a":1,}`} {
		if _, err := translate([]byte(bad)); !errors.Is(err, operator.ErrNotJSON) {
			t.Errorf("%q: error %v", bad, err)
		}
	}
}

// The agent cuts by UTF-16 unit, and escapes a half that is left alone.
func TestTextCutAtAnyUnitArrivesWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("a é\n\"\\👋🎉語")
	for range 500 {
		text := make([]rune, 1+random.IntN(12))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		var stream string
		for units := utf16.Encode(text); len(units) > 0; {
			var piece string
			for range 1 + random.IntN(min(3, len(units))) {
				piece, units = piece+fmt.Sprintf(`\u%04x`, units[0]), units[1:]
			}
			stream += say(piece) + event(`"type":"assistant_thought","text":"`+piece+`"`)
		}

		out, err := translate([]byte(stream + `{"kind":"finish"}`))
		checkFrames(t, out.Full)
		got := make(map[string]string)
		for frame := range bytes.Lines(out.Full) {
			var f struct{ Type, Text, Reply string }
			err = errors.Join(err, json.Unmarshal(frame, &f))
			got[f.Type] += f.Text + f.Reply
		}
		if want := string(text); err != nil || got["delta"] != want || got["thought"] != want || got["result"] != want {
			t.Fatalf("%q arrived as %q (%v)", want, got, err)
		}
	}
}

func TestAnEndlessRoundIsCutAndSaysSo(t *testing.T) {
	var translator Translator
	piece := []byte(say(strings.Repeat("x", 1<<20)))
	for range 20 {
		if err := translator.Feed(new(Batch), piece); err != nil {
			t.Fatal(err)
		}
	}
	if err := translator.Feed(new(Batch), []byte(`{"kind":"finish"}`)); err != nil {
		t.Fatal(err)
	}
	if reply := translator.Ending.Reply(); len(reply) > 10<<20 || !strings.HasSuffix(reply, "[truncated]") {
		t.Errorf("the reply has %d bytes, and ends in %q", len(reply), reply[len(reply)-20:])
	}
	if translator.Shrink(); translator.Excess() > 0 {
		t.Errorf("%d bytes are still held", translator.Excess())
	}
}

func FuzzTranslate(f *testing.F) {
	for _, path := range samplePaths(f) {
		for agentLine := range bytes.Lines(read(f, path)) {
			if len(agentLine) < 400 {
				f.Add(agentLine, []byte(say(`\ud83d`)))
			}
		}
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		stream := slices.Concat(first, []byte("\n"), second, []byte("\n"), first)
		before := bytes.Clone(stream)
		out, _ := translate(append(stream, "\n"+`{"kind":"finish"}`...))
		checkFrames(t, out.Full)
		checkFrames(t, out.Plain)
		if !bytes.Equal(stream, before) {
			t.Error("the input was changed")
		}
	})
}

func BenchmarkTranslate(b *testing.B) {
	output := strings.Repeat(`drwxr-xr-x 2 root root 4096 Jan  2 \"some file\".txt\n`, 80)
	for name, unit := range map[string]string{
		"token": say("token "),
		"tool": event(`"type":"tool_call_started","id":"call_1","name":"Bash","arguments":{"command":"ls -l"}`) +
			event(`"type":"tool_call_completed","id":"call_1","content":"`+output+`","isError":false,"executionMs":3`),
		"turn": string(read(b, "testdata/recorded/plain.ndjson")),
	} {
		b.Run(name, func(b *testing.B) {
			var out Batch
			translator, lines := new(Translator), []byte(unit)
			b.ReportAllocs()
			b.SetBytes(int64(len(lines)))
			for b.Loop() {
				if out.Reset(); translator.Ending != nil {
					translator = new(Translator)
				}
				if err := translator.Feed(&out, lines); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
