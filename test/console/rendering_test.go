package console

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

var screenshots = flag.String("screenshots", "", "a folder to save screenshots in")

const sample = "## Disk report\n\n`/var` is **92% full**, and *growing*. See [the runbook](https://example.com/disk).\n\n" +
	"| Folder | Size |\n|---|--:|\n| /var/log | 41 GB |\n| /var/lib | 3 GB |\n\n" +
	"- [x] Find the cause\n- [ ] ~~Buy a disk~~ Tell ops@example.com\n\n" +
	"1. Rotate the logs:\n   - `journalctl` first\n   - then nginx\n2. Set a limit\n\n" +
	"```sh\njournalctl --vacuum-size=2G && find /var/log -name '*.gz' -mtime +30 -print -delete | tee /tmp/removed.txt\n```\n\n> Nothing was deleted.\n"

func TestMarkupStaysText(t *testing.T) {
	t.Parallel()
	markup := func(field string) string { return `<img src=x onerror=alert(1)><i class="injected">` + field + "</i>" }
	s := start(t, env{"TTY_NAME": markup("name"), "TTY_DESCRIPTION": markup("job")}, func(turn *demo.Turn) bool {
		if turn.Text == "fail" {
			turn.Fail(markup("failure"))
			return true
		}
		turn.Think(markup("thought"))
		turn.Say(markup("narration"))
		turn.Tool(markup("tool"), harness.Object{"a": markup("argument")}, markup("output"))
		turn.Event(harness.Object{"type": "runtime_warning", "message": markup("warning")})
		turn.Event(harness.Object{"type": "tool_call_started", "id": "open", "name": "Open"})
		turn.Event(harness.Object{"type": "tool_call_progress", "id": "open", "partialResult": markup("progress")})
		turn.Frame(harness.Object{"kind": "status", "text": markup("status")})
		for len(turn.Steering()) == 0 && turn.Sleep(10*time.Millisecond) {
			continue
		}
		turn.Ask(markup("preamble"), demo.Question{Header: markup("header"), Question: markup("question"), Options: []demo.Option{
			{Label: markup("label"), Description: markup("description")}, {Label: "No"},
		}})
		turn.Frame(harness.Object{
			"kind": "finish", "finalText": markup("reply") + "\n\n[a](javascript:alert(1)) ![b](https://example.com/b.png)\n```<i/class=injected>\n" + markup("code"),
			"metadata": harness.Object{"runtime": harness.Object{"model": markup("model")}},
			"parts": []harness.Object{
				{"type": "attachment", "id": "1", "name": markup("file"), "reference": harness.Object{"id": "a"}},
				{"type": "reply_options", "id": "2", "options": []string{"Suggested", "No"}},
				{"type": "failure", "id": "3", "message": markup("part")},
			},
		})
		return true
	})
	p := s.signIn(t)
	shows := func(fields ...string) {
		t.Helper()
		for _, field := range fields {
			p.sees("header, main", markup(field))
		}
		equal(t, "elements made from markup", p.eval(`document.querySelectorAll(".injected, main img, header .agent img").length`), "0")
	}
	shows("name", "job")
	p.enter(markup("input"))
	shows("input", "thought", "narration", "tool", "argument", "warning", "status")
	p.click(".tool.done summary").click(".tool.running summary")
	shows("output", "progress")
	p.click("#text").enter(markup("steering"))
	shows("steering", "preamble", "header", "question", "label", "description")
	p.choose(".option")
	shows("reply", "code", "model", "file", "part")
	equal(t, "the code's language", p.texts("figcaption span"), "<i/class=injected>")
	equal(t, "buttons", p.texts("main button:not(.file)"), "Copy|Copy")
	equal(t, "links", p.eval(`[...document.querySelectorAll("main [href]")].map((a) => a.href)`), "https://example.com/b.png")
	p.enter("fail")
	s.post("c", markup("message"))
	shows("failure", "message")
}

// longTurn streams as many deltas as the input says, with a tool call after every 40 if it also says "tools".
func longTurn(turn *demo.Turn) bool {
	number, withTools := strings.CutSuffix(strings.TrimSpace(turn.Text), " tools")
	deltas := must(strconv.Atoi(number))
	var round strings.Builder
	for i := 1; i <= deltas; i++ {
		word := fmt.Sprintf("w%d ", i)
		turn.Say(word)
		round.WriteString(word)
		if withTools && i%40 == 0 {
			turn.Tool("Bash", harness.Object{"command": "step " + word}, strings.Repeat("output\n", 100))
			round.Reset()
		}
	}
	turn.Finish(round.String() + "end")
	return true
}

func TestLongTurnIsShownWhole(t *testing.T) {
	t.Parallel()
	s := start(t, nil, longTurn)
	p := s.signIn(t).enter("20000 tools")
	for calls := 100; calls <= 500; calls += 100 { // in stages, so that a loaded machine need only make progress
		p.wait(fmt.Sprintf(`document.querySelectorAll(".tool").length >= %d`, calls))
	}
	p.idle()
	equal(t, "tool calls", p.eval(`document.querySelectorAll(".tool.done").length`), "500")
	equal(t, "words in order", p.eval(visible(".reply")+`.flatMap((e) => e.textContent.match(/\d+/g) ?? []).filter((n, i) => n == i + 1).length`), "20000")

	p.wait(atEnd).do(chromedp.Focus(chromedp.CSS("main"))).press(kb.PageUp).sees("#latest", "Jump to latest")
	s.post("c", "Something new")
	equal(t, "a message pulled the reader down", p.sees(".message", "Something new").eval(atEnd), "false")
	p.sees("#latest", "New message").click("#latest").wait(atEnd)
}

// BenchmarkLongTurn types while a turn streams, and reports how long the page takes to handle a key.
func BenchmarkLongTurn(b *testing.B) {
	for _, input := range []string{"20000 tools", "20000", "200000 tools"} {
		b.Run(input, func(b *testing.B) {
			p := start(b, nil, longTurn).signIn(b)
			var waits []time.Duration
			for b.Loop() {
				p.do(chromedp.SetValue(chromedp.CSS("#text"), " ")).click("#new").connected().enter(input)
				for ; p.texts("#total") == ""; time.Sleep(50 * time.Millisecond) {
					pressed := time.Now()
					p.key("a", "a")
					waits = append(waits, time.Since(pressed))
				}
			}
			slices.Sort(waits)
			b.ReportMetric(float64(waits[len(waits)/2].Milliseconds()), "median-key-ms")
			b.ReportMetric(float64(slices.Max(waits).Milliseconds()), "worst-key-ms")
		})
	}
}

func (p *tab) look(width, height int64, theme string) *tab {
	must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
	}))
	return p.do(chromedp.EmulateViewport(width, height))
}

func (p *tab) screenshot(name string) {
	if *screenshots != "" {
		p.eval("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
		equal(p.t, "error", os.WriteFile(filepath.Join(*screenshots, name+".png"), must(chromedp.Run(p.ctx, chromedp.CaptureScreenshot())), 0o600), nil)
	}
}

// fits checks the page wide and narrow, light and dark.
func (p *tab) fits(scene string) {
	for _, width := range []int64{1100, 340} {
		backgrounds := map[string]bool{}
		for _, theme := range []string{"light", "dark"} {
			p.look(width, 780, theme).screenshot(fmt.Sprintf("%s-%d-%s", scene, width, theme))
			backgrounds[p.eval("getComputedStyle(document.body).backgroundColor")] = true
		}
		equal(p.t, scene+": themes", len(backgrounds), 2)
		equal(p.t, scene+": too wide", p.eval(visible("html, main, form")+".filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName)"), "")
	}
}

func TestFailuresAndCommandsFitEveryWidth(t *testing.T) {
	t.Parallel()
	s, p := staged(t, models)
	now := object{"at": time.Now()}
	steered := object{"type": "steered", "id": "s", "text": "Skip the cache", "status": "applied"}
	s.send(with(began("t", "Rebuild the site"), now), delta("Starting."), steered)
	s.send(with(ended("t", "error_provider", "503 overloaded"), now), with(steered, object{"status": "unread"}))
	s.send(with(ended("c", "ok", "No turn is running.\nModel: large"), with(object{"command": "/status"}, now)))
	s.aside(with(object{"type": "message", "id": "o", "status": "ok", "text": "The log is attached.", "parts": []object{
		{"type": "attachment", "name": "build.log", "sizeBytes": 2048, "reference": object{"id": "f"}},
	}}, now))
	p.sees(".file", "build.log").fits("failure")
}

func TestFitsEveryWidthInBothThemes(t *testing.T) {
	t.Parallel()
	s := start(t, env{"TTY_NAME": "Operations", "TTY_DESCRIPTION": "Looks after the build servers"}, func(turn *demo.Turn) bool {
		if turn.Text == "survey" {
			return false
		}
		turn.Tool("mcp__server__a_tool_with_a_long_name", harness.Object{"path": strings.Repeat("/long", 40)}, "ok")
		turn.Reply(sample)
		return true
	})
	p := newTab(t)
	p.visit(s.link("/")).sees("dialog", "Sign in")
	p.fits("sign-in")
	p.enter(s.Token).connected()
	p.fits("empty")
	p.enter("Why is the disk full?").sees(".reply", "Nothing was deleted").idle()
	p.fits("reply")
	s.post(p.conversation(), "The nightly backup has finished.")
	p.enter("survey").choose(".option").sees(".option", "Soak")
	p.fits("question")
}

// With -screenshots this makes the docs' console.png.
func TestDemoLink(t *testing.T) {
	t.Parallel()
	s := new(site).launch(t, harness.Config{Args: []string{"demo"}})
	link := regexp.MustCompile(`https://\S+#token=\S+`)
	harness.Eventually(t, "the demo's link", func() bool { return link.MatchString(s.Stdout()) })
	p := newTab(t).look(1200, 1130, "light").visit(link.FindString(s.Stdout())).connected()
	if *screenshots == "" {
		p.enter("echo hi").sees(".reply", "hi")
		return
	}
	for _, text := range []string{"Make a file of this month's usage", "Take a survey about the release", "Rebuild the index, slow and steady"} {
		p.enter(text).sees(".reply, .question", "").click("#new").connected()
	}
	p.enter("Use your tools to find out why the disk is full").sees(".usage", "3 steps").idle()
	p.click(".tool ~ .tool summary").click("#text").enter("Deploy the fix, but ask me where").sees(".option", "Staging").sees("#rows .asking [aria-current]", "")
	p.screenshot("console")
}
