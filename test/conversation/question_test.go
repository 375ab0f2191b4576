package conversation

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

const (
	firstQuestion  = "Where should I deploy?"
	secondQuestion = "Which checks should I run?"
	thirdQuestion  = "When should I start?"
)

func answer(interaction any, answers ...object) object {
	return object{"type": "answer", "interactionId": interaction, "answers": answers}
}

func choose(question string, options ...string) object {
	return object{"questionId": question, "selectedOptionIds": options}
}

// awaitAsk reads up to an ask frame, which must have this status, and returns its interaction's id.
func (s *socket) awaitAsk(status string) any {
	s.t.Helper()
	frame := s.await("ask").Last()
	want(s.t, "the ask's status", frame.Get("ask.status"), any(status))
	return frame.Get("ask.interactionId")
}

func TestPlainSocketAnswersInWords(t *testing.T) {
	t.Parallel()
	for answers, chosen := range map[string]string{
		"2|1,3|1":                        "Production; Lint, Soak; Now",
		" staging\r\n|Tests, LINT|2\n":   "Staging; Lint, Tests; Tonight",
		"Neither, thanks|2, 2|at 3 or 4": "Neither, thanks; Tests; at 3 or 4",
		"3|whatever is quick|0":          "3; whatever is quick; 0",
	} {
		t.Run(chosen, func(t *testing.T) {
			c := parallel(t)
			s, words := c.plain(), strings.Split(answers, "|")
			first := s.ask("survey", "Three questions", firstQuestion, "1", "Staging", "2", "Production")
			want(t, "two questions at once", strings.Contains(first.Reply, secondQuestion), false)
			s.ask(words[0], secondQuestion, "3", "Soak")
			s.ask(words[1], thirdQuestion)
			want(t, "reply", s.ask(words[2]).Reply, "You chose: "+chosen+".")
			s.carriesOn()
			c.wantPlayed("survey", "echo next")
		})
	}
}

func TestFullSocketAnswersInBatches(t *testing.T) {
	c := parallel(t)
	s, viewer := c.full(), c.full()
	s.say("survey")
	id := s.awaitAsk("pending")
	s.refuses(answer(id, choose("q0", "q0o0", "q0o1")))
	s.refuses(answer("ask-stale", choose("q0", "q0o0")))
	s.Send(answer(id, choose("q0", "q0o1")))
	want(t, "activeQuestionIndex", s.await("ask").Last().Get("ask.activeQuestionIndex"), any(1.0))

	viewer.Send(answer(id, choose("q1", "q1o0", "q1o2"), object{"questionId": "q2", "customReply": "After lunch"}))
	s.awaitAsk("answered")
	s.ends("ok", "You chose: Production; Lint, Soak; After lunch.")
	s.refuses(answer(id, choose("q0", "q0o0")))
}

func TestQuestionOutlivesAPlainSocket(t *testing.T) {
	c := parallel(t)
	gone := c.plain()
	gone.ask("survey", firstQuestion)
	gone.ask("1", secondQuestion)
	gone.Drop()

	s := c.plain()
	wantWords(t, s.Expect("message").Text, secondQuestion, "3", "Soak")
	s.ask("3", thirdQuestion)
	s.ask("1", "You chose: Staging; Soak; Now.")
	s.carriesOn()
}

func TestQuestionOutlivesAFullSocket(t *testing.T) {
	c := parallel(t)
	gone := c.full()
	gone.say("ask")
	id := gone.awaitAsk("pending")
	gone.Drop()

	s := c.full()
	want(t, "the interaction", s.awaitAsk("pending"), id)
	s.Send(answer(id, choose("q0", "q0o0")))
	s.ends("ok", "You chose: Staging.")
	s.carriesOn()
}

func TestQuestionAnsweredOnTheOtherKindOfSocket(t *testing.T) {
	c := parallel(t)
	plain, full := c.plain(), c.full()
	plain.ask("ask", firstQuestion)
	full.Send(answer(full.awaitAsk("pending"), choose("q0", "q0o1")))
	full.ends("ok", "You chose: Production.")
	plain.ask("echo a new turn", "a new turn")
	full.ends("ok", "a new turn")

	full.say("ask")
	full.awaitAsk("pending")
	wantWords(t, plain.Expect("message").Text, firstQuestion)
	plain.ask("1", "You chose: Staging.")
	full.awaitAsk("answered")
	full.ends("ok", "You chose: Staging.")
	c.wantPlayed("ask", "echo a new turn", "ask")
}

func TestAnswerThatCrossesTheExpiryBecomesATurn(t *testing.T) {
	c := parallel(t)
	c.on("brief question", func(turn *demo.Turn) {
		turn.Event(object{"type": "tool_call_started", "id": "call", "name": "AskUser"})
		c.pause(turn.Context())
		turn.Event(object{"type": "tool_call_completed", "id": "call", "content": "No answer."})
		turn.Reply("Never mind.")
	})
	c.intercept("ask", respond(http.StatusOK, `{"ask":{"interactionId":"ask-1","status":"pending","activeQuestionIndex":0,"answers":[],
		"questions":[{"id":"q0","question":"Quick?","options":[{"id":"a","label":"Yes"},{"id":"b","label":"No"}]}]}}`))
	s := c.plain()
	s.ask("brief question", "Quick?")
	c.intercept("ask", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(w, r) // which knows of no such question
		c.release()
	})
	s.say("echo too late")
	s.ends("ok", "too late")
}

func TestCancelWhileAQuestionIsPending(t *testing.T) {
	t.Parallel()
	for _, owner := range []string{"plain", "full"} {
		t.Run(owner, func(t *testing.T) {
			c := parallel(t)
			viewer := c.full()
			s := viewer
			if owner == "plain" {
				s = c.plain()
				s.ask("ask", firstQuestion)
			} else {
				s.say("ask")
			}
			viewer.awaitAsk("pending")
			s.Send(cancelFrame)
			viewer.awaitAsk("cancelled")
			viewer.ends("aborted")
			s.carriesOn() // the plain socket's input has had its one result
		})
	}
}

func askTwice(turn *demo.Turn) {
	options := []demo.Option{{Label: "Yes"}, {Label: "No"}}
	first := turn.Ask("", demo.Question{Question: "Go?", Options: options})
	second := turn.Ask("", demo.Question{Question: "Sure?", Options: options})
	turn.Reply(fmt.Sprint(first, second))
}

func TestRunThatAsksAgain(t *testing.T) {
	c := parallel(t)
	c.on("twice", askTwice)
	s := c.plain()
	s.ask("twice", "Go?")
	s.ask("1", "Sure?")
	s.ask("no", "[Yes] [No]")
	s.carriesOn()
}

func TestImagesBesideAnAnswerAreDropped(t *testing.T) {
	c := parallel(t)
	s, screen := c.plain(), []object{attachment("image/png", "cG5n")}
	s.ask("survey", firstQuestion)
	s.refuses(object{"type": "input", "images": screen}, "question")
	s.refuses(inputWith("files", []object{file("notes.txt", "", "These would be lost.")}), "question", "files")
	for _, text := range []string{"2", "whatever is quick", "now"} {
		s.Send(object{"type": "input", "text": text, "images": screen})
		s.ends("ok")
	}
	c.wantPlayed("survey")
	wantWords(t, c.agent.History("web:tty-" + c.id)[1].Text, "Production; whatever is quick; Now")
}

func TestWhatAnswersAQuestionWhoseSocketHasGone(t *testing.T) {
	t.Parallel()
	const chosen, request = "You chose: ", "echo what meetings do I have today"
	for _, test := range []struct {
		name, subject, text, reply string
		wasResult                  bool // alice's socket got the question before it went
	}{
		{"her own words", "alice", request, chosen + request, true},
		{"another's words", "bob", request, "what meetings", true},
		{"another's number", "bob", "2", chosen + "Production", true},
		{"words after a message", "alice", request, "what meetings", false},
		{"words with a label", "alice", "echo staging", "staging", false},
		{"a number after a message", "alice", " 2\r\n", chosen + "Production", false},
		{"a label after a message", "alice", "staging.", chosen + "Staging", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := parallel(t)
			c.on("ask later", func(turn *demo.Turn) {
				c.pause(turn.Context())
				replies := turn.Ask("", demo.Question{Question: firstQuestion, Options: []demo.Option{{Label: "Staging"}, {Label: "Production"}}})
				turn.Reply(chosen + strings.Join(replies, ""))
			})
			gone := c.as("alice")
			gone.say("ask later")
			c.firstTurn()
			if test.wasResult {
				c.release()
				gone.ends("ok", firstQuestion)
			}
			gone.Close()
			c.awaitSockets(0)
			c.release()

			s := c.as(test.subject)
			wantWords(t, s.Expect("message").Text, firstQuestion)
			if reply := s.ask(test.text).Reply; !strings.HasPrefix(reply, test.reply) {
				t.Errorf("got %q, want %q", reply, test.reply)
			}
			cause := "unanswerable"
			if strings.HasPrefix(test.reply, chosen) {
				cause = "finished"
			}
			want(t, "how the asking run ended", c.audit()["cause"], any(cause))
		})
	}
}

func TestOtherInputsWaitBehindAQuestionWhoseSocketIsThere(t *testing.T) {
	c := parallel(t)
	asked, other, full := c.as("alice"), c.as("bob"), c.as("alice", "stream=full")
	asked.ask("ask", firstQuestion)
	other.Expect("message")
	other.say("echo mine")
	other.quiet()
	full.say("2") // the full stream has the answer frame
	full.sync()
	asked.ask("neither", "You chose: neither.")
	other.ends("ok", "mine")
	full.ends("ok", "neither")
	full.ends("ok", "mine")
	full.ends("ok")
	c.wantPlayed("ask", "echo mine", "2")
}

func TestHTTPTurnCancelsAQuestionWhoseSocketHasGone(t *testing.T) {
	c := parallel(t)
	gone := c.plain()
	gone.ask("ask", firstQuestion)
	gone.Close()
	c.awaitSockets(0)
	want(t, "reply", c.post("echo 1").Text("reply"), "1")
	want(t, "what its sender is told", c.plain().Expect("message").Status, "aborted")
}

func TestRunThatAsksAgainBeforeTheVerdictComes(t *testing.T) {
	c := parallel(t)
	c.on("twice", askTwice)
	s, watcher := c.plain(), c.watcher()
	s.ask("twice", "Go?")
	watcher.awaitAsk("pending")
	c.intercept("ask", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		agent.ServeHTTP(w, r) // its answer stays in the buffer
		c.pause(r.Context())
	})
	s.say("1")
	for watcher.await("ask").Last().Get("ask.questions.0.question") != "Sure?" {
		continue
	}
	c.release()
	s.ends("ok", "Sure?")
	s.ask("no", "[Yes] [No]")
}

func TestHTTPTurnHasNobodyToAsk(t *testing.T) {
	c := parallel(t)
	s := c.plain()
	response := c.post("survey")
	want(t, "status", response.Status, http.StatusOK)
	want(t, "answers", strings.Count(response.Text("reply"), "Nobody is there"), 3)
	s.quiet()
	s.carriesOn()
}
