package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
	"golang.org/x/text/encoding/unicode"

	"github.com/ttygate/ttygate/metrics"
)

// newChain returns the PEM of a leaf for gw.test, its two intermediates and its root, and of the leaf's key.
func newChain(tb testing.TB) (chain []string, key string) {
	local := must(newLocalCA(Config{DataDir: tb.TempDir(), Hosts: []string{"gw.test"}}))
	var pair *tls.Certificate
	for _, name := range []string{"root", "upper", "lower", "leaf"} {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageCertSign, IsCA: true}
		if name == "leaf" {
			template = local.leafTemplate()
		}
		pair = must(local.issue(name, template, time.Hour, pair))
		chain = slices.Insert(chain, 0, string(certificatePEM(pair.Leaf.Raw)))
	}
	return chain, string(must(certmagic.PEMEncodePrivateKey(pair.PrivateKey)))
}

func serveFiles(t *testing.T, cert, key string) (*Source, error) {
	dir := t.TempDir()
	return New(Config{CertFile: write(filepath.Join(dir, "crt"), []byte(cert)), KeyFile: write(filepath.Join(dir, "key"), []byte(key)), DataDir: dir, Metrics: metrics.New("test")})
}

func TestJoinedChainsReachTheClientWholeAndInOrder(t *testing.T) {
	t.Parallel()
	chain, key := newChain(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(chain[3]))
	for name, save := range map[string]func(string) string{
		"plain":       strings.Clone,
		"BOM":         func(s string) string { return "\ufeff" + s },
		"no newline":  strings.TrimSpace,
		"BOM, CRLF":   func(s string) string { return "\ufeff" + strings.ReplaceAll(strings.TrimSpace(s), "\n", "\r\n") },
		"CR":          func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"indented":    func(s string) string { return "  " + strings.ReplaceAll(s, "\n", "\n  ") },
		"with a note": func(s string) string { return "subject=CN = x\n" + s },
		"UTF-16": func(s string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
		},
	} {
		for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2, 0}} {
			var joined, got string
			for _, i := range order {
				joined += save(chain[i])
			}
			s, err := serveFiles(t, joined, save(key))
			if err != nil {
				t.Fatalf("%s, %v: %v", name, order, err)
			}
			state, err := handshake(s, &tls.Config{RootCAs: roots, ServerName: "gw.test"})
			for _, cert := range state.PeerCertificates {
				got += string(certificatePEM(cert.Raw))
			}
			if err != nil || got != strings.Join(chain[:3], "") {
				t.Errorf("%s, %v: got %d certificates, %v", name, order, len(state.PeerCertificates), err)
			}
		}
	}
}

func TestUnusableFilesStopStartUpAndNameTheCause(t *testing.T) {
	t.Parallel()
	chain, key := newChain(t)
	lines := strings.SplitAfter(chain[1], "\n")
	for _, c := range []struct{ cert, key, want string }{
		{chain[0] + chain[1][:200], key, "1 of 2 certificates are damaged or cut short"},
		{chain[0] + chain[1][200:] + chain[2], key, "1 of 3 certificates are damaged or cut short"},
		{chain[0] + strings.Join(slices.Delete(lines, 2, 3), ""), key, "certificate 2 is damaged"},
		{chain[1] + chain[2], key, "does not match"},
		{key, chain[0], "switched"},
		{chain[0], "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n", "passphrase"},
		{chain[0], "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nAAAA\n-----END EC PRIVATE KEY-----\n", "passphrase"},
	} {
		if _, err := serveFiles(t, c.cert, c.key); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// Putting a chain in order loses none of its certificates.
func FuzzKeyPair(f *testing.F) {
	chain, key := newChain(f)
	f.Add(chain[1] + chain[0])
	f.Add(chain[0] + chain[1][:99])
	f.Fuzz(func(t *testing.T, text string) {
		normal := []byte(markersOnOwnLines.Replace(text))
		pair, err := keyPair(normal, []byte(key))
		if err != nil {
			return
		}
		for _, cert := range must(parseCertificates(normal)) {
			if !slices.ContainsFunc(pair.Certificate, func(der []byte) bool { return bytes.Equal(der, cert.Raw) }) {
				t.Errorf("%s is left out", cert.Subject)
			}
		}
	})
}
