package deploy

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// composeCopy runs docker-compose on a copy of the named files, out of reach of a developer's own .env files.
func composeCopy(t *testing.T, files ...string) tool {
	dir := t.TempDir()
	compose := program(harness.Need(t, "docker-compose"))
	for _, file := range files {
		compose = compose.with("--file", write(t, dir, file, read(t, root+"deploy/compose/"+file)))
	}
	return compose
}

func testCompose(t *testing.T, podman tool) {
	socketFile := t.TempDir() + "/sock"
	podman.serve(t, "system", "service", "--time=0", "unix://"+socketFile)
	harness.Eventually(t, "podman's socket", func() bool { _, err := os.Stat(socketFile); return err == nil })
	compose := composeCopy(t, "compose.yaml")
	compose.env = []string{"DOCKER_HOST=unix://" + socketFile}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose.try("logs", "gateway", "agent"))
		}
		compose.run(t, "down", "--volumes", "--timeout=0")
	})
	const gateway = "ttygate-gateway-1"
	waitReady := func() {
		harness.Eventually(t, "readiness", func() bool {
			_, err := podman.try("exec", gateway, "ttygate", "health", "ready")
			return err == nil
		})
	}

	compose.run(t, "up", "--detach", "--no-build")
	waitReady()
	podman.run(t, "healthcheck", "run", gateway)
	_, token, _ := strings.Cut(compose.run(t, "run", "--rm", "tokens"), "https://localhost:8090/#token=")
	target := frontDoor(t, podman, gateway, token)
	socket := harness.Open(t, target)
	wantEcho(t, socket, "hello")
	wantReminder(t, socket)
	if got := podman.reading("echo piped\n").run(t, "exec", "--interactive", gateway, "ttygate", "attach"); got != "piped" {
		t.Errorf("attach in the container printed %q", got)
	}
	if _, err := podman.try("cp", "ttygate-agent-1:/run/token/value", t.TempDir()); err == nil {
		t.Error("the agent can read TTY_TOKEN")
	}

	compose.run(t, "restart", "agent")
	harness.Eventually(t, "a turn on the same socket", func() bool { return socket.Turn("echo again").Last().Reply == "again" })

	compose.run(t, "down")
	if code := socket.CloseCode(); code != 1001 {
		t.Errorf("close code = %d, want 1001", code)
	}
	compose.run(t, "up", "--detach", "--no-build")
	waitReady()
	wantEcho(t, harness.Open(t, target), "the same token and CA")
}

func TestOverlaysPublishOnlyTheFrontDoor(t *testing.T) {
	t.Parallel()
	const acme, monoAgent, monitoring = "compose.acme.yaml", "compose.mono-agent.yaml", "compose.monitoring.yaml"
	for _, test := range []struct {
		overlays []string
		want     string
	}{
		{nil, "gateway 127.0.0.1:8090:8090"},
		{[]string{monoAgent}, "gateway 127.0.0.1:8090:8090"},
		{[]string{acme}, "gateway :443:8090"},
		{[]string{monoAgent, acme, monitoring}, "gateway :443:8090, grafana 127.0.0.1:3000:3000, prometheus 127.0.0.1:9090:9090"},
	} {
		compose := composeCopy(t, append([]string{"compose.yaml"}, test.overlays...)...)
		compose.env = []string{"TTY_ACME_DOMAINS=agent.example.com", "TTYGATE_PUBLISH="}
		config := decode[struct {
			Services map[string]struct {
				Ports []struct {
					HostIP    string `json:"host_ip"`
					Published string
					Target    json.Number
				}
			}
		}](t, compose.run(t, "config", "--format=json"))
		var ports []string
		for name, service := range config.Services {
			for _, port := range service.Ports {
				ports = append(ports, name+" "+port.HostIP+":"+port.Published+":"+port.Target.String())
			}
		}
		slices.Sort(ports)
		if got := strings.Join(ports, ", "); got != test.want {
			t.Errorf("%v publishes %s, want %s", test.overlays, got, test.want)
		}
	}
}
