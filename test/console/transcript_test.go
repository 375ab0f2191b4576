package console

import (
	"fmt"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestCopyingCodeAndReplies(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	must(chromedp.CallBrowser(p.ctx, cdpbrowser.SetPermission, cdpbrowser.SetPermissionParams{
		Permission: &cdpbrowser.PermissionDescriptor{Name: "clipboard-read"}, Setting: "granted", Origin: s.url,
	}))
	const head, rest = "1.  Run:\n    ```py\n    if a:\n        b()\n    ```\n", "\n2.  See https://e.com/München and https://e.com/Go_(game)."
	turn := s.begin(p, "go")
	s.send(delta(head))
	var x, y float64
	must(fmt.Sscan(p.sees(".copy", "Copy").eval(`((box) => box.x + 9 + " " + (box.y + 9))(document.querySelector(".copy").getBoundingClientRect())`), &x, &y))
	mouse := func(action input.DispatchMouseEventType) {
		must(chromedp.Call(p.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: action, X: x, Y: y, Button: "left", ClickCount: 1}))
	}
	mouse("mousePressed")
	s.send(delta(rest)) // in the middle of the click
	p.sees("li", "game")
	mouse("mouseReleased")
	equal(t, "code", p.sees(".copy", "Copied").eval("navigator.clipboard.readText()"), "if a:\n    b()")
	equal(t, "links", p.eval(`[...document.links].map((a) => a.pathname)`), "/M%C3%BCnchen,/Go_(game)")

	s.send(ended(turn, "ok", head+rest))
	equal(t, "reply", p.click(".details .copy").sees(".details .copy", "Copied").eval("navigator.clipboard.readText()"), head+rest)
}

func TestReplyIsShownWholeAndNothingTwice(t *testing.T) {
	t.Parallel()
	// Each round but the last ends with a call of the tool that follows its text.
	cases := map[string]struct {
		rounds      []string
		reply, want string
	}{
		"repeated":     {[]string{"Intro.", "Bash", "Intro.\n\nMore."}, "Intro.\n\nMore.", "Intro.|Intro.More."},
		"not streamed": {[]string{"Intro.", "Bash", ""}, "Intro.\n\nMore.", "Intro.|Intro.More."},
		"joined":       {[]string{"Intro.", "PublishReplyFile", "More."}, "Intro.\n\nMore.", "Intro.More."},
		"no more":      {[]string{"Intro.", "Bash", ""}, "Intro.", "Intro."},
		"told late":    {[]string{"One.", "PublishReplyFile", "Two.", "Bash", "Three."}, "Three.", "One.|Two.|Three."},
	}
	p := start(t, nil, func(turn *demo.Turn) bool {
		for i, step := range cases[turn.Text].rounds {
			if i%2 == 0 {
				turn.Say(step)
			} else {
				turn.Tool(step, object{}, "ok")
			}
		}
		turn.Finish(cases[turn.Text].reply)
		return true
	}).signIn(t)
	for name, c := range cases {
		equal(t, name, p.enter(name).sees(".details .copy", "").texts(".reply"), c.want)
		p.click("#new").sees("#welcome", "").connected()
	}
}

func TestTextIsLaidOutInTheDirectionOfMostWords(t *testing.T) {
	t.Parallel()
	const arabic, english = "Docker هو برنامج لتشغيل الحاويات.", "مرحبا is how they say hello."
	s, p := staged(t, nil)
	directions := func(selector string) string {
		return p.eval(visible(selector) + `.map((e) => getComputedStyle(e).direction)`)
	}
	p.write(arabic)
	equal(t, "box", directions("#text"), "rtl")
	p.enter("")
	id := s.expect("input").ID
	s.send(began(id, arabic), ended(id, "ok", arabic+"\n\n"+english+"\n\n- `docker run --rm alpine` شغّل\n\n  ```\n  ls\n  ```"))
	p.sees(".reply", "hello")
	equal(t, "transcript", directions(".user .text, .reply > *, .reply pre"), "rtl,rtl,ltr,rtl,ltr")
}

func TestToolShowsItsMainArgumentAndPlainOutput(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	s.begin(p, "go")
	for i, arguments := range []string{
		`{"workdir":"/agent","max_output_chars":64000,"timeout":120000,"description":"List","command":"ls"}`,
		`{"path":"src","pattern":"TODO"}`,
		`{"workdir":"/agent","name":"other"}`,
		`{"workdir":"/agent","max_output_chars":64000}`,
		literal(`{"file_path":"cut.txt","content":"01234`),
	} {
		s.send(object{"type": "tool_call", "id": fmt.Sprint(i), "name": "Tool", "arguments": arguments})
	}
	s.send(object{"type": "tool_result", "id": "0", "content": "\x1b[1;31mFAIL\x1b(B\x1b[m \x1b]8;;http://e\x1b\\a[1m\x1b]8;;\x07\r\n10%\r\x1b[K100%\n\x1b[3"})
	p.click(".tool.done summary").sees(".tool pre", "FAIL")
	equal(t, "lines", p.texts(".tool .preview"), "ls|TODO|other||cut.txt")
	equal(t, "output", p.texts(".tool pre:last-child"), "FAIL a[1m\n100%\n")
}

func TestMessagesShowTheirTime(t *testing.T) {
	t.Parallel()
	s, p := newStage(t, nil), newTab(t)
	must(chromedp.Call(p.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Tokyo"}))
	s.open(p).enter("go")
	id := s.expect("input").ID
	s.send(with(began(id, "go"), object{"at": "2020-03-04T23:05:00Z"}), with(ended(id, "ok", "Gone."), object{"at": "2020-03-04T23:06:00.5Z"}),
		object{"type": "message", "id": "m", "text": "Back.", "at": "2020-03-05T01:07:00+01:00"})
	equal(t, "times", p.sees(".message", "Back.").eval(visible("time")+`.map((e) => e.textContent.match(/\d+/g).join(" "))`), "5 2020 8 05,5 2020 8 06,5 2020 9 07")
}

func TestHiddenTabCountsItsNews(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	hide := func(hidden bool) {
		p.eval(fmt.Sprintf(`Object.defineProperty(document, "hidden", {value: %t, configurable: true}).dispatchEvent(new Event("visibilitychange"))`, hidden))
	}
	s.send(object{"type": "message", "id": "1", "text": "Seen"})
	p.sees(".message", "Seen")
	hide(true)
	s.send(object{"type": "message", "id": "2", "text": "Unseen"}, began("t", "go"), ended("t", "ok", "Done"))
	equal(t, "title", p.sees(".reply", "Done").eval("document.title"), "(2) Ada")
	hide(false)
	equal(t, "title", p.eval("document.title"), "Ada")
}

func TestOwedReplyShowsItsFilesAndStatusOnce(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	owed := func(id, status, text string) object {
		return object{"type": "message", "id": id, "status": status, "text": text}
	}
	s.send(began("shown", "go"), ended("shown", "ok", "Shown already"))
	s.aside(owed("shown", "ok", "Shown already"))
	for range 2 {
		s.aside(with(owed("a", "ok", "Here it is"), object{"parts": []object{{"type": "attachment", "name": "a.csv", "reference": object{"id": "f"}}}}))
	}
	p.sees(".message", "Here it is").enter("mine")
	s.aside(owed(s.expect("input").ID, "error_provider", "overloaded"))
	p.sees(".message .failure", "The model's provider failed: overloaded").idle()
	equal(t, "messages", p.texts(".message .prose, .message .file strong, .unconfirmed"), "Here it is|a.csv")
}
