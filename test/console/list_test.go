package console

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/ttygate/ttygate/test/harness"
)

// polled lets the list's poll come again and again, until the list shows this.
func (p *tab) polled(selector, texts string) *tab {
	p.t.Helper()
	return p.wait(`(document.dispatchEvent(new Event("visibilitychange")), ` + visible(selector) + `.map((e) => e.textContent).join("|") === ` + literal(texts) + ")")
}

// opens clicks a conversation in the list.
func (p *tab) opens(title string) *tab {
	p.t.Helper()
	return p.click(fmt.Sprintf("#rows [title=%q]", title))
}

// edit opens a conversation's dialog.
func (p *tab) edit(title string) *tab {
	p.t.Helper()
	return p.click(fmt.Sprintf("#rows [aria-label=%q]", "Rename or delete "+title)).sees("#rename", "Title")
}

func TestListShowsWhatEachConversationIsDoing(t *testing.T) {
	t.Parallel()
	const states = "#rows :is(.title, .state)"
	script, resume := pausing()
	s := start(t, nil, script)
	p := s.signIn(t).enter("pause").shows(states, "pause|Running")
	p.click("#new").connected().enter("ask").shows(states, "ask|Asking|pause|Running")
	p.click("#new").connected().enter("echo <i>hi</i>").sees(".reply", "hi").shows(states, "echo <i>hi</i>|ask|Asking|pause|Running")
	equal(t, "age", p.texts("#rows [aria-current] time"), "now")

	resume()
	p.shows(states, "pause|Unread|echo <i>hi</i>|ask|Asking") // by the page's own poll
	p.fits("list")
	p.look(1100, 780, "light").opens("pause").sees(".reply", "before after")
	p.opens("ask").choose(".option").sees(".reply", "You chose").shows(states, "ask|pause|echo <i>hi</i>")
	p.eval("history.back()")
	p.shows("#rows [aria-current] .title", "pause").sees(".reply", "before after")
}

func TestReplyToSomeoneElseIsUnreadUntilItIsOpened(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s := start(t, nil, script)
	theirs := s.Open("conversation_id=theirs")
	theirs.Send(harness.Input("pause"))
	theirs.Until("step")
	theirs.Drop()
	s.Do("PATCH", "/v1/conversations/theirs", object{"owner": "ada"})
	p := s.signIn(t)
	resume()
	p.polled("#rows :is(.state, .owner)", "Unread|ada").opens("pause").sees(".reply", "before after").shows("#rows .state", "")
	equal(t, "state after a reload", p.click("#new").connected().reload().shows("#rows .title", "pause").texts("#rows .state"), "")
	equal(t, "what its sender gets", s.Open("conversation_id=theirs").Until("message").Last().Text, "before after")
}

func TestRenameAndDelete(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("old", 1, 1)
	p := s.signIn(t).enter("slow").sees(".reply", "count slowly")
	p.edit("echo 1").fits("rename")
	p.enter("  Q3   plans ").look(1100, 780, "light").shows("#rows .title", "slow|Q3 plans")
	equal(t, "stored title", s.Do("GET", "/v1/conversations/old", nil).Text("title"), "Q3 plans")

	p.edit("Q3 plans").click("#delete").fits("delete")
	p.press(kb.Escape).look(1100, 780, "light").edit("Q3 plans").click("#delete")
	s.network.down()
	p.click("#confirm .primary").sees("#edit-problem", "Cannot reach the gateway")
	s.network.up()
	p.click("#confirm .primary").shows("#rows :is(.title, .state)", "slow|Running")

	p.connected().edit("slow").click("#delete").click("#confirm .primary").sees("#welcome", "").connected()
	equal(t, "it is still open", p.conversation() == "c", false)
	equal(t, "what is left", p.texts("#rows li, #outage, .user")+literal(s.Do("GET", "/v1/conversations", nil).Get("conversations")), "[]")
}

func TestConversationDeletedElsewhereStaysDeleted(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t).enter("echo secret").sees(".reply", "secret").shows("#rows .title", "echo secret")
	s.Do("DELETE", "/v1/conversations/c", nil)
	p.shows("#outage", "The conversation was deleted.").shows("#rows li, .user, #controls:enabled", "").fits("deleted")
	equal(t, "status", s.Do("GET", "/v1/conversations/c", nil).Status, 404)
	p.click("#new").connected().enter("echo next").sees(".reply", "next")
}

func TestConversationReplacedWhileOfflineIsShownAsItIsNow(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("c", 1, 2)
	p := s.signIn(t).shows(".reply", "1|2")
	s.network.down()
	s.Do("DELETE", "/v1/conversations/c", nil)
	s.converse("c", 3, 5) // under the same numbers
	s.network.up()
	p.shows(".reply", "3|4|5")
}

func TestLongListComesInPages(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	for n := range 60 {
		s.Do("POST", "/v1/conversations", object{"title": fmt.Sprint("Topic ", n)})
	}
	p := s.signIn(t).wait(`document.querySelectorAll("#rows li").length === 50`).click("#more").sees("#rows li:nth-child(60)", "Topic 0")
	p.eval(`document.querySelector("#rows li:last-child a").focus()`)
	s.post(p.eval(`new URL(document.activeElement.href).searchParams.get("conversation")`), "News")
	p.polled("#rows li:first-child .title, #more", "Topic 0")
	equal(t, "the focus stayed", p.eval(`document.activeElement.matches("#rows li:first-child a")`), "true")
}

func TestListIsADrawerOnAPhone(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("old", 1, 1)
	p := s.signIn(t).phone().write("slow").click("#send").sees(".reply", "count slowly")
	equal(t, "the list before it is asked for", p.texts("nav"), "")
	p.click("#menu").shows("#rows .title", "slow|echo 1").fits("drawer")
	p.press(kb.Escape).shows("nav", "").click("#menu").sees("#rows .state", "Running").opens("echo 1").shows("nav, .reply", "1")
}
