package control

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
)

func TestBadInputNamesItsFieldAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.say("b", "echo one")
	r.holding("chat", "ann", "b").say("b", "echo two")
	r.hold("a", "running")
	r.want(200, "PUT /v1/subjects/ann", object{"monthly_usd": 5})
	state := func() []any {
		return []any{r.get("/v1/conversations"), r.get(at("b", "history")), r.get("/v1/subjects/ann"), r.get("/v1/usage"), r.heard("web:tty-b")}
	}
	before := fmt.Sprint(state())
	ofHistory, ofUsage := r.get(at("b", "history?limit=1")).Text("next"), r.get("/v1/usage?limit=1").Text("next")
	cursor := func(position string) string { return base64.RawURLEncoding.EncodeToString([]byte(position)) }
	long := strings.Repeat("x", 257)

	for _, test := range [][3]string{
		{"GET /v1/conversations?limit=0", "", "limit"},
		{"GET /v1/conversations?limit=1001", "", "limit"},
		{"GET /v1/conversations?limit=ten", "", "limit"},
		{"GET /v1/conversations?cursor=!", "", "cursor"},
		{"GET /v1/conversations?cursor=" + ofHistory, "", "cursor"},
		{"GET /v1/conversations?cursor=" + cursor("null"), "", "cursor"},
		{"GET /v1/conversations?running=maybe", "", "running"},
		{"GET /v1/conversations?attached=false", "", "attached"},
		{"GET /v1/conversations?subject=", "", "subject"},
		{"GET /v1/conversations?subject=a&subject=b", "", "subject"},
		{"GET /v1/conversations?subject=%FF", "", "subject"},
		{"GET /v1/conversations?subject=100%", "", "percent-encode"},
		{"GET /v1/conversations?owner=ann", "", "owner"},
		{"POST /v1/conversations", `{"title":7}`, "title must be a string"},
		{"POST /v1/conversations", `{"title":"` + long + `"}`, "title"},
		{"POST /v1/conversations", `{"titel":"a"}`, "titel"},
		{"POST /v1/conversations", `{"title":"a"`, "JSON"},
		{"POST /v1/conversations?title=a", "", "title"},
		{"PATCH {b}", `{"title":"a\u0000"}`, "title"},
		{"PATCH {b}", `{"title":"Good","owner":["ann"]}`, "owner must be a string"},
		{"PATCH {b}", `{"title":"Good","owner":"` + long + `"}`, "owner"},
		{"PATCH {b}", `{"owner":" "}`, "owner"},
		{"PATCH {b}", `[]`, "object"},
		{"DELETE {b}?turn=1", "", "turn"},
		{"DELETE /v1/conversations/" + long, "", "conversation id"},
		{"GET /v1/conversations/a%00", "", "conversation id"},
		{"GET {b}/history?frames=all", "", "frames"},
		{"GET {b}/history?before=0", "", "before"},
		{"GET {b}/history?cursor=" + ofUsage, "", "cursor"},
		{"GET {b}/history?cursor=" + cursor(`{"Seq":-1}`), "", "cursor"},
		{"GET {b}/history?cursor=" + cursor(`{"Seq":18446744073709551615}`), "", "cursor"},
		{"GET {b}/turns/x?frames=2", "", "frames"},
		{"POST {b}/turns", "", "JSON"},
		{"POST {b}/turns", `{}`, "text"},
		{"POST {b}/turns", `{"text":7}`, "text"},
		{"POST {b}/turns", `{"prompt":"a"}`, "prompt"},
		{"POST {b}/turns", `{"text":"a","type":"cancel"}`, "type"},
		{"POST {b}/turns", `{"text":"a","id":"` + long + `"}`, "id"},
		{"POST {b}/turns", `{"text":"a","model":"none"}`, "model"},
		{"POST {b}/turns", `{"text":"a","effort":"some"}`, "effort"},
		{"POST {b}/turns", `{"text":"a","files":[{"name":"a","data":"!"}]}`, "files[0].data"},
		{"POST {b}/turns", `{"text":"a","images":{}}`, "images"},
		{"POST {b}/turns?id=1", `{"text":"a"}`, "id"},
		{"POST {b}/turns?model=a", `{"text":"a"}`, "model"},
		{"POST /v1/conversations/new/turns", `{"text":" "}`, "text"},
		{"POST {a}/cancel", `{"id":""}`, "id"},
		{"POST {a}/cancel", `{"id":["running"]}`, "id"},
		{"POST {a}/cancel", `{"turn":"other"}`, "turn"},
		{"POST {a}/cancel?id=", "", "id"},
		{"GET /v1/schedules?cursor=" + ofHistory, "", "cursor"},
		{"GET /v1/usage?by=week", "", "by"},
		{"GET /v1/usage?by=day&cursor=" + ofUsage, "", "cursor"},
		{"GET /v1/usage?from=01/02/2030", "", "from"},
		{"GET /v1/usage?to=2030-02-30", "", "to"},
		{"GET /v1/usage?from=2030-01-02&to=2030-01-01", "", "to is before from"},
		{"PUT /v1/subjects/ann", "", "monthly_usd"},
		{"PUT /v1/subjects/ann", `{"monthly_usd":-1}`, "monthly_usd"},
		{"PUT /v1/subjects/ann", `{"monthly_usd":"5"}`, "monthly_usd must be a number"},
		{"PUT /v1/subjects/ann", `{"monthly_usd":1e999}`, "monthly_usd"},
		{"PUT /v1/subjects/ann", `{"monthly_usd":1,"spent_usd":0}`, "spent_usd"},
		{"PUT /v1/subjects/%20", `{"monthly_usd":1}`, "subject"},
		{"POST /v1/subjects/" + long + "/revoke", "", "subject"},
		{"POST /v1/subjects/token/revoke?dry_run=true", "", "dry_run"},
		{"POST /v1/tickets", `{"scope":"own"}`, "subject"},
		{"POST /v1/tickets", `{"scope":"all","conversation_id":"a"}`, "conversation_id"},
		{"POST /v1/tickets", `{"subject":42}`, "subject must be a string"},
	} {
		route := strings.NewReplacer("{a}", at("a"), "{b}", at("b")).Replace(test[0])
		if got := r.call(route, test[1]); got.Status != 400 || !strings.Contains(got.Text("error"), test[2]) {
			t.Errorf("%.100s with %.100s: got %s, want a 400 that names %s", route, test[1], got, test[2])
		}
	}
	for _, test := range [][3]string{
		{"Content-Type", "application/x-www-form-urlencoded", "text/plain"},
		{"Content-Type", "text/plain; charset=shift_jis", "charset"},
		{"Content-Encoding", "gzip", "Content-Encoding"},
	} {
		if got := r.with(test[0], test[1]).call("POST "+at("b", "turns"), text("diff --git")); got.Status/100 != 4 || !strings.Contains(got.Text("error"), test[2]) {
			t.Errorf("%s: %s got %s", test[0], test[1], got)
		}
	}
	r.want(400, "POST "+at("b", "turns"), text(" \r\n"))
	r.want(400, "POST "+at("b", "turns?id=%FF"), text("echo hi"))
	if after := fmt.Sprint(state()); after != before {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
}

func TestOddNamesWorkInEveryPath(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	names := []string{"/", "//", ".", "..", "...", "../tickets", "a/history", "%", "%2F", "a%r1", "ann@example.com", "a b", "a+b", "a?b#c&d", `"\`, "Zoë/世界", "{id}"}
	for _, name := range names {
		escaped := url.PathEscape(name)
		subject, user := "/v1/subjects/"+escaped, r.holding("chat", name, name)
		has(t, user.want(200, "POST "+at(name, "turns"), object{"id": name, "text": "cost 1"}), object{"id": name})
		equal(t, name+" at the agent", r.heard(operator.AgentID(name, 0)), "[cost 1]")
		has(t, user.get(at(name, "turns", escaped)), object{"id": name, "subject": name})
		has(t, user.get(at(name, "history")), object{"entries.0.id": name, "entries.1": nil})
		user.want(200, "POST "+at(name, "cancel"), object{"id": name})
		user.get(at(name, "files", r.say(name, "file").Text("parts.0.reference.id")))
		has(t, r.want(200, "PATCH "+at(name), object{"owner": name}), object{"id": name, "owner": name})
		has(t, r.holding("own", name, "").get(at(name)), object{"id": name})
		equal(t, name+" as a filter", r.listed("subject="+url.QueryEscape(name)), []string{name})
		r.want(200, "POST "+at(name, "messages"), object{"text": "hi"})
		schedule := r.want(201, "POST "+at(name, "schedules"), object{"text": "hi", "in": "1h"})
		r.want(204, "DELETE "+at(name, "schedules", schedule.Text("id")), nil)
		r.want(201, "POST "+at(name, "schedules"), object{"text": "hi", "in": "1h"})
		has(t, r.want(200, "PUT "+subject, object{"monthly_usd": 2}), object{"subject": name, "monthly_usd": 2, "spent_usd": 1})
		r.want(200, "POST "+subject+"/revoke", nil)
		user.want(401, "GET "+at(name), nil)
	}
	for _, list := range [][3]string{{"/v1/conversations", "conversations", "id"}, {"/v1/schedules", "schedules", "conversation_id"}, {"/v1/usage", "usage", "subject"}} {
		found := slices.Concat(r.pages(list[0]+"?limit=1", list[1], list[2])...)
		equal(t, list[0], len(slices.DeleteFunc(found, func(name any) bool { return !slices.Contains(names, name.(string)) })), len(names))
	}

	// As people type them, and as clients escape them.
	has(t, r.get("/v1/conversations/%2E%2e"), object{"id": ".."})
	request := r.request("GET /", nil)
	request.URL.Opaque = "/v1/conversations/Zoë%2F世界"
	response := must(r.client.Do(request))
	response.Body.Close()
	equal(t, "letters that are not escaped", response.StatusCode, 200)
	equal(t, "an empty id", r.Do("DELETE", "/v1/conversations//schedules", nil).Status, 404)

	for i, name := range names {
		has(t, r.want(200, "DELETE "+at(name), nil), object{"agent_conversations": []string{operator.AgentID(name, 0)}})
		equal(t, "left after "+name, len(r.listed("")), len(names)-1-i)
	}
}
