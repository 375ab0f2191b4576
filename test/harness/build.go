// Package harness runs the built ttygate binary and talks to it as a client would.
//
// Process and Conn return errors, for the benchmark and the soak. Gateway and
// Socket wrap them for tests, which they fail and clean up after:
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestEcho(t *testing.T) {
//		agent := harness.StartAgent(t, demo.Options{})
//		gateway := harness.Start(t, harness.Config{AgentURL: agent.URL()})
//		socket := gateway.Open("conversation_id=a")
//		if got := socket.Turn("echo hi").Last().Reply; got != "hi" {
//			t.Errorf("reply = %q", got)
//		}
//	}
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

var (
	build    = sync.OnceValues(buildBinary)
	buildDir string
)

// Binary builds ./cmd/ttygate, once in this process, and returns its path.
// It has the race detector if this process does. Cleanup removes it.
func Binary() (string, error) { return build() }

// Cleanup removes the built binary. Call it last, or let Main do so.
func Cleanup() { _ = os.RemoveAll(buildDir) }

// Root returns the module's folder.
func Root() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
}

func buildBinary() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	if err := noteSources(root); err != nil {
		return "", err
	}
	if buildDir, err = os.MkdirTemp("", "ttygate-build-"); err != nil {
		return "", err
	}
	binary := filepath.Join(buildDir, "ttygate")
	race := Race()
	// Leaving out the debugger's tables halves the link; stack traces do not need them.
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", race), "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./cmd/ttygate")
	cmd.Dir = root
	if !race && !testing.Testing() {
		// Measure what is released. A test keeps its own setting, to reuse its compiled packages.
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build ttygate: %w\n%s", err, output)
	}
	return binary, nil
}

// noteSources lists every source folder. "go test" caches a result until
// something that the test itself opened changes, and does not see the build.
func noteSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}

// Race reports whether this process, and so the binary that it builds, has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
