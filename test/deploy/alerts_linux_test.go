package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A recording is a real gateway's metrics, each scrape of which stands for a minute.
type recording struct {
	*harness.Gateway
	t         *testing.T
	agentDown atomic.Bool
	minutes   []map[string]float64 // by series
}

func record(t *testing.T, env map[string]string) *recording {
	r := &recording{t: t}
	agent := harness.StartAgent(t, demo.Options{
		Script: func(turn *demo.Turn) bool {
			switch turn.Text {
			case "hang":
				turn.Say("Let me think")
				<-turn.Context().Done()
			case "fill the disk":
				turn.Fail("Unable to write run artifacts.")
			case "spend":
				turn.RoundUSD = 2
				turn.Reply("Done.")
			default:
				return false
			}
			return true
		},
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if r.agentDown.Load() {
					panic(http.ErrAbortHandler)
				}
				next.ServeHTTP(w, request)
			})
		},
	})
	r.Gateway = harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: env})
	r.pass(2, func() {})
	return r
}

// pass records some minutes, in each of which something is done.
func (r *recording) pass(minutes int, each func()) {
	for range minutes {
		each()
		page, values := metricsPage(r.t, r.Gateway), map[string]float64{"up": 1}
		for _, series := range matches(r.t, `(?m)^(ttygate_\S+) `, page) {
			if !strings.Contains(series, "_bucket") {
				values[series], _ = harness.MetricValue(page, series) // it is there
			}
		}
		r.minutes = append(r.minutes, values)
	}
}

func (r *recording) await(series string, least float64) {
	harness.Eventually(r.t, series+" to rise", func() bool { return r.Metric(series) >= least })
}

// expectAlerts checks which alerts Prometheus fires at any time in the recording: each is a name, and any status.
func (r *recording) expectAlerts(alerts ...string) {
	var input, want []harness.Object
	for series := range r.minutes[0] {
		var values []string
		for _, minute := range r.minutes {
			values = append(values, fmt.Sprint(minute[series]))
		}
		name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
		input = append(input, harness.Object{"series": name + `{job="ttygate",` + labels + "}", "values": strings.Join(values, " ")})
	}
	for _, alert := range alerts {
		labels := `{alertname="` + strings.Replace(alert, " ", `",status="`, 1) + `"}`
		want = append(want, harness.Object{"labels": labels, "value": 1})
	}
	rules, err := filepath.Abs(alertsFile)
	check(r.t, err)
	test, err := json.Marshal(harness.Object{"rule_files": []string{rules}, "tests": []harness.Object{{
		"interval": "1m", "input_series": input,
		"promql_expr_test": []harness.Object{{
			"expr":      `group by (alertname, status) (last_over_time(ALERTS{alertstate="firing"}[1d]))`,
			"eval_time": fmt.Sprint(len(r.minutes)-1, "m"), "exp_samples": want,
		}},
	}}})
	check(r.t, err)
	program("promtool").run(r.t, "test", "rules", write(r.t, r.t.TempDir(), "test.yaml", string(test)))
}

func (r *recording) openAs(subject string) *harness.Socket {
	target := r.Target("")
	target.Credential = r.Do(http.MethodPost, "/v1/tickets", harness.Object{"subject": subject}).Text("ticket")
	return harness.Open(r.t, target)
}

func TestAlertsFireOnARealGateway(t *testing.T) {
	harness.Need(t, "promtool")
	t.Parallel()
	dead := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(dead.Close)
	idle := func() {}

	for name, c := range map[string]struct {
		env    map[string]string
		story  func(r *recording)
		alerts []string
	}{
		"nothing is wrong": {story: func(r *recording) {
			socket := r.Open("")
			r.pass(20, func() { socket.Turn("tools") })
		}},
		"the provider hangs": {alerts: []string{"TtygateModelSilent"}, story: func(r *recording) {
			const series, minute = "ttygate_model_silence_seconds", 50 * time.Millisecond
			r.Open("").Send(harness.Input("hang"))
			r.await(series, 6*minute.Seconds())
			r.pass(1, idle)
			r.minutes[len(r.minutes)-1][series] *= float64(time.Minute / minute)
		}},
		"the agent is down 70% of the time": {alerts: []string{"TtygateAgentFlapping"}, story: func(r *recording) {
			r.agentDown.Store(true)
			harness.Eventually(r.t, "the outage", func() bool { return r.Metric("ttygate_agent_up") == 0 })
			r.pass(1, idle)
			up, down := r.minutes[0], r.minutes[2]
			r.minutes = slices.Repeat([]map[string]float64{up, down, down, up, down, down, up, down, down, down}, 3)
		}},
		"the agent's disk is full": {alerts: []string{"TtygateTurnsFailing error_agent"}, story: func(r *recording) {
			socket := r.Open("")
			r.pass(10, func() { socket.Turn("fill the disk") })
		}},
		"the fallback is dead": {map[string]string{"TTY_FALLBACK_URL": dead.URL}, func(r *recording) {
			r.Do(http.MethodPost, harness.ConversationPath("a", "messages"), harness.Object{"text": "stretch"})
			r.pass(12, idle)
		}, []string{"TtygateFallbackFailing"}},
		"nothing takes events": {map[string]string{"TTY_EVENTS_URL": dead.URL, "TTY_EVENTS_SECRET": "whsec_" + strings.Repeat("A", 32)}, func(r *recording) {
			r.Open("").Turn("echo hi")
			r.await(`ttygate_event_posts_total{outcome="failed"}`, 1)
			r.pass(17, idle)
		}, []string{"TtygateEventsFailing"}},
		"one user wants more than a share": {map[string]string{"TTY_MAX_TURNS": "4"}, func(r *recording) {
			first, second := r.openAs("noisy"), r.openAs("noisy")
			first.Send(harness.Input("hang"))
			first.Expect("step")
			r.pass(12, func() { second.Turn("echo hi") })
		}, []string{"TtygateOverShare"}},
		"a user spends up to the cap": {map[string]string{"TTY_MONTHLY_USD": "20"}, func(r *recording) {
			socket := r.openAs("keen")
			r.pass(13, func() { socket.Turn("spend") })
		}, []string{"TtygateSpendCapped", "TtygateSpendSurge"}},
		"writes fail": {alerts: []string{"TtygateStoreFailing"}, story: func(r *recording) {
			check(r.t, unix.Prlimit(r.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: unix.RLIM_INFINITY}, nil))
			socket := r.Open("")
			r.pass(1, func() { socket.Turn("echo hi") })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := record(t, c.env)
			c.story(r)
			r.expectAlerts(c.alerts...)
		})
	}
}
