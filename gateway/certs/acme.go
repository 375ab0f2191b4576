package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
)

const (
	renewInterval = time.Minute // between looks at what is due; certmagic backs off failed renewals

	// The first attempt often fails only because traffic is not routed here yet.
	firstRetry  = 2 * time.Second
	retryFactor = 4
	lastRetry   = time.Hour
)

// acme keeps one certificate for each domain, by TLS-ALPN-01 on the main listener.
type acme struct {
	domains  []string
	cache    *certmagic.Cache
	magic    *certmagic.Config
	renewing *certmagic.Config // for background renewals, whose errors reach us only as events
	log      zerolog.Logger
	failures prometheus.Counter
}

// newACME gives magic its issuer.
func newACME(cfg Config, cache *certmagic.Cache, magic *certmagic.Config) (*acme, error) {
	domains, err := cleanNames(cfg.ACMEDomains)
	if err != nil {
		return nil, fmt.Errorf("TTY_ACME_DOMAINS: %w", err)
	}
	if slices.ContainsFunc(domains, func(domain string) bool { return strings.HasPrefix(domain, "*") }) {
		return nil, errors.New("TTY_ACME_DOMAINS: TLS-ALPN-01 cannot prove a wildcard: list the names, or use TTY_TLS_CERT")
	}
	issuer, err := issuerTemplate(cfg)
	if err != nil {
		return nil, err
	}
	// Find out now, not after the CA has issued a certificate that cannot be kept.
	if err := magic.Storage.Store(context.Background(), "domains", []byte(strings.Join(domains, "\n"))); err != nil {
		return nil, fmt.Errorf("keep certificates in TTY_DATA_DIR: %w", err)
	}
	issuer.Logger = magic.Logger
	magic.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(magic, issuer)}
	magic.CertSelection = preferName(domains[0])
	pace := pacer{magic.Storage, magic.Issuers[0].IssuerKey(), cfg.Log}
	magic.OnEvent = pace.onEvent

	a := &acme{domains: domains, cache: cache, magic: magic, renewing: new(*magic), log: cfg.Log, failures: cfg.Metrics.CertificateFailures}
	a.renewing.OnEvent = func(ctx context.Context, event string, data map[string]any) error {
		if event == "cert_failed" {
			a.failures.Inc()
		}
		return pace.onEvent(ctx, event, data)
	}
	return a, nil
}

func issuerTemplate(cfg Config) (certmagic.ACMEIssuer, error) {
	issuer := certmagic.ACMEIssuer{
		CA:                   cmp.Or(cfg.ACMECA, certmagic.LetsEncryptProductionCA),
		Email:                cmp.Or(cfg.ACMEEmail, " "), // certmagic trims a blank, but would prompt on stdin for ""
		Agreed:               true,
		DisableHTTPChallenge: true,
	}
	if u, err := url.Parse(issuer.CA); err != nil || u.Scheme != "https" || u.Host == "" {
		return issuer, errors.New("TTY_ACME_CA must be the https URL of an ACME directory")
	}
	// certmagic tries to bind this address, finds it taken, and leaves the challenge to us.
	listen, ok := cfg.Listen.(*net.TCPAddr)
	if !ok {
		return issuer, errors.New("ACME needs a TCP listener")
	}
	issuer.AltTLSALPNPort = listen.Port
	if listen.IP != nil && !listen.IP.IsUnspecified() {
		issuer.ListenHost = listen.IP.String()
	}
	if cfg.ACMECARoot != "" {
		issuer.TrustedRoots = x509.NewCertPool()
		return issuer, AddRoots(issuer.TrustedRoots, "TTY_ACME_CA_ROOT", cfg.ACMECARoot)
	}
	return issuer, nil
}

func (a *acme) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, domain := range a.domains {
		wg.Go(func() { a.obtain(ctx, domain) })
	}
	for sleep(ctx, renewInterval) {
		if err := a.cache.RenewManagedCertificates(ctx); err != nil {
			a.log.Error().Err(err).Msg("cannot renew certificates")
		}
	}
}

// obtain returns once the domain has a certificate, stored or new.
func (a *acme) obtain(ctx context.Context, domain string) {
	for wait := firstRetry; ; wait = min(wait*retryFactor, lastRetry) {
		err := a.magic.ManageSync(ctx, []string{domain})
		if err == nil || ctx.Err() != nil {
			return
		}
		a.failures.Inc()
		a.log.Error().Err(err).Str("domain", domain).Stringer("retry_in", wait).Msg("cannot obtain a certificate")
		if !sleep(ctx, wait) {
			return
		}
	}
}

func (a *acme) leaves() (leaves []*x509.Certificate) {
	for _, domain := range a.domains {
		for _, cert := range a.cache.AllMatchingCertificates(domain) {
			leaves = append(leaves, cert.Leaf)
		}
	}
	return leaves
}
