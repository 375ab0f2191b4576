// Package attach_test runs "ttygate attach" from the built binary, against a real gateway.
package attach_test

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func start(t testing.TB, options demo.Options) (*harness.Gateway, *demo.Agent) {
	t.Helper()
	agent := harness.StartAgent(t, options)
	return harness.Start(t, harness.Config{AgentURL: agent.URL()}), agent
}

// command prepares attach with the gateway's own environment.
func command(t testing.TB, gateway *harness.Gateway, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return gateway.Command(ctx, append([]string{"attach"}, args...)...)
}

type outcome struct {
	stdout, stderr string
	code           int
}

// launch starts cmd. wait returns how it ended.
func launch(t testing.TB, cmd *exec.Cmd) (wait func() outcome) {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return func() outcome {
		_ = cmd.Wait() // the code tells
		return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	}
}

func pipe(t testing.TB, cmd *exec.Cmd, input string) outcome {
	t.Helper()
	cmd.Stdin = strings.NewReader(input)
	return launch(t, cmd)()
}

// expect checks the exit code, all of standard output, and pieces of standard error.
func (o outcome) expect(t testing.TB, code int, stdout string, stderr ...string) {
	t.Helper()
	ok := o.code == code && o.stdout == stdout && (len(stderr) > 0 || o.stderr == "")
	for _, piece := range stderr {
		ok = ok && strings.Contains(o.stderr, piece)
	}
	if !ok {
		t.Errorf("got code %d, stdout %.500q, stderr %.1000q\nwant code %d, stdout %.500q, stderr with %q", o.code, o.stdout, o.stderr, code, stdout, stderr)
	}
}

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// flaky relays connections to a gateway, and cuts each once it has passed limit bytes to the client.
func flaky(t testing.TB, gateway *harness.Gateway, limit int64) (addr string, connections *atomic.Int64) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	connections = new(atomic.Int64)
	var wg sync.WaitGroup
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := new(net.Dialer).DialContext(t.Context(), "tcp", gateway.Addr)
		if err != nil {
			return
		}
		defer context.AfterFunc(t.Context(), func() { server.Close() })()
		wg.Go(func() {
			_, _ = io.Copy(server, client)
			server.Close()
		})
		_, _ = io.CopyN(client, server, limit)
	}
	wg.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			connections.Add(1)
			wg.Go(func() { relay(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return listener.Addr().String(), connections
}
