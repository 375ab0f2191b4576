package control

import (
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

const notifyToken = "notify-token-0123456789"

func TestARevokedSubjectIsOut(t *testing.T) {
	t.Parallel()
	settings, sign := startPlatform(t)
	settings["TTY_NOTIFY_TOKEN"] = notifyToken
	r := start(t, settings)
	issue := func() []*rig {
		return []*rig{
			r.holding("chat", "ann", "a"), r.holding("watch", "ann", "a"), r.holding("own", "ann", ""), r.holding("all", "ann", ""),
			r.as(sign(object{"sub": "ann", "scope": "chat", "conversation_id": "a"})), r.as(sign(object{"sub": "ann", "scp": []string{"agents/own"}})),
		}
	}
	old := append(issue(), r.as(sign(object{"sub": "ann", "scope": "own", "iat": nil})))
	ann, bob := old[3], r.holding("chat", "bob", "a")
	events := ann.stream("a", "running", "hold running")
	events.until("delta")
	r.want(200, "PATCH "+at("a"), object{"owner": "ann"})
	r.as(notifyToken).want(201, "POST "+at("a", "schedules"), object{"prompt": "echo hers", "in": "1h"})
	r.want(201, "POST "+at("a", "schedules"), object{"prompt": "echo the platform's", "in": "2h"})
	waiting := ann.begin("POST "+at("a", "turns"), object{"id": "waiting", "text": "echo never"})
	r.awaitStatus("a", "waiting", "waiting")
	bob.submit("a", "bobs", "echo unharmed")
	ann.hold("b", "elsewhere")
	late := ann.stall("POST " + at("a", "turns"))
	bystander, sockets := bob.open("a"), []*harness.Socket{}
	for _, holder := range old {
		sockets = append(sockets, holder.open("a"))
	}
	if subjects := fmt.Sprint(column(r.get("/v1/schedules"), "schedules", "subject")); subjects != "[ann schedule]" && subjects != "[schedule ann]" {
		t.Errorf("the schedules are those of %s", subjects)
	}

	// No time is measured: her turns have ended and her credentials fail by the time of the answer.
	r.want(200, "POST /v1/subjects/ann/revoke", nil)
	fresh := issue()
	check := func() {
		t.Helper()
		for i, holder := range old {
			equal(t, fmt.Sprint("old credential ", i), []int{holder.call("GET "+at("a"), nil).Status, harness.Refused(t, holder.target("conversation_id=a")).Status}, "[401 401]")
		}
		for _, holder := range append(fresh, bob) {
			holder.get(at("a"))
		}
		equal(t, "the schedules left", column(r.get("/v1/schedules"), "schedules", "subject"), "[schedule]")
	}
	for _, turn := range [][2]string{{"a", "running"}, {"a", "waiting"}, {"b", "elsewhere"}} {
		has(t, r.get(at(turn[0], "turns", turn[1])), object{"status": "aborted", "cause": "revoked"})
	}
	check()
	for _, socket := range sockets {
		frames, _ := socket.Conn.Until(t.Context(), "result")
		equal(t, "results on her socket, and its close code", []int{len(frames.Of("result")), socket.CloseCode()}, "[0 4401]")
	}
	equal(t, "her stream", events.until("end").Last().Type, "error")
	equal(t, "her wait", waiting().Status, 401)
	equal(t, "a body that was on its way", late(`{"text":"/stop"}`).Status, 401)
	for bystander.Until("result").Last().Reply != "unharmed" {
		continue
	}
	fresh[0].say("a", "echo back again")

	r.Restart()
	check()
}

func TestRevokingStopsAScheduledTurn(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_NOTIFY_TOKEN": notifyToken})
	r.holding("chat", "ann", "a").hold("a", "sets it")
	r.as(notifyToken).want(201, "POST "+at("a", "schedules"), object{"prompt": "hold scheduled", "in": "1s"})
	r.release("sets it")
	harness.Eventually(t, "the prompt to run", func() bool { return len(r.heard("web:tty-a")) == 2 })
	r.want(200, "POST /v1/subjects/ann/revoke", nil)
	r.Stop() // which lets the scheduler finish whatever it does about that
	r.Restart()
	has(t, r.get(at("a", "history")), object{"entries.1.subject": "ann", "entries.1.cause": "revoked", "entries.2": nil})
	has(t, r.get("/v1/schedules"), object{"schedules": "[]"})
}

func TestLongAnswersEndWithTheirCredential(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.say("a", "flood 8") // more than the kernel buffers
	page := "GET " + at("a", "history?frames=true")
	revoked := r.holding("watch", "ann", "a").read(page, nil)
	brief := r.as(r.want(201, "POST /v1/tickets", object{"conversation_id": "a", "ttl": "3s"}).Text("ticket"))
	expiring, events := brief.read(page, nil), brief.stream("a", "running", "hold running")

	r.want(200, "POST /v1/subjects/ann/revoke", nil)
	if n, err := io.Copy(io.Discard, revoked.Body); err == nil {
		t.Errorf("a revoked subject read all %d bytes", n)
	}
	equal(t, "a stream whose ticket expires", events.until("end").Last().Type, "error")
	has(t, r.get(at("a", "turns", "running")), object{"status": "running"})
	if _, err := io.Copy(io.Discard, expiring.Body); err != nil {
		t.Errorf("a page that was asked for in time: %v", err)
	}
}

func TestMonthlyCaps(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_MONTHLY_USD": "0.8"})
	ann := r.holding("own", "ann", "")
	has(t, r.get("/v1/subjects/ann"), object{"monthly_usd": 0.8, "spent_usd": 0})
	for range 8 { // in floating point, these come to a little less
		id := ann.create()
		ann.say(id, "cost 0.1")
		ann.want(200, "DELETE "+at(id), nil)
	}
	id := ann.create()
	capped := func() {
		t.Helper()
		answer := ann.want(429, "POST "+at(id, "turns"), text("echo more"))
		if answer.Text("status") != "rejected" || !strings.Contains(answer.Text("reply"), "cap") || answer.Header.Get("Retry-After") != "" {
			t.Errorf("got %s, with %v", answer, answer.Header)
		}
		equal(t, "on a socket", ann.open(id).Turn("echo more").Last().Status, "rejected")
	}
	capped()
	has(t, r.get("/v1/subjects/ann"), object{"spent_usd": 0.8})
	ann.say(id, "/status")
	r.holding("chat", "bob", id).say(id, "cost 0.1")

	// A turn that waited is judged when its time comes.
	has(t, r.want(200, "PUT /v1/subjects/ann", object{"monthly_usd": 1}), object{"monthly_usd": 1, "spent_usd": 0.8})
	ann.hold(id, "last")
	ann.submit(id, "too late", "echo more")
	r.release("last")
	r.awaitStatus(id, "too late", "rejected")
	r.Restart()
	capped()
	has(t, r.get("/v1/subjects/ann"), object{"monthly_usd": 1, "spent_usd": 1.3})

	r.want(200, "PUT /v1/subjects/ann", object{"monthly_usd": 100})
	ann.say(id, "echo more")
	has(t, r.want(200, "PUT /v1/subjects/ann", object{"monthly_usd": nil}), object{"monthly_usd": 0.8})
	capped()
	r.want(200, "PUT /v1/subjects/new", object{"monthly_usd": 0})
	r.holding("chat", "new", id).want(429, "POST "+at(id, "turns"), text("echo first"))
}

func TestUsageAddsUp(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_OPERATOR_TOKEN": "operator-token-0123456789", "TTY_NOTIFY_TOKEN": notifyToken})
	ann, bob := r.holding("all", "ann", ""), r.holding("all", "bob", "")
	ann.say("a", "tools")
	ann.want(200, "POST "+at("a", "turns"), object{"text": "cost 0.5", "model": "demo:scripted-mini"})
	ann.want(502, "POST "+at("a", "turns"), text("fail"))
	bob.open("a").Turn("summarise")
	bob.hold("b", "cancelled")
	bob.submit("b", "dropped", "echo never")
	r.as(notifyToken).want(201, "POST "+at("b", "schedules"), object{"prompt": "cost 2", "in": "1s"})
	r.want(200, "POST "+at("b", "cancel"), nil)
	ann.hold("c", "deleted")
	r.want(200, "DELETE "+at("c"), nil)
	r.as(r.Env["TTY_OPERATOR_TOKEN"]).want(200, "POST /gui/v1/turns", object{"conversationId": "own", "text": "cost 4"})
	const turns = 9
	harness.Eventually(t, "an audit line for each turn", func() bool { return len(r.LogLines("turn ended")) == turns })
	r.want(200, "DELETE "+at("a"), nil)

	near := func(what string, got any, want float64) {
		t.Helper()
		if number, _ := got.(float64); math.Abs(number-want) > 1e-6 || want == 0 {
			t.Errorf("%s is %v, want %v", what, got, want)
		}
	}
	audited := func(field, subject string) (sum float64) {
		for _, line := range r.LogLines("turn ended") {
			if subject == "" || line["subject"] == subject {
				sum += line[field].(float64)
			}
		}
		return sum
	}
	total := func(rows harness.Response, field string) (sum float64) {
		for i := range column(rows, "usage", "turns") {
			sum += rows.Get(fmt.Sprint("usage.", i, ".", field)).(float64)
		}
		return sum
	}
	for _, by := range []string{"subject", "day", "model"} {
		rows := r.get("/v1/usage?by=" + by)
		near("turns by "+by, total(rows, "turns"), turns)
		for field, elsewhere := range map[string][2]string{
			"cost_usd":      {"cost_usd", "ttygate_cost_usd_total"},
			"tokens.input":  {"tokens_in", `ttygate_tokens_total{kind="input"}`},
			"tokens.output": {"tokens_out", `ttygate_tokens_total{kind="output"}`},
		} {
			near(field+" by "+by, total(rows, field), audited(elsewhere[0], ""))
			near(field+" by "+by, total(rows, field), r.Metric(elsewhere[1]))
		}
	}
	near("the metric of turns", r.Metric("ttygate_turns_total"), turns)
	equal(t, "the subjects", r.pages("/v1/usage?limit=2", "usage", "subject"), "[[ann bob] [operator-token]]")
	for subject, atLeast := range map[string]float64{"ann": 0.75, "bob": 2.25} {
		near(subject+"'s spending", r.get("/v1/subjects/"+subject).Get("spent_usd"), max(atLeast, audited("cost_usd", subject)))
		near(subject+"'s models", total(r.get("/v1/usage?by=model&subject="+subject), "cost_usd"), audited("cost_usd", subject))
	}

	days := column(r.get("/v1/usage?by=day"), "usage", "day") // two, if the test has run across midnight
	first, last := must(time.Parse(time.DateOnly, days[0].(string))), must(time.Parse(time.DateOnly, days[len(days)-1].(string)))
	for query, want := range map[string]int{
		"from=" + first.Format(time.DateOnly) + "&to=" + last.Format(time.DateOnly): turns,
		"to=" + last.AddDate(0, 0, 1).Format(time.RFC3339):                          turns,
		"to=" + first.Format(time.RFC3339):                                          0,
		"to=" + first.AddDate(0, 0, -1).Format(time.DateOnly):                       0,
		"from=" + last.AddDate(0, 0, 1).Format(time.DateOnly):                       0,
	} {
		equal(t, query, total(r.get("/v1/usage?"+query), "turns"), want)
	}
}
