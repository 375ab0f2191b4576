package compat

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const introduction = "My name is Ottilie."

// remembers checks the next three turns, since a lost session shows only in the second.
func (s socket) remembers(words ...string) {
	s.t.Helper()
	for turn := range 3 {
		mentions(s.t, fmt.Sprint("the prompt of turn ", turn+1), s.exchange("What do you know?"), words...)
	}
}

func TestTheAgentSetsAReminderAndRemembers(t *testing.T) {
	s := start(t).plain()
	s.exchange(introduction)
	s.begin("Remind me.").use("", "schedule", object{"text": "Time to stretch.", "in": "1s"})
	next := s.round()
	mentions(t, "the tool's result", next.latest(), "Scheduled")
	want(t, "the message", s.Until("message").Last().Text, "Time to stretch.")
	next.say("I will.")
	s.ends("ok")
	s.remembers(introduction, "Time to stretch.")
}

func TestEveryToolHasASchemaThatOpenAITakes(t *testing.T) {
	first := start(t).plain().begin("Hello.")
	mentions(t, "the tools", show(first.Tools), "list_schedules")
	for _, tool := range first.Tools {
		if tool.Function.Parameters["properties"] == nil {
			t.Errorf("%s has no properties", tool.Function.Name)
		}
	}
}

func TestTheAgentRemembersAfterACancel(t *testing.T) {
	s := start(t).plain()
	s.exchange(introduction)
	s.begin("Think.")
	s.Send(object{"type": "cancel"})
	s.ends("aborted")
	s.remembers(introduction)
}

func TestManyMessagesDoNotPushOutWhatTheUserSaid(t *testing.T) {
	r := start(t)
	s := r.plain()
	s.exchange(introduction)
	for n := range 40 {
		text := fmt.Sprintf("Alert %d.", n+1)
		want(t, "status", r.Do(http.MethodPost, harness.ConversationPath(room, "messages"), object{"text": text}).Status, http.StatusOK)
		want(t, "the message", s.Expect("message").Text, text)
	}
	s.remembers(introduction, "Alert 1.", "Alert 40.")
}

func TestTheAgentRemembersAcrossARestartOfTheGateway(t *testing.T) {
	r := start(t)
	s := r.plain()
	s.exchange(introduction)
	s.Close()
	want(t, "exit code", r.Stop(), 0)
	r.Restart()
	r.plain().remembers(introduction)
}
