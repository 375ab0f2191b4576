package conversation

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const operatorToken = "operator-token-0123456789"

func event(fields string) string { return `{"kind":"event","event":{` + fields + "}}\n" }

func TestUsageIsRightEverywhereForEveryKindOfTurn(t *testing.T) {
	t.Parallel()
	var (
		attempt = event(`"type":"provider_status","kind":"request_started"`)
		round   = event(`"type":"runtime_telemetry","kind":"context_usage","data":{"costUsd":0.25,"tokens":{"input":100,"output":10}}`)
		totals  = func(usd float64, in, out int) string {
			return event(fmt.Sprintf(`"type":"usage_update","cumulativeUsd":%g,"tokens":{"input":%d,"output":%d}`, usd, in, out))
		}
		finish  = `{"kind":"finish","finalText":"Done."}` // with no last newline
		failure = `{"kind":"error","message":"Overloaded"}` + "\n"
	)
	type usage struct{ usd, in, out any }
	endings := map[string]struct {
		stream, status string
		usage          usage
	}{
		"repeated updates": {attempt + round + totals(0.5, 100, 10) + round + totals(2, 400, 40) + totals(2, 400, 40) + finish, "ok", usage{2.0, 400.0, 40.0}},
		"two attempts":     {attempt + round + totals(0.5, 100, 10) + attempt + round + totals(1, 200, 20) + finish, "ok", usage{1.5, 300.0, 30.0}},
		"failed":           {attempt + round + totals(0.5, 100, 10) + failure, "error_provider", usage{0.5, 100.0, 10.0}},
		"cut":              {attempt + round + totals(0.5, 100, 10) + round, "error_agent", usage{0.75, 200.0, 20.0}},
		"cancelled":        {attempt + round + round + round + `{"kind":"status","text":"Waiting."}` + "\n", "aborted", usage{0.75, 300.0, 30.0}},
	}

	// Each starts a turn, and calls streamed with a way to cancel it.
	sources := map[string]func(c *chat, streamed func(cancel func())){
		"socket": func(c *chat, streamed func(func())) {
			s := c.plain()
			s.say("go")
			streamed(func() { s.Send(cancelFrame) })
		},
		"HTTP": func(c *chat, streamed func(func())) {
			wait := background(func() {
				_, _ = c.gateway.Do(c.t.Context(), http.MethodPost, harness.ConversationPath(c.id, "turns"), object{"text": "go"})
			})
			streamed(func() { c.request(http.MethodPost, "cancel", nil) })
			wait()
		},
		"schedule": func(c *chat, streamed func(func())) {
			want(c.t, "status", c.request(http.MethodPost, "schedules", object{"prompt": "go", "in": "1ms"}).Status, http.StatusCreated)
			streamed(func() { c.post("/stop") })
		},
	}

	g, first := start(t, demo.Options{}, settings{"TTY_OPERATOR_TOKEN": operatorToken})
	var sum [4]float64
	for name, test := range endings {
		script := func(turn *demo.Turn) {
			if turn.Raw(test.stream); test.status == "aborted" {
				<-turn.Context().Done()
			}
		}
		checkAudit := func(c *chat, source string) {
			line := c.audit()
			want(t, source+", "+name+": the audit line", [2]any{line["status"], usage{line["cost_usd"], line["tokens_in"], line["tokens_out"]}}, [2]any{test.status, test.usage})
			for i, n := range []any{1.0, test.usage.usd, test.usage.in, test.usage.out} {
				sum[i] += n.(float64)
			}
		}
		for source, run := range sources {
			c := first.chat(t)
			c.on("go", script)
			viewer := c.watcher()
			run(c, func(cancel func()) {
				if test.status == "aborted" {
					viewer.await("status")
					cancel()
				}
			})
			result := viewer.ends(test.status)
			want(t, source+", "+name+": the result", usage{result.Get("usage.costUsd"), result.Get("usage.tokens.input"), result.Get("usage.tokens.output")}, test.usage)
			checkAudit(c, source)
		}

		c := first.chat(t)
		c.on("go", script)
		proxied := func(path string, body any) {
			_, _ = harness.Do(t.Context(), g.Client, http.MethodPost, g.URL("/gui/v1/"+path), operatorToken, body)
		}
		wait := background(func() { proxied("turns", object{"conversationId": c.id, "text": "go"}) })
		if c.firstTurn(); test.status == "aborted" {
			proxied("conversations/"+c.id+"/cancel", nil)
		}
		wait()
		checkAudit(c, "proxy")
	}

	want(t, "the metrics", [4]float64{
		g.Metric("ttygate_turns_total"), g.Metric("ttygate_cost_usd_total"),
		g.Metric(`ttygate_tokens_total{kind="input"}`), g.Metric(`ttygate_tokens_total{kind="output"}`),
	}, sum)
	stored := g.Do(http.MethodGet, "/v1/usage?by=model", nil)
	want(t, "the stored usage", fmt.Sprint(stored.Get("usage.0.turns"), stored.Get("usage.0.cost_usd")), fmt.Sprint(sum[0], sum[1]))
	want(t, "running turns", g.Metric("ttygate_running_turns"), 0)
}

// background starts a call, and returns a function that waits for it.
func background(call func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	return func() { <-done }
}
