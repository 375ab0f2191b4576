// Package metrics owns the name, help and labels of every ttygate metric.
//
// Label values are fixed here and every series exists from start-up, so no
// caller can add one and no dashboard waits for a first event.
package metrics

import (
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics holds one gateway's instruments. All are safe for concurrent use.
type Metrics struct {
	Registry *prometheus.Registry

	Sockets      prometheus.Gauge
	Closes       Counters
	Refusals     Counters
	OverShare    Counters
	AuthFailures Counters
	Ready        *Reading

	AgentUp      prometheus.Gauge
	Turns        Counters
	RunningTurns prometheus.Gauge
	OldestTurn   *Reading
	ModelSilence *Reading
	FirstOutput  prometheus.Histogram
	TurnDuration prometheus.Histogram
	ToolDuration prometheus.Histogram
	Tokens       Counters
	Cost         prometheus.Counter
	BufferBytes  *Reading
	SpoolBytes   *Reading

	Messages        Counters
	HeldMessages    *Reading
	VerbatimBacklog *Reading
	Schedules       *Reading
	StoreBytes      *Reading
	StoreErrors     prometheus.Counter
	HistoryBytes    *Reading
	HistoryLimit    prometheus.Gauge
	FramesLost      prometheus.Counter

	EventPosts    Counters
	FallbackPosts Counters
	EventsBacklog *Reading

	CertificateExpiry   prometheus.Gauge
	CertificateFailures prometheus.Counter
}

// New registers every metric on a registry of its own.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	f := factory{promauto.With(registry)}
	f.NewGauge(prometheus.GaugeOpts{
		Namespace: namespace, Name: "build_info", Help: "Always 1; the labels name the build.",
		ConstLabels: prometheus.Labels{"version": version, "goversion": runtime.Version()},
	}).Set(1)

	return &Metrics{
		Registry: registry,

		Sockets: f.gauge("sockets", "Open WebSockets."),
		Closes: f.counters("socket_closes_total", "Closed WebSockets, by reason.", "reason",
			"client", "dropped", "silent", "slow", "expired", "protocol", "too_large", "shutdown", "deleted", "memory"),
		Refusals: f.counters("refusals_total", "Connections, messages and turns refused at a limit.", "limit",
			"sockets", "connections", "handshakes", "spool", "turns", "waiting", "downloads", "buffer", "memory", "spend"),
		OverShare: f.counters("share_refusals_total", "Refusals of one holder who has its quarter of a limit.", "limit",
			"sockets", "connections", "turns", "spool", "downloads", "buffer", "memory"),
		AuthFailures: f.counters("auth_failures_total", "Refused credentials, by reason.", "reason",
			"missing", "invalid", "expired", "revoked", "forbidden", "origin", "keys_unavailable"),
		Ready: f.reading("ready", "1 while /readyz answers 200."),

		AgentUp: f.gauge("agent_up", "1 while the agent answers its info route."),
		Turns: f.counters("turns_total", "Ended turns, by the status of their result.", "status",
			"ok", "aborted", "rejected", "error_agent", "error_provider", "error_max_steps"),
		RunningTurns: f.gauge("running_turns", "Turns that are running now."),
		OldestTurn:   f.reading("oldest_running_turn_age_seconds", "Age of the oldest running turn; 0 with none."),
		ModelSilence: f.reading("model_silence_seconds", "The longest that a running turn has now waited for the agent's next output, outside a tool call."),
		FirstOutput: f.histogram("first_output_seconds", "Time from the start of a turn to its first text, thought or tool call.",
			.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60),
		TurnDuration: f.histogram("turn_duration_seconds", "Time from the start of a turn to its result.",
			.1, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
		ToolDuration: f.histogram("tool_duration_seconds", "Duration of tool calls, as the agent reports it.",
			.01, .05, .25, 1, 5, 15, 60, 300, 1800),
		Tokens: f.counters("tokens_total", "Model tokens, as the agent reports them.", "kind",
			"input", "output", "cache_read", "cache_creation"),
		Cost:        f.counter("cost_usd_total", "Model cost in US dollars, as the agent reports it."),
		BufferBytes: f.reading("buffer_bytes", "Memory held by frames that are unwritten or being read, and by requests' bodies."),
		SpoolBytes:  f.reading("spool_bytes", "Disk held by large messages on their way to the agent."),

		Messages: f.counters("messages_total", "Message outcomes. A held message counts again when it is delivered or expires.", "outcome",
			"delivered", "forwarded", "held", "unheard", "duplicate", "expired"),
		HeldMessages:    f.reading("held_messages", "Messages and replies that are owed to a socket."),
		VerbatimBacklog: f.reading("verbatim_backlog", "Messages that are due in the agent's history, and not yet there."),
		Schedules:       f.reading("schedules", "Stored schedules."),
		StoreBytes:      f.reading("store_bytes", "Size of held messages and schedules, which may take 256 MiB."),
		StoreErrors:     f.counter("store_errors_total", "Failed reads and writes of the store, and damaged rows."),
		HistoryBytes:    f.reading("history_bytes", "Size of all transcripts, as TTY_MAX_HISTORY counts it."),
		HistoryLimit:    f.gauge("history_limit_bytes", "TTY_MAX_HISTORY."),
		FramesLost:      f.counter("frames_lost_total", "Frames that could not be stored or read back, and so became a gap."),

		EventPosts:    f.counters("event_posts_total", "Attempts to post an event to TTY_EVENTS_URL, and events given up after a day.", "outcome", "taken", "failed", "expired"),
		FallbackPosts: f.counters("fallback_posts_total", "Attempts to post a message to TTY_FALLBACK_URL.", "outcome", "taken", "failed"),
		EventsBacklog: f.reading("events_backlog", "Events that TTY_EVENTS_URL has yet to take."),

		CertificateExpiry:   f.gauge("certificate_expiry_timestamp_seconds", "When the served certificate expires; 0 with none."),
		CertificateFailures: f.counter("certificate_failures_total", "Failed attempts to load, obtain or renew a certificate."),
	}
}

// Handler serves the metrics in Prometheus's formats.
func (m *Metrics) Handler() http.Handler {
	// A gzip writer costs a megabyte, to save a few kilobytes inside a cluster.
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{DisableCompression: true})
}

// Counters is one counter for each permitted value of a label.
type Counters map[string]prometheus.Counter

// A Reading is a gauge that is computed at each scrape. It is 0 until it has a source.
type Reading struct {
	source atomic.Pointer[func() float64]
}

// From sets the function that gives the value.
func (r *Reading) From(source func() float64) { r.source.Store(&source) }

func (r *Reading) value() float64 {
	if source := r.source.Load(); source != nil {
		return (*source)()
	}
	return 0
}

const namespace = "ttygate"

type factory struct{ promauto.Factory }

func (f factory) gauge(name, help string) prometheus.Gauge {
	return f.NewGauge(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help})
}

func (f factory) reading(name, help string) *Reading {
	r := new(Reading)
	f.NewGaugeFunc(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, r.value)
	return r
}

func (f factory) counter(name, help string) prometheus.Counter {
	return f.NewCounter(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help})
}

func (f factory) counters(name, help, label string, values ...string) Counters {
	vec := f.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, []string{label})
	counters := make(Counters, len(values))
	for _, value := range values {
		counters[value] = vec.WithLabelValues(value)
	}
	return counters
}

func (f factory) histogram(name, help string, buckets ...float64) prometheus.Histogram {
	return f.NewHistogram(prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: buckets})
}
