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
	window.fetch = (url, init) => realFetch(url, {...init, body: init.body?.replace('"12h"', '"3s"')});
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

func TestWatchTicketIsReadOnly(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := newTab(t).visit(s.link("/")).sees("dialog", "Sign in")
	p.enter(s.ticket(harness.Object{"conversation_id": "c", "scope": "watch"})).sees("#connection", "Watching")
	s.Open("conversation_id=c").Turn("ask")
	p.sees(".question", "Where should I deploy?")
	equal(t, "controls", p.texts("#send, #stop, .option"), "")
}

func TestNewConversationsAfterAReload(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t).enter("echo first").sees(".reply", "first").reload()
	seen := map[string]bool{"c": true}
	duplicate := newTab(t).beforeLoad("Object.assign(sessionStorage, " + p.eval("JSON.stringify({...sessionStorage})") + ")")
	seen[duplicate.visit(p.eval("location.href")).sees(".reply", "first").click("#new").connected().conversation()] = true
	p.wait(`localStorage.length === 1`)
	for range 3 {
		seen[p.click("#new").connected().conversation()] = true
	}
	equal(t, "conversations", len(seen), 5)
	equal(t, "transcript", p.texts("#transcript > *"), "")

	p.click("#new").sees("#sign-in-reason", "needs the token").enter(s.Token).wait(`!document.querySelector("dialog").open`)
	equal(t, "it is an old conversation", seen[p.connected().conversation()], false)
	p.eval("history.go(-4)")
	p.sees(".reply", "first")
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

// platform serves the docs' example, from another origin, with tickets for the site.
func platform(t *testing.T, s **site) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/my/ticket" {
			response, _ := (*s).Process.Do(r.Context(), "POST", "/v1/tickets", harness.Object{"conversation_id": "c"})
			_, _ = io.WriteString(w, response.Text("ticket"))
			return
		}
		_, _ = io.WriteString(w, "<!doctype html>"+example(*s, "html"))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAnotherOriginFindsFilesWhenTheSocketHasALongPath(t *testing.T) {
	t.Parallel()
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html>") }))
	t.Cleanup(page.Close)
	s := start(t, env{"TTY_PATH": "/own/tty"}, nil)
	p := newTab(t).visit(page.URL).client(s.link("/client.js"), s.link("/own/tty"), `() => "`+s.ticket(nil)+`"`)
	contains(t, p.eval(`client.input("file").then(({parts}) => client.file(parts[0].reference.id)).then((blob) => blob.text())`), "folder,gigabytes")
}

func TestEmbeddingExampleInTheDocs(t *testing.T) {
	t.Parallel()
	var s *site
	origin := platform(t, &s)
	s = start(t, env{"TTY_ORIGINS": origin}, nil)
	if lines := strings.Count(example(s, "html"), "\n"); lines > 10 {
		t.Errorf("the example has %d lines", lines)
	}
	p := newTab(t).visit(origin).click("input").enter("echo hi there").sees("pre", "> echo hi there\nhi there")

	// Downloads and the reason for a refusal cross origins too.
	module := `(await import("` + s.link("/client.js") + `"))`
	socket := `"wss://` + s.network.addr() + `/tty"`
	contains(t, p.eval(`(async () => {
		const client = new `+module+`.Client(`+socket+`, () => "`+s.ticket(nil)+`");
		const {parts} = await client.input("file");
		return (await client.file(parts[0].reference.id)).text();
	})()`), "folder,gigabytes")
	contains(t, p.eval(`new Promise(async (resolve) =>
		new `+module+`.Client(`+socket+`, () => "wrong", {onState: (_, reason) => resolve(reason)}))`), "401")
}
