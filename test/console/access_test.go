package console

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/test/harness"
)

const everythingKept = `JSON.stringify([{...sessionStorage}, {...localStorage}, document.cookie, location.href,
	navigation.entries().map((entry) => entry.url), document.querySelector("#credential").value])`

// shortTickets has the console ask for tickets that last seconds instead of hours.
const shortTickets = `{
	const realFetch = fetch;
	window.fetch = (url, init) => realFetch(url, {...init, body: init?.body?.replace('"12h"', '"3s"')});
}`

func (p *tab) lacks(secret string) {
	p.t.Helper()
	if kept := p.eval(everythingKept); strings.Contains(kept, secret) {
		p.t.Errorf("the token is kept in %s", kept)
	}
}

func TestSignInByForm(t *testing.T) {
	t.Parallel()
	s := start(t, env{"TTY_NAME": "Ada", "TTY_DESCRIPTION": "Keeps the books", "TTY_PATH": "/a/socket"}, nil)
	p := newTab(t).visit(s.link("/")).sees("dialog", "Sign in")
	p.enter("not-the-token-0123456789").sees("#sign-in-reason", "wrong or has expired")
	s.network.down()
	p.enter(s.Token).sees("#sign-in-reason", "Cannot reach the gateway")
	s.network.up()
	p.enter("  " + s.Token + " ").connected()

	equal(t, "header", p.texts("#name, #job"), "Ada|Keeps the books")
	p.enter("echo hi").sees(".reply", "hi")
	p.lacks(s.Token)

	p.write("private").click("#sign-out").sees("dialog", "Sign in")
	equal(t, "storage", p.eval("Object.values(sessionStorage)"), "")
}

func TestSignInByLink(t *testing.T) {
	t.Parallel()
	s := start(t, env{"TTY_TOKEN": "base64+token/0123456789=="}, nil)
	p := newTab(t).visit(s.link("/#token=" + s.Token)).connected()
	p.lacks(s.Token)

	p.eval(`location.hash = "ticket=` + s.ticket(harness.Object{"conversation_id": "mine"}) + `"`)
	p.wait(`location.href.endsWith("/?conversation=mine")`).reload()
	p.enter("echo hi").sees(".reply", "hi")
	equal(t, "conversation", s.requests()[0].ConversationID, "web:tty-mine")

	newTab(t).visit(s.link("/#ticket=" + s.Token)).connected().lacks(s.Token) // mistaken for a ticket
}

func TestTokenIsSwappedForOneTicket(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t).enter("echo first").sees(".reply", "first").reload()
	seen := map[string]bool{"c": true}
	for range 6 {
		seen[p.click("#new").connected().conversation()] = true
	}
	equal(t, "conversations", len(seen), 7)
	equal(t, "tickets", p.eval(`JSON.stringify({...sessionStorage}).match(/eyJ[\w-]+\.eyJ/g).length`), "1")
	p.eval("history.go(-6)")
	p.sees(".reply", "first")
}

func TestGuestSeesOnlyWhatItsTicketAllows(t *testing.T) {
	t.Parallel()
	const offered = "nav h2, #new, #send, #stop, .option strong"
	s := start(t, nil, nil)
	s.converse("other", 1, 1)
	watcher := newTab(t).visit(s.link("/")).sees("dialog", "Sign in")
	watcher.enter(s.ticket(object{"conversation_id": "c", "scope": "watch"})).sees("#connection", "Watching")
	p := s.guest(t, object{"conversation_id": "c"}).connected().enter("ask")
	equal(t, "a watcher's controls", watcher.sees(".question", "Where should I deploy?").texts(offered), "")
	p.shows(offered, "Staging|Production|Stop|Answer").fits("guest")
	equal(t, "refusals", s.Metric("ttygate_auth_failures_total"), 1) // the form's, which tried the ticket as a token

	equal(t, "dialogs", p.visit(s.link("/?conversation=other")).sees("#outage", "cannot be opened").texts("dialog, .reply"), "")
}

func TestOwnerHasItsOwnList(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("other", 1, 1)
	p := s.guest(t, object{"subject": "ada", "scope": "own"}).connected().enter("echo mine").shows("#rows .title", "echo mine")
	fresh := p.click("#new").sees("#welcome", "").connected().conversation()
	p.shows("#rows .title", "Untitled|echo mine")
	equal(t, "the conversation of a second New", p.click("#new").connected().conversation(), fresh)

	p.visit(s.link("/?conversation=other")).sees("#outage", "cannot be opened")
	p.opens("echo mine").sees(".reply", "mine").edit("echo mine").click("#delete").click("#confirm .primary").shows("#rows .title", "Untitled").connected()
}

func TestExpiredLinkLeavesThePageReadable(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.guest(t, object{"conversation_id": "c", "subject": "ada"}).connected().enter("echo hi").sees(".reply", "hi").idle().write("half a thought")
	s.Do("POST", "/v1/subjects/ada/revoke", nil)
	equal(t, "page", p.sees("#outage", "This link has expired").texts("dialog, .reply")+"|"+p.draft(), "hi|half a thought")
	p.fits("expired")
	equal(t, "dialogs after a reload", p.do(chromedp.Reload()).sees("#outage", "This link has expired").texts("dialog"), "")

	p.eval(`location.hash = "ticket=` + s.ticket(object{"conversation_id": "c", "subject": "ada"}) + `"`)
	p.connected().sees(".reply", "hi").click("#send").sees(".user", "half a thought")
}

func TestTicketLinkSurvivesAReloadBeforeItConnects(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := newTab(t).beforeLoad(`if (location.hash) window.WebSocket = class { close() {} }`)
	p.visit(s.link("/#ticket="+s.ticket(object{"conversation_id": "mine"}))).sees("#connection", "Connecting")
	equal(t, "conversation", p.reload().conversation(), "mine")
}

func TestSignOutReachesCachedPagesAndOtherTabs(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	other, away := s.signIn(t), s.signIn(t).write("private").visit(s.link("/client.js"))
	p := newTab(t).beforeLoad(`addEventListener("pageshow", ({persisted}) => persisted && (localStorage.restored = true))`)
	p.visit(s.link("/#token="+s.Token)).connected().enter("echo secret").sees(".reply", "secret").idle()
	p.visit(s.link("/#token="+s.Token)).connected().click("#sign-out").sees("dialog", "Sign in")
	p.eval("history.back()")
	p.wait(`localStorage.restored === "true"`) // so it came from the back/forward cache
	away.eval("history.back()")
	for _, p := range []*tab{p, away, other} {
		equal(t, "what is left", p.sees("dialog", "Sign in").eval(`document.body.textContent.includes("secret") + Object.values(sessionStorage)`)+p.draft(), "false")
	}
	harness.Eventually(t, "the sockets to close", func() bool { return s.Metric("ttygate_sockets") == 0 })
}

func TestTicketIsRenewedUntilTheTokenIsGone(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := newTab(t).beforeLoad(shortTickets + `{
		window.types = [];
		window.WebSocket = class extends WebSocket {
			constructor(...args) {
				super(...args);
				this.addEventListener("message", ({data}) => types.push(JSON.parse(data).type));
			}
		};
	}`)
	p.visit(s.link("/#token=" + s.Token)).wait(`types.includes("auth")`)
	p.enter("echo hi").sees(".reply", "hi")

	p.do(chromedp.Reload()).sees("#sign-in-reason", "Sign in again")
	p.enter(s.Token).connected().sees(".reply", "hi")
}

func TestWithdrawnTokenAsksForTheNewOne(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t)
	s.Env["TTY_TOKEN"] = "the-next-token-0123456789"
	s.Restart()
	p.sees("#sign-in-reason", "401").lacks(harness.Token)
	equal(t, "conversation", p.enter(s.Env["TTY_TOKEN"]).connected().conversation(), "c")
}

func TestAnotherOriginFindsTheRoutesWhenTheSocketHasALongPath(t *testing.T) {
	t.Parallel()
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html>") }))
	t.Cleanup(page.Close)
	s := start(t, env{"TTY_PATH": "/own/tty"}, nil)
	p := newTab(t).visit(page.URL).client(s.link("/client.js"), s.link("/own/tty"), `() => "`+s.ticket(nil)+`"`)
	contains(t, p.eval(`client.input("file").then(({parts}) => client.file(parts[0].reference.id)).then((blob) => blob.text())`), "folder,gigabytes")
	equal(t, "history", p.eval(`client.history().then(({entries}) => entries[0].text)`), "file")
	p.client(s.link("/client.js"), s.link("/own/tty"), `() => "wrong"`).wait(`states[0].includes("401")`)
}
