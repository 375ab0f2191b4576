// Package conversation tests turns, the full stream, questions, limits and the
// drain from outside: the built binary, real sockets and the demo agent.
package conversation

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// shared serves every test that needs no settings of its own.
var shared rig

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most tests wait on the gateway's timers, not on a core
	goleak.VerifyTestMain(suite{m})
}

type suite struct{ *testing.M }

func (s suite) Run() int {
	defer harness.Cleanup()
	if err := s.runOnSharedRig(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func (s suite) runOnSharedRig() (err error) {
	ctx := context.Background()
	if shared.agent, err = demo.Start(shared.direct(demo.Options{})); err != nil {
		return err
	}
	defer shared.agent.Close()
	if shared.gateway, err = harness.Launch(ctx, harness.Config{AgentURL: shared.agent.URL()}); err != nil {
		return err
	}
	defer shared.gateway.Close()
	shared.gateway.TLS.CurvePreferences = []tls.CurveID{tls.CurveP256} // the default is slow under the race detector

	failed := s.M.Run() != 0
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	code, err := shared.gateway.Stop(ctx)
	if logs := shared.gateway.Logs(); err != nil || code != 0 || strings.Contains(logs, "panic") {
		return errors.Join(err, fmt.Errorf("the shared gateway ended badly, with exit code %d:\n%s", code, logs))
	}
	if failed {
		return errors.New("tests failed")
	}
	return nil
}
