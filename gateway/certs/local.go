package certs

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/rs/zerolog"
)

const (
	day          = 24 * time.Hour
	caLifetime   = 3650 * day
	leafLifetime = 365 * day // Apple's systems refuse more than 825 days, even from a private CA
	renewBefore  = 30 * day
	backdate     = day // for clients whose clocks are behind

	caCertFile = "ca.pem"
	// Each of these holds a key with its certificate, so that one rename replaces both.
	caPairFile   = "ca.key"
	leafPairFile = "leaf.key"
)

// CAFile returns the path of the local CA's certificate, for clients to trust.
func CAFile(dataDir string) string { return filepath.Join(dataDir, caCertFile) }

// A localCA issues the gateway's certificate itself. The leaf is kept as well as
// the CA, because a browser's exception is for one certificate.
type localCA struct {
	store certmagic.FileStorage // writes atomically, for the owner only
	names []string              // sorted
	log   zerolog.Logger
	due   time.Time // when the CA or the leaf next needs replacing
}

func newLocalCA(cfg Config) (*localCA, error) {
	hosts := cfg.Hosts
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
		// A machine with no usable name still gets the others.
		hostname, _ := os.Hostname()
		own, _ := cleanNames([]string{hostname})
		hosts = append(hosts, own...)
	}
	names, err := cleanNames(hosts)
	if err != nil {
		return nil, fmt.Errorf("TTY_TLS_HOSTS: %w", err)
	}
	slices.Sort(names)
	return &localCA{store: certmagic.FileStorage{Path: cfg.DataDir}, names: names, log: cfg.Log}, nil
}

// load returns the leaf, or nil if the one last returned is still good.
func (l *localCA) load() (*tls.Certificate, error) {
	if time.Now().Before(l.due) {
		return nil, nil
	}
	ca, err := l.loadCA()
	if err != nil {
		return nil, fmt.Errorf("keep the local CA in TTY_DATA_DIR: %w", err)
	}
	leaf, err := l.read(leafPairFile)
	if err != nil || isDue(leaf) || !slices.Equal(namesOf(leaf.Leaf), l.names) || leaf.Leaf.CheckSignatureFrom(ca.Leaf) != nil {
		if leaf, err = l.issue(leafPairFile, l.leafTemplate(), leafLifetime, ca); err != nil {
			return nil, fmt.Errorf("keep the certificate in TTY_DATA_DIR: %w", err)
		}
	}
	l.due = slices.MinFunc([]time.Time{ca.Leaf.NotAfter, leaf.Leaf.NotAfter}, time.Time.Compare).Add(-renewBefore)
	return leaf, nil
}

func (l *localCA) loadCA() (*tls.Certificate, error) {
	ca, err := l.read(caPairFile)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && isDue(ca):
		ca, err = l.issue(caPairFile, &x509.Certificate{
			// Trust stores confuse CAs that share a name.
			Subject:  pkix.Name{CommonName: "ttygate local CA " + rand.Text()[:8]},
			KeyUsage: x509.KeyUsageCertSign, IsCA: true, MaxPathLenZero: true,
		}, caLifetime, nil)
		if err != nil {
			return nil, err
		}
		l.log.Info().Str("file", CAFile(l.store.Path)).Msg("made a local CA for clients to trust")
	case err != nil: // clients trust this CA, so replacing it is the operator's decision
		return nil, fmt.Errorf("%s: %w (restore it, or delete it for a new CA)", l.store.Filename(caPairFile), err)
	}
	public := certificatePEM(ca.Leaf.Raw)
	if stored, _ := os.ReadFile(CAFile(l.store.Path)); bytes.Equal(stored, public) {
		return ca, nil
	}
	return ca, l.store.Store(context.Background(), caCertFile, public)
}

func (l *localCA) leafTemplate() *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"ttygate"}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range l.names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}

// issue stores a new key and its certificate, which signs itself if ca is nil.
func (l *localCA) issue(file string, template *x509.Certificate, lifetime time.Duration, ca *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().Add(-backdate), time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	keyPEM, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		return nil, err
	}
	if err := l.store.Store(context.Background(), file, append(keyPEM, certificatePEM(der)...)); err != nil {
		return nil, err
	}
	return l.read(file)
}

func (l *localCA) read(file string) (*tls.Certificate, error) {
	path := l.store.Filename(file)
	pair, err := tls.LoadX509KeyPair(path, path)
	return &pair, err
}

func isDue(pair *tls.Certificate) bool { return time.Until(pair.Leaf.NotAfter) <= renewBefore }

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
