package demo_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestKey(t *testing.T) {
	c := start(t, demo.Options{Key: "secret"})
	for header, status := range map[string]int{"": 401, "Bearer wrong": 401, "Basic secret": 401, "bearer  secret": 200} {
		c.header.Set("Authorization", header)
		c.expect(c.call("/info", nil), status)
	}
}

func TestWithout(t *testing.T) {
	c := start(t, demo.Options{Without: []string{"cancel", "historyAppend", "cron", "askUser", "manualCompaction", "roundCost"}})
	c.expect(c.call("/info", nil), 200, "capabilities.cron", "null", "capabilities.liveInput", "true")
	c.expect(c.call(conversation+"/cancel", ""), 501)
	c.expect(c.call(conversation+"/verbatim", "{}"), 501)
	c.expect(c.call("/cron", nil), 404, "error.code", "unavailable")
	c.expect(c.call(conversation+"/compact", "{}"), 501)
	c.has(c.turn("hello").of("runtime_telemetry")[1], "event.kind", "context_usage", "event.data.costUsd", "null")
	if calls := c.turn("ask").of("tool_call_started"); calls != nil {
		t.Errorf("asked without askUser: %s", calls)
	}
	if _, err := demo.Start(demo.Options{Without: []string{"steer"}}); err == nil {
		t.Error("an unknown capability was accepted")
	}
}

func TestWrap(t *testing.T) {
	c := start(t, demo.Options{Wrap: func(http.Handler) http.Handler { return http.NotFoundHandler() }})
	c.expect(c.call("/info", nil), 404)
}

func TestModels(t *testing.T) {
	c := start(t, demo.Options{})
	first := c.call("/models?provider=demo&limit=1", nil)
	c.expect(first, 200, "models.0.id", "scripted", "models.1", "null")
	next := "/models?provider=demo&cursor=" + url.QueryEscape(at(first.body, "nextCursor"))
	c.expect(c.call(next, nil), 200, "models.0.id", "scripted-mini", "nextCursor", "null")
	c.expect(c.call("/models?q=MINI", nil), 200, "models.0.id", "scripted-mini")
	for _, query := range []string{"", "q=a&provider=b", "q=a&limit=201", "q=a&cursor=1"} {
		c.expect(c.call("/models?"+query, nil), 400)
	}
}

func keyed(text, key string) object { return object{"text": text, "idempotencyKey": key} }

func TestVerbatimWaitsForTheTurnAndRecordsOnce(t *testing.T) {
	g := newGate()
	c := start(t, demo.Options{Script: g.script})
	path := conversation + "/verbatim"
	c.open(id, "hold")
	recorded := c.callLater(path, keyed("note", "k"))
	select {
	case got := <-recorded:
		t.Fatalf("answered during the turn: %+v", got)
	case <-time.After(50 * time.Millisecond):
	}
	g.finish()
	c.expect(<-recorded, 200, "recorded", "true", "conversationId", id)
	c.expect(c.call(path, keyed("note", " k ")), 200)
	c.expect(c.call(path, keyed("other", "k")), 500, "error.code", "null")
	c.expect(c.call(path, keyed(" ", "k2")), 400)
	c.expect(c.call(path, keyed(strings.Repeat("x", 200_001), "k2")), 400)
	c.expect(c.call(path, keyed(strings.Repeat("x", 2<<20), "k2")), 413)
	want := []demo.Entry{{Role: "user", Text: "hold"}, {Role: "assistant", Text: "released"}, {Role: "assistant", Text: "note", Key: "k"}}
	if got := c.History(id); !slices.Equal(got, want) {
		t.Errorf("history = %v, want %v", got, want)
	}
}

func TestThirtyTwoMessagesPushOutWhatTheUserSaid(t *testing.T) {
	c := start(t, demo.Options{})
	c.turn("echo my name is Bo")
	for i := range 32 {
		if first := c.Remembered(id)[0]; first.Role != "user" {
			t.Fatalf("after %d messages, the first entry is %v", i, first)
		}
		c.expect(c.call(conversation+"/verbatim", keyed("note", show(i))), 200)
	}
	if remembered, all := len(c.Remembered(id)), len(c.History(id)); remembered != 64 || all != 34 {
		t.Errorf("%d entries remembered and %d in all, want 64 and 34", remembered, all)
	}
	if reply := c.turn("history").reply(); strings.Contains(reply, "Bo") || strings.Count(reply, "Me: note") != 32 {
		t.Errorf("recited %q", reply)
	}
	c.expect(c.call(conversation+"/verbatim", keyed("other", "1")), 500)
	c.expect(c.call(conversation+"/verbatim", keyed("other", "0")), 200) // a key goes with its entry
}

func TestCompact(t *testing.T) {
	c := start(t, demo.Options{})
	path := conversation + "/compact"
	c.expect(c.call(path, "{}"), 200, "status", "skipped")
	c.turn("echo hi")
	c.expect(c.call(path, "{}"), 200, "status", "succeeded", "tokensBefore", "103", "tokensAfter", "100")
	c.open(id, "slow")
	c.expect(c.call(path, "{}"), 409, "error.code", "compaction_busy")
}

func TestContextImports(t *testing.T) {
	c := start(t, demo.Options{})
	path := conversation + "/context-imports"
	c.expect(c.call(path, `{"text":"a","idempotencyKey":"k","more":1}`), 400)
	c.expect(c.call(path, keyed("a", "k")), 200, "status", "appended")
	c.expect(c.call(path, keyed("a", "k")), 200, "status", "duplicate")
	c.expect(c.call(path, keyed("b", "k")), 409, "error.reason", "idempotency_conflict")
	c.expect(c.call(path, keyed("b", "k2")), 409, "error.reason", "conversation_not_empty")
}

func (c *client) pendingAsk() (interactionID string) {
	c.t.Helper()
	eventually(c.t, "a question", func() bool {
		interactionID = at(c.call(conversation+"/ask", nil).body, "ask.interactionId")
		return interactionID != "null"
	})
	return interactionID
}

func TestSurveyTakesPartialAnswers(t *testing.T) {
	c := start(t, demo.Options{})
	running := c.open(id, "Run a SURVEY")
	interaction := c.pendingAsk()
	submit := func(answers string) answer {
		return c.call(conversation+"/ask", `{"interactionId":"`+interaction+`","answers":[`+answers+`]}`)
	}
	for _, bad := range []string{
		``,
		`{"questionId":"q1","selectedOptionIds":["q1o0"]}`,
		`{"questionId":"q0","selectedOptionIds":[]}`,
		`{"questionId":"q0","selectedOptionIds":["q1o0"]}`,
		`{"questionId":"q0","selectedOptionIds":["q0o0","q0o1"]}`,
		`{"questionId":"q0","selectedOptionIds":["q0o0"],"customReply":"both"}`,
		`{"questionId":"q0","selectedOptionIds":["q0o0"],"customReply":""}`,
		`{"questionId":"q0","selectedOptionIds":["q0o0"]},{"questionId":"q1","selectedOptionIds":["q1o0","q1o0"]}`,
	} {
		c.expect(submit(bad), 200, "code", "invalid_answer", "snapshot.activeQuestionIndex", "0")
	}
	c.expect(submit(`{"questionId":"q0","customReply":"no array"}`), 500)
	c.expect(c.call(conversation+"/ask", `{"interactionId":"old","answers":[]}`), 200, "code", "stale")
	c.expect(c.call(conversation+"/ask", `{"interactionId":"old"}`), 400)

	c.expect(submit(`{"questionId":"q0","selectedOptionIds":["q0o1"]}`), 200, "accepted", "true", "snapshot.status", "pending")
	last := `{"questionId":"q1","selectedOptionIds":["q1o0","q1o2"]},{"questionId":"q2","selectedOptionIds":[],"customReply":"Friday"}`
	c.expect(submit(last), 200, "snapshot.status", "answered")
	c.has(running.rest().last(), "finalText", "You chose: Production; Lint, Soak; Friday.")
	c.expect(submit(last), 200, "code", "not_found")
	c.expect(c.call(conversation+"/ask", nil), 200, "ask", "null")
	c.expect(c.call("/interactions/"+interaction, nil), 200, "ask.status", "answered", "ask.answers.2.customReply", "Friday")
}

func TestCancelSettlesTheQuestion(t *testing.T) {
	c := start(t, demo.Options{})
	running := c.open(id, "ask")
	interaction := c.pendingAsk()
	c.has(c.open(id+"#2", "ask").rest().of("tool_call_completed")[0], "event.structuredContent.reason", "already_pending")
	c.call(conversation+"/cancel", "")
	if completed := running.rest().of("tool_call_completed"); completed != nil {
		t.Errorf("a cancelled call completed: %s", completed)
	}
	c.expect(c.call("/interactions/"+interaction, nil), 200, "ask.status", "cancelled")
}

func TestUnansweredQuestions(t *testing.T) {
	c := start(t, demo.Options{AskTimeout: time.Millisecond})
	for conversationID, reason := range map[string]string{id: "timeout", "tty:x": "unsupported_channel"} {
		got := c.open(conversationID, "ask").rest()
		c.has(got.of("tool_call_completed")[0], "event.structuredContent.reason", reason)
		c.has(got.last(), "kind", "finish")
	}
	got := c.call("/turns", object{"conversationId": id, "text": "ask", "metadata": object{"web": object{"suppressInteractionTools": true}}})
	if c.expect(got, 200); !strings.Contains(got.body, "AskUser") {
		t.Errorf("suppressInteractionTools was heeded: %s", got.body)
	}
}

func TestReplyFile(t *testing.T) {
	c := start(t, demo.Options{})
	finish := c.turn("Send me a file, please").last()
	path := "/reply-artifacts/" + at(finish, "parts.0.reference.id")
	got := c.call(conversation+path, nil)
	c.has(finish, "parts.0.sizeBytes", show(len(got.body)), "parts.0.mediaType", got.header.Get("Content-Type"),
		"parts.0.integrityId", got.header.Get("X-Mono-Agent-Integrity-Id"))
	c.expect(c.call("/conversations/other"+path, nil), 404, "error.code", "artifact_forbidden")
	c.expect(c.call(conversation+path+"x", nil), 404, "error.code", "artifact_missing")
	c.header.Set("X-Mono-Agent-Integrity-Id", "sha256:00")
	c.expect(c.call(conversation+path, nil), 409)
}

func TestCron(t *testing.T) {
	c := start(t, demo.Options{})
	c.AddJob("a/b", id)
	inFlight := c.PutRun("a/b", demo.Run{Status: "running"})
	c.PutRun("a/b", demo.Run{Status: "skipped_overlap"})
	c.expect(c.call("/cron", nil), 200, "jobs.0.conversationId", id, "jobs.0.lastRun.sequence", "2")
	inFlight.Status, inFlight.Text = "succeeded", strings.Repeat("€", 1000)
	c.PutRun("a/b", inFlight)

	const runs = "/cron/jobs/a%2Fb/runs"
	first := c.call(runs+"?limit=1", nil)
	c.expect(first, 200, "runs.0.sequence", "2", "runs.1", "null")
	second := c.call(runs+"?limit=1&before="+url.QueryEscape(at(first.body, "nextCursor")), nil)
	c.expect(second, 200, "nextCursor", "null", "runs.0.status", "succeeded",
		"runs.0.text", strings.Repeat("€", 682), "runs.0.fieldsTruncated", `["text"]`)
	runID := at(second.body, "runs.0.runId")
	c.expect(c.call(runs+"/"+url.PathEscape(runID), nil), 200, "run.text", inFlight.Text, "run.fieldsTruncated", "null")
	c.expect(c.call(runs+"/"+runID, nil), 404, "error.code", "not_found")
	c.expect(c.call("/cron/jobs/other/runs", nil), 404, "error.code", "not_found")
	c.expect(c.call(runs+"?limit=101", nil), 400)
}
