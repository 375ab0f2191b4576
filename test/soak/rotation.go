package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/test/bench/selfsigned"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	tokenFile = "tokens"
	pairFile  = "pair.pem" // the certificate and its key
	spareFile = "spare.pem"
)

// A credential is one line of the token file.
type credential struct {
	token      string
	superseded chan struct{} // closed once a newer one works
	withdrawn  atomic.Bool
}

func newCredential() *credential {
	return &credential{token: rand.Text(), superseded: make(chan struct{})}
}

func (s *soak) writeTokens(credentials ...*credential) error {
	var text []byte
	for _, c := range credentials {
		text = fmt.Appendln(text, c.token)
	}
	if err := os.WriteFile(s.path("next"), text, 0o600); err != nil {
		return err
	}
	return os.Rename(s.path("next"), s.path(tokenFile))
}

// rotateToken adds a token, gives the clients time to renew, and withdraws the old one.
func (s *soak) rotateToken(ctx context.Context, hold time.Duration) error {
	old, fresh := s.credential.Load(), newCredential()
	if err := s.writeTokens(old, fresh); err != nil {
		return err
	}
	if err := s.awaitStatus(ctx, fresh, http.StatusOK); err != nil {
		return err
	}
	s.credential.Store(fresh)
	close(old.superseded)
	s.pause(ctx, hold)
	old.withdrawn.Store(true)
	if err := s.until(ctx, `ttygate_socket_closes_total{reason="expired"}`, func() error { return s.writeTokens(fresh) }); err != nil {
		return err
	}
	return s.awaitStatus(ctx, old, http.StatusUnauthorized)
}

func (s *soak) awaitStatus(ctx context.Context, c *credential, want int) error {
	return s.await(ctx, fmt.Sprint("a token to get ", want), func() error {
		response, err := harness.Do(ctx, s.gateway.Client, http.MethodGet, s.gateway.URL(harness.ConversationPath("c0", "schedules")), c.token, nil)
		if err == nil && response.Status != want {
			err = errors.New(response.String())
		}
		return err
	})
}

// writeCertificates makes the two certificates that take turns, so that clients can trust both from the start.
func (s *soak) writeCertificates() ([]*x509.Certificate, error) {
	first, err := selfsigned.Write(s.path(pairFile))
	if err != nil {
		return nil, err
	}
	second, err := selfsigned.Write(s.path(spareFile))
	return []*x509.Certificate{first, second}, err
}

func (s *soak) rotateCertificate(ctx context.Context, _ time.Duration) error {
	pair, spare, swap := s.path(pairFile), s.path(spareFile), s.path("swap")
	if err := errors.Join(os.Link(pair, swap), os.Rename(spare, pair), os.Rename(swap, spare)); err != nil {
		return err
	}
	want, err := tls.LoadX509KeyPair(pair, pair)
	if err != nil {
		return err
	}
	return s.await(ctx, "the new certificate", func() error {
		conn, err := (&tls.Dialer{Config: s.gateway.TLS}).DialContext(ctx, "tcp", s.gateway.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(want.Leaf) {
			return errors.New("the old one is served")
		}
		return nil
	})
}
