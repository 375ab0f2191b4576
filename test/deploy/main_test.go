// Package deploy tests the Dockerfile and deploy/ with the programs that users give them to.
package deploy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	root      = "../../"
	fullRun   = "TTYGATE_TEST_DEPLOY" // set to 1, it runs the tests that need root
	isolation = "TTYGATE_TEST_ISOLATED"
)

func TestMain(m *testing.M) {
	if (os.Getenv("CI") == "true" || os.Getenv(fullRun) == "1") && os.Getenv(isolation) == "" {
		log.Fatal(isolate())
	}
	harness.Main(m)
}

// isolate starts this process again in network and mount namespaces of its
// own, so that fixed ports are free, and no bridge or default reaches the host.
// It returns only with an error.
func isolate() error {
	// Nothing can be downloaded from in there. The CRDs' modules are fetched from outside ours, to stay out of go.sum.
	if _, err := program("go", "list", "-deps", root+"cmd/...").try(); err != nil {
		return err
	}
	if _, err := program("go", "-C", "/", "mod", "download").try(slices.Collect(maps.Keys(crds))...); err != nil {
		return err
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	args := append([]string{unshare, "--net", "--mount", "sh", "-c", `ip link set lo up && exec "$0" "$@"`}, os.Args...)
	return syscall.Exec(unshare, args, append(os.Environ(), isolation+"=1", "GOPROXY=off"))
}

// needIsolation is harness.Need for a test that starts containers or an API server.
func needIsolation(t *testing.T, programs ...string) {
	t.Helper()
	if os.Getenv(isolation) == "" {
		t.Skipf("this test needs root and a minute of CPU: set %s=1 to run it", fullRun)
	}
	for _, program := range programs {
		harness.Need(t, program)
	}
}

// A tool is a program with its first arguments, and what it adds to the environment.
type tool struct {
	args, env []string
	stdin     string
}

func program(args ...string) tool { return tool{args: args} }

func (p tool) with(args ...string) tool {
	p.args = append(p.args[:len(p.args):len(p.args)], args...)
	return p
}

func (p tool) reading(stdin string) tool {
	p.stdin = stdin
	return p
}

func (p tool) command() *exec.Cmd {
	cmd := exec.Command(p.args[0], p.args[1:]...)
	cmd.Env, cmd.Stdin = append(os.Environ(), p.env...), strings.NewReader(p.stdin)
	return cmd
}

// try returns the trimmed standard output. An error holds all of the output.
func (p tool) try(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := p.with(args...).command()
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(bytes.TrimSpace(stdout)), nil
}

func (p tool) run(t *testing.T, args ...string) string {
	t.Helper()
	stdout, err := p.try(args...)
	check(t, err)
	return stdout
}

// serve runs a server until the test ends, and shows its last output if the test fails.
func (p tool) serve(t *testing.T, args ...string) {
	t.Helper()
	var output bytes.Buffer
	cmd := p.with(args...).command()
	cmd.Stdout, cmd.Stderr = &output, &output
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%s ended with:\n%s", p.args[0], output.Bytes()[max(0, output.Len()-1000):])
		}
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

// write makes a file that every container's user can read, and returns its path.
func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, listener.Close())
	return listener.Addr().String()
}
