package deploy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/ttygate/ttygate/test/harness"
)

// podSpec is the part of a pod that testPod acts on.
type podSpec struct {
	InitContainers []container `yaml:"initContainers"`
	Containers     []container
	Volumes        []struct {
		Name      string
		Secret    *struct{ Items []struct{ Key string } }
		ConfigMap *struct{ Name string } `yaml:"configMap"`
	}
}

type container struct {
	Name, Image     string
	Command, Args   []string
	SecurityContext struct {
		RunAsUser int `yaml:"runAsUser"`
	} `yaml:"securityContext"`
	Env          []struct{ Name, Value string }
	VolumeMounts []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		SubPath   string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
	StartupProbe   action `yaml:"startupProbe"`
	LivenessProbe  action `yaml:"livenessProbe"`
	ReadinessProbe action `yaml:"readinessProbe"`
	Lifecycle      struct {
		PreStop action `yaml:"preStop"`
	}
}

// An action is a probe or a hook.
type action struct {
	Exec    *struct{ Command []string }
	HTTPGet struct {
		Path string
		Port int
	} `yaml:"httpGet"`
}

var secret = map[string]string{"token": "pod-token-0123456789\n", "notify-token": "pod-notify-0123456789\n"}

// testPod starts and deletes a workload's pod in the order that Kubernetes
// documents for a native sidecar. It stands in for a kubelet, and proves only
// that the manifest's settings, mounts, probes and hooks fit the image.
func testPod(t *testing.T, podman tool, manifests string) {
	pod := podOf(t, manifests)
	last := len(pod.InitContainers) - 1
	gateway, agent := pod.InitContainers[last], pod.Containers[0]
	k := kubelet{podman, t.TempDir()}
	k.writeVolumes(t, pod, configMapsOf(t, manifests))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(podman.try("logs", gateway.Name, agent.Name))
		}
		podman.run(t, "rm", "--ignore", "--force", "--time=0", gateway.Name, agent.Name)
	})

	for _, step := range pod.InitContainers[:last] {
		k.start(t, step, "--rm")
	}
	k.start(t, gateway, "--detach")
	harness.Eventually(t, "the start-up probe, with no agent", func() bool { return k.perform(gateway, gateway.StartupProbe) == nil })
	k.start(t, agent, "--detach")
	harness.Eventually(t, "the readiness probe", func() bool { return k.perform(gateway, gateway.ReadinessProbe) == nil })

	check(t, k.perform(agent, agent.LivenessProbe))
	for _, mount := range agent.VolumeMounts {
		if mount.Name == "ttygate-agent-files" && podman.run(t, "exec", agent.Name, "cat", mount.MountPath) != "Mounted." {
			t.Errorf("%s is not the chart's", mount.MountPath)
		}
	}
	if _, err := podman.try("cp", agent.Name+":/run/ttygate/token", t.TempDir()); err == nil {
		t.Error("the agent can read TTY_TOKEN")
	}
	ca := string(harness.Request(t, http.DefaultClient, http.MethodGet, "http://127.0.0.1:8091/ca.pem", "", nil).Body)
	if strings.Contains(ca, "PRIVATE KEY") {
		t.Error("/ca.pem gives away the CA's key")
	}
	socket := harness.Open(t, frontDoor("8090", ca, strings.TrimSpace(secret["token"])))
	wantReminder(t, socket)
	if backup := podman.run(t, "exec", gateway.Name, "ttygate", "backup"); !strings.HasPrefix(backup, "SQLite format 3") {
		t.Errorf("a backup begins with %.20q", backup)
	}

	socket.Send(harness.Input("slow 2s"))
	socket.Expect("step")
	var hooks errgroup.Group
	hooks.Go(func() error { return k.perform(gateway, gateway.Lifecycle.PreStop) })
	hooks.Go(func() error {
		hook := k.perform(agent, agent.Lifecycle.PreStop)
		_, err := podman.try("stop", "--time=0", agent.Name)
		return errors.Join(hook, err)
	})
	check(t, hooks.Wait())
	podman.run(t, "stop", gateway.Name)
	if result := socket.Until("result").Last(); result.Status != "ok" {
		t.Errorf("deleting the pod ended the turn with %v", result)
	}
	if code, exit := socket.CloseCode(), podman.run(t, "wait", gateway.Name); code != 1001 || exit != "0" {
		t.Errorf("close code %d and exit code %s, want 1001 and 0", code, exit)
	}
}

// An object is the part of a manifest that the tests read.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct{ Template struct{ Spec podSpec } }
}

func objectsOf(t *testing.T, manifests string) (objects []object) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		check(t, err)
		objects = append(objects, o)
	}
}

func podOf(t *testing.T, manifests string) podSpec {
	t.Helper()
	for _, o := range objectsOf(t, manifests) {
		if pod := o.Spec.Template.Spec; pod.Containers != nil {
			return pod
		}
	}
	t.Fatal("the manifests have no workload")
	return podSpec{}
}

func configMapsOf(t *testing.T, manifests string) map[string]map[string]string {
	configMaps := map[string]map[string]string{}
	for _, o := range objectsOf(t, manifests) {
		if o.Kind == "ConfigMap" {
			configMaps[o.Metadata.Name] = o.Data
		}
	}
	return configMaps
}

// A kubelet runs one pod's containers on the test's own network.
type kubelet struct {
	podman  tool
	volumes string // a folder for each, by name
}

func (k kubelet) writeVolumes(t *testing.T, pod podSpec, configMaps map[string]map[string]string) {
	for _, volume := range pod.Volumes {
		if volume.ConfigMap != nil {
			for key, content := range configMaps[volume.ConfigMap.Name] {
				write(t, k.volumes, volume.Name+"/"+key, content)
			}
		}
		if volume.Secret == nil {
			continue
		}
		var keys []string
		for _, item := range volume.Secret.Items {
			keys = append(keys, item.Key)
		}
		if keys == nil {
			keys = slices.Collect(maps.Keys(secret))
		}
		for _, key := range keys {
			write(t, k.volumes, volume.Name+"/"+key, secret[key])
		}
	}
}

func (k kubelet) start(t *testing.T, c container, mode string) {
	t.Helper()
	run := k.podman.with("run", mode, "--name", c.Name, "--network=host", "--read-only", "--read-only-tmpfs=false", "--cap-drop=all")
	run = run.with("--group-add=65532") // fsGroup
	if uid := c.SecurityContext.RunAsUser; uid != 0 {
		run = run.with(fmt.Sprintf("--user=%d:%[1]d", uid))
	}
	if c.Command != nil {
		run = run.with("--entrypoint=")
	}
	references := []string{"$(POD_NAMESPACE)", "default"} // the downward API's
	for _, env := range c.Env {
		run = run.with("--env", env.Name+"="+strings.NewReplacer(references...).Replace(env.Value))
		references = append(references, "$("+env.Name+")", env.Value)
	}
	for _, mount := range c.VolumeMounts {
		// As fsGroup leaves a new volume or subPath: root's, and writable by the group.
		dir := k.volumes + "/" + mount.Name + "/" + mount.SubPath
		if _, err := os.Stat(dir); err != nil {
			check(t, errors.Join(os.MkdirAll(dir, 0o700), os.Chown(dir, 0, 65532), os.Chmod(dir, 0o775|os.ModeSetgid)))
		}
		run = run.with("--volume", dir+":"+mount.MountPath)
	}
	run.with("docker.io/library/"+c.Image).with(c.Command...).run(t, c.Args...)
}

func (k kubelet) perform(c container, a action) error {
	if a.Exec != nil {
		_, err := k.podman.with("exec", c.Name).try(a.Exec.Command...)
		return err
	}
	// Not 127.0.0.1: a kubelet calls the pod's address, so a listener on that alone would not do.
	response, err := http.Get(fmt.Sprintf("http://127.0.0.2:%d%s", a.HTTPGet.Port, a.HTTPGet.Path))
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s answered %s", a.HTTPGet.Path, response.Status)
}
