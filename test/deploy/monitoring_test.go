package deploy

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	alertsFile    = root + "deploy/prometheus/alerts.yaml"
	dashboardFile = root + "deploy/grafana/ttygate.json"
	manualFile    = root + "docs/operations.md"
	scrapeTarget  = "ttygate-network-1:8091"
)

type panel struct {
	Title       string
	Targets     []struct{ Expr string }
	FieldConfig struct {
		Defaults struct {
			Mappings []struct {
				Options map[string]struct{ Text string }
			}
		}
	}
}

// matches returns the first group of each match, and fails the test if there is none.
func matches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if groups == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return groups
}

func metricsPage(t *testing.T, gateway *harness.Gateway) string {
	return string(harness.Request(t, gateway.Client, http.MethodGet, gateway.AdminURL("/metrics"), "", nil).Body)
}

func TestMetricsAreCleanAndDocumented(t *testing.T) {
	t.Parallel()
	page, manual := metricsPage(t, harness.Start(t, harness.Config{Unready: true})), read(t, manualFile)
	for _, name := range matches(t, `# TYPE (ttygate_\w+)`, page) {
		if !regexp.MustCompile("(?m)^\\|.*`" + name + "[`{]").MatchString(manual) {
			t.Errorf("%s lacks %s", manualFile, name)
		}
	}
	program(harness.Need(t, "promtool")).reading(page).run(t, "check", "metrics")
}

func TestEveryQueriedSeriesExistsFromStartUp(t *testing.T) {
	t.Parallel()
	page := metricsPage(t, harness.Start(t, harness.Config{Unready: true}))
	queries := read(t, alertsFile) + strings.ReplaceAll(read(t, dashboardFile), `\"`, `"`)
	ownLabel := regexp.MustCompile(`(status|reason|outcome|limit)[=!~]+"([^"]*)"`)
	for _, selector := range matches(t, `(ttygate_\w+(\{.*?\})?)`, queries) {
		name, labels, _ := strings.Cut(selector, "{")
		if !strings.HasPrefix(labels, `job="ttygate"`) {
			t.Errorf("%s does not name the job, so the chart cannot narrow it", selector)
		}
		wanted := []string{name}
		for _, label := range ownLabel.FindAllStringSubmatch(labels, -1) {
			for value := range strings.SplitSeq(label[2], "|") {
				wanted = append(wanted, name+"{"+label[1]+`="`+value+`"}`)
			}
		}
		for _, series := range wanted {
			if _, err := harness.MetricValue(page, series); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestEveryAlertFiresClearsAndHasARunbook(t *testing.T) {
	t.Parallel()
	const casesFile = "testdata/alerts_test.yaml"
	cases, manual := read(t, casesFile), read(t, manualFile)
	for _, alert := range matches(t, `alert: (\w+)`, read(t, alertsFile)) {
		if !regexp.MustCompile(`(?s)` + alert + `, exp_alerts: \[\{.*` + alert + `, exp_alerts: \[\]`).MatchString(cases) {
			t.Errorf("%s does not make %s fire and then clear", casesFile, alert)
		}
		if !strings.Contains(manual, "\n### "+alert+"\n") {
			t.Errorf("%s has no runbook for %s", manualFile, alert)
		}
	}
	program(harness.Need(t, "promtool")).run(t, "test", "rules", casesFile)
}

func TestDashboardOnARealPrometheus(t *testing.T) {
	prometheus := program(harness.Need(t, "prometheus"))
	t.Parallel()
	agent := harness.StartAgent(t, demo.Options{})
	gateway := harness.Start(t, harness.Config{AgentURL: agent.URL()})
	dir, address := t.TempDir(), freeAddress(t)
	config := strings.NewReplacer(scrapeTarget, gateway.AdminAddr, "15s", "500ms",
		"/etc/prometheus/alerts.yaml", write(t, dir, "alerts.yaml", read(t, alertsFile)),
	).Replace(read(t, root+"deploy/compose/monitoring/prometheus.yaml"))
	prometheus.serve(t, "--config.file", write(t, dir, "config.yaml", config), "--storage.tsdb.path", dir, "--web.listen-address", address)

	variables := strings.NewReplacer("$namespace", "compose", "$agent", "agent", "$__rate_interval", "1m", "$__range", "1h")
	// value is the query's first result: empty if there is none, as while Prometheus starts.
	value := func(query string) string {
		answer, err := harness.Do(t.Context(), gateway.Client, http.MethodGet,
			"http://"+address+"/api/v1/query?query="+url.QueryEscape(variables.Replace(query)), "", nil)
		if err != nil || answer.Status == http.StatusServiceUnavailable {
			return ""
		}
		if answer.Status != http.StatusOK {
			t.Fatalf("%s: %v", query, answer)
		}
		return answer.Text("data.result.0.value.1")
	}

	socket := gateway.Open("")
	var health panel
	for _, panel := range decode[struct{ Panels []panel }](t, read(t, dashboardFile)).Panels {
		if panel.Title == "Health" {
			health = panel
		}
		for _, target := range panel.Targets {
			harness.Eventually(t, "data in the panel "+strconv.Quote(panel.Title), func() bool {
				socket.Turn("tools")
				got := value(target.Expr)
				return got != "" && got != "NaN"
			})
		}
	}

	wantHealth := func(want string, cause func()) {
		harness.Eventually(t, "the dashboard to say "+strconv.Quote(want), func() bool {
			cause()
			return health.FieldConfig.Defaults.Mappings[0].Options[value(health.Targets[0].Expr)].Text == want
		})
	}
	wantHealth("Healthy", func() {})
	wantHealth("Provider failing turns", func() { socket.Turn("fail") })
	agent.Close()
	wantHealth("Agent down", func() { socket.Turn("echo hi") })
	wantHealth("Gateway down", gateway.Kill)
}
