package auth

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func TestTicketExpiry(t *testing.T) {
	t.Parallel()
	for ttl, want := range map[string]time.Duration{ // from a quarter past the second
		"":    15*time.Minute + 750*time.Millisecond,
		"1s":  1750 * time.Millisecond,
		"24H": 24*time.Hour - 250*time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(250 * time.Millisecond)
			a := build(t, Config{})
			ticket := must(a.Mint(grantOf(a, mainToken), TicketRequest{Conversation: "é/<1>", Subject: "alice", TTL: ttl}))
			g := grantOf(a, ticket.Token)
			if time.Until(ticket.Expires) != want || !g.Expires.Equal(ticket.Expires) || g.Subject != "alice" || g.Conversation != "é/<1>" {
				t.Errorf("ttl %q gives %+v and %+v", ttl, ticket, g)
			}
			if !a.Live(g, g.Expires.Add(-1)) || a.Live(g, g.Expires) {
				t.Error("the grant should end exactly at its expiry")
			}
			time.Sleep(want)
			expect(t, a, ticket.Token, "expired")
		})
	}
}

func TestBadTicketRequests(t *testing.T) {
	t.Parallel()
	a := build(t, Config{})
	for want, requests := range map[string][]TicketRequest{
		"ttl":     {{TTL: "900"}, {TTL: "0s"}, {TTL: "-1m"}, {TTL: "24h1s"}, {TTL: "soon"}},
		"scope":   {{Scope: "admin"}, {Scope: "chat watch"}},
		"subject": {{Subject: "a\nb"}, {Subject: "\xff"}, {Subject: strings.Repeat("a", 257)}},
	} {
		for _, req := range requests {
			req.Conversation = "c1"
			_, err := a.Mint(grantOf(a, mainToken), req)
			wantError(t, err, want)
		}
	}
	for req, want := range map[TicketRequest]string{
		{}: "conversation_id", {Scope: "all", Conversation: "c1"}: "conversation_id",
		{Scope: "own", Subject: "ann", Conversation: "c1"}: "conversation_id", {Scope: "own", Subject: " "}: "subject",
	} {
		_, err := a.Mint(grantOf(a, mainToken), req)
		wantError(t, err, want)
	}
}

func TestTicketNeedsItsTokenAndItsDataFolder(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new")
	ticket := mint(build(t, Config{DataDir: dir}), TicketRequest{})
	expect(t, build(t, Config{DataDir: dir}), ticket, "ok")
	expect(t, build(t, Config{}), ticket, "invalid")
	expect(t, build(t, Config{DataDir: dir, Token: fixed(nextToken), NotifyToken: fixed(mainToken)}), ticket, "invalid")

	file := filepath.Join(dir, "ticket.key")
	if mode := must(os.Stat(file)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the secret has mode %o", mode)
	}
	write(t, file, "")
	ticket = mint(build(t, Config{DataDir: dir}), TicketRequest{})
	expect(t, build(t, Config{DataDir: dir}), ticket, "ok")
	expect(t, build(t, Config{DataDir: filepath.Dir(write(t, filepath.Join(t.TempDir(), "ticket.key"), ""))}), ticket, "invalid")
}

// An upgrade must not end the tickets in use, so the secret's file and the key's derivation are fixed.
func TestTicketOfAnEarlierReleaseHolds(t *testing.T) {
	t.Parallel()
	const ticket = "eyJhbGciOiJIUzI1NiIsImtpZCI6IjFlYmUxMmU0MmVjNWEzNTUiLCJ0eXAiOiJKV1QifQ." +
		"eyJzdWIiOiJhIiwiZXhwIjo5OTk5OTk5OTk5OSwiY29udmVyc2F0aW9uX2lkIjoiYzEiLCJzY29wZSI6ImNoYXQifQ." +
		"vLFFMIlPSXwWAr27v1C6ufAZqgoP9Od3O7SkMQYU1Po"
	file := write(t, filepath.Join(t.TempDir(), "ticket.key"), "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	expect(t, build(t, Config{DataDir: filepath.Dir(file)}), ticket, "ok")
}

func TestAlteredTicketsAreRefused(t *testing.T) {
	t.Parallel()
	a := build(t, Config{NotifyToken: fixed(notifyToken)})
	ticket := mint(a, TicketRequest{Scope: "watch"})
	watch, chat := strings.Split(ticket, "."), strings.Split(mint(a, TicketRequest{}), ".")
	expect(t, a, watch[0]+"."+chat[1]+"."+watch[2], "invalid")

	parsed, _, err := jwt.NewParser().ParseUnverified(ticket, jwt.MapClaims{})
	if err != nil {
		t.Fatal(err)
	}
	// The empty kid and key are those of a token that may make no tickets.
	for _, kid := range []string{parsed.Header["kid"].(string), ""} {
		expect(t, a, sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, kid, nil), "invalid")
		for _, key := range []string{"", mainToken, notifyToken} {
			expect(t, a, sign(jwt.SigningMethodHS256, []byte(key), kid, nil), "invalid")
		}
	}
}

func TestRenews(t *testing.T) {
	t.Parallel()
	a := build(t, Config{})
	ticket := func(req TicketRequest) *Grant { return grantOf(a, mint(a, req)) }
	old := ticket(TicketRequest{})
	if err := ticket(TicketRequest{TTL: "1h"}).Renews(old, "c1"); err != nil {
		t.Errorf("tickets without a subject cannot renew each other: %v", err)
	}
	wantError(t, ticket(TicketRequest{Subject: "bob"}).Renews(old, "c1"), "subject")
	wantError(t, ticket(TicketRequest{Conversation: "c2"}).Renews(old, "c1"), "conversation")
	wantError(t, ticket(TicketRequest{Scope: "watch"}).Renews(old, "c1"), "scope")
	wantError(t, old.Renews(ticket(TicketRequest{Scope: "watch"}), "c1"), "scope")
	wantError(t, ticket(TicketRequest{Subject: "token"}).Renews(grantOf(a, mainToken), "c1"), "scope")
}
