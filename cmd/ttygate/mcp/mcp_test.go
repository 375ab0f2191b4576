package mcp

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, config Config, gateway http.HandlerFunc) *sdk.ClientSession {
	t.Helper()
	admin := httptest.NewServer(gateway)
	t.Cleanup(admin.Close)
	config.AdminURL = admin.URL
	near, far := sdk.NewInMemoryTransports()
	served, err := newServer(t.Context(), config).Connect(t.Context(), far, nil)
	if err != nil {
		t.Fatal(err)
	}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = session.Close()
		_ = served.Wait()
	})
	return session
}

func call(t *testing.T, session *sdk.ClientSession, name string, args map[string]any) (text string, failed bool) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: name, Arguments: args})
	if err != nil {
		t.Fatal(err)
	}
	return result.Content[0].(*sdk.TextContent).Text, result.IsError
}

func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

var (
	inConversation = Config{Token: "token", AgentConversation: "web:tty-a"}
	everyTool      = map[string]map[string]any{"schedule": {"text": "hi", "in": "1m"}, "list_schedules": nil, "cancel_schedule": {"id": "x"}}
)

func TestModelIsToldTheGatewaysClock(t *testing.T) {
	session := connect(t, inConversation, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"now":"2030-01-31T16:20:00+09:00","timezone":"Asia/Tokyo","schedules":[
			{"id":"one","next":"2030-02-01T09:00:00+09:00","timezone":"Asia/Tokyo","cron":"0 9 * * *","prompt":"`+strings.Repeat("é", 9000)+`"}]}`)
	})
	mentions(t, session.InitializeResult().Instructions, "2030-01-31T16:20:00+09:00", "Asia/Tokyo")
	for tool, err := range session.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		if tool.Name == "schedule" {
			mentions(t, tool.Description, "Thursday 2030-01-31", "Asia/Tokyo")
		}
	}
	list, _ := call(t, session, "list_schedules", nil)
	mentions(t, list, "Thursday 2030-01-31T16:20:00+09:00", "id one", "0 9 * * *", "Friday 2030-02-01T09:00:00+09:00", "prompt", "é…")
}

func TestEveryObjectSchemaHasProperties(t *testing.T) {
	objects := 0
	var check func(path string, value any)
	check = func(path string, value any) {
		fields, _ := value.(map[string]any)
		if strings.Contains(fmt.Sprint(fields["type"]), "object") { // it may be a list of types
			objects++
			if fields["properties"] == nil {
				t.Errorf("%s has no properties", path)
			}
		}
		for key, inner := range fields {
			check(path+"."+key, inner)
		}
	}
	for tool, err := range connect(t, inConversation, http.NotFound).Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		check(tool.Name, tool.InputSchema)
	}
	if objects < len(everyTool) {
		t.Errorf("only %d object schemas were found", objects)
	}
}

func TestUnusableToolsSayWhyAndCallNobody(t *testing.T) {
	for want, config := range map[string]Config{
		"mcpRequestContextServers":  {Token: "token"},
		"not in a tty conversation": {Token: "token", AgentConversation: "telegram:42"},
		"TTY_NOTIFY_TOKEN":          {AgentConversation: "web:tty-a"},
	} {
		session := connect(t, config, func(http.ResponseWriter, *http.Request) { t.Error("the gateway was called") })
		for name, args := range everyTool {
			if text, failed := call(t, session, name, args); !failed || !strings.Contains(text, want) {
				t.Errorf("%s = %q, failed %v; want an error with %q", name, text, failed, want)
			}
		}
	}
}

func TestGatewaysFailuresReachTheModel(t *testing.T) {
	for want, gateway := range map[string]http.HandlerFunc{
		"TTY_NOTIFY_TOKEN": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"the store is full": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":"the store is full"}`, http.StatusInsufficientStorage)
		},
		"502 Bad Gateway": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", http.StatusBadGateway) },
		"did not answer":  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		session := connect(t, inConversation, gateway)
		for name, args := range everyTool {
			if text, failed := call(t, session, name, args); !failed || !strings.Contains(text, want) {
				t.Errorf("%s = %q, failed %v; want an error with %q", name, text, failed, want)
			}
		}
	}
}

func TestArgumentsCannotLeaveTheConversation(t *testing.T) {
	mux, removed := http.NewServeMux(), make(chan [2]string, 1)
	mux.HandleFunc("DELETE /v1/conversations/{conversation}/schedules/{id}", func(_ http.ResponseWriter, r *http.Request) {
		removed <- [2]string{r.PathValue("conversation"), r.PathValue("id")}
	})
	session := connect(t, Config{Token: "token", AgentConversation: "web:tty-a/b%20c?#2030-01-31"}, mux.ServeHTTP)
	for _, id := range []string{"..", "../../other/schedules/x", "x?y#z"} {
		if text, failed := call(t, session, "cancel_schedule", map[string]any{"id": id}); failed {
			t.Fatal(text)
		}
		if got, want := <-removed, [2]string{"a/b c?", id}; got != want {
			t.Errorf("removed %q, want %q", got, want)
		}
	}
	text, _ := call(t, session, "schedule", map[string]any{"text": "hi", "in": "1m", "conversation_id": "other"})
	mentions(t, text, "conversation_id")
}

func TestStalledGatewayDoesNotStopTheStart(t *testing.T) {
	session := connect(t, inConversation, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if tools, err := session.ListTools(t.Context(), nil); err != nil || len(tools.Tools) != len(everyTool) {
		t.Fatalf("tools = %v, %v", tools, err)
	}
}
