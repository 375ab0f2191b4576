package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	image        = "docker.io/library/ttygate:local" // what the manifests' short name means
	agentImage   = "docker.io/library/mono-agent:local"
	imageVersion = "1.2.3-test"
	maxImageSize = 25e6
)

func TestImage(t *testing.T) {
	needIsolation(t, "podman", "runc", "busybox", "docker-compose", "kubectl", "helm")
	t.Parallel()
	podman := privatePodman(t)
	buildImages(t, podman)

	t.Run("is small, stamped and not root", func(t *testing.T) {
		size, user, _ := strings.Cut(podman.run(t, "image", "inspect", "--format={{.Size}} {{.User}}", image), " ")
		t.Logf("the image has %s bytes", size)
		if bytes, err := strconv.Atoi(size); err != nil || bytes > maxImageSize || user != "65532:65532" {
			t.Errorf("the image has %s bytes and runs as %q", size, user)
		}
		if got := podman.run(t, "run", "--rm", "--network=none", image, "version"); !strings.Contains(got, imageVersion) {
			t.Errorf("version = %q", got)
		}
	})
	// Within each group they run one at a time, as they share a port.
	t.Run("under compose", func(t *testing.T) {
		t.Parallel()
		t.Run("alone", func(t *testing.T) { testCompose(t, podman) })
		t.Run("with the real agent's overlay", func(t *testing.T) { testAgentOverlay(t, podman) })
	})
	t.Run("in a pod", func(t *testing.T) {
		t.Parallel()
		t.Run("of kustomize", func(t *testing.T) { testPod(t, podman, kustomize(t, root+"deploy/kubernetes")) })
		t.Run("of the chart", func(t *testing.T) { testPod(t, podman, helmTemplate().run(t)) })
		t.Run("of the chart for a real agent", func(t *testing.T) {
			testPod(t, podman, helmTemplate().run(t, "--set=agent.image=mono-agent:local,agent.identity=Mounted."))
		})
	})
}

// privatePodman returns a podman whose images, containers and networks last as long as the test.
func privatePodman(t *testing.T) tool {
	dir := t.TempDir()
	// The default runtime and limits do not work on every kind of host.
	engine := write(t, dir, "containers.conf", fmt.Sprintf(`
		[containers]
		default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
		[network]
		network_config_dir = "%[1]s/networks"
		[engine]
		runtime = "runc"
		tmp_dir = "%[1]s/tmp"`, dir))
	storage := write(t, dir, "storage.conf", fmt.Sprintf(`
		[storage]
		driver = "overlay"
		graphroot = "%[1]s/root"
		runroot = "%[1]s/run"
		[storage.options.overlay]
		skip_mount_home = "true"`, dir))
	podman := tool{args: []string{"podman"}, env: []string{"CONTAINERS_CONF=" + engine, "CONTAINERS_STORAGE_CONF=" + storage, "TMPDIR=" + dir}}
	t.Cleanup(func() { podman.run(t, "rm", "--all", "--force", "--time=0") })
	return podman
}

// buildImages builds both Dockerfiles without pulling anything. The host's busybox stands in for
// that image; with a script for the agent, for node; and with the host's Go and caches, for golang.
func buildImages(t *testing.T, podman tool) {
	base := t.TempDir()
	check(t, os.Chmod(base, 0o755))
	write(t, base, "etc/ssl/certs/ca-certificates.crt", read(t, "/etc/ssl/certs/ca-certificates.crt"))
	write(t, base, "bin/mono-agent", read(t, "testdata/mono-agent"))
	write(t, base, "bin/npm", "#!/bin/sh\n")
	program("sh", "-ec", `cd "$0"; mkdir -p tmp home/node; chown 1000 home/node; chmod +x bin/*; cp "$1" bin/; bin/busybox --install bin`).run(t, base, harness.Need(t, "busybox"))
	archive := t.TempDir() + "/base.tar"
	program("tar").run(t, "-C", base, "-cf", archive, ".")
	podman.run(t, "import", archive, "docker.io/library/busybox:1.37")
	build := podman.with("build", "--pull-never", "--network=none", "--format=docker", "--layers=false")
	build.run(t, "--tag", agentImage, "--build-arg=NODE_IMAGE=docker.io/library/busybox:1.37", root+"deploy/compose/mono-agent")

	// The sources of dependencies keep their paths, which are part of the build cache's keys.
	paths := strings.Split(program("go").run(t, "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	goroot, modules, cache := paths[0], paths[1], paths[2]
	podman.run(t, "import", "-c", "ENV PATH=/bin:"+goroot+"/bin", "-c", "ENV GOMODCACHE="+modules,
		"-c", "ENV GOCACHE=/cache", "-c", "ENV GOPROXY=off", archive, "localhost/golang")
	build.run(t, "--tag", image, "-v", goroot+":"+goroot+":ro", "-v", modules+":"+modules+":ro", "-v", cache+":/cache",
		"--build-arg=GO_IMAGE=localhost/golang", "--build-arg=VERSION="+imageVersion, root)
}

// frontDoor is the socket on a port, verified against a CA in PEM.
func frontDoor(port, ca, token string) harness.Target {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	return harness.Target{URL: "wss://localhost:" + port + "/tty", Query: "conversation_id=a", Credential: token, Client: client}
}

func wantEcho(t *testing.T, socket *harness.Socket, text string) {
	t.Helper()
	if result := socket.Turn("echo " + text).Last(); result.Status != "ok" || result.Reply != text {
		t.Fatalf("echo %s ended with %v", text, result)
	}
}

// wantReminder proves that the agent has the notify token, and reaches the admin listener with it.
func wantReminder(t *testing.T, socket *harness.Socket) {
	t.Helper()
	socket.Send(harness.Input("remind me in 1s to stretch"))
	frames := socket.Until("message")
	if !strings.Contains(frames.Last().Text, "stretch") {
		t.Fatalf("asked for a reminder, and got %v", frames)
	}
	if frames.Of("result") == nil {
		socket.Until("result")
	}
}
