package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLocalCA(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new")
	start := func(hosts ...string) *x509.Certificate {
		return served(t, build(t, Config{DataDir: dir, Hosts: hosts}), "")
	}
	first := start()
	ca := must(os.ReadFile(CAFile(dir)))
	own, _ := cleanNames([]string{must(os.Hostname())})
	for _, name := range append(own, "localhost", "127.0.0.1", "::1") {
		verify(t, first, dir, name)
	}
	// What Apple's systems ask of a server's certificate, besides its names.
	if first.PublicKey.(*ecdsa.PublicKey).Curve != elliptic.P256() || first.IsCA || first.NotAfter.Sub(first.NotBefore) > 398*day ||
		!slices.Equal(first.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) {
		t.Errorf("an unfit certificate:\n%s", certificatePEM(first.Raw))
	}
	if bytes.Contains(ca, []byte("PRIVATE")) {
		t.Error("ca.pem, which is handed out, holds a key")
	}
	for _, path := range []string{dir, filepath.Join(dir, caPairFile), filepath.Join(dir, leafPairFile)} {
		if mode := must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}

	check(os.Remove(CAFile(dir)))
	if !start().Equal(first) {
		t.Error("a restart changed the certificate")
	}
	renamed := start(" GW.Test. ", "gw.test", "[2001:DB8::0:1]", "*.bücher.test")
	if got, want := namesOf(renamed), []string{"*.xn--bcher-kva.test", "2001:db8::1", "gw.test"}; !slices.Equal(got, want) {
		t.Errorf("names are %q, want %q", got, want)
	}
	write(filepath.Join(dir, leafPairFile), []byte("junk"))
	verify(t, start(), dir, "localhost")
	if !bytes.Equal(must(os.ReadFile(CAFile(dir))), ca) {
		t.Error("the CA changed")
	}

	write(filepath.Join(dir, caPairFile), []byte("junk"))
	if _, err := New(Config{DataDir: dir}); err == nil || !strings.Contains(err.Error(), "delete it for a new CA") {
		t.Errorf("a damaged CA gives error %v", err)
	}
	check(os.Remove(filepath.Join(dir, caPairFile)))
	verify(t, start(), dir, "localhost")
}

func TestLocalCertificateIsRenewedInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := build(t, Config{DataDir: dir})
		leaves, cas := map[string]bool{}, map[string]bool{}
		for range 11 * 365 / 20 { // Run's polls, thinned out
			time.Sleep(20 * day)
			verify(t, served(t, s, ""), dir, "localhost")
			check(s.poll(t.Context()))
			leaves[served(t, s, "").SerialNumber.String()] = true
			cas[string(must(os.ReadFile(CAFile(dir))))] = true
		}
		if len(leaves) > 13 || len(cas) != 2 {
			t.Errorf("%d certificates and %d CAs in eleven years", len(leaves), len(cas))
		}
	})
}

// Any accepted name comes back from its certificate unchanged. Otherwise the
// certificate would be replaced at every start.
func FuzzHostNames(f *testing.F) {
	for _, seed := range []string{"Localhost.", "::ffff:1.2.3.4", "[::1]", "*.bücher.test", "a..b", "a:1", "my_pod", "xn--", ""} {
		f.Add(seed)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, host string) {
		local, err := newLocalCA(Config{DataDir: dir, Hosts: []string{host}})
		if err != nil {
			t.Skip()
		}
		if got := namesOf(must(local.issue("pair", local.leafTemplate(), day, nil)).Leaf); !slices.Equal(got, local.names) {
			t.Errorf("%q is cleaned to %q, and issued as %q", host, local.names, got)
		}
	})
}
