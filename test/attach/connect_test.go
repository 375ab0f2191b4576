package attach_test

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	gateway, agent := start(t, demo.Options{})
	cleartext := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_TLS": "off"}})
	// Our end of a connection holds a port on which nothing listens.
	held, err := new(net.Dialer).DialContext(t.Context(), "tcp", gateway.AdminAddr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { held.Close() })
	ticket, _ := gateway.Do(http.MethodPost, "/v1/tickets", harness.Object{"conversation_id": "mine"}).Get("ticket").(string)
	elsewhere, image := "TTY_DATA_DIR="+t.TempDir(), writeFile(t, "a.png", png)

	for name, c := range map[string]struct {
		env       string
		args      []string
		complaint []string // none if it connects
	}{
		"host and port":      {args: []string{gateway.Addr}},
		"the console's link": {env: "TTY_TOKEN=", args: []string{gateway.URL("/#token=" + gateway.Token)}},
		"a ticket":           {env: "TTY_TOKEN=" + ticket},
		"a CA file":          {env: elsewhere, args: []string{gateway.Addr, "--ca", gateway.CAFile()}},
		"without TLS":        {args: []string{cleartext.URL("")}},

		"no token":             {"TTY_TOKEN=", nil, []string{"no credential", "set TTY_TOKEN"}},
		"a wrong token":        {"TTY_TOKEN=wrong-0123456789abcdef", nil, []string{"401", "set TTY_TOKEN"}},
		"another conversation": {"TTY_TOKEN=" + ticket, []string{"-conversation", "theirs"}, []string{"403", "without -conversation"}},
		"nothing listening":    {"", []string{held.LocalAddr().String()}, []string{"cannot reach", "check the address"}},
		"an untrusted CA":      {elsewhere, nil, []string{"not trusted", "-ca FILE"}},
		"TLS is off":           {"", []string{cleartext.Addr}, []string{"does not speak TLS", "use http://"}},
		"TLS is on":            {"", []string{"http://" + gateway.Addr}, []string{"use https://"}},
		"a wrong path":         {"", []string{gateway.URL("/chat")}, []string{"404", "TTY_PATH"}},
		"a bad CA file":        {"", []string{"-ca", image}, []string{"no PEM certificate"}},
		"a bad conversation":   {"", []string{"-conversation", strings.Repeat("x", 257)}, []string{"1 to 256 bytes"}},
		"an unknown flag":      {"", []string{"-colour"}, []string{"-colour", "attach -h"}},
		"a large image":        {"", []string{"-image", writeFile(t, "big.png", png+strings.Repeat("x", 6<<20))}, []string{"big.png", "6 MiB", "scale it down"}},
		"not an image":         {"", []string{"-image", gateway.CAFile()}, []string{"not a png"}},
		"a missing image":      {"", []string{"-image", "none.png"}, []string{"none.png", "no such file"}},
		"a large file":         {"", []string{"-file", writeFile(t, "big.txt", strings.Repeat("x", 20<<20+1))}, []string{"big.txt", "20 MiB"}},
		"nothing to watch":     {"", []string{"-watch"}, []string{"needs -conversation"}},
		"five images":          {"", strings.Fields(strings.Repeat("-image a.png ", 5)), []string{"4 images at most"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := command(t, gateway, c.args...)
			if c.env != "" {
				cmd.Env = append(cmd.Env, c.env)
			}
			got := pipe(t, cmd, "echo hi\n")
			if c.complaint == nil {
				got.expect(t, 0, "hi\n")
			} else {
				got.expect(t, 1, "", c.complaint...)
			}
			if strings.Contains(got.stderr, "0123456789") || strings.Contains(got.stderr, ticket) {
				t.Errorf("the credential is in %q", got.stderr)
			}
		})
	}

	if got := pipe(t, command(t, gateway, "-h"), ""); got.code != 0 || !strings.Contains(got.stdout, "-conversation ID") {
		t.Errorf("-h gave %+v", got)
	}
}
