package console

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/test/harness"
)

var closeBrowser = func() {}

// browser is the one Chromium of all tests. Each site has its own port, and so its own origin.
var browser = sync.OnceValues(func() (context.Context, error) {
	cert, _ := certificate()
	key := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.DisableGPU, chromedp.WindowSize(1100, 900),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("force-prefers-reduced-motion", true), chromedp.Flag("disable-smooth-scrolling", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:])))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, _ := chromedp.NewContext(allocator)
	closeBrowser = func() {
		_ = chromedp.Cancel(ctx)
		release()
	}
	return ctx, chromedp.Do(ctx)
})

// A tab drives one page as a user would. An uncaught exception or a breach of the page's policy fails the test.
type tab struct {
	t   testing.TB
	ctx context.Context
}

func newTab(t testing.TB) *tab {
	t.Helper()
	harness.Need(t, "chromium")
	parent, err := browser()
	if err != nil {
		t.Fatal(err)
	}
	ctx, closeTab := chromedp.NewContext(parent, chromedp.WithNewWindow(false))
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				t.Errorf("the page logged: %s", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		watching.Wait()
	})
	p := &tab{t, ctx}
	// This also keeps a tab in the background visible, so tests can run side by side.
	must(chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
	must(chromedp.Call(ctx, network.Disable, cdp.Empty{})) // or each frame is copied to this process
	return p
}

// signIn opens the console on conversation "c" with the token.
func (s *site) signIn(t testing.TB) *tab {
	t.Helper()
	return newTab(t).visit(s.link("/#conversation=c&token=" + s.Token)).connected()
}

// guest opens the console with a link to a new ticket.
func (s *site) guest(t testing.TB, ticket object) *tab {
	t.Helper()
	return newTab(t).visit(s.link("/#ticket=" + s.ticket(ticket)))
}

func (p *tab) do(actions ...chromedp.Action[chromedp.Void]) *tab {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, actions...); err != nil {
		p.t.Fatalf("%v\nthe page shows:\n%s", err, p.eval("document.body.innerText"))
	}
	return p
}

func (p *tab) visit(url string) *tab {
	p.t.Helper()
	return p.do(chromedp.Navigate(url))
}

// beforeLoad runs a script ahead of each page's own.
func (p *tab) beforeLoad(script string) *tab {
	must(chromedp.Call(p.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: script}))
	return p
}

func (p *tab) try(expression string) (string, error) {
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
}

// eval returns an expression's value as a string.
func (p *tab) eval(expression string) string {
	p.t.Helper()
	value, err := p.try(expression)
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// wait returns once an expression is true. An error counts as false, as the page may be loading.
func (p *tab) wait(expression string) *tab {
	p.t.Helper()
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(40 * time.Millisecond) {
		value, err := p.try(expression)
		if value == "true" {
			return p
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("never true: %s (%v)\nthe page shows:\n%.3000s", expression, err, p.eval("document.body.innerText"))
		}
	}
}

func visible(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility())", selector)
}

// sees waits for a visible element that contains the text.
func (p *tab) sees(selector, text string) *tab {
	p.t.Helper()
	return p.wait(fmt.Sprintf("%s.some((e) => e.textContent.includes(%q))", visible(selector), text))
}

// texts joins the texts of the visible elements with "|".
func (p *tab) texts(selector string) string {
	p.t.Helper()
	return p.eval(visible(selector) + `.map((e) => e.textContent).join("|")`)
}

// shows waits until texts gives exactly this.
func (p *tab) shows(selector, texts string) *tab {
	p.t.Helper()
	return p.wait(visible(selector) + `.map((e) => e.textContent).join("|") === ` + literal(texts))
}

func (p *tab) connected() *tab {
	p.t.Helper()
	return p.wait(`document.querySelector("#connection").dataset.state === "open"`)
}

// idle waits for the end of the turn.
func (p *tab) idle() *tab {
	p.t.Helper()
	return p.sees("#send", "Send")
}

func (p *tab) click(selector string) *tab {
	p.t.Helper()
	return p.do(chromedp.Click(chromedp.CSS(selector), chromedp.NodeVisible))
}

func (p *tab) press(keys string) *tab {
	p.t.Helper()
	return p.do(chromedp.KeyEvent(keys))
}

// write types into whatever has the focus.
func (p *tab) write(text string) *tab {
	must(chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text}))
	return p
}

func (p *tab) enter(text string) *tab { return p.write(text).key("Enter", "\r") }

// reads waits until the open question has been shown for long enough to take a click.
func (p *tab) reads() *tab {
	p.t.Helper()
	return p.sees(".question.pending:not(.paused)", "")
}

func (p *tab) choose(selector string) *tab {
	p.t.Helper()
	return p.reads().click(selector)
}

// key sends a key and its text as one event. KeyEvent sends two, so the page could not prevent the second.
func (p *tab) key(name, text string) *tab {
	must(chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: name, Text: text}))
	return p
}

func (p *tab) draft() string { return p.eval(`document.querySelector("#text").value`) }

func (p *tab) conversation() string {
	return strings.TrimPrefix(p.eval("location.search"), "?conversation=")
}

func (p *tab) reload() *tab {
	p.t.Helper()
	return p.do(chromedp.Reload()).connected()
}
