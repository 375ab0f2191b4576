// Package pebble runs Let's Encrypt's test CA inside a test. It really checks
// challenges, on loopback, so the only name that it can issue for is localhost.
package pebble

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"go.uber.org/goleak"
)

// IgnoreLeak excuses the one goroutine that Pebble has no way to stop.
func IgnoreLeak() goleak.Option {
	return goleak.IgnoreAnyFunction("github.com/letsencrypt/pebble/v2/va.VAImpl.processTasks")
}

// A CA is one Pebble. It keeps callers waiting until Open.
type CA struct {
	Directory string            // the ACME URL
	TrustFile string            // the PEM file to trust for that URL
	Root      *x509.Certificate // what its certificates chain to
	Down      atomic.Bool       // while set, every request gets a 404

	store     *db.MemoryStore
	authority *ca.CAImpl
	handler   http.Handler  // set before opened is closed
	opened    chan struct{} // closed by Open
}

var quiet = log.New(io.Discard, "", 0)

// Start starts a CA that lasts as long as the test, and issues certificates that last for validity.
func Start(t testing.TB, validity time.Duration) *CA {
	t.Helper()
	c := &CA{store: db.NewMemoryStore(), opened: make(chan struct{}), TrustFile: filepath.Join(t.TempDir(), "pebble.pem")}
	c.authority = ca.New(quiet, c.store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {ValidityPeriod: uint64(validity.Seconds())}})
	server := httptest.NewTLSServer(http.HandlerFunc(c.serve))
	t.Cleanup(server.Close)
	c.Directory, c.Root = server.URL+"/dir", c.authority.GetRootCert(0).Cert
	if err := errors.Join(
		os.WriteFile(c.TrustFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600),
		// By default it delays and refuses at random. t.Setenv would forbid parallel tests.
		os.Setenv("PEBBLE_VA_NOSLEEP", "1"),
		os.Setenv("PEBBLE_WFE_NONCEREJECT", "0"),
	); err != nil {
		t.Fatal(err)
	}
	return c
}

// Open starts answering, and checks TLS-ALPN-01 challenges at the port of this address.
func (c *CA) Open(address string) {
	validator := va.New(quiet, 0, int(netip.MustParseAddrPort(address).Port()), false, "", c.store)
	front := wfe.New(quiet, c.store, validator, c.authority, []string{"pebble.test"}, false, false, 0, 0)
	c.handler = front.Handler()
	close(c.opened)
}

func (c *CA) serve(w http.ResponseWriter, r *http.Request) {
	if c.Down.Load() {
		http.NotFound(w, r)
		return
	}
	select {
	case <-c.opened:
		c.handler.ServeHTTP(w, r)
	case <-r.Context().Done():
	}
}
