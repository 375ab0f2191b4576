// Package certs supplies the main listener's TLS certificate through certmagic:
// from files that it reloads, from an ACME CA, or from a local CA of its own.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/metrics"
)

const pollInterval = time.Second

// Config chooses the mode: files if they are named, ACME if domains are, and
// otherwise the local CA.
type Config struct {
	CertFile, KeyFile string

	ACMEDomains []string
	ACMEEmail   string
	ACMECA      string // a directory URL; default Let's Encrypt
	ACMECARoot  string // a PEM file to trust for that URL; default the system's roots

	Hosts []string // names from the local CA; default localhost, loopback and the host name

	DataDir string
	Listen  net.Addr // the open main listener, which answers ACME challenges
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// A Source keeps a certificate in service. It is safe for concurrent use.
type Source struct {
	log     zerolog.Logger
	metrics *metrics.Metrics
	cache   *certmagic.Cache
	magic   *certmagic.Config

	// One of these is set. pair returns nil if there is nothing new.
	acme *acme
	pair func() (*tls.Certificate, error)

	// New, then Run only.
	pairHash string
	failures int // polls in a row

	leaves atomic.Pointer[[]*x509.Certificate] // those in service
}

// New loads or makes the certificate, except that ACME waits for Run. It leaves
// no goroutine behind and does not touch the network.
func New(cfg Config) (*Source, error) {
	s := &Source{log: cfg.Log, metrics: cfg.Metrics}
	s.leaves.Store(new([]*x509.Certificate))
	logger := zapLogger(cfg.Log)
	s.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert:   func(certmagic.Certificate) (*certmagic.Config, error) { return s.acme.renewing, nil },
		RenewCheckInterval: renewInterval,
		Logger:             logger,
	})
	s.cache.Stop() // ends only its timers: Run does that work, under its own context
	s.magic = certmagic.New(s.cache, certmagic.Config{
		Issuers:       []certmagic.Issuer{}, // nil would mean Let's Encrypt
		Storage:       &certmagic.FileStorage{Path: filepath.Join(cfg.DataDir, "acme")},
		OCSP:          certmagic.OCSPConfig{DisableStapling: true}, // it would call out with no timeout
		CertSelection: preferName(""),
		Logger:        logger,
	})

	var err error
	switch {
	case (cfg.CertFile == "") != (cfg.KeyFile == ""):
		err = errors.New("set both TTY_TLS_CERT and TTY_TLS_KEY, or neither")
	case cfg.CertFile != "" && len(cfg.ACMEDomains) > 0:
		err = errors.New("set either TTY_TLS_CERT or TTY_ACME_DOMAINS, not both")
	case len(cfg.ACMEDomains) > 0:
		s.acme, err = newACME(cfg, s.cache, s.magic)
	case cfg.CertFile != "":
		s.pair = (&files{cert: cfg.CertFile, key: cfg.KeyFile}).load
	default:
		var local *localCA
		local, err = newLocalCA(cfg)
		s.pair = local.load
	}
	if err == nil {
		err = s.poll(context.Background())
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// TLSConfig returns a new configuration for the main listener. It does not
// offer HTTP/2, on which a connection cannot be hijacked for a WebSocket.
func (s *Source) TLSConfig() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}, GetCertificate: s.magic.GetCertificate}
	if s.acme != nil {
		config.NextProtos = append(config.NextProtos, "acme-tls/1")
	}
	return config
}

// Run reloads, obtains and renews certificates until ctx ends.
func (s *Source) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if s.acme != nil {
		wg.Go(func() { s.acme.run(ctx) })
	}
	for sleep(ctx, pollInterval) {
		err := s.poll(ctx)
		if err == nil {
			s.failures = 0
			continue
		}
		// One failure may be a pair read halfway through its swap. Report the
		// second, and then one a minute, so that an alert lasts as long as the fault.
		if s.failures++; s.failures%60 == 2 {
			s.metrics.CertificateFailures.Inc()
			s.log.Error().Err(err).Msg("keeping the last good certificate")
		}
	}
}

// Ready returns nil while an unexpired certificate is in service, and otherwise says why none is.
func (s *Source) Ready() error {
	leaves := *s.leaves.Load()
	switch {
	case len(leaves) == 0:
		return errors.New("no certificate from the ACME CA yet")
	case !slices.ContainsFunc(leaves, unexpired):
		return fmt.Errorf("the certificate expired at %s", leaves[0].NotAfter.UTC().Format(time.RFC3339))
	}
	return nil
}

// poll takes up any new certificate.
func (s *Source) poll(ctx context.Context) error {
	if s.acme != nil {
		s.publish(s.acme.leaves())
		return nil
	}
	pair, err := s.pair()
	if err != nil || pair == nil {
		return err
	}
	// certmagic never replaces a certificate that it does not manage. Add before
	// removing, so that no handshake finds none.
	hash, err := s.magic.CacheUnmanagedTLSCertificate(ctx, *pair, nil)
	if err != nil {
		return fmt.Errorf("use the certificate: %w", err)
	}
	if s.pairHash != "" && s.pairHash != hash {
		s.cache.Remove([]string{s.pairHash})
	}
	s.pairHash = hash
	s.publish([]*x509.Certificate{pair.Leaf})
	return nil
}

// publish tells Ready, the log and the metrics what is in service.
func (s *Source) publish(leaves []*x509.Certificate) {
	if len(leaves) == 0 {
		return
	}
	soonest := slices.MinFunc(leaves, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	s.metrics.CertificateExpiry.Set(float64(soonest.NotAfter.Unix()))
	old := *s.leaves.Swap(&leaves)
	for _, leaf := range leaves {
		if !slices.ContainsFunc(old, leaf.Equal) {
			s.log.Info().Strs("names", namesOf(leaf)).Str("issuer", leaf.Issuer.CommonName).Time("expires", leaf.NotAfter).Msg("serving a certificate")
		}
	}
}

// preferName makes sure that every client gets a certificate. certmagic offers
// it those that match the client's SNI or, if none does, all that it has.
type preferName string

func (name preferName) SelectCertificate(_ *tls.ClientHelloInfo, choices []certmagic.Certificate) (certmagic.Certificate, error) {
	if len(choices) == 0 {
		return certmagic.Certificate{}, errors.New("no certificate yet")
	}
	preferred := slices.IndexFunc(choices, func(c certmagic.Certificate) bool { return slices.Contains(c.Names, string(name)) })
	return choices[max(preferred, 0)], nil
}

func unexpired(leaf *x509.Certificate) bool { return time.Now().Before(leaf.NotAfter) }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
