package compat

import (
	"context"
	"net/http"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// asked starts a turn that asks for a colour, and returns once a plain socket has the question.
func (s socket) asked() {
	s.t.Helper()
	s.begin("Paint it.").ask()
	mentions(s.t, "the question", s.ends("ok").Last().Reply, "Which colour?", "2. Blue")
}

func TestAPlainSocketAnswers(t *testing.T) {
	s := start(t).plain()
	for answer, heard := range map[string]string{"2": "Blue", "Teal, please": "Teal, please"} {
		s.asked()
		next := s.begin(answer)
		mentions(t, "the tool's result", next.latest(), "answered", heard)
		next.say("Painted.")
		want(t, "the reply", s.ends("ok").Last().Reply, "Painted.")
	}
}

func TestAFullSocketAnswers(t *testing.T) {
	s := start(t).full()
	s.begin("Paint it.").ask()
	ask := s.Until("ask").Last()
	s.Send(object{"type": "answer", "interactionId": ask.Get("ask.interactionId"), "answers": []object{
		{"questionId": ask.Get("ask.questions.0.id"), "selectedOptionIds": []any{ask.Get("ask.questions.0.options.1.id")}},
	}})
	next := s.round()
	mentions(t, "the tool's result", next.latest(), "answered", "Blue")
	next.say("Painted.")
	s.ends("ok")
}

func TestAnAnswerMayComeWithAnImage(t *testing.T) {
	s := start(t).plain()
	s.asked()
	s.Send(object{"type": "input", "text": "red", "images": []object{{"mediaType": "image/png", "data": picture(t, 1)}}})
	mentions(t, "the tool's result", s.round().latest(), "answered", "Red")
}

func TestAnAbandonedRunsQuestionTakesNoInput(t *testing.T) {
	r := start(t)
	s := r.plain()
	old := s.begin("Paint it.")
	s.Close()
	s = r.plain()
	old.ask()
	mentions(t, "the message", s.Expect("message").Text, "Which colour?")
	next := s.begin("What meetings do I have?")
	mentions(t, "the prompt", next.latest(), "What meetings do I have?")
	lacks(t, "the prompt", next.latest(), "answered")
	next.say("Two.")
	want(t, "the reply", s.ends("ok").Last().Reply, "Two.")
}

func TestAScheduledPromptHasNobodyToAsk(t *testing.T) {
	r := start(t)
	s := r.plain()
	want(t, "status", r.Do(http.MethodPost, harness.ConversationPath(room, "schedules"), object{"prompt": "Report.", "in": "1s"}).Status, http.StatusCreated)
	s.round().ask()
	s.round().say("All is well.")
	want(t, "the message", s.Expect("message").Text, "All is well.")
	lacks(t, "the next prompt", s.begin("What meetings do I have?").latest(), "answered")
}

func TestAnHTTPTurnHasNobodyToAsk(t *testing.T) {
	r := start(t)
	s := r.plain()
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	responses := make(chan harness.Response, 1)
	go func() {
		response, _ := r.Process.Do(ctx, http.MethodPost, harness.ConversationPath(room, "turns"), object{"text": "Report."}) // a failure has no reply
		responses <- response
	}()
	s.round().ask()
	s.round().say("All is well.")
	want(t, "the reply", (<-responses).Text("reply"), "All is well.")
}
