package messages

import (
	"regexp"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// connectMCP starts the tools as the agent does, with none of the gateway's other settings.
func connectMCP(t testing.TB, gateway *harness.Gateway, agentConversation string) *sdk.ClientSession {
	t.Helper()
	command := gateway.Command(t.Context(), "mcp")
	command.Env = []string{
		"TTY_ADMIN_LISTEN=" + gateway.AdminAddr, "TTY_NOTIFY_TOKEN=" + notifyToken,
		"MONO_AGENT_MCP_PRODUCING_CONVERSATION_ID=" + agentConversation, "GORACE=atexit_sleep_ms=0",
	}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: command}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func TestAgentSetsAReminderThroughMCP(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, map[string]string{"TTY_NOTIFY_TOKEN": notifyToken, "TTY_TIMEZONE": "Asia/Tokyo"})
	call := func(agentConversation, tool string, args object, wantError bool) string {
		t.Helper()
		session := connectMCP(t, r.Gateway, agentConversation)
		result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
		if closed := session.Close(); err != nil || closed != nil {
			t.Fatalf("%s: %v; on closing: %v", tool, err, closed)
		}
		text := result.Content[0].(*sdk.TextContent).Text
		if result.IsError != wantError {
			t.Fatalf("%s = %q, with isError %v", tool, text, result.IsError)
		}
		return text
	}
	ours := operator.AgentID("a/b #1", 0)
	socket := r.Open("conversation_id=a%2Fb+%231")
	call(ours, "schedule", object{"text": "Stretch", "in": "100ms"}, false)
	r.expect(socket, "Stretch")

	made := call(ours, "schedule", object{"prompt": "Check the disk", "cron": "0 9 1 1 *"}, false)
	mentions(t, made, "-01-01T09:00:00+09:00")
	id := regexp.MustCompile(`[0-9a-f-]{36}`).FindString(made)
	mentions(t, call(ours, "list_schedules", nil, false), "It is now", "Asia/Tokyo", id, "Check the disk")
	mentions(t, call(ours, "schedule", object{"text": "Late", "at": "2001-01-01T00:00"}, true), "past", "it is now")
	mentions(t, call(operator.AgentID("other", 0), "cancel_schedule", object{"id": id}, true), "no schedule")
	mentions(t, call("telegram:42", "cancel_schedule", object{"id": id}, true), "not in a tty conversation")
	call(ours, "cancel_schedule", object{"id": id}, false)
	r.awaitMetric("ttygate_schedules", 0)
}

// The agent pays this for every run: from exec to the list of tools.
func BenchmarkMCPStart(b *testing.B) {
	gateway := harness.Start(b, harness.Config{Unready: true, Env: map[string]string{"TTY_NOTIFY_TOKEN": notifyToken}})
	for b.Loop() {
		session := connectMCP(b, gateway, operator.AgentID(room, 0))
		if _, err := session.ListTools(b.Context(), nil); err != nil {
			b.Fatal(err)
		}
		b.StopTimer()
		_ = session.Close()
		b.StartTimer()
	}
}
