package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gobwas/ws"
)

// A script is one turn, encoded beforehand so that playing it costs next to nothing.
type script struct {
	name   string        // the input text that asks for it
	full   bool          // meant for a full-stream socket
	images int           // how many must come with the input
	pace   time.Duration // the pause between writes; with none, the turn is one write
	writes []write
	want   []frame
}

// A write is a part of a turn in both protocols.
type write struct {
	chunks []byte // the agent's lines, an HTTP chunk each
	frames []byte // the same as WebSocket frames, for the server behind the proxies
}

// A frame is what a client must receive: its type, and JSON that it holds.
type frame struct {
	kind  string
	holds []byte
}

// maxContent leaves room for the rest of a line, which the agent cuts at 256 KiB.
const maxContent = 250 << 10

// These lines have the shape and size of a real agent's.
const (
	runConfig    = `{"kind":"event","event":{"type":"runtime_telemetry","kind":"run_config","data":{"model":"bench:script","executionMode":"sdk","overridden":false,"timestamp":"2027-01-02T07:16:21.669Z"}}}`
	started      = `{"kind":"event","event":{"type":"provider_status","kind":"request_started","model":"bench:script"}}`
	contextUsage = `{"kind":"event","event":{"type":"runtime_telemetry","kind":"context_usage","data":{"sdk":"pi","model":"bench:script","timestamp":1798874183149,"contextWindow":131072,"tokens":{"input":120,"output":12,"cacheRead":0,"cacheCreation":0,"total":132}}}}`
	usageUpdate  = `{"kind":"event","event":{"type":"usage_update","model":"bench:script","cumulativeUsd":0.0021,"tokens":{"input":120,"output":12,"cacheRead":0,"cacheCreation":0}}}`
	completed    = `{"kind":"event","event":{"type":"provider_status","kind":"request_completed","model":"bench:script","durationMs":1478,"cancelled":false}}`
	resolved     = `{"kind":"event","event":{"type":"runtime_telemetry","kind":"capabilities_resolved","data":{"sdk":"pi","model":"bench:script",` + capabilities + `}}}`
	latency      = `{"kind":"event","event":{"type":"runtime_telemetry","kind":"provider_bridge_latency","data":{"durationMs":1521,"timestamp":"2027-01-02T07:16:21.670Z"}}}`
	metadata     = `{"runId":"run-mye38pw0-zmez72","conversationId":"web:tty-bench","contextSources":["/agent/IDENTITY.md"],"contextSectionIds":["core","identity","session","user-message"],` +
		`"runtime":{"model":"bench:script","sdk":"pi","effort":null,"numTurns":1,` + run + `},` +
		`"summary":{"runId":"run-mye38pw0-zmez72","status":"succeeded","eventCount":18,"startedAt":"2027-01-02T07:16:21.650Z","endedAt":"2027-01-02T07:16:23.248Z",` +
		`"artifactPaths":["/agent/.mono-agent/artifacts/run-mye38pw0-zmez72.events.jsonl","/agent/.mono-agent/artifacts/run-mye38pw0-zmez72.summary.json"],` + run + `}}`
	run = `"durationMs":1480,"usage":{"input_tokens":120,"output_tokens":12,"cache_read_tokens":null,"cache_creation_tokens":null,"cache_write_tokens":null,"cost_usd":0.0021},` +
		`"providerSessionId":"0eecd7e3-7e9d-44f6-bc68-51522a69ce9a","runtimeWarnings":[],"diagnostics":{"provider_session_id":"0eecd7e3-7e9d-44f6-bc68-51522a69ce9a",` +
		`"pi_stop_reason":"stop","pi_engine":"native","max_turns_hit":false,"max_turns":6,"turn_count":1,"external_abort":false,"pi_max_retries":2,"pi_transport_requested":"auto",` +
		`"context_compaction_estimate_source":"estimate","context_window":131072,"context_fixed_overhead_tokens":802,"context_system_prompt_tokens":300,"context_tool_schema_tokens":499,` +
		`"context_user_message_tokens":3,"context_compaction_trigger_tokens":91750,"context_request_estimate_tokens":802,"context_transcript_estimate":802},` + capabilities
	capabilities = `"capabilitiesUsed":{"prompt_cache_active":false,"thinking_enabled":true,"structured_output_enforced":false,"subagent_invoked":false,` +
		`"mcp_servers_used":["ttygate"],"native_subagents_used":[],"tool_compaction_applied":false,"context_compaction_applied":false}`
)

// Vocabularies, from which texts are drawn at random.
var (
	prose   = strings.Split(" the| gateway| answer|s| in| a| few| micro|seconds|,| and| it| is| \"ready\"|.|.\n\n| Deploy|ment| of| to| 42| that| with| request", "|")
	unicode = strings.Split(" привет| мир|你好|世界|。|こんにちは| 안녕| مرحبا| café| naïve| 🙂|🚀| 👩‍💻| Ελλάδα| —", "|")
	source  = []string{
		"func (s *Server) handle(w http.ResponseWriter, r *http.Request) {\n",
		"\tif err := s.store.Put(r.Context(), key, value); err != nil {\n",
		"\t\treturn fmt.Errorf(\"save %q: %w\", key, err)\n\t}\n",
		"\t// The caller holds the lock, so the entry cannot change meanwhile.\n",
		"2027-01-02T07:16:21Z INFO request done path=\"/v1/orders\" status=200 took=12ms\n",
		"}\n\n",
	}
	escapes = []string{"\x1b[31m", "\x1b[0m", `C:\\Users\\`, `\"a\"`, `{"k":"v"}`, "\r\n", "\t", "ok"}
)

// tokens is a turn that streams n tokens.
func tokens(s script, vocabulary []string, n int) *script {
	pick, text := s.begin(), make([]string, n)
	for i := range text {
		text[i] = vocabulary[pick.IntN(len(vocabulary))]
	}
	return streamed(s, text)
}

// streamed is a turn that streams these tokens.
func streamed(s script, text []string) *script {
	s.begin()
	var reply strings.Builder
	for _, token := range text {
		if reply.Len() < maxContent*7/8 {
			reply.WriteString(token)
		}
		if s.pace > 0 {
			s.writes = append(s.writes, write{})
		}
		s.lines(`{"kind":"append","delta":` + quote(token) + `}`)
		if s.full {
			s.frame("delta", `"text":`+quote(token), "")
		}
	}
	return s.finish(reply.String())
}

// calls is a turn of n rounds, each with one tool call whose result is size bytes of JSON.
func calls(vocabulary []string, n, size int) *script {
	var s script
	pick := s.begin()
	for i := range n {
		content := []byte{'"'}
		for len(content) < size {
			piece := quote(vocabulary[pick.IntN(len(vocabulary))])
			content = append(content, piece[1:len(piece)-1]...)
		}
		content = append(content, '"')
		arguments := fmt.Sprintf(`{"command":"grep -n \"err\" part%d.go","workdir":"/agent","timeout":120000}`, i)
		s.lines(contextUsage,
			fmt.Sprintf(`{"kind":"event","event":{"type":"tool_call_started","id":"call_%d","name":"Bash","arguments":%s}}`, i, arguments),
			fmt.Sprintf(`{"kind":"event","event":{"type":"tool_call_completed","id":"call_%d","content":%s,"isError":false,"executionMs":31}}`, i, content))
		s.frame("tool_call", `"arguments":`+quote(arguments), `,"name":"Bash"`)
		s.frame("tool_result", `"content":`+string(content), `,"name":"Bash","durationMs":31`)
	}
	s.lines(`{"kind":"append","delta":"Done."}`)
	return s.finish("Done.")
}

// begin opens the turn. It returns a seeded source, so that every subject gets the same bytes.
func (s *script) begin() *rand.Rand {
	s.writes = []write{{}}
	s.lines(runConfig, started)
	return rand.New(rand.NewPCG(1, 2))
}

func (s *script) finish(reply string) *script {
	s.lines(contextUsage, usageUpdate, completed, resolved, latency, `{"kind":"finish","finalText":`+quote(reply)+`,"metadata":`+metadata+`}`)
	s.frame("result", `"reply":`+quote(reply), `,"status":"ok","steps":1`)
	return s
}

func (s *script) lines(lines ...string) {
	last := &s.writes[len(s.writes)-1]
	for _, line := range lines {
		last.chunks = fmt.Appendf(last.chunks, "%x\r\n%s\n\r\n", len(line)+1, line)
	}
}

func (s *script) frame(kind, checked, rest string) {
	last := &s.writes[len(s.writes)-1]
	last.frames = append(last.frames, serverFrame(`{"type":"`+kind+`",`+checked+rest+`}`)...)
	s.want = append(s.want, frame{kind, []byte(checked)})
}

func serverFrame(text string) []byte {
	return ws.MustCompileFrame(ws.NewTextFrame([]byte(text)))
}

// quote escapes as JSON.stringify does, so the bytes are the same whether a subject copies a string or encodes it again.
func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // fails only on bad UTF-8
	return string(quoted)
}
