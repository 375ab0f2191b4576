package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// encoding/pem silently skips a block whose markers do not have their lines to themselves, as in joined files.
var markersOnOwnLines = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n", "-----BEGIN", "\n-----BEGIN", "-----END", "\n-----END")

func readPEM(setting, path string) ([]byte, error) {
	if strings.Contains(path, "-----BEGIN") { // the error below would print the key
		return nil, errors.New(setting + " must be the path of a PEM file, not its content")
	}
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", setting, err)
	}
	return []byte(markersOnOwnLines.Replace(string(text))), nil
}

// AddRoots adds the certificates in a PEM file to roots. Its errors name the file as setting.
func AddRoots(roots *x509.CertPool, setting, path string) error {
	text, err := readPEM(setting, path)
	if err == nil && !roots.AppendCertsFromPEM(text) {
		return fmt.Errorf("%s %s holds no PEM certificate", setting, path)
	}
	return err
}

// parseCertificates returns the certificates in PEM text. It fails rather than leave out a damaged one.
func parseCertificates(text []byte) (certs []*x509.Certificate, _ error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	if marked := max(bytes.Count(text, []byte("BEGIN CERTIFICATE-")), bytes.Count(text, []byte("END CERTIFICATE-"))); marked > len(certs) {
		return nil, fmt.Errorf("%d of %d certificates are damaged or cut short", marked-len(certs), marked)
	}
	return certs, nil
}

// keyPair is tls.X509KeyPair for certificates in any order.
func keyPair(certPEM, keyPEM []byte) (pair tls.Certificate, _ error) {
	certs, err := parseCertificates(certPEM)
	if err != nil {
		return pair, err
	}
	next := slices.IndexFunc(certs, func(cert *x509.Certificate) bool {
		pair, err = tls.X509KeyPair(certificatePEM(cert.Raw), keyPEM)
		return err == nil
	})
	switch {
	case next < 0 && bytes.Contains(keyPEM, []byte("ENCRYPTED")): // in the marker of PKCS #8, or a header of the older form
		return pair, errors.New("the key is encrypted: remove its passphrase with openssl pkey -in KEY -out NEW")
	case next < 0:
		return tls.X509KeyPair(certPEM, keyPEM) // for its account of what is wrong
	}
	// TLS 1.2 wants each certificate followed by its issuer's.
	for pair.Certificate = nil; len(certs) > 0; {
		cert := certs[next]
		pair.Certificate = append(pair.Certificate, cert.Raw)
		certs = slices.DeleteFunc(certs, cert.Equal)
		next = max(0, slices.IndexFunc(certs, func(issuer *x509.Certificate) bool { return bytes.Equal(issuer.RawSubject, cert.RawIssuer) }))
	}
	return pair, nil
}
