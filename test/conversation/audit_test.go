package conversation

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestAuditLine(t *testing.T) {
	c := parallel(t)
	s := c.full()
	s.Send(input("turn-1", "tools"))
	result, line := s.ends("ok"), c.audit()
	for field, value := range (object{
		"turn": "turn-1", "status": "ok", "steps": 3.0, "cost_usd": result.Get("usage.costUsd"),
		"tokens_in": result.Get("usage.tokens.input"), "tokens_out": result.Get("usage.tokens.output"),
	}) {
		want(t, field, line[field], value)
	}
	for _, field := range []string{"subject", "cause", "run", "duration_ms"} {
		if line[field] == nil || line[field] == "" {
			t.Errorf("%v lacks %s", line, field)
		}
	}
}

func TestConversationTextIsNeverLogged(t *testing.T) {
	t.Parallel()
	const secret = "xyzzy"
	g, c := start(t, demo.Options{}, settings{"TTY_LOG_LEVEL": "debug"})
	refusal := respond(http.StatusBadRequest, `{"error":{"message":"`+secret+`","code":"invalid_request"}}`)
	c.on(secret, func(turn *demo.Turn) {
		turn.Think(secret)
		turn.Say(secret)
		turn.Tool("Bash", object{"command": secret}, secret, secret)
		turn.Ask(secret, demo.Question{Question: secret, Options: []demo.Option{{Label: secret}, {Label: "No"}}})
		turn.Fail(secret)
	})
	s := c.full()
	s.refuses(secret)
	s.refuses(object{"type": secret})
	s.ask("echo " + secret)

	s.say(secret)
	reply := answer(s.awaitAsk("pending"), object{"questionId": "q0", "customReply": secret})
	c.intercept("live-input", refusal)
	s.Send(steer(secret))
	s.Until("steered", "error")
	s.Send(reply)
	s.ends("error_provider")

	for _, agent := range []interceptor{refusal, respond(http.StatusOK, secret+"\n"), respond(http.StatusOK, `{"kind":"append","delta":"`+secret)} {
		c.intercept("turns", agent)
		s.say(secret)
		s.ends("error_agent")
	}
	c.intercept("verbatim", refusal)
	c.request(http.MethodPost, "messages", object{"text": secret})
	c.awaitCall("verbatim")
	s.ask("echo " + secret) // it waits for that call's answer

	want(t, "ended turns", g.Metric("ttygate_turns_total"), 6)
	want(t, "broken turns", g.Metric(`ttygate_turns_total{status="error_agent"}`), 3)
	want(t, "exit code", g.Stop(), 0)
	want(t, "start lines", len(g.LogLines("turn started")), 6)
	want(t, "audit lines", len(g.LogLines("turn ended")), 6)
	for line := range strings.Lines(g.Logs() + g.Stdout()) {
		if strings.Contains(line, secret) || !json.Valid([]byte(line)) {
			t.Errorf("logged %s", line)
		}
	}
}
