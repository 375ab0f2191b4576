package certs

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ttygate/ttygate/test/pebble"
)

// An acmeRig is Pebble, and the listener on which it checks challenges.
type acmeRig struct {
	cfg    Config
	roots  *x509.CertPool
	ca     *pebble.CA
	source atomic.Pointer[Source] // replaced at a restart, so that the port is never let go
}

func newACMERig(t *testing.T, validity time.Duration, domains ...string) *acmeRig {
	r := &acmeRig{ca: pebble.Start(t, validity), roots: x509.NewCertPool()}
	gateway := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	gateway.Config.ErrorLog = log.New(io.Discard, "", 0)
	gateway.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.source.Load().TLSConfig(), nil }}
	gateway.StartTLS()
	t.Cleanup(gateway.Close)

	r.ca.Open(gateway.Listener.Addr().String())
	r.roots.AddCert(r.ca.Root)
	r.cfg = Config{ACMEDomains: domains, ACMECA: r.ca.Directory, ACMECARoot: r.ca.TrustFile, DataDir: t.TempDir(), Listen: gateway.Listener.Addr()}
	return r
}

func (r *acmeRig) start(t *testing.T) (s *Source, stop func()) {
	s = build(t, r.cfg)
	r.source.Store(s)
	return s, run(t, s)
}

func echo(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	if kind, text, err := conn.Read(r.Context()); err == nil {
		_ = conn.Write(r.Context(), kind, text)
	}
}

// converse holds a wss conversation as a client that trusts only Pebble's root.
func (r *acmeRig) converse(t *testing.T) *x509.Certificate {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: r.roots, ServerName: "localhost", NextProtos: []string{"http/1.1"}}}}
	conn, resp, err := websocket.Dial(t.Context(), "wss://"+r.cfg.Listen.String(), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial owns the body
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	check(conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	if _, text, err := conn.Read(t.Context()); string(text) != "hello" {
		t.Errorf("got %q, %v", text, err)
	}
	return resp.TLS.PeerCertificates[0]
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// The ACME tests run one at a time: certmagic keeps a process's challenges in one table, by name.
func TestACMERetriesThenKeepsItsCertificate(t *testing.T) {
	r := newACMERig(t, 90*day, "LocalHost")
	r.ca.Down.Store(true)
	s, stop := r.start(t)
	eventually(t, "a failed attempt", func() bool { return failures(s) > 0 })
	if _, err := handshake(s, &tls.Config{InsecureSkipVerify: true}); err == nil || s.Ready() == nil {
		t.Errorf("with no certificate, a handshake gives %v and Ready %v", err, s.Ready())
	}

	r.ca.Down.Store(false)
	eventually(t, "a certificate", func() bool { return s.Ready() == nil })
	first := r.converse(t)
	if got := testutil.ToFloat64(s.metrics.CertificateExpiry); got != float64(first.NotAfter.Unix()) {
		t.Errorf("the expiry metric is %.0f", got)
	}
	stop()

	r.ca.Down.Store(true)
	s, _ = r.start(t)
	eventually(t, "the stored certificate", func() bool { return s.Ready() == nil })
	if !r.converse(t).Equal(first) {
		t.Error("a restart changed the certificate")
	}
}

func TestACMERenews(t *testing.T) {
	r := newACMERig(t, 4*renewInterval, "localhost") // due from the start
	r.cfg.ACMEEmail = "ops@example.test"
	s, _ := r.start(t)
	eventually(t, "a certificate", func() bool { return s.Ready() == nil })
	first := r.converse(t)

	check(s.cache.RenewManagedCertificates(t.Context())) // as Run does each minute
	eventually(t, "a renewal", func() bool { return !slices.ContainsFunc(*s.leaves.Load(), first.Equal) })
	second := r.converse(t)
	if second.Equal(first) {
		t.Error("the old certificate is still served")
	}

	// Not through the cache, whose backoff is process-wide and would outlast this test.
	r.ca.Down.Store(true)
	if err := s.acme.renewing.RenewCertSync(t.Context(), "localhost", false); err == nil || failures(s) != 1 {
		t.Errorf("with the CA down, renewal gives error %v and %v failures", err, failures(s))
	}
	if !r.converse(t).Equal(second) || s.Ready() != nil {
		t.Error("a failed renewal took the certificate out of service")
	}
}

func TestACMEServesTheFirstDomainToStrangers(t *testing.T) {
	t.Parallel()
	s := build(t, Config{ACMEDomains: []string{"b.test", "a.test", "c.test"}, ACMECA: "https://127.0.0.1/dir", Listen: &net.TCPAddr{}})
	for _, domain := range s.acme.domains {
		local := must(newLocalCA(Config{DataDir: t.TempDir(), Hosts: []string{domain}}))
		must(s.magic.CacheUnmanagedTLSCertificate(t.Context(), *must(local.load()), nil))
	}
	for name, want := range map[string]string{"a.test": "a.test", "c.test": "c.test", "": "b.test", "other.test": "b.test"} {
		if got := served(t, s, name).DNSNames[0]; got != want {
			t.Errorf("%q gets the certificate of %s, want %s", name, got, want)
		}
	}
}
