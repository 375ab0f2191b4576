package access

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ttygate/ttygate/test/harness"
)

const issuer, audience = "https://platform.test", "agent-42"

// A platform serves a JWKS, and is down until it first publishes.
type platform struct {
	url  string
	jwks atomic.Pointer[[]byte]
}

func startPlatform(t *testing.T) *platform {
	p := new(platform)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if jwks := p.jwks.Load(); jwks != nil {
			_, _ = w.Write(*jwks)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *platform) settings() env {
	return env{"TTY_JWKS_URL": p.url, "TTY_JWT_ISSUER": issuer, "TTY_JWT_AUDIENCE": audience}
}

func (p *platform) publish(keys ...signingKey) {
	var set []object
	for _, key := range keys {
		set = append(set, object{"kty": "OKP", "crv": "Ed25519", "kid": key.id, "x": base64.RawURLEncoding.EncodeToString(key.public)})
	}
	p.jwks.Store(new(must(json.Marshal(object{"keys": set}))))
}

type signingKey struct {
	id      string
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

func newSigningKey(id string) signingKey {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	return signingKey{id, public, private}
}

// sign makes a good JWT for the conversation "a", but for the changes. A nil value removes a claim.
func (k signingKey) sign(changes object) string {
	claims := jwt.MapClaims{"iss": issuer, "aud": audience, "sub": "ann", "conversation_id": "a", "scope": "chat", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims)
	token.Header["kid"] = k.id
	return must(token.SignedString(k.private))
}

func TestPlatformJWT(t *testing.T) {
	t.Parallel()
	p, key := startPlatform(t), newSigningKey("one")
	p.publish(key)
	r := start(t, p.settings())

	socket := r.openAs(key.sign(nil), "")
	if converse(t, socket); socket.Hello.ConversationID != "a" {
		t.Errorf("it opened %s", socket.Hello)
	}
	brief := r.openAs(key.sign(object{"exp": time.Now().Add(shortLife).Unix()}), "")
	if got := r.openAs(key.sign(object{"scope": "watch"}), "").Turn("echo hi").Last(); got.Type != "error" {
		t.Errorf("input under the watch scope got %s", got)
	}
	r.wantRefused("another conversation", key.sign(nil), "conversation_id=b", http.StatusForbidden)
	wantStatus(t, "making a ticket", r.DoAs(key.sign(nil), http.MethodPost, r.URL("/v1/tickets"), nil), http.StatusForbidden)

	for _, claim := range []string{"iss", "aud", "sub", "exp", "conversation_id", "scope"} {
		r.wantRefused("without "+claim, key.sign(object{claim: nil}), "conversation_id=a", http.StatusUnauthorized)
	}
	for what, credential := range map[string]string{
		"another issuer":   key.sign(object{"iss": "https://other.test"}),
		"another audience": key.sign(object{"aud": "agent-43"}),
		"an unknown scope": key.sign(object{"scope": "admin"}),
		"expired":          key.sign(object{"exp": time.Now().Add(-time.Second).Unix()}),
		"not yet valid":    key.sign(object{"nbf": time.Now().Add(30 * time.Minute).Unix()}),
		"another signer":   newSigningKey("one").sign(nil),
	} {
		r.wantRefused(what, credential, "", http.StatusUnauthorized)
	}
	wantExpired(t, "a socket whose JWT expired", brief)
}

func TestPlatformRotatesItsKey(t *testing.T) {
	t.Parallel()
	p, old, fresh := startPlatform(t), newSigningKey("old"), newSigningKey("fresh")
	p.publish(old)
	r := start(t, p.settings())
	moved, left := r.openAs(old.sign(nil), ""), r.openAs(old.sign(nil), "")

	p.publish(old, fresh)
	if got := renew(moved, fresh.sign(nil)); got.Type != "auth" {
		t.Fatalf("the first use of a new key got %s", got)
	}
	converse(t, left)

	next := newSigningKey("next")
	p.publish(fresh, next)
	r.openAs(next.sign(nil), "") // a new key is what brings on a fetch within the minute
	wantExpired(t, "a socket on the withdrawn key", left)
	converse(t, moved)
	r.wantRefused("the withdrawn key", old.sign(nil), "", http.StatusUnauthorized)
}

func TestJWKSDownAtStart(t *testing.T) {
	t.Parallel()
	p, key := startPlatform(t), newSigningKey("one")
	r := start(t, p.settings())
	converse(t, r.openAs(r.ticket(nil), ""))
	if got := harness.Refused(t, r.as(key.sign(nil), "")); got.Text("error") == "" || r.Metric(`ttygate_auth_failures_total{reason="keys_unavailable"}`) != 1 {
		t.Errorf("want a refusal that is counted as keys_unavailable, got %s", got)
	}

	p.publish(key)
	converse(t, r.openAs(key.sign(nil), ""))
}
