package operator

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func agentSaying(t *testing.T, info string) string {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, info) }))
	t.Cleanup(agent.Close)
	return agent.URL + "/gui"
}

func TestEffortsAreThoseThatTheAgentLists(t *testing.T) {
	c := clientOf(t, agentSaying(t, `{"schema":1,"efforts":7,"modelOptions":{
		"a:graded":{"effortLevels":["low","high"]},"a:unknown":{"reasoning":true},"a:empty":{"effortLevels":[]}}}`))
	if err := c.probe(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(c.Info().Efforts); got != "map[a:graded:[low high]]" {
		t.Errorf("efforts = %s", got)
	}
}

func TestAGivenURLTakesItsLabelFromTheRegistry(t *testing.T) {
	url := agentSaying(t, `{"schema":1}`)
	c := clientOf(t, url+"/")
	c.config.Registry = filepath.Join(t.TempDir(), "registry")
	announce := func(label, status, url string) {
		manifest := fmt.Appendf(nil, `{"label":%q,"status":%q,"updatedAt":%q,"metadata":{"channels":{"tui":{"kind":"running","baseUrl":%q}}}}`,
			label, status, time.Now().Format(time.RFC3339), url)
		if err := os.MkdirAll(c.config.Registry, 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(c.config.Registry, label+".json"), manifest, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(want string) {
		t.Helper()
		err := c.probe(t.Context())
		if c.report(err); err != nil || c.Label() != want {
			t.Errorf("label = %q, error %v; want %q", c.Label(), err, want)
		}
	}
	expect("") // there is no registry yet
	announce("Another", "running", url+"2")
	announce("Gone", "stopped", url)
	expect("")
	announce("Ours", "running", strings.Replace(url, "127.0.0.1", "localhost", 1))
	expect("Ours")
}

func TestTheDefaultRegistryIgnoresHOME(t *testing.T) {
	entry, err := exec.CommandContext(t.Context(), "getent", "passwd", strconv.Itoa(os.Getuid())).Output()
	if err != nil {
		t.Skip("getent gives no entry for this account:", err)
	}
	t.Setenv("HOME", t.TempDir())
	want := filepath.Join(strings.Split(string(entry), ":")[5], ".mono-agent", "trace-sources")
	if got, err := DefaultRegistry(); got != want || err != nil {
		t.Errorf("DefaultRegistry() = %q, %v; want %q", got, err, want)
	}
}
