package console

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

var (
	seed  = flag.Int("seed", 1, "of the random Markdown")
	texts = flag.Int("texts", 1000, "how many random texts of each kind to try")
)

// markdownPage is a tab with the modules of testdata/page as globals.
func markdownPage(t testing.TB) *tab {
	t.Helper()
	needModule(t, "markdown-it")
	server := httptest.NewServer(http.FileServer(http.Dir("../..")))
	t.Cleanup(server.Close)
	p := newTab(t).visit(server.URL + "/test/console/testdata/page/")
	p.eval(`Promise.all(["./oracle.js", "./fuzz.js", "./growth.js", "/gateway/console/web/console/prose.js"]
		.map(async (path) => Object.assign(window, await import(path))))`)
	return p
}

// none fails the test with the first items of a JavaScript list, unless it is empty.
func (p *tab) none(list string) {
	p.t.Helper()
	if found := p.eval(`((all) => all.length ? [all.length + " cases:", ...all.slice(0, 20)].join("\n") : "")(` + list + `)`); found != "" {
		p.t.Error(found)
	}
}

func TestMarkdownMatchesEveryCommonMarkExample(t *testing.T) {
	t.Parallel()
	p := markdownPage(t)
	examples := must(exec.Command(harness.Need(t, "node"), "--print", `JSON.stringify(require("commonmark-spec").tests)`).Output())
	equal(t, "examples", p.eval("(window.examples = "+string(examples)+").length"), "652")
	p.none("differFromSpec(examples)")
}

func TestMarkdownExtensionsMatchTheOracle(t *testing.T) {
	t.Parallel()
	p := markdownPage(t)
	p.none(literal([]string{
		"| a | b |\n|:--|--:|\n| `c\\|d` | **e** |\n| short |\n| 1 | 2 | extra |\nno pipes\n\nafter",
		"before\na | b\n:-: | -\nc | d\n> quote",
		"| a | b |\n| - |\n| c |",
		"| a |\n| - |",
		"- item\n\n  | a | b |\n  |---|---|\n  | c | d |\n- next",
		"> | a |\n> |---|\n> | b |\nc",
		"~~gone~~ ~~**both**~~ ~5 to ~10, ~/a ~/b, a ~~ b ~~ c, ~~open\n\nclosed~~",
		"- [ ] to do\n- [x] *done*\n  - [ ] inner\n- [y] not one\n- [ ]\n\n1. [x] loose\n\n2. text [ ] later",
	}) + ".flatMap(differsFromOracle)")
	p.none(literal([]string{
		"See https://e.com/a. Or https://e.com/b?c=d&e=f#g, (https://e.com/h) and HTTP://E.COM!",
		"https://de.wikipedia.org/wiki/München and https://en.wikipedia.org/wiki/Go_(game).",
		"(see https://en.wikipedia.org/wiki/Go_(game)) [Go](https://en.wikipedia.org/wiki/Go_(game))",
		"**https://e.com/a** https://e.com/__init__.py `https://e.com/code` \"https://e.com/q\"",
		"[https://e.com/a](https://e.com/b) [see https://e.com/c] <https://e.com/d> http://localhost:8090/a[0]",
		"Write to first.last+tag@mail.example.com. Or <a@example.com>, not a@b or @name.",
		"http:// and https://. and nothttps://e.com",
	}) + ".flatMap(differsInAutolinks)")

	// The oracle has no boxes, and has its own ideas of these addresses.
	equal(t, "boxes", p.eval(`[...new Prose().set("- [ ] a\n- [X] b").node.querySelectorAll("input:disabled")].map((box) => box.checked)`), "false,true")
	for source, want := range map[string]string{
		"(www.e.com/a?b=(c)), www.":        "http://www.e.com/a?b=(c)",
		"www.e.com/a?b=c&amp; d":           "http://www.e.com/a?b=c",
		"见https://e.com/路径。然后":             "https://e.com/路径",
		"_a@e.com_ mailto:b@e.com":         "mailto:a@e.com,mailto:b@e.com",
		"![a](https://e.com/a.png)":        "https://e.com/a.png",
		"[a](/tty) [b](file:///etc) <a:b>": "",
	} {
		equal(t, source, p.eval(`[...new Prose().set(`+literal(source)+`).node.querySelectorAll("[href]")].map((a) => a.getAttribute("href"))`), want)
	}
}

func TestDirectionOverrideCannotReverseAnAddress(t *testing.T) {
	t.Parallel()
	equal(t, "reversed", markdownPage(t).eval(`{measure() {
		const link = document.body.appendChild(new Prose().set("\u202ehttps://e.com/a").node).querySelector("a");
		const start = new Range();
		start.setStart(link.firstChild, 0);
		start.setEnd(link.firstChild, 1);
		return start.getBoundingClientRect().left > link.getBoundingClientRect().left + 1;
	}}.measure()`), "false")
}

func TestRandomMarkdown(t *testing.T) {
	t.Parallel()
	p := markdownPage(t)
	for _, property := range []string{"unlikeOracle", "unlikeWhole", "unsafe"} {
		p.none(fmt.Sprintf("%s(%d, %d)", property, *seed, *texts))
	}
}

// awkwardTexts returns an expression for the name of each, so that a loaded machine need only make progress.
func (p *tab) awkwardTexts() (names []string) {
	for i := range must(strconv.Atoi(p.eval("Object.keys(TEXTS).length"))) {
		names = append(names, fmt.Sprintf("Object.keys(TEXTS)[%d]", i))
	}
	return names
}

func TestAwkwardMarkdownIsTheSameStreamedAndWhole(t *testing.T) {
	t.Parallel()
	p := markdownPage(t)
	for _, name := range p.awkwardTexts() {
		p.none("[" + name + "].filter((name, _, __, text = TEXTS[name](30_000)) => !streamed(text).isEqualNode(whole(text)))")
	}
}

// BenchmarkMarkdownGrowth reports the awkward text whose time grows fastest with its size: 1 is linear, and 10 quadratic.
func BenchmarkMarkdownGrowth(b *testing.B) {
	p := markdownPage(b)
	for _, show := range []string{"whole", "streamed"} {
		worst, worstName := 0.0, ""
		for _, name := range p.awkwardTexts() {
			if growth := must(strconv.ParseFloat(p.eval(fmt.Sprintf("growth(%s, %s, 10_000)", name, show)), 64)); growth > worst {
				worst, worstName = growth, p.eval(name)
			}
		}
		b.Logf("%s: %q", show, worstName)
		b.ReportMetric(worst, show+"-growth")
	}
}
