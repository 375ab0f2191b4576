package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// slowCommand outlasts a test's patience, so a turn that waits for it fails.
var slowCommand = fmt.Sprint("sleep ", 1.5*harness.Patience.Seconds())

func TestATurnWithTools(t *testing.T) {
	r := start(t)
	s, watcher := r.plain(), r.full()
	want(t, "the agent's name", s.Hello.Name, agentName)
	first := s.begin("Add up.")
	mentions(t, "the prompt", first.latest(), "Add up.")
	first.use("Let me see.", "Bash", object{"command": "echo $((40 + 2))"})
	s.round().run("exit 3")
	s.round().say("Zażółć 日本語 🙂")

	frames := s.ends("ok")
	if got := frames.Types(); got != "step assistant tool_call tool_result step tool_call tool_result step result" {
		t.Fatalf("frames = %s", got)
	}
	want(t, "the narration", frames[1].Content, "Let me see.")
	want(t, "the first tool's result", frames[3].Name+" "+frames[3].Content, "Bash 42\n")
	want(t, "the reply", frames.Last().Reply, "Zażółć 日本語 🙂")
	want(t, "steps", frames.Last().Steps, 3)
	result := watcher.ends("ok").Last()
	want[any](t, "input tokens", result.Get("usage.tokens.input"), 3.0*inputTokens)
	want(t, "the cost", fmt.Sprintf("%.6f", result.Get("usage.costUsd")), fmt.Sprintf("%.6f", 3*roundUSD))
}

func TestAGivenURLStillHasTheAgentsName(t *testing.T) {
	r := start(t)
	manifests, _ := filepath.Glob(filepath.Join(r.registry(), "*.json"))
	manifest, err := os.ReadFile(manifests[0])
	r.check(err)
	second := harness.Start(t, harness.Config{
		Binary: r.binary, Env: map[string]string{"TTY_AGENT_REGISTRY": r.registry()},
		AgentURL: harness.Response{Body: manifest}.Text("metadata.channels.tui.baseUrl"),
	})
	want(t, "the agent's name", second.Open("").Hello.Name, agentName)
}

func TestAFailedProvider(t *testing.T) {
	s := start(t).plain()
	s.begin("Hello.").fail()
	mentions(t, "the reply", s.ends("error_provider").Last().Reply, "scripted failure")
	s.exchange("Hello again.")
}

func TestTheShippedConfigLimitsRounds(t *testing.T) {
	s := start(t).plain()
	s.begin("Loop.").run("true")
	for range 49 {
		s.round().run("true")
	}
	want(t, "steps", s.ends("error_max_steps").Last().Steps, 50)
}

func TestCancelStopsATool(t *testing.T) {
	s := start(t).plain()
	s.begin("Wait.").run(slowCommand)
	s.Until("tool_call")
	s.Send(object{"type": "cancel"})
	s.ends("aborted")
	s.exchange("Never mind.")
}

func TestACancelledTurnHasItsUsage(t *testing.T) {
	s := start(t).full()
	s.begin("Work.").run("true")
	s.round().run("true")
	s.Until("tool_result")
	s.Until("tool_result")
	s.Send(object{"type": "cancel"})
	want[any](t, "input tokens", s.ends("aborted").Last().Get("usage.tokens.input"), 2.0*inputTokens)
}

func TestClosingCancelsWhenAskedTo(t *testing.T) {
	r := start(t)
	s := r.open("&on_close=cancel")
	s.begin("Wait.").run(slowCommand)
	s.Until("tool_call")
	s.Close()
	s = r.open("&on_close=cancel")
	s.begin("What meetings do I have?").say("Two.")
	want(t, "frames", s.ends("ok").Types(), "step result")
}

func TestAnAgentThatEndsIsAtFaultAndItsAddressStaysPrivate(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			r := start(t)
			s := r.plain()
			s.begin("Think.")
			r.check(r.agent.Process.Signal(signal))
			replies := s.ends("error_agent").Last().Reply
			harness.Eventually(t, "the agent to be down", func() bool { return r.Metric("ttygate_agent_up") == 0 })
			s.Send(harness.Input("Are you there?"))
			replies += "\n" + s.ends("error_agent").Last().Reply
			lacks(t, "the replies", replies, "127.0.0.1", r.folder)
		})
	}
}

func TestEffortReachesTheModel(t *testing.T) {
	s := start(t).plain()
	s.Send(object{"type": "input", "text": "Think hard.", "effort": "high"})
	want(t, "the effort", s.round().Effort, "high")
}

func TestAnEffortThatTheModelLacksIsRefused(t *testing.T) {
	s := start(t).full()
	want(t, "hello's efforts", show(s.Hello.Get(fmt.Sprint("efforts.", s.Hello.Get("models.0")))), `["low","medium","high"]`)
	s.Send(object{"type": "input", "text": "Think hardest.", "effort": "ultra"})
	mentions(t, "the error", s.Expect("error").Error, "effort")
}
