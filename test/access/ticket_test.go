package access

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

// shortLife is long enough to open a socket and start a turn on a loaded machine.
const shortLife = 4 * time.Second

func TestTicketDefaults(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	before := time.Now()
	made := wantStatus(t, "an empty request", r.Do(http.MethodPost, "/v1/tickets", object{}), http.StatusCreated)
	expires := must(time.Parse(time.RFC3339, made.Text("expires_at")))
	if issued := expires.Add(-15 * time.Minute); issued.Before(before.Add(-time.Second)) || issued.After(time.Now().Add(time.Second)) {
		t.Errorf("a ticket made at %s expires at %s, want 15 minutes later", before, expires)
	}

	socket := r.openAs(made.Text("ticket"), "")
	if socket.Hello.ConversationID != made.Text("conversation_id") || socket.Hello.Get("expires_at") != made.Get("expires_at") {
		t.Errorf("%s opened %s", made, socket.Hello)
	}
	converse(t, socket)
	if next := r.Do(http.MethodPost, "/v1/tickets", nil); next.Status != http.StatusCreated || next.Text("conversation_id") == made.Text("conversation_id") {
		t.Errorf("want a ticket for a new conversation, got %s", next)
	}
}

func TestBadTicketRequestsNameTheCause(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.ticket(object{"ttl": "24h"})
	for body, cause := range map[string]string{
		`{"ttl":"24h1s"}`:              "ttl",
		`{"ttl":"-1m"}`:                "ttl",
		`{"ttl":"soon"}`:               "ttl",
		`{"ttl":900}`:                  "ttl",
		`{"scope":"admin"}`:            "scope",
		`{"scopes":"watch"}`:           "scopes",
		`{"conversation_id":""}`:       "conversation",
		`{"conversation_id":"a\nb"}`:   "conversation",
		`{"subject":"a\u001b[2J"}`:     "subject",
		`{"conversation_id":"unclosed`: "JSON",
	} {
		if got := r.Do(http.MethodPost, "/v1/tickets", body); got.Status != http.StatusBadRequest || !strings.Contains(got.Text("error"), cause) {
			t.Errorf("%s: got %s, want 400 naming %s", body, got, cause)
		}
	}
}

// replyFile has the agent attach a file, and returns the path that downloads it.
func replyFile(r *rig, conversation string) string {
	id, _ := r.Open("stream=full&conversation_id=" + conversation).Turn("file").Last().Get("parts.0.reference.id").(string)
	return harness.ConversationPath(conversation, "files/"+id)
}

func TestTicketOpensOnlyItsConversation(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_OPERATOR_TOKEN": operatorToken})
	own, other := replyFile(r, "mine"), replyFile(r, "mine2")
	for _, scope := range []string{"chat", "watch"} {
		ticket := r.ticket(object{"conversation_id": "mine", "scope": scope})
		for _, query := range []string{"", "conversation_id=mine", "conversation_id=mine&conversation_id=mine2"} {
			if hello := r.openAs(ticket, query).Hello; hello.ConversationID != "mine" {
				t.Errorf("a %s ticket with %q opened %s", scope, query, hello)
			}
		}
		for _, id := range []string{"mine2", "min", "Mine", "mine%20", "mine%23x"} {
			r.wantRefused(scope+" on "+id, ticket, "conversation_id="+id, http.StatusForbidden)
		}
		wantStatus(t, scope+", its own file", r.DoAs(ticket, http.MethodGet, r.URL(own), nil), http.StatusOK)
		borrowed := strings.Replace(other, "/mine2/", "/mine/", 1)
		wantStatus(t, scope+", another's file under its own name", r.DoAs(ticket, http.MethodGet, r.URL(borrowed), nil), http.StatusNotFound)
		for _, route := range [][2]string{
			{http.MethodGet, r.URL(other)},
			{http.MethodPost, r.URL("/v1/tickets")},
			{http.MethodPost, r.URL(harness.ConversationPath("mine", "messages"))},
			{http.MethodGet, r.URL(harness.ConversationPath("mine", "schedules"))},
			{http.MethodGet, r.URL("/gui/v1/info")},
			{http.MethodPost, r.AdminURL("/drain")},
		} {
			wantStatus(t, scope+" at "+route[1], r.DoAs(ticket, route[0], route[1], nil), http.StatusForbidden)
		}
	}
}

func TestAlteredTicketIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	watch := strings.Split(r.ticket(object{"conversation_id": "a", "scope": "watch"}), ".")
	chat := strings.Split(r.ticket(object{"conversation_id": "a"}), ".")
	r.wantRefused("another ticket's claims", watch[0]+"."+chat[1]+"."+watch[2], "", http.StatusUnauthorized)
	r.wantRefused("no signature", chat[0]+"."+chat[1]+".", "", http.StatusUnauthorized)
	r.wantRefused("alg none", base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+chat[1]+".", "", http.StatusUnauthorized)
}

func TestTicketOutlivesARestartButNotItsTokenOrFolder(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ticket := r.ticket(nil)
	r.Restart()
	converse(t, r.openAs(ticket, ""))

	start(t, nil).wantRefused("at another gateway with the same token", ticket, "", http.StatusUnauthorized)

	r.Env["TTY_TOKEN"] = "another-token-0123456789"
	r.Restart()
	r.wantRefused("after its token changed", ticket, "", http.StatusUnauthorized)
}

func TestRenewalKeepsASocketOpen(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	var renewed, lapsed []*harness.Socket
	for id, query := range map[string]string{"plain": "", "full": "stream=full"} {
		fresh := r.Do(http.MethodPost, "/v1/tickets", object{"conversation_id": id, "subject": "ann"})
		short := r.ticket(object{"conversation_id": id, "subject": "ann", "ttl": shortLife.String()})
		socket := r.openAs(short, query)
		if got := renew(socket, fresh.Text("ticket")); got.Type != "auth" || got.Get("expires_at") != fresh.Get("expires_at") {
			t.Errorf("%s: renewing until %s got %s", id, fresh.Text("expires_at"), got)
		}
		renewed, lapsed = append(renewed, socket), append(lapsed, r.openAs(short, query))
	}
	for _, socket := range lapsed {
		wantExpired(t, "a socket that did not renew", socket)
	}
	for _, socket := range renewed {
		converse(t, socket)
	}
}

func TestRefusedRenewalChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_NOTIFY_TOKEN": notifyToken})
	wrong := map[string]string{
		"another subject":      r.ticket(object{"conversation_id": "a", "subject": "bob", "scope": "watch"}),
		"another conversation": r.ticket(object{"conversation_id": "b", "subject": "ann", "scope": "watch"}),
		"a wider scope":        r.ticket(object{"conversation_id": "a", "subject": "ann"}),
		"the notify token":     notifyToken,
		"rubbish":              "not-a-credential-at-all",
		"nothing":              "",
	}
	socket := r.openAs(r.ticket(object{"conversation_id": "a", "subject": "ann", "scope": "watch", "ttl": shortLife.String()}), "")
	for what, credential := range wrong {
		if got := renew(socket, credential); got.Type != "error" {
			t.Errorf("renewing with %s got %s", what, got)
		}
	}
	wantExpired(t, "the socket", socket)
}

func TestTurnOutlivesItsTicket(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	short := r.ticket(object{"conversation_id": "full", "ttl": shortLife.String()})
	full := r.openAs(short, "stream=full")
	full.Send(harness.Input("wait"))
	plain := r.openAs(r.ticket(object{"conversation_id": "plain", "ttl": shortLife.String()}), "")
	plain.Send(harness.Input("wait"))
	seen := full.Until("delta")
	plain.Expect("step")

	wantExpired(t, "the full socket", full)
	if expires := must(time.Parse(time.RFC3339, full.Hello.Get("expires_at").(string))); time.Now().Before(expires) {
		t.Errorf("it closed before its expiry at %s", expires)
	}
	wantExpired(t, "the plain socket", plain)
	r.wantRefused("the expired ticket", short, "", http.StatusUnauthorized)
	if got := r.Metric(`ttygate_auth_failures_total{reason="expired"}`); got != 1 {
		t.Errorf("counted %v expired credentials, want 1", got)
	}

	r.waitForSockets(0)
	resumed := r.openAs(r.ticket(object{"conversation_id": "full"}), resumeAfter(full.Hello, seen.Last()))
	r.finish()
	seen = append(seen, resumed.Until("result")...)
	if seen.Of("delta").Text() != "before after" || seen.Last().Status != "ok" || seen.Of("gap") != nil {
		t.Errorf("the resumed turn was %v", seen)
	}
	harness.Eventually(t, "the plain turn's reply to be held", func() bool { return r.Metric("ttygate_held_messages") > 0 })
	if got := r.openAs(r.ticket(object{"conversation_id": "plain"}), "").Expect("message"); got.Text != "before after" {
		t.Errorf("the next plain socket got %s", got)
	}
}

func resumeAfter(hello, last harness.Frame) string {
	return fmt.Sprintf("stream=full&epoch=%s&after=%d", hello.Epoch, last.Seq)
}
