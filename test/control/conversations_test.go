package control

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestAConversationShowsWhatIsGoingOn(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.want(404, "GET "+at("a"), nil)
	r.want(404, "PATCH "+at("a"), object{"title": "Nothing"})
	socket := r.holding("chat", "ann", "a").open("a")
	has(t, r.get(at("a")), object{"turns": 0, "sockets": 1, "running": false, "running_turn": nil, "owner": nil, "epoch": socket.Hello.Epoch})

	r.holding("watch", "bob", "a").open("a")
	socket.Turn("cost 0.5")
	socket.Send(object{"type": "input", "id": "asks", "text": "ask"})
	ask := socket.Until("ask").Last()
	has(t, r.get(at("a")), object{
		"title": "cost 0.5", "owner": nil, "turns": 2, "usage.costUsd": 0.5, "running": true, "running_turn": "asks", "asking": true, "ask": ask.Get("ask"), "seq": ask.Seq,
		"sockets": 2, "attached.0.subject": "ann", "attached.0.scope": "chat", "attached.1.subject": "bob", "attached.1.scope": "watch",
	})
	has(t, r.get("/v1/conversations"), object{"conversations.0.asking": true, "conversations.0.sockets": 2})

	has(t, r.want(200, "PATCH "+at("a"), object{"title": " Two\r\n words "}), object{"title": "Two words"})
	has(t, r.want(200, "PATCH "+at("a"), object{"owner": "ann"}), object{"title": "Two words", "owner": "ann"})
	has(t, r.want(200, "PATCH "+at("a"), object{"title": nil}), object{"title": "cost 0.5", "owner": "ann"})
	has(t, r.want(200, "PATCH "+at("a"), object{"owner": nil}), object{"owner": nil})

	made := r.want(201, "POST /v1/conversations", object{"title": "Made", "owner": "bob"})
	r.want(200, "POST "+at(made.Text("id"), "messages"), object{"text": "waits"})
	r.Restart()
	has(t, r.get("/v1/"+made.Header.Get("Location")), object{"id": made.Text("id"), "title": "Made", "owner": "bob", "owed": 1, "created_at": made.Text("created_at")})
}

func TestListFilters(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	equal(t, "at first", r.get("/v1/conversations"), `200 {"conversations":[]}`)
	r.say("owned", "echo hi")
	r.want(200, "PATCH "+at("owned"), object{"owner": "ann"})
	r.holding("chat", "ann", "spoken").say("spoken", "echo hi")
	r.holding("chat", "ann", "busy").hold("busy", "1")
	r.hold("both", "2")
	r.open("both")
	r.holding("watch", "ann", "owned").open("owned")
	r.open("silent")
	for query, want := range map[string]string{
		"":                           "[both busy spoken owned]",
		"subject=ann":                "[busy spoken owned]",
		"subject=token":              "[both owned]",
		"subject=Ann":                "[]",
		"running=true":               "[both busy]",
		"attached=true":              "[silent both owned]",
		"running=true&attached=true": "[both]",
		"running=true&subject=ann":   "[busy]",
		"attached=true&subject=ann":  "[owned]",
	} {
		equal(t, query, r.listed(query), want)
		equal(t, query+", one at a time", slices.Concat(r.pages("/v1/conversations?limit=1&"+query, "conversations", "id")...), want)
	}
}

// Whatever else happens between its pages, a list has each untouched conversation once, in order, and none twice.
func TestPagingIsStable(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ann, random := r.holding("own", "ann", ""), rand.New(rand.NewPCG(1, 2))
	for _, list := range []struct {
		caller *rig
		query  string
	}{{r, ""}, {r, "subject=ann"}, {ann, ""}} {
		for range 15 {
			ann.create()
		}
		untouched, seen := list.caller.listed("limit=1000&"+list.query), []any{}
		for cursor := ""; len(seen) == 0 || cursor != ""; {
			page := list.caller.get("/v1/conversations?limit=4&cursor=" + cursor + "&" + list.query)
			seen, cursor = append(seen, column(page, "conversations", "id")...), page.Text("next")
			i := random.IntN(len(untouched))
			if ann.create(); random.IntN(2) == 0 {
				ann.say(untouched[i].(string), "echo bump")
			} else {
				ann.want(200, "DELETE "+at(untouched[i].(string)), nil)
			}
			untouched = slices.Delete(untouched, i, i+1)
		}
		for i, id := range seen {
			if slices.Contains(seen[:i], id) {
				t.Errorf("%q lists %s twice", list.query, id)
			}
		}
		equal(t, "the untouched", slices.DeleteFunc(seen, func(id any) bool { return !slices.Contains(untouched, id) }), untouched)
	}
}

func TestOwnLearnsNothingOfOthers(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ann, bob := r.holding("own", "ann", ""), r.holding("own", "bob", "")
	older := ann.create()
	his := bob.create()
	r.holding("chat", "ann", his).say(his, "echo speaking makes no owner")
	r.holding("chat", "ann", "ownerless").say("ownerless", "echo nor here")
	bob.hold(his, "secret")
	bob.open(his)
	erased := ann.create()
	ann.want(200, "DELETE "+at(erased), nil)
	hers := harness.Open(t, ann.target("")).Hello.ConversationID
	has(t, ann.get(at(hers)), object{"owner": "ann"})

	all := fmt.Sprint([]string{hers, older})
	for query, want := range map[string]string{"": all, "subject=ann": all, "subject=bob": "[]", "running=true": "[]", "attached=true": "[" + hers + "]"} {
		equal(t, query, slices.Concat(ann.pages("/v1/conversations?limit=1&"+query, "conversations", "id")...), want)
	}
	equal(t, "her pages", len(ann.pages("/v1/conversations?limit=1", "conversations", "id")), 2)
	equal(t, "with an operator's cursor", ann.listed("cursor="+r.get("/v1/conversations?limit=1").Text("next")), []string{older})
	r.want(404, "GET "+at(hers, "turns", "secret"), nil)

	// Not even a bad request is answered otherwise for an id that is in use.
	for _, route := range []string{
		"GET {c}", "PATCH {c}", "DELETE {c}", "GET {c}/history", "GET {c}/history?limit=0", "GET {c}/turns/secret", "POST {c}/turns", "POST {c}/turns?x=1",
		"POST {c}/cancel", "GET {c}/files/x", "GET {c}/schedules", "POST {c}/messages",
	} {
		var unused harness.Response
		for _, id := range []string{"unused", his, "ownerless", erased} {
			got := ann.want(403, strings.Replace(route, "{c}", at(id), 1), nil)
			if got.Header.Del("Date"); id == "unused" {
				unused = got
			}
			equal(t, route, []any{got, got.Header}, []any{unused, unused.Header})
		}
	}
	for _, id := range []string{"unused", his, "ownerless", erased} {
		equal(t, "a socket", harness.Refused(t, ann.target("conversation_id="+id)), ann.call("GET "+at("unused"), nil))
	}
	ann.want(403, "POST /v1/conversations", object{"owner": "bob"})
	ann.want(403, "PATCH "+at(hers), object{"title": "Yours", "owner": "bob"})
	ann.want(400, "POST /v1/conversations", object{"id": "chosen"})
	equal(t, "his list", column(bob.get("/v1/conversations"), "conversations", "running"), "[true]")
	has(t, ann.get(at(hers)), object{"title": ""})
}

func TestAChangeOfOwner(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ann, bob := r.holding("own", "ann", ""), r.holding("own", "bob", "")
	id := ann.create()
	socket, guest := ann.open(id), r.holding("chat", "ann", id).open(id)
	events := ann.stream(id, "running", "hold running")
	events.until("delta")
	waiting := ann.begin("POST "+at(id, "turns"), object{"id": "waiting", "text": "echo waited"})
	r.awaitStatus(id, "waiting", "waiting")
	late := map[string]func(string) harness.Response{
		`{"text":"/stop"}`: ann.stall("POST " + at(id, "turns")), `{}`: ann.stall("POST " + at(id, "cancel")), `{"title":"Mine"}`: ann.stall("PATCH " + at(id)),
	}

	r.holding("all", "", "").want(200, "PATCH "+at(id), object{"owner": "bob"})
	equal(t, "her socket", socket.CloseCode(), 4401)
	equal(t, "her stream", events.until("end").Last().Type, "error")
	equal(t, "her wait", waiting().Status, 403)
	for body, finish := range late {
		equal(t, "a body that was on its way, "+body, finish(body).Status, 403)
	}
	ann.want(403, "GET "+at(id, "history"), nil)
	equal(t, "her list", ann.listed(""), "[]")
	has(t, bob.get("/v1/conversations"), object{"conversations.0.id": id, "conversations.0.title": "hold running"})

	r.release("running")
	equal(t, "a ticket for the conversation itself", guest.Until("result").Last().Status, "ok")
	bob.say(id, "echo mine now")
}
