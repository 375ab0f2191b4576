package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	mainToken     = "MARKER-main-0123456789"
	nextToken     = "MARKER-next-0123456789"
	notifyToken   = "MARKER-notify-0123456789"
	operatorToken = "MARKER-operator-0123456789"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func fixed(value string) *Secret { return must(LoadTokens(value, "")) }

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "secret"), text)
}

// build makes an Authority whose log must never show a credential.
func build(tb testing.TB, cfg Config) *Authority {
	tb.Helper()
	var log bytes.Buffer
	cfg.Log = zerolog.New(zerolog.SyncWriter(&log))
	cfg.Token = cmp.Or(cfg.Token, fixed(mainToken))
	cfg.DataDir = cmp.Or(cfg.DataDir, tb.TempDir())
	tb.Cleanup(func() {
		if strings.Contains(log.String(), "MARKER") {
			tb.Errorf("the log shows a credential:\n%s", &log)
		}
	})
	return must(New(cfg))
}

func run(tb testing.TB, a *Authority) *Authority {
	var wg sync.WaitGroup
	wg.Go(func() { a.Run(tb.Context()) })
	tb.Cleanup(wg.Wait)
	return a
}

// outcome is "ok", or the failure's reason.
func outcome(t *testing.T, a *Authority, credential string) string {
	t.Helper()
	grant, err := a.Check(context.Background(), credential)
	if err == nil {
		return "ok"
	}
	failure, ok := errors.AsType[*Failure](err)
	if !ok || grant != nil || strings.Contains(failure.Message, "MARKER") {
		t.Errorf("Check gave %v, %#v; want only a Failure that shows no credential", grant, err)
		return err.Error()
	}
	return failure.Reason
}

func expect(t *testing.T, a *Authority, credential, want string) {
	t.Helper()
	if got := outcome(t, a, credential); got != want {
		t.Errorf("Check(%.40q) is %s, want %s", credential, got, want)
	}
}

func grantOf(a *Authority, credential string) *Grant {
	return must(a.Check(context.Background(), credential))
}

func mint(a *Authority, req TicketRequest) string {
	if req.NeedsConversation() {
		req.Conversation = cmp.Or(req.Conversation, "c1")
	}
	return must(a.Mint(grantOf(a, mainToken), req)).Token
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "MARKER") {
		t.Errorf("got error %v, want one that says %q and shows no secret", err, want)
	}
}

func TestWhatEachCredentialMayDo(t *testing.T) {
	t.Parallel()
	a := build(t, Config{NotifyToken: fixed(notifyToken), OperatorToken: fixed(operatorToken)})
	for _, tc := range []struct {
		name, credential string
		may              []Action
		anywhere         bool
	}{
		{"token", mainToken, []Action{Watch, Chat, Manage, Notify, Mint, Administer}, true},
		{"notify token", notifyToken, []Action{Notify}, true},
		{"operator token", operatorToken, []Action{Operate}, true},
		{"chat ticket", mint(a, TicketRequest{}), []Action{Watch, Chat}, false},
		{"watch ticket", mint(a, TicketRequest{Scope: " Watch "}), []Action{Watch}, false},
		{"own ticket", mint(a, TicketRequest{Scope: "own", Subject: "ann"}), []Action{Watch, Chat, Manage}, false},
		{"all ticket", mint(a, TicketRequest{Scope: "ALL"}), []Action{Watch, Chat, Manage}, true},
	} {
		g := grantOf(a, tc.credential)
		for _, action := range []Action{0, Watch, Chat, Manage, Notify, Mint, Administer, Operate} {
			if g.Can(action) != slices.Contains(tc.may, action) {
				t.Errorf("%s: Can(%06b) = %v", tc.name, action, g.Can(action))
			}
		}
		covers := func(id, owner string) bool { return g.Covers(id, func() string { return owner }) }
		if !covers("c1", "ann") || covers("C1", "Ann") != tc.anywhere || covers("", "") != tc.anywhere {
			t.Errorf("%s: covers the wrong conversations", tc.name)
		}
		if _, err := a.Mint(g, TicketRequest{Conversation: "c1"}); (err == nil) != slices.Contains(tc.may, Mint) {
			t.Errorf("%s: Mint gave error %v", tc.name, err)
		}
	}
}

func TestAnythingElseIsRefused(t *testing.T) {
	t.Parallel()
	a := build(t, Config{NotifyToken: fixed("")})
	expect(t, a, "", "missing")
	expect(t, a, " ", "missing")
	expect(t, a, mainToken+"\r\n", "ok")
	for _, credential := range []string{
		"%", "..", "MARKER.MARKER.MARKER", mainToken[1:], mainToken + "0", strings.ToLower(mainToken),
		notifyToken, strings.Repeat("a", 1<<20),
	} {
		expect(t, a, credential, "invalid")
	}
}

func TestBadConfiguration(t *testing.T) {
	t.Parallel()
	token := fixed(mainToken)
	for want, cfg := range map[string]Config{
		"TTY_TOKEN is required":                   {Token: fixed("")},
		"TTY_TOKEN and TTY_NOTIFY_TOKEN":          {Token: token, NotifyToken: token},
		"TTY_NOTIFY_TOKEN and TTY_OPERATOR_TOKEN": {Token: token, NotifyToken: fixed(nextToken), OperatorToken: fixed(nextToken)},
		"or none":              {Token: token, JWKSURL: "https://127.0.0.1/keys", Issuer: "i"},
		"TTY_JWKS_URL must be": {Token: token, JWKSURL: "MARKER/keys", Issuer: "i", Audience: "a"},
		"TTY_DATA_DIR":         {Token: token, DataDir: tempFile(t, "not a folder")},
	} {
		cfg.DataDir = cmp.Or(cfg.DataDir, t.TempDir())
		_, err := New(cfg)
		wantError(t, err, want)
	}
}

func TestRotation(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		file := tempFile(t, mainToken)
		a := run(t, build(t, Config{Token: must(LoadTokens("", file))}))
		ticket := mint(a, TicketRequest{})
		old, oldTicket := grantOf(a, mainToken), grantOf(a, ticket)

		write(t, file, nextToken+"\n"+mainToken)
		time.Sleep(2 * time.Second)
		next := grantOf(a, nextToken)
		if !a.Live(old, time.Now()) || !a.Live(oldTicket, time.Now()) {
			t.Error("adding a token ended the grants of another")
		}
		if err := next.Renews(old, "c1"); err != nil {
			t.Errorf("a socket cannot move to the new token: %v", err)
		}

		write(t, file, nextToken)
		time.Sleep(2 * time.Second)
		expect(t, a, mainToken, "invalid")
		expect(t, a, ticket, "invalid")
		if a.Live(old, time.Now()) || a.Live(oldTicket, time.Now()) || !a.Live(next, time.Now()) {
			t.Error("the removed token's grants, and only those, should have ended")
		}
		_, err := a.Mint(old, TicketRequest{Conversation: "c1"})
		wantError(t, err, "cannot make tickets")
	})
}

// Whatever is done to two files, a token is accepted while exactly one holds it,
// and a grant lives for exactly as long as its token keeps that role.
func TestTokensFollowTheirFiles(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		files := []string{tempFile(t, mainToken), tempFile(t, notifyToken)}
		holds := [][]string{{mainToken}, {notifyToken}}
		a := run(t, build(t, Config{Token: must(LoadTokens("", files[0])), NotifyToken: must(LoadTokens("", files[1]))}))
		pool := []string{mainToken, nextToken, notifyToken, operatorToken}
		earlier := map[string]*Grant{}
		for step := range 200 {
			f := random.IntN(2)
			holds[f] = slices.DeleteFunc(slices.Clone(pool), func(string) bool { return random.IntN(2) == 0 })
			write(t, files[f], strings.Join(holds[f], "\n"))
			time.Sleep(doubtTime + 2*time.Second)
			for _, token := range pool {
				inMain, inNotify := slices.Contains(holds[0], token), slices.Contains(holds[1], token)
				g, err := a.Check(t.Context(), token)
				if (err == nil) != (inMain != inNotify) || (err == nil && g.Can(Chat) != inMain) {
					t.Fatalf("step %d: files hold %q, and %s gives %v, %v", step, holds, token, g, err)
				}
				if old := earlier[token]; old != nil && a.Live(old, time.Now()) != (err == nil && old.Can(Chat) == inMain) {
					t.Fatalf("step %d: files hold %q, and the earlier grant of %s has the wrong fate", step, holds, token)
				}
				earlier[token] = g
			}
		}
	})
}

// Nothing but the ticket itself passes, and no refusal quotes what was sent.
func FuzzCheck(f *testing.F) {
	a := build(f, Config{})
	ticket := mint(a, TicketRequest{TTL: "24h"})
	for _, seed := range []string{ticket, ticket + "=", ticket + "\n", ticket[:len(ticket)-1], "e30.e30.", "bnVsbA.bnVsbA.", "%4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, credential string) {
		same := strings.Join(strings.Fields(credential), "") == ticket // base64 skips line breaks
		if got := outcome(t, a, credential); got == "ok" && !same {
			t.Errorf("Check(%q) is %s", credential, got)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	a := build(b, Config{NotifyToken: fixed(notifyToken)})
	for name, credential := range map[string]string{"token": mainToken, "ticket": mint(a, TicketRequest{})} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				grantOf(a, credential)
			}
		})
	}
}

func BenchmarkLive(b *testing.B) {
	a := build(b, Config{})
	g, now := grantOf(a, mint(a, TicketRequest{})), time.Now()
	for b.Loop() {
		a.Live(g, now)
	}
}
