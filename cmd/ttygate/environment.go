package main

import (
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/kelseyhightower/envconfig"
)

// An environment is every setting as text: trimmed, with its default if it is unset.
//
// All are strings, since envconfig stops at the first bad value and prints it.
// Each tag has the whole name, since with a prefix it would also read the bare one.
type environment struct {
	Token             string `envconfig:"TTY_TOKEN" desc:"Required, 16 characters or more. May do everything but use the operator proxy"`
	TokenFile         string `envconfig:"TTY_TOKEN_FILE" desc:"The same from a file, one token a line, re-read when it changes"`
	NotifyToken       string `envconfig:"TTY_NOTIFY_TOKEN" desc:"May only post messages and manage schedules"`
	NotifyTokenFile   string `envconfig:"TTY_NOTIFY_TOKEN_FILE" desc:"The same from a file"`
	OperatorToken     string `envconfig:"TTY_OPERATOR_TOKEN" desc:"Turns on the operator proxy, and is its only credential"`
	OperatorTokenFile string `envconfig:"TTY_OPERATOR_TOKEN_FILE" desc:"The same from a file"`
	JWKSURL           string `envconfig:"TTY_JWKS_URL" desc:"Keys that check a platform's own JWTs"`
	JWTIssuer         string `envconfig:"TTY_JWT_ISSUER" desc:"Their iss"`
	JWTAudience       string `envconfig:"TTY_JWT_AUDIENCE" desc:"Their aud"`
	Origins           string `envconfig:"TTY_ORIGINS" desc:"Exact origins allowed besides the gateway's own. Unset: any"`

	Listen      string `envconfig:"TTY_LISTEN" default:":8090" desc:"The main listener"`
	Path        string `envconfig:"TTY_PATH" default:"/tty" desc:"The socket's path"`
	AdminListen string `envconfig:"TTY_ADMIN_LISTEN" default:"127.0.0.1:8091" desc:"Plain HTTP: metrics, probes and drain"`
	Console     string `envconfig:"TTY_CONSOLE" default:"on" desc:"The browser console at /"`

	AgentURL         string `envconfig:"TTY_AGENT_URL" desc:"The agent's base URL, such as http://127.0.0.1:7420/gui. Unset: discovered"`
	AgentRegistry    string `envconfig:"TTY_AGENT_REGISTRY" desc:"Where to discover the agent. Unset: .mono-agent/trace-sources in the account's home"`
	AgentAllowRemote string `envconfig:"TTY_AGENT_ALLOW_REMOTE" default:"false" desc:"Accept an agent that is not on loopback"`
	AgentKey         string `envconfig:"TTY_AGENT_KEY" desc:"Sent to the agent. Unset: MONO_AGENT_TUI_API_KEY"`
	AgentKeyFile     string `envconfig:"TTY_AGENT_KEY_FILE" desc:"The same from a file"`
	Handle           string `envconfig:"TTY_HANDLE" default:"agent" desc:"Your name for the agent, in hello"`
	Name             string `envconfig:"TTY_NAME" desc:"Its display name. Unset: the agent's label, else the handle"`
	Description      string `envconfig:"TTY_DESCRIPTION" desc:"What it does"`

	TLS         string `envconfig:"TTY_TLS" default:"on" desc:"off serves plain HTTP, behind a mesh or an ingress"`
	TLSCert     string `envconfig:"TTY_TLS_CERT" desc:"A PEM certificate file, reloaded when it changes"`
	TLSKey      string `envconfig:"TTY_TLS_KEY" desc:"Its key file"`
	ACMEDomains string `envconfig:"TTY_ACME_DOMAINS" desc:"Names to get a certificate for, by TLS-ALPN-01"`
	ACMEEmail   string `envconfig:"TTY_ACME_EMAIL" desc:"The ACME account's address"`
	ACMECA      string `envconfig:"TTY_ACME_CA" desc:"The ACME directory URL. Unset: Let's Encrypt"`
	ACMECARoot  string `envconfig:"TTY_ACME_CA_ROOT" desc:"A PEM file to trust for that URL"`
	TLSHosts    string `envconfig:"TTY_TLS_HOSTS" desc:"Names on the local CA's certificate. Unset: localhost, loopback and the host name"`

	DataDir     string `envconfig:"TTY_DATA_DIR" desc:"Transcripts, messages, schedules and certificates. Unset: ttygate in $XDG_STATE_HOME or ~/.local/state"`
	Keep        string `envconfig:"TTY_KEEP" desc:"Drop turns and messages that are older than this, such as 30d. Unset: no age limit"`
	MaxHistory  string `envconfig:"TTY_MAX_HISTORY" default:"1GiB" desc:"Disk for all transcripts; the oldest turns of the largest go first"`
	FallbackURL string `envconfig:"TTY_FALLBACK_URL" desc:"Where to POST a message that no socket takes. Unset: it is held"`
	CronRoutes  string `envconfig:"TTY_CRON_ROUTES" desc:"The agent's cron jobs to deliver: job=conversation,..."`
	Timezone    string `envconfig:"TTY_TIMEZONE" default:"UTC" desc:"For schedules that name none"`

	EventsURL        string `envconfig:"TTY_EVENTS_URL" desc:"Where to POST an event for each turn that ends and each question"`
	EventsSecret     string `envconfig:"TTY_EVENTS_SECRET" desc:"Signs them as Standard Webhooks: whsec_ and base64"`
	EventsSecretFile string `envconfig:"TTY_EVENTS_SECRET_FILE" desc:"The same from a file"`
	MonthlyUSD       string `envconfig:"TTY_MONTHLY_USD" desc:"What each subject's turns may cost in a UTC month. Unset: no cap"`

	TurnTimeout  string `envconfig:"TTY_TURN_TIMEOUT" desc:"Abort a turn that runs longer than this. Unset: no limit"`
	AbandonAfter string `envconfig:"TTY_ABANDON_AFTER" default:"1h" desc:"Cancel a turn once its conversation has had no socket for this long; 0 is at once"`
	DrainTimeout string `envconfig:"TTY_DRAIN_TIMEOUT" default:"25s" desc:"How long running turns may take at shutdown"`
	MaxMessage   string `envconfig:"TTY_MAX_MESSAGE" default:"33MiB" desc:"The largest message from a client"`
	MaxMemory    string `envconfig:"TTY_MAX_MEMORY" desc:"The memory to stay within. The next three defaults shrink to fit it, and the limit on open files. Unset: the container's, or the machine's"`
	MaxBuffer    string `envconfig:"TTY_MAX_BUFFER" default:"64MiB" desc:"Memory for bodies, pages and frames on their way"`
	MaxSockets   string `envconfig:"TTY_MAX_SOCKETS" default:"10000" desc:"Open sockets"`
	MaxTurns     string `envconfig:"TTY_MAX_TURNS" default:"256" desc:"Running turns"`
	LogLevel     string `envconfig:"TTY_LOG_LEVEL" default:"info" desc:"debug, info, warn or error"`
}

// readEnvironment treats an empty value as unset, which is what Compose makes of a missing one. It refuses one in quotes.
func readEnvironment() (*environment, error) {
	env := new(environment)
	if err := envconfig.Process("", env); err != nil {
		return nil, err
	}
	var c checker
	for field, value := range reflect.ValueOf(env).Elem().Fields() {
		if value.SetString(strings.TrimSpace(value.String())); value.String() == "" {
			value.SetString(field.Tag.Get("default"))
		}
		c.require(field.Tag.Get("envconfig"), !inQuotes.MatchString(value.String()), quotesComplaint)
	}
	return env, c.err()
}

// No shell has read an --env-file of Docker's, so its quotes stay, and would become a part of a path or a token.
var inQuotes = regexp.MustCompile(`^("[^"]*"|'[^']*')\s*(,|#|$)`)

const quotesComplaint = "is in quotes, which would be a part of its value: take them out"

func isSet(name string) bool { return strings.TrimSpace(os.Getenv(name)) != "" }

// describeSettings avoids envconfig's Usage: its templates would stop the linker from dropping unused methods.
func describeSettings() string {
	var text strings.Builder
	for field := range reflect.TypeFor[environment]().Fields() {
		text.WriteString("  " + field.Tag.Get("envconfig"))
		if fallback := field.Tag.Get("default"); fallback != "" {
			text.WriteString(" (default " + fallback + ")")
		}
		text.WriteString("\n      " + field.Tag.Get("desc") + "\n")
	}
	return text.String()
}

// What Kubernetes injects for a Service whose name starts with "tty".
var serviceLink = regexp.MustCompile(`_(PORT|SERVICE_HOST)($|_)`)

// unknownSettings lists variables that look like settings and are none: most likely typing slips.
func unknownSettings() (names []string) {
	known := make(map[string]bool)
	for field := range reflect.TypeFor[environment]().Fields() {
		known[field.Tag.Get("envconfig")] = true
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "TTY_") && !known[name] && !serviceLink.MatchString(name) {
			names = append(names, name)
		}
	}
	return names
}
