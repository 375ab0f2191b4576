package console

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func (p *tab) pick(selector, value string) *tab {
	p.t.Helper()
	p.eval(fmt.Sprintf(`Object.assign(document.querySelector(%q), {value: %q}).dispatchEvent(new Event("change"))`, selector, value))
	return p
}

func (p *tab) phone() *tab {
	p.t.Helper()
	return p.do(chromedp.EmulateViewport(340, 700, chromedp.EmulateMobile, chromedp.EmulateTouch))
}

var models = object{
	"models":  []string{"large", "small", "plain", "unlisted"},
	"efforts": object{"large": []string{"low", "max"}, "small": []string{"low"}, "plain": []string{}},
}

func TestDraftModelAndEffortSurviveAReload(t *testing.T) {
	t.Parallel()
	s, p := staged(t, models)
	p.pick("#model", "small").pick("#effort", "low").write("half a\nthought").do(chromedp.Reload())
	s.accept()
	p.connected().click("#send")
	sent := s.expect("input")
	equal(t, "input", fmt.Sprint(sent.Text, " ", sent.Get("model"), " ", sent.Get("effort")), "half a\nthought small low")
	s.send(began(sent.ID, sent.Text))
	equal(t, "the draft after it was sent", p.sees("#activity", "Working").do(chromedp.Reload()).draft(), "")
}

func TestPickerOffersTheModelsEfforts(t *testing.T) {
	t.Parallel()
	s, p := staged(t, models)
	const levels = `[...document.querySelector("#effort").options].map((option) => option.value).join(" ")`
	equal(t, "the default model's", p.eval(levels), " low max")
	equal(t, "an unlisted model's", p.pick("#model", "unlisted").eval(levels), " none minimal low medium high xhigh max ultra")
	equal(t, "the picker of a model with none", p.pick("#model", "plain").texts("#effort"), "")
	p.pick("#model", "large").pick("#effort", "max").pick("#model", "small").enter("go")
	equal(t, "an effort that the model lacks", s.expect("input").Get("effort"), nil)
}

func TestPhoneHasThePickersAndEnterAddsALine(t *testing.T) {
	t.Parallel()
	s := newStage(t, object{"models": []string{"a-provider:a-model-with-a-long-name", "small"}})
	p := s.open(newTab(t).phone())
	equal(t, "pickers wide enough to read", p.eval(visible("select")+`.filter((e) => e.offsetWidth > 100).length`), "2")
	p.enter("one").write("two").click("#send")
	equal(t, "text", s.expect("input").Text, "one\ntwo")
}

func TestKeyThatEndsACompositionDoesNothingElse(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	s.begin(p, "go")
	p.write("日本")
	for _, key := range []string{"Enter", "Escape"} {
		must(chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "rawKeyDown", Key: key, WindowsVirtualKeyCode: 229}))
	}
	p.enter("語")
	equal(t, "first frame", s.expect("steer").Text, "日本語")
}

func TestRetryKeepsTheFiles(t *testing.T) {
	t.Parallel()
	var s *site
	s = start(t, nil, func(turn *demo.Turn) bool {
		if len(s.requests()) > 1 {
			return false
		}
		turn.Fail("overloaded")
		return true
	})
	p := s.signIn(t).give("drop", "notes.txt", "text/plain", `"notes"`).sees("#attachments", "notes.txt").enter("read this").sees(".failure", "overloaded")

	other := s.signIn(t).click(".retry").sees("#problem", "lacks that message's files")
	equal(t, "the other tab's draft", other.draft(), "read this")

	p.click(".retry").sees(".reply", "").idle()
	if again := s.requests()[1]; again.Text != "read this" || len(again.Attachments) != 1 || string(again.Attachments[0].Data) != "notes" {
		t.Errorf("the agent got %+v", again)
	}
	equal(t, "offers after a reload", p.reload().sees(".reply", "").texts(".retry"), "")
}

func withAgentBehindARelay(t *testing.T) (*site, *relay) {
	agent := must(url.Parse(harness.StartAgent(t, demo.Options{}).URL()))
	network := startRelay(t, agent.Host)
	agent.Host = network.addr()
	return new(site).launch(t, harness.Config{AgentURL: agent.String()}), network
}

func TestRetryOnceTheAgentIsBack(t *testing.T) {
	t.Parallel()
	s, network := withAgentBehindARelay(t)
	p := s.signIn(t)
	network.down()
	p.give("drop", "notes.txt", "text/plain", `"notes"`).sees("#attachments", "notes.txt").enter("").sees(".failure", "The agent failed")
	network.up()
	p.click(".retry").sees(".reply", "notes.txt")
}

func TestRetryOfWhatNeverRan(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	turn := s.begin(p, "go")
	p.enter("go left")
	steered := object{"type": "steered", "id": s.expect("steer").ID, "text": "go left", "status": "applied"}
	s.send(steered)
	p.sees(".user .hint", "Steered")
	s.send(ended(turn, "ok", "Went right."), with(steered, object{"status": "unread"}))
	equal(t, "bubbles", p.sees(".user .hint", "Not read").texts(".user .text"), "go|go left")

	p.click(".retry")
	again := s.expect("input")
	equal(t, "text", again.Text, "go left")
	s.send(began("other", "someone else's"), delta("Busy"))
	s.aside(ended(again.ID, "rejected", "too many turns"))
	p.sees(".failure", "Not run: too many turns").sees("#stop", "Stop").click(".retry")
	if last := s.expect("input"); last.Text != "go left" || last.ID == again.ID {
		t.Errorf("after %s came %s", again, last)
	}
}

func TestCommandsGoAheadDuringATurn(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	turn := s.begin(p, "go")
	s.send(delta("before "), asking(0))
	p.sees("#send", "Answer").enter(" /Status ")
	command := s.expect("input")
	equal(t, "text", command.Text, "/status")
	s.send(with(ended(command.ID, "ok", "One turn is running."), object{"steps": 0, "command": "/status"}), delta("after"))
	p.sees(".command", "One turn is running.").sees(".reply", "before after").sees(".question.pending", "").sees("#stop", "Stop")

	p.enter("/help")
	s.aside(with(ended(s.expect("input").ID, "ok", "The commands"), object{"steps": 0, "command": "/help"}))
	s.send(ended(turn, "ok", "before after"))
	equal(t, "transcript", p.idle().texts(".user .text, .reply, .command .label"), "go|before after|/status|/help")
	s.begin(p, "/status of the disk")
}

func TestPageOpenedDuringACompactionIsIdleAfterIt(t *testing.T) {
	t.Parallel()
	s, p := staged(t, object{"running": true})
	p.sees("#stop", "Stop")
	s.send(with(ended("c", "ok", "Compacted."), object{"command": "/compact"}))
	p.idle()
}

func TestLeavingOffersOnlyWhatWasNotSent(t *testing.T) {
	t.Parallel()
	s, resume := settling(t, "requeue")
	p := s.signIn(t).enter("pause").sees(".reply", "before").enter("echo late").sees(".unconfirmed", "echo late")
	p.click("#new").sees("#welcome", "").connected()
	equal(t, "after steering", p.draft()+p.texts("#problem"), "")
	resume()
	harness.Eventually(t, "the steering to run", func() bool { return len(s.requests()) == 2 })

	s.network.loseDown.Store(true)
	p.enter("echo sent").sees(".unconfirmed", "echo sent").enter("echo waiting").sees(".unconfirmed", "echo waiting")
	equal(t, "after two inputs", p.click("#new").sees("#problem", "had not been sent").draft(), "echo waiting")
}

func TestSteeringThatArrivedAfterAllLeavesTheBox(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	s.begin(p, "go")
	p.enter("go left")
	id := s.expect("steer").ID
	_ = s.socket.CloseNow()
	equal(t, "draft", p.sees("#problem", "may not have reached").draft(), "go left")
	s.accept()
	s.send(object{"type": "steered", "id": id, "text": "go left", "status": "applied"})
	equal(t, "draft and problem", p.sees(".user .hint", "Steered").draft()+p.texts("#problem"), "")
}
