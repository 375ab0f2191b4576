package console

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	scrollToTop = `document.querySelector("main").scrollTop = 0`
	atEnd       = `((m) => m.scrollHeight - m.scrollTop - m.clientHeight < 2)(document.querySelector("main"))`
)

// scrollsBackTo scrolls up until the page begins with this input.
func (p *tab) scrollsBackTo(text string) *tab {
	p.t.Helper()
	return p.wait(fmt.Sprintf(`(%s, document.querySelector(".user .text").textContent === %q)`, scrollToTop, text))
}

func numbers(first, last int) string {
	var all []string
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return strings.Join(all, "|")
}

func TestScrollingUpLoadsOlderTurnsWithoutAJump(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("c", 1, 30)
	s.Open("conversation_id=c").Turn("tools")
	s.converse("c", 31, 75)
	for name, anchoring := range map[string]string{"as Chromium": "auto", "as Safari, which does not anchor": "none"} {
		p := s.signIn(t).shows(".reply", numbers(56, 75)).wait(atEnd)
		// Goes up by a step at each frame, and notes by how much the top entry strayed from where that should have put it.
		equal(t, name+": worst jump", p.eval(`{async scroll() {
			const [main, frame] = [document.querySelector("main"), () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))];
			document.querySelector("#transcript").style.overflowAnchor = "`+anchoring+`";
			let worst = 0;
			while (main.scrollTop > 0 || !document.querySelector("#older").hidden) {
				main.scrollTop -= 700;
				const entry = [...main.querySelectorAll(".user")].find((e) => e.getBoundingClientRect().top > 60);
				const {top} = entry.getBoundingClientRect();
				await frame();
				await frame();
				worst = Math.max(worst, Math.abs(entry.getBoundingClientRect().top - top));
			}
			return Math.floor(worst);
		}}.scroll()`), "0")
		equal(t, "inputs", strings.ReplaceAll(p.texts(".user .text"), "echo ", ""), numbers(1, 30)+"|tools|"+numbers(31, 75))
		equal(t, "tools and notes", p.texts(".tool.done .preview, #oldest, #announcer p"), "df -h /var|du -sh /var/*")
	}
}

func TestOlderTurnsCanBeAskedForAgainAfterAFailure(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("c", 1, 25)
	p := s.signIn(t).sees(".reply", "25").wait(atEnd)
	s.network.down()
	p.eval(scrollToTop)
	p.sees("#oldest", "Cannot reach the gateway")
	s.network.up()
	p.connected().click("#older").shows(".reply, #oldest, #older", numbers(1, 25))
}

func TestMessageThatWasOwedMovesToItsPlace(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.post("c", "Owed")
	for n := 1; n <= 25; n++ { // over HTTP, which settles nothing
		s.Do("POST", harness.ConversationPath("c", "turns"), object{"text": fmt.Sprint("echo ", n)})
	}
	p := s.signIn(t).shows(".prose", "Owed|"+numbers(6, 25))
	p.scrollsBackTo("echo 1").shows(".prose", "Owed|"+numbers(1, 25))
}

func TestTurnsThatLeftALongPageComeBackWhole(t *testing.T) {
	t.Parallel()
	s := start(t, nil, func(turn *demo.Turn) bool {
		for range 1700 { // three such turns are more than a page holds
			turn.Event(object{"type": "runtime_warning", "message": turn.Text})
		}
		turn.Finish("done")
		return true
	})
	p := s.signIn(t)
	for _, text := range []string{"one", "two", "three"} {
		p.enter(text).sees(".user:not(.unconfirmed)", text).idle()
	}
	equal(t, "inputs", p.texts(".user .text"), "two|three")
	equal(t, "warnings", p.scrollsBackTo("one").eval(`document.querySelectorAll(".warning").length`), "5100")
}

// counted notes what a page is sent on its sockets.
const counted = `window.received = 0;
	window.WebSocket = class extends WebSocket {
		constructor(...args) {
			super(...args);
			this.addEventListener("message", ({data}) => (received += data.length));
		}
	};`

// opening has the page open a conversation whose last reply is known. It returns how long that took to show, and the bytes that came.
func (p *tab) opening(conversation string, lastReply int) (ms, bytes float64) {
	p.t.Helper()
	must(fmt.Sscan(p.eval(fmt.Sprintf(`{async open() {
		const [began, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
		received = 0;
		performance.clearResourceTimings();
		history.replaceState(null, "", "?conversation=%s");
		dispatchEvent(new Event("popstate"));
		while ([...document.querySelectorAll(".reply")].at(-1)?.textContent !== "%d") await frame();
		const ms = performance.now() - began;
		while (!document.querySelector("#total").textContent) await frame();
		const fetched = performance.getEntriesByType("resource").filter(({name}) => name.includes("/v1/conversations/"));
		return ms + " " + fetched.reduce((sum, entry) => sum + entry.encodedBodySize, received);
	}}.open()`, conversation, lastReply)), &ms, &bytes))
	return ms, bytes
}

func TestOpeningALongConversationLoadsNoMoreThanAShortOne(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("short", 101, 130)
	s.converse("long", 101, 400)
	p := newTab(t).beforeLoad(counted).visit(s.link("/#token=" + s.Token)).connected()
	_, short := p.opening("short", 130)
	_, long := p.opening("long", 400)
	if long > 1.1*short { // its numbers have more digits
		t.Errorf("%.0f bytes for 300 turns, and %.0f for 30", long, short)
	}
	equal(t, "replies", p.do(chromedp.Reload()).sees(".reply", "400").texts(".reply"), numbers(381, 400))
}

// BenchmarkOpen opens conversations of 100 and of 10,000 turns, in turn.
func BenchmarkOpen(b *testing.B) {
	s := start(b, nil, nil)
	sizes, total := []int{100, 10_000}, map[string]float64{}
	for _, turns := range sizes {
		s.converse(strconv.Itoa(turns), 1, turns)
	}
	p := newTab(b).beforeLoad(counted).visit(s.link("/#token=" + s.Token)).connected()
	for b.Loop() {
		for _, turns := range sizes {
			ms, bytes := p.opening(strconv.Itoa(turns), turns)
			total[fmt.Sprintf("ms/%d-turns", turns)] += ms
			total[fmt.Sprintf("bytes/%d-turns", turns)] += bytes
		}
	}
	for unit, sum := range total {
		b.ReportMetric(sum/float64(b.N), unit)
	}
}
