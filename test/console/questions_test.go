package console

import (
	"fmt"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

// asking is the frame of two questions with the same options.
func asking(active int) object {
	var questions []object
	for _, id := range []string{"first", "second"} {
		questions = append(questions, object{"id": id, "question": "The " + id + "?", "options": []object{{"id": "y", "label": "Yes"}, {"id": "n", "label": "No"}}})
	}
	return object{"type": "ask", "ask": object{"interactionId": "ask", "status": "pending", "activeQuestionIndex": active, "questions": questions}}
}

func TestDoubleClickAnswersOneQuestion(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	s.begin(p, "go")
	s.send(asking(0))
	// The second click comes once before the next question, and once as it appears.
	p.reads().eval(`{click() {
		const click = () => document.querySelector(".option").click();
		new MutationObserver(click).observe(document.querySelector(".sheet"), {childList: true});
		click();
		click();
	}}.click()`)
	equal(t, "question", s.expect("answer").Get("answers.0.questionId"), "first")
	s.send(asking(1))
	p.sees("legend", "The second?").reads().do(chromedp.Focus(chromedp.CSS(".option")))
	must(chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "Enter", Text: "\r", AutoRepeat: new(true)}))

	p.click(".option + .option")
	equal(t, "next answer", literal(s.expect("answer").Get("answers")), `[{"questionId":"second","selectedOptionIds":["n"]}]`)
}

func TestTextThatAQuestionOvertakesIsNoAnswer(t *testing.T) {
	t.Parallel()
	s, p := staged(t, nil)
	s.begin(p, "go")
	p.write("use the ")
	s.send(asking(0))
	equal(t, "button", p.sees("legend", "The first?").texts("#send"), "Steer")
	p.enter("other disk")
	equal(t, "steering", s.expect("steer").Text, "use the other disk")

	p.sees("#send", "Answer").write("for the first")
	s.send(asking(1)) // someone else was faster
	equal(t, "button", p.sees("legend", "The second?").texts("#send"), "Steer")
	p.eval(`document.querySelector("#text").select()`)
	p.enter("for the second")
	equal(t, "answer", literal(s.expect("answer").Get("answers")), `[{"customReply":"for the second","questionId":"second","selectedOptionIds":[]}]`)
}

func TestTicksAndANoteAreOneAnswer(t *testing.T) {
	t.Parallel()
	p := start(t, nil, func(turn *demo.Turn) bool {
		checks := demo.Question{Header: "Checks", Question: "Which?", MultiSelect: true, Options: []demo.Option{{Label: "Lint"}, {Label: "Soak"}}}
		turn.Reply(fmt.Sprint(turn.Ask("One\nTwo\n\n```sh\nmake  check\n```", checks, checks, checks)))
		return true
	}).signIn(t).enter("go").reads()
	equal(t, "message", p.eval(`document.querySelector(".question p").innerText`), "One\nTwo")
	equal(t, "its code", p.texts(".question pre"), "make  check\n")

	p.choose(".option").click(".option + .option").click("#text").write("and docs").click("#send").sees("legend", "2 of 3")
	p.choose(".option").click("#text").write("quickly").click(".question .primary").sees("legend", "3 of 3")
	p.choose(".option + .option").click("#send").idle()
	equal(t, "answers", p.texts(".answer"), "Lint, Soak, and docs|Lint, quickly|Soak")
	equal(t, "draft", p.draft(), "")
}
