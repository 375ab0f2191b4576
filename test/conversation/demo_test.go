package conversation

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestNodeTalksToTheDemoFromWhatItPrints(t *testing.T) {
	t.Parallel()
	node := harness.Need(t, "node")
	if _, err := os.Stat("../../node_modules/ws"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(`this test needs the ws package: run "npm ci"`)
	}
	g := harness.Start(t, harness.Config{Args: []string{"demo"}, Env: settings{"TTY_TOKEN": ""}})
	printed := func(pattern string) string {
		var match []string
		harness.Eventually(t, "the demo to print "+pattern, func() bool {
			match = regexp.MustCompile(pattern).FindStringSubmatch(g.Stdout())
			return match != nil
		})
		return match[1]
	}

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	client := exec.CommandContext(ctx, node, "testdata/client.js",
		printed(`Socket +(wss:\S+)`), printed(`Token +(\S+)`), printed(`CA +(\S+)`), printed(`(https:\S+/messages)`))
	client.Env = []string{} // nothing that could loosen its TLS
	output, err := client.CombinedOutput()
	want(t, "error", err, nil)
	want(t, "the client's transcript", string(output), `verified: true
hello: demo
ok: Hello from Node
aborted
message: Stand-up in five minutes
delivered
closed: 1000
`)
}
