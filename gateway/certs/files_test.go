package certs

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/rs/zerolog"
)

// A testPair is a folder like that of a mounted Kubernetes secret.
type testPair struct {
	dir, cert, key string
	leaf           *x509.Certificate
}

func newPair(t *testing.T, lifetime time.Duration) testPair {
	dir := t.TempDir()
	local := must(newLocalCA(Config{DataDir: dir, Hosts: []string{"gw.test"}}))
	pair := must(local.issue("both", local.leafTemplate(), lifetime, nil))
	return testPair{
		dir: dir, leaf: pair.Leaf,
		cert: write(filepath.Join(dir, "tls.crt"), certificatePEM(pair.Leaf.Raw)),
		key:  write(filepath.Join(dir, "tls.key"), must(certmagic.PEMEncodePrivateKey(pair.PrivateKey))),
	}
}

// mount links to a pair as the kubelet does, and returns the way to swap it.
func mount(t *testing.T, first testPair) (cfg Config, swap func(testPair)) {
	dir := t.TempDir()
	swap = func(p testPair) {
		check(os.Symlink(p.dir, filepath.Join(dir, "..data_tmp")))
		check(os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	swap(first)
	cfg = Config{CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key")}
	check(os.Symlink("..data/tls.crt", cfg.CertFile))
	check(os.Symlink("..data/tls.key", cfg.KeyFile))
	return cfg, swap
}

func TestSwappedFilesAreServed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		first := newPair(t, 2*time.Hour)
		cfg, swap := mount(t, first)
		s := build(t, cfg)
		run(t, s)
		resaved := newPair(t, 3*time.Hour)
		for _, file := range []string{resaved.cert, resaved.key} {
			write(file, []byte("\ufeff"+strings.ReplaceAll(string(must(os.ReadFile(file))), "\n", "\r\n")))
		}
		combined := resaved // the same certificate in other bytes
		combined.dir = t.TempDir()
		for _, name := range []string{"tls.crt", "tls.key"} {
			write(filepath.Join(combined.dir, name), must(os.ReadFile(filepath.Join(resaved.dir, "both"))))
		}
		for n, p := range []testPair{newPair(t, time.Hour), first, resaved, combined} {
			swap(p)
			time.Sleep(2 * pollInterval)
			for _, name := range []string{"gw.test", "", "other.test"} {
				if !served(t, s, name).Equal(p.leaf) {
					t.Errorf("swap %d: %q gets an old certificate", n, name)
				}
			}
		}
		if failures(s) != 0 {
			t.Errorf("%v failures", failures(s))
		}
	})
}

func TestBrokenPairKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(p, good testPair){
		"wrong key": func(p, good testPair) { write(p.key, must(os.ReadFile(good.key))) },
		"cut short": func(p, _ testPair) { check(os.Truncate(p.cert, 200)) },
		"missing":   func(p, _ testPair) { check(os.Remove(p.key)) },
		"expired":   func(testPair, testPair) { time.Sleep(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				good, broken, mended := newPair(t, time.Hour), newPair(t, time.Minute), newPair(t, 2*time.Hour)
				spoil(broken, good)
				var log bytes.Buffer
				cfg, swap := mount(t, good)
				cfg.Log = zerolog.New(&log)
				s := build(t, cfg)
				stop := run(t, s)
				time.Sleep(pollInterval / 2)

				for _, step := range []struct {
					pair     testPair
					polls    int
					failures float64
				}{{broken, 1, 0}, {good, 1, 0}, {broken, 10, 1}, {broken, 60, 2}} {
					swap(step.pair)
					time.Sleep(time.Duration(step.polls) * pollInterval)
					if !served(t, s, "gw.test").Equal(good.leaf) || s.Ready() != nil || failures(s) != step.failures {
						t.Errorf("want the good certificate, ready, and %v failures; got %v and %v", step.failures, s.Ready(), failures(s))
					}
				}
				swap(mended)
				time.Sleep(pollInterval)
				if !served(t, s, "gw.test").Equal(mended.leaf) {
					t.Error("the mended pair is not served")
				}
				stop()
				if strings.Count(log.String(), "keeping the last good certificate") != 2 {
					t.Errorf("want two complaints in:\n%s", &log)
				}
			})
		})
	}
}

func TestExpiredCertificateIsUnready(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg, swap := mount(t, newPair(t, -time.Hour))
		s := build(t, cfg)
		run(t, s)
		if err := s.Ready(); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("Ready is %v", err)
		}
		swap(newPair(t, time.Hour))
		time.Sleep(2 * pollInterval)
		if err := s.Ready(); err != nil {
			t.Error(err)
		}
	})
}
