package access

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/bench/selfsigned"
	"github.com/ttygate/ttygate/test/harness"
	"github.com/ttygate/ttygate/test/pebble"
)

// served returns the certificate that a new connection gets for a server name, or for none.
func (r *rig) served(name string) *x509.Certificate {
	r.t.Helper()
	dialer := tls.Dialer{Config: &tls.Config{ServerName: name, InsecureSkipVerify: true, NextProtos: []string{"h2", "http/1.1"}}}
	conn, err := dialer.DialContext(r.t.Context(), "tcp", r.Addr) // an IP address is never sent as a name
	if err != nil {
		r.t.Fatalf("a handshake for %q: %v", name, err)
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
}

func (r *rig) wantServed(when string, want *x509.Certificate) {
	r.t.Helper()
	for _, name := range []string{"localhost", "", "unknown.test"} {
		if got := r.served(name); !got.Equal(want) {
			r.t.Errorf("%s, %q gets serial %x, want %x", when, name, got.SerialNumber, want.SerialNumber)
		}
	}
	harness.Eventually(r.t, "the expiry metric "+when, func() bool {
		return r.Metric("ttygate_certificate_expiry_timestamp_seconds") == float64(want.NotAfter.Unix())
	})
}

func TestACMECertificateOutlivesARestart(t *testing.T) {
	t.Parallel()
	ca := pebble.Start(t, 90*24*time.Hour)
	r := startWith(t, harness.Config{Unready: true, Env: env{
		"TTY_ACME_DOMAINS": "localhost", "TTY_ACME_EMAIL": "ops@example.test", "TTY_ACME_CA": ca.Directory, "TTY_ACME_CA_ROOT": ca.TrustFile,
	}})
	if got := r.DoAs("", http.MethodGet, r.AdminURL("/readyz"), nil); got.Status != http.StatusServiceUnavailable || !strings.Contains(got.Text("error"), "certificate") {
		t.Errorf("with no certificate, /readyz answers %s", got)
	}

	ca.Open(r.Addr)
	r.WaitReady()
	r.TLS.ServerName, r.TLS.RootCAs = "localhost", x509.NewCertPool()
	r.TLS.RootCAs.AddCert(ca.Root)
	converse(t, r.Open(""))
	issued := r.served("localhost")
	r.wantServed("once issued", issued)

	ca.Down.Store(true)
	r.Restart()
	r.WaitReady()
	converse(t, r.Open(""))
	r.wantServed("after a restart", issued)
	wantOwnerOnly(t, r.DataDir)
}

// A pair is a certificate and its key, as PEM.
type pair struct {
	leaf      *x509.Certificate
	cert, key string
}

func newPair(t *testing.T) pair {
	file := filepath.Join(t.TempDir(), "both.pem")
	leaf := must(selfsigned.Write(file))
	cert, key := pem.Decode(must(os.ReadFile(file)))
	return pair{leaf, string(pem.EncodeToMemory(cert)), string(key)}
}

// mount updates a folder as the kubelet does a Secret's: its files are links through ..data, which is replaced at once.
func mount(dir, cert, key string) {
	data, version := filepath.Join(dir, "..data"), must(os.MkdirTemp(dir, "..version"))
	previous, _ := os.Readlink(data) // none at first
	for name, content := range map[string]string{"tls.crt": cert, "tls.key": key} {
		write(filepath.Join(version, name), content)
		if previous == "" {
			check(os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
		}
	}
	check(os.Symlink(version, data+"_tmp"))
	check(os.Rename(data+"_tmp", data))
	check(os.RemoveAll(previous))
}

func TestCertificateFilesSwapWithNoSocketDropped(t *testing.T) {
	t.Parallel()
	dir, first, second, third := t.TempDir(), newPair(t), newPair(t), newPair(t)
	mount(dir, first.cert, first.key)
	r := start(t, env{"TTY_TLS_CERT": filepath.Join(dir, "tls.crt"), "TTY_TLS_KEY": filepath.Join(dir, "tls.key")})
	for _, p := range []pair{first, second, third} {
		r.TLS.RootCAs.AddCert(p.leaf)
	}
	r.wantServed("at start", first.leaf)
	socket := r.Open("")
	socket.Send(harness.Input("wait"))
	socket.Expect("step")
	swap := func(next pair) {
		mount(dir, next.cert, next.key)
		harness.Eventually(t, "the new certificate", func() bool { return r.served("localhost").Equal(next.leaf) })
		r.wantServed("after a swap", next.leaf)
		converse(t, r.Open(""))
	}
	swap(second)

	mount(dir, third.cert, first.key)
	harness.Eventually(t, "the broken pair to be counted and logged", func() bool {
		return r.Metric("ttygate_certificate_failures_total") > 0 && strings.Contains(r.Logs(), "TTY_TLS_KEY")
	})
	r.wantServed("with a broken pair", second.leaf)
	wantStatus(t, "/readyz with a broken pair", r.DoAs("", http.MethodGet, r.AdminURL("/readyz"), nil), http.StatusOK)

	swap(third)
	r.finish()
	if result := socket.Until("result").Last(); result.Reply != "before after" {
		t.Errorf("the turn that ran throughout ended with %s", result)
	}
}

func TestLocalCAOutlivesARestart(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	root, leaf := must(os.ReadFile(r.CAFile())), r.served("localhost")
	for _, name := range []string{"localhost", "127.0.0.1", "::1"} {
		if _, err := leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: r.TLS.RootCAs}); err != nil {
			t.Error(err)
		}
	}
	r.Restart()
	r.wantServed("after a restart", leaf)

	r.Env["TTY_TLS_HOSTS"] = "agent.test, 192.0.2.7"
	r.Restart()
	r.TLS.ServerName = "agent.test"
	converse(t, r.Open("")) // trusting what the first run wrote
	if err := r.served("").VerifyHostname("192.0.2.7"); err != nil {
		t.Error(err)
	}
	if !bytes.Equal(must(os.ReadFile(r.CAFile())), root) || bytes.Contains(root, []byte("PRIVATE")) {
		t.Error("ca.pem changed, or holds a key")
	}
}

func TestTLSIsOffOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	on, off := start(t, nil), start(t, env{"TTY_TLS": "off"})
	converse(t, off.Open(""))
	off.wantRefused("no credential, in the clear", "", "", http.StatusUnauthorized)
	if _, err := os.Stat(off.CAFile()); err == nil {
		t.Error("a CA was made with TLS off")
	}

	if got, err := harness.Do(t.Context(), on.Client, http.MethodPost, "http://"+on.Addr+"/v1/tickets", on.Token, nil); err == nil {
		wantStatus(t, "plain HTTP by default", got, http.StatusBadRequest)
	}
	obsolete := tls.Dialer{Config: &tls.Config{RootCAs: on.TLS.RootCAs, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}}
	if conn, err := obsolete.DialContext(t.Context(), "tcp", on.Addr); err == nil {
		conn.Close()
		t.Error("TLS 1.1 was accepted")
	}
}
