package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const (
	chart      = root + "deploy/helm/ttygate"
	everything = "--values=testdata/everything.yaml"
)

// crds are the definitions of the chart's optional kinds, by the module that publishes them.
var crds = map[string][]string{
	"github.com/cert-manager/cert-manager@v1.21.3": {"deploy/crds/cert-manager.io_certificates.yaml"},
	"github.com/prometheus-operator/prometheus-operator@v0.92.1": {
		"example/prometheus-operator-crd/monitoring.coreos.com_podmonitors.yaml",
		"example/prometheus-operator-crd/monitoring.coreos.com_prometheusrules.yaml",
	},
	"sigs.k8s.io/gateway-api@v1.6.3": {
		"config/crd/standard/gateway.networking.k8s.io_httproutes.yaml",
		"config/crd/standard/gateway.networking.k8s.io_tlsroutes.yaml",
	},
}

func helmTemplate() tool {
	return program("helm", "template", "ops", chart, "--namespace=agents", "--kube-version=1.34.0")
}

func kustomize(t *testing.T, dir string) string { return program("kubectl").run(t, "kustomize", dir) }

func TestAPIServerAdmitsTheManifests(t *testing.T) {
	needIsolation(t, "etcd", "kube-apiserver", "kubectl", "helm", "openssl")
	t.Parallel()
	kubectl := startCluster(t)
	dryRun := kubectl.with("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-")

	t.Run("but not of a pod that keeps its capabilities", func(t *testing.T) {
		capable := strings.ReplaceAll(helmTemplate().run(t), "drop: [ALL]", "drop: []")
		if _, err := dryRun.reading(capable).try(); err == nil || !strings.Contains(err.Error(), "PodSecurity") {
			t.Errorf("the dry run does not enforce Pod Security: %v", err)
		}
	})
	t.Run("of kustomize", func(t *testing.T) {
		dryRun.reading(kustomize(t, root+"deploy/kubernetes")).run(t)
		dryRun.reading(read(t, root+"deploy/prometheus/podmonitor.yaml")).run(t)
	})
	t.Run("of the component over a live Deployment", func(t *testing.T) {
		dir := t.TempDir()
		kubectl.run(t, "apply", "--filename", write(t, dir, "existing.yaml", read(t, "testdata/existing.yaml")))
		check(t, os.CopyFS(dir+"/sidecar", os.DirFS(root+"deploy/kubernetes/sidecar")))
		write(t, dir, "kustomization.yaml", "{resources: [existing.yaml], components: [sidecar]}")
		manifests := kustomize(t, dir)
		dryRun.reading(manifests).run(t)
		containers := podOf(t, manifests).Containers
		if agent := containers[0]; len(containers) != 2 || agent.Name != "main" || len(agent.Env) != 2 || len(agent.VolumeMounts) != 3 {
			t.Errorf("the component should add to the agent's container and keep the rest, but gave %+v", containers)
		}
		if strings.Contains(manifests, "NAME-") || !strings.Contains(manifests, "secretName: ops-bot-ttygate") {
			t.Errorf("not everything is named after the workload:\n%s", manifests)
		}
	})
	for _, values := range []string{
		"--set=tls.mode=local",
		"--set=tls.mode=acme,hosts={ops.example.com},service.type=LoadBalancer",
		"--set=tls.mode=secret,tls.secretName=own,existingSecret=own,networkPolicy.enabled=true",
		everything,
		everything + " --set=tls.mode=none",
	} {
		t.Run("of the chart with "+values, func(t *testing.T) {
			program("helm", "lint", "--strict", "--kube-version=1.34.0", chart).run(t, strings.Fields(values)...)
			dryRun.reading(helmTemplate().run(t, strings.Fields(values)...)).run(t)
		})
	}
	t.Run("of upgrades from the released chart, which keep the tokens", func(t *testing.T) {
		upgrade := tool{args: []string{"helm", "upgrade", "--install", "kept"}, env: kubectl.env}
		get := func(kind, path string) string {
			return kubectl.run(t, "get", kind, "kept-ttygate", "--output=jsonpath="+path)
		}
		upgrade.run(t, "testdata/ttygate-0.1.0.tgz")
		before := get("secret", "{.data}")
		upgrade.run(t, chart, "--reuse-values")
		if got := get("statefulset", "{..containers[0].livenessProbe.failureThreshold}"); got != "12" {
			t.Errorf("with the old values, the agent is restarted after %q failures", got)
		}
		upgrade.run(t, chart, everything, "--set=storage.className=")
		if after := get("secret", "{.data}"); after != before {
			t.Errorf("the tokens changed from %s to %s", before, after)
		}
		got := get("statefulset", "{..runtimeClassName} {..containers[*].name} {..containers[0].securityContext['readOnlyRootFilesystem','runAsUser']} ") + " " +
			get("networkpolicy", "{.spec.policyTypes[*]} {..egress..port}")
		if want := "gvisor agent search true 1000 Ingress Egress 53 443"; got != want {
			t.Errorf("the cluster has %q, want %q", got, want)
		}
	})
}

func TestChartMergesTheAgentsFilesOverTheShippedOnes(t *testing.T) {
	harness.Need(t, "helm")
	t.Parallel()
	manifests := helmTemplate().run(t, everything)
	files := configMapsOf(t, manifests)["ops-ttygate-agent"]
	config := harness.Response{Body: []byte(files["mono-agent.config.json"])}
	if config.Text("runtime.model") != "openai:gpt-5" || config.Get("runtime.maxTurns") == nil || config.Text("providers.piNative.piSessionsRoot") == "" {
		t.Errorf("the config is %s", config.Body)
	}
	if servers := decode[struct{ MCPServers map[string]any }](t, files["mcp.json"]).MCPServers; len(servers) != 2 || files["IDENTITY.md"] != "You are \"Ops\": brief.\n" {
		t.Errorf("the files are %q", files)
	}
	digest := func(manifests string) string { return matches(t, `agent-files":"(\w+)`, manifests)[0] }
	if digest(manifests) == digest(helmTemplate().run(t, everything, "--set=agent.identity=Another")) {
		t.Error("a new identity would not replace the pod")
	}
}

func TestHistoryFitsTheVolume(t *testing.T) {
	harness.Need(t, "helm")
	t.Parallel()
	for values, want := range map[string]string{
		"storage.size=1Gi": "128MiB", "storage.size=2.5Gi": "896MiB", "storage.size=10G": "4384MiB", "storage.size=500Mi": "64MiB", "settings.TTY_MAX_HISTORY=2GiB": "2GiB",
	} {
		if got := matches(t, `TTY_MAX_HISTORY\s+value: "(\w+)"`, helmTemplate().run(t, "--set="+values))[0]; got != want {
			t.Errorf("with %s, TTY_MAX_HISTORY is %s, want %s", values, got, want)
		}
	}
}

func TestChartNamesBadValues(t *testing.T) {
	harness.Need(t, "helm")
	t.Parallel()
	for values, want := range map[string]string{
		"podMonitr.enabled=true": "podMonitr",
		"agent.identity=Ops":     "need agent.image",
		"tls.mode=off":           "certManager",
		"tls.mode=secret":        "needs tls.secretName",
		"tls.mode=certManager":   "needs tls.issuerRef.name",
		"tls.mode=acme":          "needs hosts",
		"tls.mode=acme,hosts={a.test},ingress.enabled=true":  "cannot reach the gateway",
		"ingress.enabled=true":                               "needs hosts",
		"route.enabled=true,hosts={a.test}":                  "route.parentRefs",
		"networkPolicy.enabled=true,podMonitor.enabled=true": "needs networkPolicy.scrapers",
		"settings.TTY_TOKEN=0123456789abcdef":                "set existingSecret instead",
		"settings.TTY_ADMIN_LISTEN=127.0.0.1:8091":           "cannot change",
		"settings.TTY_DRAIN_TIMEOUT=1h":                      "set drainSeconds instead",
	} {
		if _, err := helmTemplate().try("--set=" + values); err == nil || !strings.Contains(strings.SplitN(err.Error(), "\n", 2)[1], want) {
			t.Errorf("with %s, got error %v, want %q", values, err, want)
		}
	}
}

// startCluster starts an API server with the CRDs, and returns a kubectl whose namespace is "restricted".
func startCluster(t *testing.T) tool {
	dir := t.TempDir()
	program("etcd").serve(t, "--data-dir", dir+"/etcd", "--unsafe-no-fsync")
	program("openssl").run(t, "genrsa", "-out", dir+"/key", "2048")
	program("kube-apiserver").serve(t, "--etcd-servers=http://127.0.0.1:2379", "--cert-dir", dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=https://localhost",
		"--service-account-key-file", dir+"/key", "--service-account-signing-key-file", dir+"/key",
		"--token-auth-file", write(t, dir, "tokens.csv", "test,admin,1,system:masters"))
	config := write(t, dir, "kubeconfig", `{
		"clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}}],
		"users": [{"name": "test", "user": {"token": "test"}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "agents"}}],
		"current-context": "test"}`)
	kubectl := tool{args: []string{"kubectl"}, env: []string{"KUBECONFIG=" + config, "KUBECACHEDIR=" + dir + "/cache"}}
	harness.Eventually(t, "the API server", func() bool { _, err := kubectl.try("get", "--raw=/readyz"); return err == nil })

	kubectl.run(t, "create", "namespace", "agents")
	kubectl.run(t, "label", "namespace", "agents", "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted")
	create, modules := kubectl.with("create"), program("go").run(t, "env", "GOMODCACHE")
	for module, files := range crds {
		for _, file := range files {
			create = create.with("--filename", modules+"/"+module+"/"+file)
		}
	}
	create.run(t)
	kubectl.run(t, "wait", "crd", "--all", "--for=condition=Established")
	return kubectl
}
