package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/gateway/certs"
)

// settings is the checked environment, as each part's configuration. The parts' links are left to serve.
type settings struct {
	listen, adminListen    string
	dataDir                string
	logLevel               zerolog.Level
	useTLS                 bool
	agentKey, eventsSecret *auth.Secret
	limits                 limits

	auth    auth.Config
	certs   certs.Config
	agent   operator.Config
	store   store.Config
	api     api.Config
	gateway gateway.Config
}

// check names every bad setting at once, and shows no value that could be a secret.
func (env *environment) check() (*settings, error) {
	var c checker
	s := &settings{
		listen:      c.address("TTY_LISTEN", env.Listen),
		adminListen: c.address("TTY_ADMIN_LISTEN", env.AdminListen),
		dataDir:     c.folder("TTY_DATA_DIR", cmp.Or(env.DataDir, stateFolder("ttygate"))),
		logLevel:    c.level("TTY_LOG_LEVEL", env.LogLevel),
		useTLS:      c.onOff("TTY_TLS", env.TLS),
	}
	env.checkAccess(&c, s)
	env.checkCertificates(&c, s)
	env.checkAgent(&c, s)
	env.checkMessages(&c, s)

	s.api.Turns = bridge.Config{
		Handle: env.Handle, Name: env.Name, Description: env.Description,
		AbandonAfter: c.duration("TTY_ABANDON_AFTER", env.AbandonAfter),
		TurnTimeout:  c.duration("TTY_TURN_TIMEOUT", cmp.Or(env.TurnTimeout, "0")),
		MonthlyUSD:   c.dollars("TTY_MONTHLY_USD", env.MonthlyUSD),
		Events:       env.EventsURL != "",
	}
	s.store = store.Config{
		Dir: s.dataDir, Keep: c.duration("TTY_KEEP", cmp.Or(env.Keep, "0")), MaxHistory: c.size("TTY_MAX_HISTORY", env.MaxHistory, 64<<10, 512<<30),
	}
	s.api.MaxMessage = c.size("TTY_MAX_MESSAGE", env.MaxMessage, 1<<10, bridge.MaxSpoolBytes/2) // it is spooled twice for a moment
	s.api.SpoolDir = s.dataDir
	s.gateway = gateway.Config{
		Path: env.Path, Origins: c.origins("TTY_ORIGINS", env.Origins),
		Console:      c.onOff("TTY_CONSOLE", env.Console),
		Proxy:        env.OperatorToken != "" || env.OperatorTokenFile != "",
		DrainTimeout: c.duration("TTY_DRAIN_TIMEOUT", env.DrainTimeout),
	}
	env.checkLimits(&c, s)
	if s.useTLS && env.TLSCert == "" && len(s.certs.ACMEDomains) == 0 {
		s.gateway.CAFile = certs.CAFile(s.dataDir)
	}
	c.require("TTY_PATH", socketPath.MatchString(env.Path) && path.Clean(env.Path) == env.Path, "must be a path such as /tty")
	c.require("TTY_PATH", !ownPath.MatchString(env.Path), "is taken by another route")

	return s, c.err()
}

var (
	socketPath = regexp.MustCompile(`^/[\w./~-]+$`)
	ownPath    = regexp.MustCompile(`^/((client\.js|ai-sdk\.js|openapi\.json|v1/(tickets|conversations|schedules|usage))$|console/|gui/|v1/(conversations|subjects)/)`)
)

func (env *environment) checkLimits(c *checker, s *settings) {
	b := findBox()
	if env.MaxMemory != "" {
		b.memory = c.size("TTY_MAX_MEMORY", env.MaxMemory, 32<<20, 1<<40)
	}
	l := b.fit(
		setting{"TTY_MAX_SOCKETS", c.count("TTY_MAX_SOCKETS", env.MaxSockets)},
		setting{"TTY_MAX_TURNS", c.count("TTY_MAX_TURNS", env.MaxTurns)},
		setting{"TTY_MAX_BUFFER", c.size("TTY_MAX_BUFFER", env.MaxBuffer, 1<<20, 1<<40)},
	)
	s.limits, s.api.MaxMemory, s.api.MaxBuffer, s.api.Turns.MaxTurns = l, l.shared, l.buffer, int(l.turns)
	s.api.MaxSockets, s.api.MaxDownloads, s.api.MaxSpoolFiles = int(l.sockets), int(l.downloads), int(l.spoolFiles)
	s.gateway.MaxConnections, s.gateway.MaxHandshakes, s.gateway.MaxQueued = int(l.connections), int(l.handshakes), l.queued
}

func (env *environment) checkAccess(c *checker, s *settings) {
	s.auth = auth.Config{
		Token:         c.secret("TTY_TOKEN", env.Token, env.TokenFile, auth.LoadTokens),
		NotifyToken:   c.secret("TTY_NOTIFY_TOKEN", env.NotifyToken, env.NotifyTokenFile, auth.LoadTokens),
		OperatorToken: c.secret("TTY_OPERATOR_TOKEN", env.OperatorToken, env.OperatorTokenFile, auth.LoadTokens),
		JWKSURL:       env.JWKSURL, Issuer: env.JWTIssuer, Audience: env.JWTAudience, DataDir: s.dataDir,
	}
	c.require("TTY_TOKEN", env.Token+env.TokenFile != "",
		"is required: make one with `openssl rand -hex 32`, or try `ttygate demo`")
	c.together("TTY_JWKS_URL, TTY_JWT_ISSUER and TTY_JWT_AUDIENCE", env.JWKSURL, env.JWTIssuer, env.JWTAudience)
	c.webURL("TTY_JWKS_URL", env.JWKSURL)
}

func (env *environment) checkCertificates(c *checker, s *settings) {
	s.certs = certs.Config{
		CertFile: env.TLSCert, KeyFile: env.TLSKey, Hosts: list(env.TLSHosts), DataDir: s.dataDir,
		ACMEDomains: list(env.ACMEDomains), ACMEEmail: env.ACMEEmail, ACMECA: env.ACMECA, ACMECARoot: env.ACMECARoot,
	}
	files, acme := env.TLSCert+env.TLSKey != "", len(s.certs.ACMEDomains) > 0
	c.together("TTY_TLS_CERT and TTY_TLS_KEY", env.TLSCert, env.TLSKey)
	c.readable("TTY_TLS_CERT", env.TLSCert)
	c.readable("TTY_TLS_KEY", env.TLSKey)
	c.readable("TTY_ACME_CA_ROOT", env.ACMECARoot)
	c.webURL("TTY_ACME_CA", env.ACMECA)
	c.require("TTY_ACME_DOMAINS", !files || !acme, "and TTY_TLS_CERT are both set: keep one")
	c.require("TTY_ACME_DOMAINS", acme || env.ACMEEmail+env.ACMECA+env.ACMECARoot == "", "is needed for the other TTY_ACME_ settings")
	c.require("TTY_TLS", s.useTLS || !files && !acme, "is off, yet a certificate is set: keep one")
}

func (env *environment) checkAgent(c *checker, s *settings) {
	var err error
	s.agent.AllowRemote = c.onOff("TTY_AGENT_ALLOW_REMOTE", env.AgentAllowRemote)
	if env.AgentURL != "" {
		s.agent.URL, err = operator.ParseURL(env.AgentURL, s.agent.AllowRemote)
		c.note("TTY_AGENT_URL", err)
	}
	if env.AgentRegistry != "" {
		s.agent.Registry = c.folder("TTY_AGENT_REGISTRY", env.AgentRegistry)
	} else if s.agent.Registry, err = operator.DefaultRegistry(); err != nil { // with a URL it would only give the agent's name
		c.require("TTY_AGENT_URL", env.AgentURL != "", "or TTY_AGENT_REGISTRY must be set, as this account has no home folder")
	}
	s.agentKey = env.loadAgentKey(c)
	s.agent.Key = s.agentKey.First
}

func (env *environment) loadAgentKey(c *checker) *auth.Secret {
	key := env.AgentKey
	if key == "" && env.AgentKeyFile == "" {
		key = os.Getenv("MONO_AGENT_TUI_API_KEY")
	}
	return c.secret("TTY_AGENT_KEY", key, env.AgentKeyFile, auth.LoadSecret)
}

func (env *environment) checkMessages(c *checker, s *settings) {
	s.api.Schedules = schedule.Config{Handle: env.Handle, FallbackURL: env.FallbackURL, EventsURL: env.EventsURL, CronRoutes: make(map[string]string)}
	c.webURL("TTY_FALLBACK_URL", env.FallbackURL)
	c.webURL("TTY_EVENTS_URL", env.EventsURL)
	c.together("TTY_EVENTS_URL and TTY_EVENTS_SECRET", env.EventsURL, cmp.Or(env.EventsSecret, env.EventsSecretFile))
	secret := c.secret("TTY_EVENTS_SECRET", env.EventsSecret, env.EventsSecretFile, auth.LoadSecret)
	if secret.First() != "" {
		c.note("TTY_EVENTS_SECRET", schedule.CheckEventsSecret(secret.First()))
	}
	s.eventsSecret, s.api.Schedules.EventsSecret = secret, secret.First

	zone, err := schedule.LoadZone(env.Timezone)
	c.note("TTY_TIMEZONE", err)
	s.api.Schedules.Zone = cmp.Or(zone, time.UTC)

	for _, item := range list(env.CronRoutes) {
		job, conversation, _ := strings.Cut(item, "=")
		job, conversation = strings.TrimSpace(job), strings.TrimSpace(conversation)
		_, repeated := s.api.Schedules.CronRoutes[job]
		c.require("TTY_CRON_ROUTES", job != "" && operator.CheckID(conversation) == nil, fmt.Sprintf("has %q, which is not job=conversation", item))
		c.require("TTY_CRON_ROUTES", !repeated, fmt.Sprintf("names the job %q twice", job))
		s.api.Schedules.CronRoutes[job] = conversation
	}
}

// origins returns each as a browser sends it: in lower case, with no last slash and no default port.
func (c *checker) origins(name, value string) (origins []string) {
	for _, item := range list(strings.ToLower(value)) {
		if item == "*" {
			return nil
		}
		u, err := url.Parse(item)
		if err != nil || u.Scheme == "" || u.Host == "" || strings.TrimSuffix(item, "/") != u.Scheme+"://"+u.Host || strings.Contains(item, "*") {
			c.require(name, false, "must list exact origins, such as https://app.example.com")
			continue
		}
		origins = append(origins, u.Scheme+"://"+strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]))
	}
	return origins
}
