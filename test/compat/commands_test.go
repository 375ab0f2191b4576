package compat

import (
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// command sends one, and expects a result that the model had no part in.
func (s socket) command(text string) {
	s.t.Helper()
	s.Send(harness.Input(text))
	if result := s.Expect("result"); result.Steps != 0 || result.Reply == "" {
		s.t.Errorf("%s gave %s", text, result)
	}
}

func TestCommandsNeverReachTheModel(t *testing.T) {
	s := start(t).plain()
	commands := []string{"/help", "/status", "/compact", "/stop"}
	for _, command := range commands {
		s.command(command)
	}
	prompt := s.exchange("/other words")
	mentions(t, "the prompt", prompt, "/other words")
	lacks(t, "the prompt", prompt, commands...)
}

func TestStopEndsAnotherSocketsTurn(t *testing.T) {
	r := start(t)
	s := r.plain()
	s.begin("Wait.").run(slowCommand)
	s.Until("tool_call")
	r.plain().command("/stop")
	s.ends("aborted")
	s.exchange("Never mind.")
}

func TestResetBeginsAFreshConversation(t *testing.T) {
	s := start(t).plain()
	s.exchange(introduction)
	s.command("/reset")
	lacks(t, "the prompt", s.exchange("I like tea."), introduction)

	s.begin("Remind me.").use("", "schedule", object{"text": "Tea time.", "in": "1s"})
	mentions(t, "the tool's result", s.round().latest(), "Scheduled")
	want(t, "the message", s.Until("message").Last().Text, "Tea time.")
}
