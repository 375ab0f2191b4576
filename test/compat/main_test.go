// Package compat runs a real mono-agent behind the gateway, with each test
// playing its model. See docs/agents.md.
package compat

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	agentVariable   = "TTYGATE_COMPAT_AGENT"   // a shell command that runs the agent in the current folder
	gatewayVariable = "TTYGATE_COMPAT_GATEWAY" // the absolute path of a ttygate to test in place of this one

	shippedConfig = "../../deploy/compose/mono-agent/mono-agent.config.json"
	agentName     = "Compat Agent"
	notifyToken   = "compat-notify-0123456789"
	room          = "room"
)

type object = harness.Object

func TestMain(m *testing.M) { harness.Main(m) }

// A rig is one test's own gateway, agent and model.
type rig struct {
	*harness.Gateway
	t      *testing.T
	model  *model
	agent  *exec.Cmd
	folder string // the agent's
	binary string
}

func start(t *testing.T) *rig {
	t.Helper()
	command := os.Getenv(agentVariable)
	if command == "" {
		t.Skipf("this test needs a real agent: set %s, as docs/agents.md says", agentVariable)
	}
	t.Parallel()
	r := &rig{t: t, folder: t.TempDir(), model: startModel(t), binary: os.Getenv(gatewayVariable)}
	if r.binary == "" {
		built, err := harness.Binary()
		r.check(err)
		r.binary = built
	}
	r.Gateway = harness.Start(t, harness.Config{Binary: r.binary, Unready: true, Env: map[string]string{
		"TTY_AGENT_REGISTRY": r.registry(), "TTY_NOTIFY_TOKEN": notifyToken,
	}})
	r.configure()
	r.startAgent(command)
	r.WaitReady()
	return r
}

func (r *rig) registry() string { return filepath.Join(r.folder, "registry") }

// configure writes the shipped config with this test's paths, ports and model, so that the rest of it is tested too.
func (r *rig) configure() {
	var config map[string]object
	shipped, err := os.ReadFile(shippedConfig)
	r.check(err)
	r.check(json.Unmarshal(shipped, &config))
	config["agent"]["name"] = agentName
	config["runtime"]["model"], config["runtime"]["workspace"] = "pi:compat:script", r.folder
	config["context"]["identityPath"] = "./IDENTITY.md"
	config["tui"]["port"] = 0
	config["tools"]["mcpConfigPath"] = "./mcp.json"
	config["traceability"] = object{"registryDir": r.registry(), "globalDiscovery": false}
	config["providers"]["local"] = []object{{
		"id": "compat", "type": "openai_compat", "baseUrl": r.model.url,
		"models": []object{{
			"name":         "script",
			"capabilities": object{"context_window": 1_000_000, "reasoning": true, "reasoning_levels": []string{"low", "medium", "high"}},
			"pricing":      object{"input_per_million": tokenUSD * 1e6, "output_per_million": tokenUSD * 1e6},
		}},
	}}
	mcp := object{"mcpServers": object{"ttygate": object{"command": r.binary, "args": []string{"mcp"}}}}
	for name, text := range map[string]string{"mono-agent.config.json": show(config), "mcp.json": show(mcp), "IDENTITY.md": "You are under test."} {
		r.check(os.WriteFile(filepath.Join(r.folder, name), []byte(text), 0o600))
	}
}

func (r *rig) startAgent(command string) {
	var output strings.Builder
	r.agent = exec.CommandContext(r.t.Context(), "sh", "-c", "exec "+command)
	r.agent.Dir, r.agent.Stdout, r.agent.Stderr = r.folder, &output, &output
	// Nothing else is inherited: MONO_AGENT_ variables would override the config, and a provider's key has no place here.
	r.agent.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.folder, "TTY_ADMIN_LISTEN=" + r.AdminAddr, "TTY_NOTIFY_TOKEN=" + notifyToken}
	r.agent.Cancel = func() error { return r.agent.Process.Signal(syscall.SIGTERM) }
	r.agent.WaitDelay = 10 * time.Second
	r.check(r.agent.Start())
	r.t.Cleanup(func() {
		if err := r.agent.Wait(); r.t.Failed() {
			r.t.Logf("the agent ended with %v, having printed:\n%s", err, output.String())
		}
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// A socket is a client in the room.
type socket struct {
	*harness.Socket
	r *rig
	t *testing.T
}

func (r *rig) open(query string) socket {
	return socket{r.Open("conversation_id=" + room + query), r, r.t}
}
func (r *rig) plain() socket { return r.open("") }
func (r *rig) full() socket  { return r.open("&stream=full") }

// round waits for the model's next round. If none comes, it shows what the socket got instead.
func (s socket) round() *round {
	s.t.Helper()
	select {
	case next := <-s.r.model.rounds:
		return next
	case <-time.After(harness.Patience):
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		frames, _ := s.Conn.Until(ctx) // it can only time out
		s.t.Fatalf("nothing reached the model; the socket got %s", frames)
		return nil
	}
}

// begin starts a turn, and returns its first round.
func (s socket) begin(text string) *round {
	s.t.Helper()
	s.Send(harness.Input(text))
	return s.round()
}

// ends reads to the turn's result, which must have this status.
func (s socket) ends(status string) harness.Frames {
	s.t.Helper()
	frames := s.Until("result", "error")
	if frames.Last().Status != status {
		s.t.Fatalf("got %s, want a result that is %s", frames.Last(), status)
	}
	return frames
}

// exchange runs a turn of one round, and returns all that the model was shown.
func (s socket) exchange(text string) string {
	s.t.Helper()
	first := s.begin(text)
	first.say("Noted.")
	want(s.t, "the reply", s.ends("ok").Last().Reply, "Noted.")
	return first.prompt()
}

func show(value any) string {
	text, _ := json.Marshal(value) // the tests give it only maps, lists and strings
	return string(text)
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func mentions(t *testing.T, what, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%s lacks %q; it ends %q", what, word, text[max(0, len(text)-400):])
		}
	}
}

func lacks(t *testing.T, what, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if at := strings.Index(text, word); at >= 0 {
			t.Errorf("%s has %q, in %.300q", what, word, text[max(0, at-100):])
		}
	}
}
