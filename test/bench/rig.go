package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/ttygate/ttygate/test/bench/selfsigned"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	token         = harness.Token
	operatorToken = "operator-" + token
	platform      = "bench" // the issuer, audience and key id of JWTs
)

// A rig is what all subjects share.
type rig struct {
	options
	stage       sync.Mutex // held by the one trial that may make load; it guards the row too
	root        string     // of the module
	dir         string
	certFile    string // holds the key too
	platformKey *ecdsa.PrivateKey
	agent       *agent
	tls         *tls.Config
	http        *http.Client
}

func newRig(o options, dir string) (*rig, error) {
	r := &rig{options: o, dir: dir, certFile: filepath.Join(dir, "pair.pem")}
	certificate, err := selfsigned.Write(r.certFile)
	if err != nil {
		return nil, err
	}
	// With no session cache, every handshake is a full one.
	r.tls = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519}}
	r.tls.RootCAs.AddCert(certificate)
	r.http = &http.Client{Transport: &http.Transport{TLSClientConfig: r.tls, MaxIdleConnsPerHost: 64, DisableCompression: true}}

	if r.root, err = harness.Root(); err != nil {
		return nil, err
	}
	if r.platformKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	point, err := r.platformKey.PublicKey.Bytes() // 4, x, y
	if err != nil {
		return nil, err
	}
	encode := base64.RawURLEncoding.EncodeToString
	r.agent = startAgent(fmt.Sprintf(`{"keys":[{"kty":"EC","crv":"P-256","alg":"ES256","use":"sig","kid":%q,"x":%q,"y":%q}]}`,
		platform, encode(point[1:33]), encode(point[33:])))
	return r, nil
}

func (r *rig) close() {
	r.http.CloseIdleConnections()
	r.agent.Close()
}
