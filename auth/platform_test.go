package auth

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

var (
	keyA = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	keyB = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
)

// sign makes a good platform JWT, but for the changes. A nil removes its claim.
func sign(method jwt.SigningMethod, key any, kid string, changes jwt.MapClaims) string {
	c := jwt.MapClaims{
		"iss": "issuer", "aud": "agent-1", "sub": "alice", "conversation_id": "c1", "scope": "chat",
		"exp": time.Now().Add(24 * time.Hour).Unix(),
	}
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, v any) bool { return v == nil })
	token := jwt.NewWithClaims(method, c)
	if kid != "" {
		token.Header["kid"] = kid
	}
	return must(token.SignedString(key))
}

func signed(key *ecdsa.PrivateKey, kid string) string {
	return sign(jwt.SigningMethodES256, key, kid, nil)
}

func jwk(key any, meta jwkset.JWKMetadataOptions) string {
	_, symmetric := key.([]byte)
	options := jwkset.JWKOptions{Metadata: meta, Marshal: jwkset.JWKMarshalOptions{Private: symmetric}}
	return string(must(json.Marshal(must(jwkset.NewJWKFromKey(key, options)).Marshal())))
}

func named(key any, kid string) string { return jwk(key, jwkset.JWKMetadataOptions{KID: kid}) }

// An issuer serves a JWKS, over a socket or, under a fake clock, as a transport.
type issuer struct {
	answer  atomic.Pointer[http.HandlerFunc]
	fetches atomic.Int64
}

func (i *issuer) set(answer http.HandlerFunc) { i.answer.Store(&answer) }

func (i *issuer) publish(keys ...string) { i.set(saying(`{"keys":[` + strings.Join(keys, ",") + `]}`)) }

func saying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(body)) }
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.fetches.Add(1)
	(*i.answer.Load())(w, r)
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	i.ServeHTTP(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func (i *issuer) trusted(t *testing.T) *Authority {
	a := build(t, Config{JWKSURL: "https://127.0.0.1/keys?key=MARKER", Issuer: "issuer", Audience: "agent-1"})
	a.platform.client.Transport = i
	return run(t, a)
}

func TestPlatformJWTs(t *testing.T) {
	t.Parallel()
	rsaKey, weakKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 1024))
	edKey, shared := ed25519.NewKeyFromSeed(make([]byte, 32)), []byte("a secret that the JWKS gives away")
	var i issuer
	i.publish(`{"kty":"unheard-of"}`, `7`, named(keyA, "ec"), named(rsaKey, "rsa"), named(edKey, "ed"), named(weakKey, "weak"), named(shared, "oct"),
		jwk(keyB, jwkset.JWKMetadataOptions{KID: "enc", USE: jwkset.UseEnc}),
		jwk(rsaKey, jwkset.JWKMetadataOptions{KID: "pinned", ALG: jwkset.AlgRS256}))
	server := httptest.NewServer(&i)
	t.Cleanup(server.Close)
	a := run(t, build(t, Config{JWKSURL: server.URL, Issuer: "issuer", Audience: "agent-1"}))

	with := func(claim string, value any) string {
		return sign(jwt.SigningMethodES256, keyA, "ec", jwt.MapClaims{claim: value})
	}
	critical := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
		"iss": "issuer", "aud": "agent-1", "sub": "alice", "conversation_id": "c1", "scope": "chat", "exp": time.Now().Add(time.Hour).Unix(),
	})
	critical.Header["kid"], critical.Header["crit"] = "ec", []string{"b64"}
	var wg sync.WaitGroup // the unknown keys all wait for one fetch
	for want, credentials := range map[string][]string{
		"ok": {
			signed(keyA, "ec"), sign(jwt.SigningMethodRS256, rsaKey, "pinned", nil), sign(jwt.SigningMethodPS384, rsaKey, "rsa", nil),
			sign(jwt.SigningMethodEdDSA, edKey, "ed", nil), with("aud", []string{"other", "agent-1"}), with("nbf", time.Now().Unix()+30),
		},
		"expired": {with("exp", time.Now().Unix()), with("exp", 0), with("exp", time.Time{}.Unix())},
		"invalid": {
			signed(keyB, "ec"), signed(keyB, "enc"), signed(keyA, "rsa"), signed(keyA, "MARKER"), signed(keyA, ""), must(critical.SignedString(keyA)),
			sign(jwt.SigningMethodES256, keyB, "ec", jwt.MapClaims{"exp": 1}),
			sign(jwt.SigningMethodPS256, rsaKey, "pinned", nil), sign(jwt.SigningMethodRS256, weakKey, "weak", nil),
			sign(jwt.SigningMethodHS256, shared, "oct", nil), sign(jwt.SigningMethodHS512, shared, "oct", nil),
			sign(jwt.SigningMethodHS256, []byte(edKey.Public().(ed25519.PublicKey)), "ed", nil),
			sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "ec", nil),
		},
	} {
		for _, credential := range credentials {
			wg.Go(func() { expect(t, a, credential, want) })
		}
	}
	wg.Wait()
	expect(t, build(t, Config{}), signed(keyA, "ec"), "invalid")
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		i.publish(named(keyA, "a"))
		a := i.trusted(t)
		old := grantOf(a, signed(keyA, "a"))
		expect(t, a, signed(keyA, ""), "ok") // a lone key needs no name

		i.publish(named(keyA, "a"), named(keyB, "b"))
		next := grantOf(a, signed(keyB, "b"))
		if !a.Live(old, time.Now()) {
			t.Error("adding a key ended the grants of another")
		}

		i.publish(named(keyB, "b"))
		time.Sleep(fetchInterval + time.Second)
		if a.Live(old, time.Now()) || !a.Live(next, time.Now()) {
			t.Error("the withdrawn key's grants, and only those, should have ended")
		}
		expect(t, a, signed(keyA, "a"), "invalid")

		i.publish(named(keyA, "b")) // a new key under the old name
		expect(t, a, signed(keyA, "b"), "invalid")
		time.Sleep(fetchGap + time.Second)
		expect(t, a, signed(keyA, "b"), "ok")
		expect(t, a, signed(keyB, "b"), "invalid")

		i.publish()
		time.Sleep(fetchInterval + time.Second)
		expect(t, a, signed(keyA, "b"), "invalid")
	})
}

func TestKeyListedTwiceIsStillWithdrawn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		i.publish(named(keyA, "a"), named(keyA, "a"))
		a := i.trusted(t)
		grant := grantOf(a, signed(keyA, "a"))
		time.Sleep(fetchInterval + time.Second)
		i.publish(named(keyB, "b"))
		time.Sleep(fetchInterval)
		if a.Live(grant, time.Now()) {
			t.Error("the grant has outlived its key")
		}
	})
}

func TestKeyPublishedDuringAFetch(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		i.set(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			saying(`{"keys":[]}`)(w, r)
		})
		a := i.trusted(t)
		synctest.Wait()
		i.publish(named(keyA, "a"))
		expect(t, a, signed(keyA, "a"), "ok")
	})
}

func TestUnknownKeysHinderNobody(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		i.publish(named(keyA, "a"))
		a := i.trusted(t)
		expect(t, a, signed(keyA, "a"), "ok")

		var wg sync.WaitGroup
		for n := range 200 {
			wg.Go(func() {
				time.Sleep(time.Duration(n) * 50 * time.Millisecond)
				expect(t, a, signed(keyB, strconv.Itoa(n)), "invalid")
			})
		}
		time.Sleep(5 * time.Second)
		start := time.Now()
		expect(t, a, signed(keyA, "a"), "ok")
		expect(t, a, mainToken, "ok")
		if waited := time.Since(start); waited != 0 {
			t.Errorf("known credentials waited %v", waited)
		}
		i.publish(named(keyA, "a"), named(keyB, "b"))
		expect(t, a, signed(keyB, "b"), "ok")
		wg.Wait()
		if n := i.fetches.Load(); n > 7 {
			t.Errorf("%d fetches in ten seconds", n)
		}
	})
}

func TestJWKSOutage(t *testing.T) {
	t.Parallel()
	for name, broken := range map[string]http.HandlerFunc{
		"404":       http.NotFound,
		"redirect":  http.RedirectHandler("http://127.0.0.1/keys", http.StatusFound).ServeHTTP,
		"not JSON":  saying("<html>"),
		"no keys":   saying(`{"error":"busy"}`),
		"too large": saying(`{"keys":[` + strings.Repeat(" ", maxJWKSBytes) + `]}`),
		"silent":    func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				var i issuer
				i.set(broken)
				a := i.trusted(t)
				start := time.Now()
				expect(t, a, signed(keyA, "a"), "keys_unavailable")
				expect(t, a, mainToken, "ok")
				if waited := time.Since(start); waited > fetchTimeout {
					t.Errorf("the refusal took %v", waited)
				}

				i.publish(named(keyA, "a"))
				time.Sleep(fetchTimeout)
				g := grantOf(a, signed(keyA, "a"))

				i.set(broken)
				time.Sleep(2 * fetchInterval)
				expect(t, a, signed(keyA, "a"), "ok")
				expect(t, a, signed(keyB, "b"), "keys_unavailable")
				i.set(http.NotFound) // cheap to repeat for an hour
				time.Sleep(maxKeyAge)
				expect(t, a, signed(keyA, "a"), "keys_unavailable")
				if !a.Live(g, time.Now()) {
					t.Error("the outage ended an open socket's grant")
				}
			})
		})
	}
}

func TestCallerThatLeavesStopsWaitingForKeys(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		a := build(t, Config{JWKSURL: "https://127.0.0.1/keys", Issuer: "issuer", Audience: "agent-1"})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := a.Check(ctx, signed(keyA, "a")); err == nil || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

// No JWKS makes a verifier panic, or accept a JWT whose signature is wrong.
func FuzzJWKS(f *testing.F) {
	f.Add(`{"keys":[` + named(keyA, "a") + `,{"kty":"OKP","crv":"Ed25519","x":"AA"},{"kty":"RSA","n":"AQAB","e":"AQAB"},{"kty":"EC","crv":"P-256","x":"AA","y":"AA"}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		keys, _ := parseJWKS(strings.NewReader(body))
		for _, key := range keys {
			for _, method := range []jwt.SigningMethod{jwt.SigningMethodES256, jwt.SigningMethodRS256, jwt.SigningMethodEdDSA, jwt.SigningMethodHS256} {
				if method.Verify("text", []byte(strings.Repeat("signatur", 8)), key.public) == nil {
					t.Errorf("%s accepts a made-up signature with a key from %q", method.Alg(), body)
				}
			}
		}
	})
}
