package main

import (
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
)

const goodToken = "good-token-0123456789"

// settingsFrom checks an environment that holds only these settings and a token.
func settingsFrom(t *testing.T, given map[string]string) (*settings, error) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "TTY_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", "/home/user")
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("TTY_TOKEN", goodToken)
	for name, value := range given {
		t.Setenv(name, value)
	}
	env, err := readEnvironment()
	if err != nil {
		t.Fatal(err)
	}
	return env.check()
}

func TestDefaultsAreSafeAndSurviveEmptyValues(t *testing.T) {
	s, err := settingsFrom(t, map[string]string{"TTY_TLS": " ", "TTY_LISTEN": "", "TTY_MAX_TURNS": "\n", "TLS": "off", "LISTEN": ":1"})
	if err != nil {
		t.Fatal(err)
	}
	got := []any{s.useTLS, s.gateway.Proxy, s.listen, s.adminListen, s.dataDir, s.agent.Registry, s.api.Turns.MaxTurns, s.api.MaxMessage, s.api.Turns.AbandonAfter}
	registry, _ := operator.DefaultRegistry()
	want := []any{true, false, ":8090", "127.0.0.1:8091", "/home/user/.local/state/ttygate", registry, 256, int64(33 << 20), time.Hour}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	s, err := settingsFrom(t, map[string]string{
		"TTY_TOKEN": " " + goodToken + "\r\n", "TTY_TLS": "OFF", "TTY_MAX_BUFFER": "128 Mi", "TTY_MAX_SOCKETS": "010",
		"TTY_ABANDON_AFTER": "0", "TTY_ORIGINS": " https://App.example.com:443/ ,\nhttp://localhost:3000,",
		"TTY_CRON_ROUTES": "standup = team a , x=y=z", "MONO_AGENT_TUI_API_KEY": " key\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	got := []any{s.auth.Token.First(), s.useTLS, s.api.MaxBuffer, s.api.MaxSockets, s.api.Turns.AbandonAfter, s.gateway.Origins, s.api.Schedules.CronRoutes, s.agent.Key()}
	want := []any{
		goodToken, false, int64(128 << 20), 10, time.Duration(0), []string{"https://app.example.com", "http://localhost:3000"},
		map[string]string{"standup": "team a", "x": "y=z"}, "key",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestBadSettingsAreAllNamedAndNoSecretIsShown(t *testing.T) {
	bad := map[string]string{
		"TTY_TOKEN": "", "TTY_NOTIFY_TOKEN": "SECRET", "TTY_OPERATOR_TOKEN_FILE": "/no/such/file", "TTY_LISTEN": "8090",
		"TTY_PATH": "/v1/tickets", "TTY_TLS": "maybe", "TTY_TLS_KEY": "-----BEGIN SECRET", "TTY_ACME_DOMAINS": "a.test",
		"TTY_AGENT_URL": "http://user:SECRET@127.0.0.1/gui", "TTY_JWKS_URL": "keys?SECRET", "TTY_FALLBACK_URL": "SECRET",
		"TTY_ORIGINS": "example.com", "TTY_TIMEZONE": "Mars/Olympus", "TTY_CRON_ROUTES": "job", "TTY_DRAIN_TIMEOUT": "25",
		"TTY_MAX_MESSAGE": "1TB", "TTY_MAX_TURNS": "0", "TTY_LOG_LEVEL": "loud",
	}
	_, err := settingsFrom(t, bad)
	if err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Fatalf("error: %v", err)
	}
	for name := range bad {
		if !regexp.MustCompile(`(?m)^  ` + name + `\b`).MatchString(err.Error()) {
			t.Errorf("%s is not named in: %v", name, err)
		}
	}
}

func TestARemoteAgentNeedsLeave(t *testing.T) {
	for allowed, wantRefusal := range map[string]bool{"": true, "true": false} {
		_, err := settingsFrom(t, map[string]string{"TTY_AGENT_URL": "http://agent.test/gui", "TTY_AGENT_ALLOW_REMOTE": allowed})
		if (err != nil) != wantRefusal {
			t.Errorf("TTY_AGENT_ALLOW_REMOTE=%s: %v", allowed, err)
		}
	}
}

func TestSlipsAreNoticedAndServiceLinksAreNot(t *testing.T) {
	for _, name := range []string{"TTY_TLS_CRT", "TTY_PORT", "TTY_SERVICE_HOST", "TTY_GATE_PORT_8090_TCP_ADDR"} {
		t.Setenv(name, "x")
	}
	if got := unknownSettings(); !slices.Equal(got, []string{"TTY_TLS_CRT"}) {
		t.Errorf("unknown: %v", got)
	}
}

func TestHelpAndDocsListEverySettingWithItsDefault(t *testing.T) {
	var text strings.Builder
	docs, err := os.ReadFile("../../docs/settings.md")
	if err = errors.Join(err, help(&text)); err != nil {
		t.Fatal(err)
	}
	for field := range reflect.TypeFor[environment]().Fields() {
		name, fallback := field.Tag.Get("envconfig"), regexp.QuoteMeta(field.Tag.Get("default"))
		listed := regexp.MustCompile(name + `\b.*` + fallback)
		if !listed.MatchString(text.String()) || !listed.Match(docs) || strings.HasSuffix(name, "_PORT") {
			t.Errorf("%s, with its default, is not in both help and docs/settings.md", name)
		}
	}
}

func FuzzSettingValues(f *testing.F) {
	f.Add("33MiB")
	f.Add("https://a.test:443/, http://[::1]:80")
	f.Fuzz(func(t *testing.T, value string) {
		var sizes, origins checker
		if n := sizes.size("", value, 1, 1<<40); len(sizes.problems) == 0 && (n < 1 || n > 1<<40) {
			t.Errorf("%q is %d bytes", value, n)
		}
		for _, origin := range origins.origins("", value) {
			if _, host, _ := strings.Cut(origin, "://"); strings.ContainsAny(host, "/*?#@") {
				t.Errorf("%q gives the origin %q", value, origin)
			}
		}
	})
}
