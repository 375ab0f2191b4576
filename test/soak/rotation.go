package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/ttygate/ttygate/test/bench/selfsigned"
	"github.com/ttygate/ttygate/test/harness"
)

const (
	tokenFile = "tokens"
	pairFile  = "pair.pem" // the certificate and its key
	spareFile = "spare.pem"
)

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
	old, fresh := s.credential.Load(), newToken()
	if err := s.writeTokens(old, fresh); err != nil {
		return err
	}
	if err := s.awaitStatus(ctx, fresh, http.StatusOK); err != nil {
		return err
	}
	s.credential.Store(fresh)
	close(old.superseded)
	s.pause(ctx, hold)
	defer s.withdrawing.begin()()
	if _, err := s.closes(ctx, old, newRoom("witness", "witness", &s.excuses), 4401, func() error {
		old.removed.Store(true)
		return s.writeTokens(fresh)
	}); err != nil {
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

// writeCertificates makes the two certificates that take turns, so that clients can trust both from the start, and nginx's.
func (s *soak) writeCertificates() (certificates []*x509.Certificate, err error) {
	for _, file := range []string{pairFile, spareFile, "nginx.pem"} {
		certificate, err := selfsigned.Write(s.path(file))
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
	}
	return certificates, nil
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
