package auth

import (
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// trusting returns an authority that knows the key of with.
func trusting(t *testing.T) *Authority {
	var i issuer
	i.publish(named(keyA, "a"))
	return i.trusted(t)
}

func with(changes jwt.MapClaims) string { return sign(jwt.SigningMethodES256, keyA, "a", changes) }

func TestScopesAsIssuersSpellThem(t *testing.T) {
	t.Parallel()
	a := trusting(t)
	for want, spellings := range map[string][]any{
		"chat":  {"chat", "openid watch chat notify", []string{"openid", "chat"}, "agents/chat", []any{7, "api://agents/chat"}, "agents:chat", "chat own"},
		"watch": {"watch", " watch ", []string{"agents/watch"}, "watch other/chat"},
		"own":   {"own", []string{"profile", "agents/own"}, "chat own all"},
	} {
		for _, spelling := range spellings {
			for _, claim := range []string{"scope", "scp"} {
				changes, conversation := jwt.MapClaims{"scope": nil}, "c1"
				if changes[claim] = spelling; want == "own" {
					changes["conversation_id"], conversation = nil, ""
				}
				g, err := a.Check(t.Context(), with(changes))
				if err != nil || g.Scope != want || g.actions != scopes[want] || g.Subject != "alice" || g.Conversation != conversation {
					t.Errorf("%v gives %+v, %v; want the scope %s", changes, g, err, want)
				}
			}
		}
	}
}

func TestARefusalNamesTheClaim(t *testing.T) {
	t.Parallel()
	a, now := trusting(t), time.Now()
	object := map[string]string{"MARKER": "chat"}
	for claim, values := range map[string][]any{
		"iss":             {nil, "MARKER", 7, []string{"issuer"}},
		"aud":             {nil, "MARKER", 7, []any{7, "MARKER"}, object},
		"sub":             {nil, "", " ", 7, "MARKER\x00", object},
		"exp":             {nil, "MARKER", true, now.Unix() - 1, 0, now.UnixMilli(), 1e300},
		"nbf":             {"MARKER", now.Unix() + 3600, now.UnixMilli()},
		"iat":             {"MARKER", object},
		"conversation_id": {nil, "", 7, []string{"c1"}},
		"scope":           {nil, "MARKER", "all", "own", "chatter", "chat/MARKER", 7, object},
	} {
		for _, value := range values {
			_, err := a.Check(t.Context(), with(jwt.MapClaims{claim: value}))
			wantError(t, err, " "+claim+" ")

			// Anyone can send one that is not well signed, and learns nothing.
			if _, err := a.Check(t.Context(), sign(jwt.SigningMethodES256, keyB, "a", jwt.MapClaims{claim: value})); !errors.Is(err, errInvalid) {
				t.Errorf("another's JWT with the %s %v: %v", claim, value, err)
			}
		}
	}
	_, err := a.Check(t.Context(), with(jwt.MapClaims{"scope": "all", "conversation_id": nil}))
	wantError(t, err, "scope")
}

func TestRevocation(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := trusting(t)
		issued := func(ahead time.Duration) string { return with(jwt.MapClaims{"iat": time.Now().Add(ahead).Unix()}) }
		bobs := mint(a, TicketRequest{Subject: "bob"})
		for range 2 { // the second ends what came after the first
			time.Sleep(300 * time.Millisecond)
			old := []string{mint(a, TicketRequest{Subject: "alice"}), mint(a, TicketRequest{Subject: " alice ", Scope: "own"}), issued(0)}
			open := []*Grant{grantOf(a, old[0]), grantOf(a, old[2]), grantOf(a, issued(30*time.Second))}

			_, newFrom := a.Revoke("alice")
			expect(t, a, mint(a, TicketRequest{Subject: "alice"}), "ok") // the clock has not moved
			time.Sleep(time.Until(newFrom))
			for _, credential := range old {
				expect(t, a, credential, "revoked")
			}
			for i, g := range open {
				if a.Live(g, time.Now()) {
					t.Errorf("grant %d outlives the revocation", i)
				}
			}
			expect(t, a, issued(0), "ok")
			expect(t, a, bobs, "ok")
		}
		for subject, want := range map[string]string{"alice": "revoked", "alice\r\n": "revoked", "bob": "ok"} {
			for _, unbelievable := range []any{nil, time.Now().Unix() + 3600, time.Now().UnixMilli()} {
				expect(t, a, with(jwt.MapClaims{"sub": subject, "iat": unbelievable}), want)
			}
		}
		a.Revoke(tokenSubject)
		if !a.Live(grantOf(a, mainToken), time.Now()) {
			t.Error("a revocation has locked out TTY_TOKEN")
		}
	})
}

func TestRevocationOutlastsAClockThatIsSetBack(t *testing.T) {
	t.Parallel()
	a := build(t, Config{Revocations: map[string]int64{"alice": time.Now().Add(time.Hour).UnixMicro()}})
	ticket := mint(a, TicketRequest{Subject: "alice"})
	expect(t, a, ticket, "ok")
	a.Revoke("alice")
	expect(t, a, ticket, "revoked")
}

// No claims, however they are typed, give more than a JWT may have.
func FuzzClaims(f *testing.F) {
	f.Add(`{"iss":"i","aud":["a"],"sub":"s","exp":9e9,"iat":-1e300,"scp":["x/own"]}`)
	f.Add(`{"iss":"i","aud":"a","sub":"s","exp":9e9,"nbf":0,"scope":"all watch","conversation_id":"c"}`)
	f.Fuzz(func(t *testing.T, payload string) {
		var c claims
		_ = json.Unmarshal([]byte(payload), &c)
		g, err := c.platformGrant("i", "a")
		if err != nil {
			return
		}
		if scopes[g.Scope] == 0 || g.Scope == "all" || g.AsOwner() != (g.Conversation == "") || g.Subject == "" ||
			!g.Expires.After(time.Now()) || g.issued < 0 || g.issued > time.Now().UnixMicro() {
			t.Errorf("%s gives %+v", payload, g)
		}
	})
}
