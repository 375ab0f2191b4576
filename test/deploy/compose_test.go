package deploy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const gatewayContainer, agentContainer = "ttygate-gateway-1", "ttygate-agent-1"

const composePort = "18090" // the pods have 8090

// composeCopy runs docker-compose on a copy of the named files, out of reach of a developer's own .env files.
func composeCopy(t *testing.T, files ...string) tool {
	dir := t.TempDir()
	compose := program(harness.Need(t, "docker-compose"))
	for _, file := range files {
		compose = compose.with("--file", write(t, dir, file, read(t, root+"deploy/compose/"+file)))
	}
	return compose
}

// A stack is compose.yaml and its overlays, run by Docker Compose on Podman until the test ends.
type stack struct {
	t               *testing.T
	podman, compose tool
	dir             string // of the Compose files
}

func newStack(t *testing.T, podman tool, overlays ...string) stack {
	dir, err := os.MkdirTemp("", "podman") // a test's own folder is too long for a socket's path
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socketFile := dir + "/sock"
	podman.serve(t, "system", "service", "--time=0", "unix://"+socketFile)
	harness.Eventually(t, "podman's socket", func() bool { _, err := os.Stat(socketFile); return err == nil })
	compose := composeCopy(t, append([]string{"compose.yaml"}, overlays...)...)
	compose.env = []string{"DOCKER_HOST=unix://" + socketFile, "TTYGATE_PUBLISH=127.0.0.1:" + composePort}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose.try("logs", "gateway", "agent"))
		}
		compose.run(t, "rm", "--force", "agent") // if it has stopped, Podman's refusal of its hook would fail `down`
		compose.run(t, "down", "--volumes", "--timeout=0")
	})
	return stack{t, podman, compose, filepath.Dir(compose.args[len(compose.args)-1])}
}

func (s stack) up() {
	s.compose.run(s.t, "up", "--detach", "--no-build")
	s.waitReady()
}

func (s stack) waitReady() {
	harness.Eventually(s.t, "readiness", func() bool {
		_, err := s.podman.try("exec", gatewayContainer, "ttygate", "health", "ready")
		return err == nil
	})
}

// frontDoor gets the token and the CA as the manual says to.
func (s stack) frontDoor() harness.Target {
	_, token, _ := strings.Cut(s.compose.run(s.t, "run", "--rm", "tokens"), "https://localhost:8090/#token=")
	ca := s.t.TempDir() + "/ca.pem"
	s.compose.run(s.t, "cp", "gateway:/data/ttygate/ca.pem", ca)
	return frontDoor(composePort, read(s.t, ca), token)
}

// midTurn runs a Compose command during a turn, which has to finish.
func (s stack) midTurn(socket *harness.Socket, command ...string) {
	s.t.Helper()
	socket.Send(harness.Input("slow 2s"))
	socket.Expect("step")
	s.compose.run(s.t, command...)
	if result := socket.Until("result").Last(); result.Status != "ok" {
		s.t.Errorf("compose %v ended the turn with %v", command, result)
	}
}

func testCompose(t *testing.T, podman tool) {
	s := newStack(t, podman)
	s.up()
	podman.run(t, "healthcheck", "run", gatewayContainer) // Podman runs no timed ones without systemd
	podman.run(t, "healthcheck", "run", agentContainer)
	podman.run(t, "run", "--rm", "--network=ttygate_default", "busybox:1.37", "wget", "-qO/dev/null", "http://"+scrapeTarget+"/metrics")
	target := s.frontDoor()
	socket := harness.Open(t, target)
	wantEcho(t, socket, "hello")
	wantReminder(t, socket)
	if got := podman.reading("echo piped\n").run(t, "exec", "--interactive", gatewayContainer, "ttygate", "attach"); got != "piped" {
		t.Errorf("attach in the container printed %q", got)
	}
	if _, err := podman.try("cp", agentContainer+":/run/token/value", t.TempDir()); err == nil {
		t.Error("the agent can read TTY_TOKEN")
	}

	s.midTurn(socket, "restart", "agent")
	harness.Eventually(t, "a turn on the same socket", func() bool { return socket.Turn("echo again").Last().Reply == "again" })

	backup, err := s.compose.with("exec", "-T", "gateway", "ttygate", "backup").command().Output()
	check(t, err)
	s.midTurn(socket, "down")
	if code := socket.CloseCode(); code != 1001 {
		t.Errorf("close code = %d, want 1001", code)
	}
	restore := s.compose.with("run", "--rm", "-T", "restore")
	restore.reading(string(backup)).run(t)
	// Podman 4 loses the exit status of a container that it removes.
	if output, _ := restore.reading(string(backup[:len(backup)/2])).command().CombinedOutput(); !strings.Contains(string(output), "not a whole backup") {
		t.Errorf("restoring a backup that was cut short: %s", output)
	}
	s.up()
	target.Query += "&stream=full&last=1"
	socket = harness.Open(t, target)
	if text := socket.Until("result").Of("input").Text(); text != "echo again" {
		t.Errorf("after the restore, the last turn is %q, not the backup's", text)
	}
	wantEcho(t, socket, "the same token and CA")
}

func testAgentOverlay(t *testing.T, podman tool) {
	s := newStack(t, podman, "compose.mono-agent.yaml")
	s.up()
	podman.run(t, "healthcheck", "run", agentContainer)
	target := s.frontDoor()
	socket := harness.Open(t, target)
	wantReminder(t, socket)

	write(t, s.dir, "gateway.env", "TTY_NAME=Changed\n")
	s.midTurn(socket, "up", "--detach", "--no-build")
	s.waitReady()
	socket = harness.Open(t, target)
	if name := socket.Hello.Get("name"); name != "Changed" {
		t.Errorf("after a change to gateway.env, the name is %v", name)
	}
	s.midTurn(socket, "stop")
}

func TestOverlaysPublishOnlyTheFrontDoor(t *testing.T) {
	t.Parallel()
	const acme, monoAgent, monitoring = "compose.acme.yaml", "compose.mono-agent.yaml", "compose.monitoring.yaml"
	for _, test := range []struct {
		overlays []string
		want     string
	}{
		{nil, "network 127.0.0.1:8090:8090"},
		{[]string{monoAgent}, "network 127.0.0.1:8090:8090"},
		{[]string{acme}, "network :443:8090"},
		{[]string{monoAgent, acme, monitoring}, "grafana 127.0.0.1:3000:3000, network :443:8090, prometheus 127.0.0.1:9090:9090"},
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
