package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/gateway"
)

const goodToken = "good-token-0123456789"

// settingsFrom checks an environment that holds only these settings and a token.
func settingsFrom(t *testing.T, given map[string]string) (*settings, error) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "TTY_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("TTY_MAX_MEMORY", "4GiB")
	t.Setenv("HOME", "/home/user")
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("TTY_TOKEN", goodToken)
	for name, value := range given {
		t.Setenv(name, value)
	}
	env, err := readEnvironment()
	if err != nil {
		return nil, err
	}
	return env.check()
}

func TestDefaultsAreSafeAndSurviveEmptyValues(t *testing.T) {
	s, err := settingsFrom(t, map[string]string{"TTY_TLS": " ", "TTY_LISTEN": "", "TTY_MAX_TURNS": "\n", "TLS": "off", "LISTEN": ":1"})
	if err != nil {
		t.Fatal(err)
	}
	got := []any{s.useTLS, s.gateway.Proxy, s.listen, s.adminListen, s.dataDir, s.agent.Registry, s.api.MaxBuffer, s.api.MaxMessage, s.api.Turns.AbandonAfter}
	registry, _ := operator.DefaultRegistry()
	want := []any{true, false, ":8090", "127.0.0.1:8091", "/home/user/.local/state/ttygate", registry, int64(64 << 20), int64(33 << 20), time.Hour}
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

func TestQuotesAndEmptySecretFilesStopEveryCommand(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for _, test := range []struct{ command, name, value, cause string }{
		{"", "TTY_DATA_DIR", `"/data"`, "quotes"},
		{"", "TTY_TOKEN", `'SECRET-0123456789abc'`, "quotes"},
		{"", "TTY_TLS_HOSTS", `"a.test", "b.test"`, "quotes"},
		{"", "TTY_NAME", `"" # none`, "quotes"},
		{"health", "TTY_ADMIN_LISTEN", `"127.0.0.1:1"`, "quotes"},
		{"attach", "TTY_TOKEN", `"SECRET-0123456789abc"`, "quotes"},
		{"", "TTY_NOTIFY_TOKEN_FILE", file(`"SECRET-0123456789abc"`), "quotes"},
		{"", "TTY_OPERATOR_TOKEN_FILE", file("\n"), "no secret"},
		{"", "TTY_AGENT_KEY_FILE", file("\r\n"), "no secret"},
		{"", "TTY_EVENTS_SECRET_FILE", file(""), "no secret"},
		{"mcp", "TTY_NOTIFY_TOKEN_FILE", file("# to come\n"), "no secret"},
		{"drain", "TTY_TOKEN_FILE", file("\n"), "no secret"},
	} {
		t.Run(test.command+" "+test.name, func(t *testing.T) {
			_, _ = settingsFrom(t, map[string]string{"TTY_TOKEN": "", test.name: test.value}) // only for the environment
			err := fmt.Sprint(run(strings.Fields(test.command)))
			if !regexp.MustCompile(test.name+" .*"+test.cause).MatchString(err) || strings.Contains(err, "SECRET-") {
				t.Errorf("got %s", err)
			}
		})
	}
	if _, err := settingsFrom(t, map[string]string{"TTY_DESCRIPTION": `"Ops" knows the word "no"`}); err != nil {
		t.Error(err)
	}
}

func TestDefaultsFitAnyBoxAndSettingsWin(t *testing.T) {
	fit := func(b box) limits {
		return b.fit(setting{"TTY_MAX_SOCKETS", 10_000}, setting{"TTY_MAX_TURNS", 256}, setting{"TTY_MAX_BUFFER", 64 << 20})
	}
	_, _ = settingsFrom(t, nil) // only for the environment
	if chart, large := fit(box{384 << 20, 65536}), fit(box{1 << 30, 16384}); chart.sockets != 10_000 || large.sockets+large.turns+large.buffer>>20 != 10_000+256+64 {
		t.Errorf("the chart has %+v, and a large box %+v", chart, large)
	}
	for memory := int64(48 << 20); memory < 4<<30; memory += memory / 3 {
		for files := int64(256); files < 1<<20; files += files / 3 {
			l := fit(box{memory, files})
			if programBytes+l.shared+l.queued+l.buffer*3/2 > memory || programFiles+l.connections+2*l.turns+l.downloads+l.spoolFiles > files ||
				l.sockets < 16 || l.turns < 4 || l.overfull != nil {
				t.Fatalf("%+v", l)
			}
		}
	}
	t.Setenv("TTY_MAX_SOCKETS", "10000")
	if l := fit(box{64 << 20, 1024}); l.sockets != 10_000 || l.connections < l.sockets || l.shared < l.sockets*gateway.SocketBytes || len(l.overfull) != 1 {
		t.Errorf("with a setting: %+v", l)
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
