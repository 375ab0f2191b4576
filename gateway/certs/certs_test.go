package certs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/ttygate/ttygate/metrics"
	"github.com/ttygate/ttygate/test/pebble"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		// certmagic has no way to stop these.
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.(*RingBufferRateLimiter).loop"),
		goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.keepLockfileFresh"),
		pebble.IgnoreLeak(),
	)
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func write(path string, text []byte) string {
	check(os.WriteFile(path, text, 0o600))
	return path
}

func build(tb testing.TB, cfg Config) *Source {
	cfg.DataDir = cmp.Or(cfg.DataDir, tb.TempDir())
	cfg.Metrics = metrics.New("test")
	return must(New(cfg))
}

func run(t *testing.T, s *Source) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { s.Run(ctx) })
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

func failures(s *Source) float64 { return testutil.ToFloat64(s.metrics.CertificateFailures) }

func pool(file string) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(file)))
	return roots
}

// handshake runs over a pipe, which unlike a socket works under a fake clock.
func handshake(s *Source, client *tls.Config) (tls.ConnectionState, error) {
	near, far := net.Pipe()
	var wg sync.WaitGroup
	defer wg.Wait()
	defer near.Close()
	wg.Go(func() {
		defer far.Close()
		_ = tls.Server(far, s.TLSConfig()).Handshake() // the client reports a failure
	})
	conn := tls.Client(near, client)
	err := conn.Handshake()
	return conn.ConnectionState(), err
}

// served returns what a client gets for a name, having checked that the metric agrees.
func served(t *testing.T, s *Source, name string) *x509.Certificate {
	t.Helper()
	leaf := must(handshake(s, &tls.Config{ServerName: name, InsecureSkipVerify: true})).PeerCertificates[0]
	if got := testutil.ToFloat64(s.metrics.CertificateExpiry); got != float64(leaf.NotAfter.Unix()) && s.acme == nil {
		t.Errorf("the expiry metric is %.0f, and the certificate's %d", got, leaf.NotAfter.Unix())
	}
	return leaf
}

func verify(t *testing.T, leaf *x509.Certificate, dataDir, name string) {
	t.Helper()
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: pool(CAFile(dataDir)), DNSName: name}); err != nil {
		t.Error(err)
	}
}

func TestProtocols(t *testing.T) {
	t.Parallel()
	s := build(t, Config{})
	state := must(handshake(s, &tls.Config{NextProtos: []string{"h2", "http/1.1"}, InsecureSkipVerify: true}))
	if state.NegotiatedProtocol != "http/1.1" || state.Version != tls.VersionTLS13 || len(state.PeerCertificates) != 1 {
		t.Errorf("got %q on %s with %d certificates", state.NegotiatedProtocol, tls.VersionName(state.Version), len(state.PeerCertificates))
	}
	for version, allowed := range map[uint16]bool{tls.VersionTLS11: false, tls.VersionTLS12: true} {
		if _, err := handshake(s, &tls.Config{MinVersion: version, MaxVersion: version, InsecureSkipVerify: true}); (err == nil) != allowed {
			t.Errorf("%s gives error %v", tls.VersionName(version), err)
		}
	}
	if _, err := handshake(s, &tls.Config{ServerName: "localhost", NextProtos: []string{"acme-tls/1"}, InsecureSkipVerify: true}); err == nil {
		t.Error("a challenge was answered without ACME")
	}
}

func TestEveryClientGetsACertificate(t *testing.T) {
	t.Parallel()
	s := build(t, Config{})
	want := served(t, s, "localhost")
	for _, name := range []string{"", "LOCALHOST", "other.test", "not_a host.xn--"} {
		if !served(t, s, name).Equal(want) {
			t.Errorf("%q gets another certificate", name)
		}
	}
}

func TestBadConfiguration(t *testing.T) {
	t.Parallel()
	one, other := newPair(t, time.Hour), newPair(t, time.Hour)
	junk := write(filepath.Join(t.TempDir(), "junk"), []byte("junk"))
	domains := []string{"gw.test"}
	for _, tc := range []struct {
		want string
		cfg  Config
	}{
		{"or neither", Config{CertFile: one.cert}},
		{"or neither", Config{KeyFile: one.key}},
		{"not both", Config{CertFile: one.cert, KeyFile: one.key, ACMEDomains: domains}},
		{"read TTY_TLS_KEY", Config{CertFile: one.cert, KeyFile: one.key + ".missing"}},
		{"does not match", Config{CertFile: one.cert, KeyFile: other.key}},
		{"not its content", Config{CertFile: one.cert, KeyFile: string(must(os.ReadFile(one.key)))}},
		{"TTY_TLS_HOSTS", Config{Hosts: []string{"localhost:8090"}}},
		{"TTY_DATA_DIR", Config{DataDir: junk}},
		{"TTY_DATA_DIR", Config{DataDir: junk, ACMEDomains: domains}},
		{"TTY_ACME_DOMAINS", Config{ACMEDomains: []string{"https://gw.test"}}},
		{"wildcard", Config{ACMEDomains: []string{"*.gw.test"}}},
		{"TTY_ACME_CA must", Config{ACMEDomains: domains, ACMECA: "staging"}},
		{"TTY_ACME_CA_ROOT", Config{ACMEDomains: domains, ACMECARoot: junk}},
	} {
		cfg := tc.cfg
		cfg.DataDir, cfg.ACMECA = cmp.Or(cfg.DataDir, t.TempDir()), cmp.Or(cfg.ACMECA, "https://127.0.0.1/dir")
		cfg.Metrics, cfg.Listen = metrics.New("test"), &net.TCPAddr{}
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "PRIVATE KEY") {
			t.Errorf("got error %v, want one that says %q", err, tc.want)
		}
	}
}

func TestLibraryLogGoesToZerologRationed(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	log := zapLogger(zerolog.New(&out).Level(zerolog.InfoLevel)).With(zap.String("name", "a\nb"))
	log.Debug("chatter")
	log.Info("chatter")
	for range 1000 {
		log.Error("failed", zap.Error(errors.New("why")))
	}
	const want = `{"level":"error","library":"certmagic","error":"why","name":"a\nb","message":"failed"}` + "\n"
	if out.String() != strings.Repeat(want, 60) {
		t.Errorf("got %d bytes, want 60 of %s%.300s", out.Len(), want, &out)
	}
}

func BenchmarkGetCertificate(b *testing.B) {
	get := build(b, Config{}).TLSConfig().GetCertificate
	conn, _ := net.Pipe()
	for _, name := range []string{"localhost", ""} {
		b.Run("sni="+name, func(b *testing.B) {
			b.ReportAllocs()
			hello := &tls.ClientHelloInfo{ServerName: name, Conn: conn}
			for b.Loop() {
				must(get(hello))
			}
		})
	}
}
