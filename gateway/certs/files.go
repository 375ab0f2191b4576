package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"
)

// files follows a pair that someone else renews. It compares contents, since
// neither times nor file events are reliable across a swapped symlink.
type files struct {
	cert, key string

	// The last good pair.
	certPEM, keyPEM []byte
	leaf            *x509.Certificate
}

// load returns the pair, or nil if it is the one last returned.
func (f *files) load() (*tls.Certificate, error) {
	certPEM, err := readPEM("TTY_TLS_CERT", f.cert)
	if err != nil {
		return nil, err
	}
	keyPEM, err := readPEM("TTY_TLS_KEY", f.key)
	if err != nil {
		return nil, err
	}
	if f.leaf != nil && bytes.Equal(certPEM, f.certPEM) && bytes.Equal(keyPEM, f.keyPEM) {
		return nil, nil
	}
	pair, err := keyPair(certPEM, keyPEM)
	switch {
	case err != nil:
		return nil, fmt.Errorf("load TTY_TLS_CERT %s with TTY_TLS_KEY %s: %w", f.cert, f.key, err)
	case len(namesOf(pair.Leaf)) == 0 && pair.Leaf.Subject.CommonName == "":
		return nil, fmt.Errorf("TTY_TLS_CERT %s names no host", f.cert)
	case f.leaf != nil && unexpired(f.leaf) && !unexpired(pair.Leaf):
		return nil, fmt.Errorf("TTY_TLS_CERT %s expired at %s", f.cert, pair.Leaf.NotAfter.UTC().Format(time.RFC3339))
	}
	f.certPEM, f.keyPEM, f.leaf = certPEM, keyPEM, pair.Leaf
	return &pair, nil
}
