package compat

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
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
}

// After /reset the agent's name for the conversation has a percent sign, which each of its routes must read alike.
func TestEveryRouteWorksAfterAReset(t *testing.T) {
	r := start(t)
	s := r.plain()
	s.command("/reset")

	s.asked()
	next := s.begin("2")
	mentions(t, "the answer", next.latest(), "answered", "Blue")
	next.use("", "schedule", object{"text": "Tea time.", "in": "1s"})
	next = s.round()
	mentions(t, "the tool's result", next.latest(), "Scheduled")
	want(t, "the reminder", s.Until("message").Last().Text, "Tea time.")
	next.say("Painted.")
	s.ends("ok")
	want(t, "a post's status", r.Do(http.MethodPost, harness.ConversationPath(room, "messages"), object{"text": "Build passed."}).Status, http.StatusOK)
	mentions(t, "the next prompt", s.exchange("What is new?"), "Paint it.", "Build passed.")

	full := r.full()
	full.steered()
	full.Send(object{"type": "cancel"})
	full.ends("aborted")
	// Had /cancel missed, the gateway would have hung up, which the agent records otherwise.
	harness.Eventually(t, "the agent to record a user's cancel", func() bool {
		summaries, _ := filepath.Glob(filepath.Join(r.folder, ".mono-agent/artifacts/*.summary.json"))
		return slices.ContainsFunc(summaries, func(path string) bool {
			summary, _ := os.ReadFile(path)
			return bytes.Contains(summary, []byte("cancelled_user"))
		})
	})
}
