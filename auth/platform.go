package auth

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/rs/zerolog"
)

const (
	fetchInterval = time.Minute     // and so how long a withdrawn key may still work
	fetchGap      = 2 * time.Second // between fetches, however many unknown keys are named
	fetchTimeout  = 5 * time.Second // also the longest that a caller waits for keys
	maxKeyAge     = time.Hour       // how long an outage of the JWKS may hide a withdrawal
	maxJWKSBytes  = 1 << 20
	minRSABits    = 2048 // RFC 7518, 3.3
)

// A platform signs JWTs of its own, and publishes its keys as a JWKS.
//
// Only run fetches. A caller with a known key reads a snapshot and never waits.
// One with an unknown key waits for the next fetch, which all of them share, so
// made-up key ids cannot use up the fetch that a real new key needs.
type platform struct {
	url, issuer, audience string
	client                *http.Client
	log                   zerolog.Logger

	wanted  chan struct{} // holds a request for an early fetch; never closed
	begun   atomic.Uint64 // how many fetches have begun
	current atomic.Pointer[keySet]
}

// A keySet is what was known after one fetch. It does not change.
type keySet struct {
	keys     []*signingKey
	fetched  time.Time // when keys were last confirmed
	serial   uint64    // which fetch this was
	failed   bool
	replaced chan struct{} // closed when the next fetch has ended
}

type signingKey struct {
	id, alg   string // either may be ""
	public    publicKey
	withdrawn atomic.Bool
}

func (k *signingKey) equal(other *signingKey) bool {
	return k.id == other.id && k.alg == other.alg && k.public.Equal(other.public)
}

type publicKey interface{ Equal(crypto.PublicKey) bool }

func newPlatform(cfg Config) (*platform, error) {
	if cfg.JWKSURL == "" || cfg.Issuer == "" || cfg.Audience == "" {
		return nil, errors.New("set all of TTY_JWKS_URL, TTY_JWT_ISSUER and TTY_JWT_AUDIENCE, or none")
	}
	u, err := url.Parse(cfg.JWKSURL)
	if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return nil, errors.New("TTY_JWKS_URL must be an https or http URL")
	}
	p := &platform{
		url: cfg.JWKSURL, issuer: cfg.Issuer, audience: cfg.Audience,
		client: &http.Client{
			Timeout:   fetchTimeout,
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
			// Keys come from where the operator said, and never over a weaker scheme.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		log:    cfg.Log,
		wanted: make(chan struct{}, 1),
	}
	p.current.Store(&keySet{replaced: make(chan struct{})})
	return p, nil
}

// key returns the key for a JWT's header, or a *Failure.
func (p *platform) key(ctx context.Context, kid, alg string) (*signingKey, error) {
	// A fetch that is already under way may have missed a key published just now.
	decisive := p.begun.Load() + 1
	var timeout <-chan time.Time
	for {
		set := p.current.Load()
		switch key := set.find(kid, alg); {
		case key != nil:
			return key, nil
		case set.serial >= decisive && set.failed:
			return nil, errUnavailable
		case set.serial >= decisive:
			return nil, invalid("the issuer has no key with this JWT's kid and alg")
		case timeout == nil:
			timeout = time.After(fetchTimeout)
			p.askForFetch()
		}
		select {
		case <-set.replaced:
		case <-timeout:
			return nil, errUnavailable
		case <-ctx.Done():
			return nil, errUnavailable
		}
	}
}

func (s *keySet) find(kid, alg string) *signingKey {
	if time.Since(s.fetched) > maxKeyAge {
		return nil
	}
	for _, key := range s.keys {
		named := key.id == kid || (kid == "" && len(s.keys) == 1)
		if named && (key.alg == "" || key.alg == alg) {
			return key
		}
	}
	return nil
}

func (p *platform) askForFetch() {
	select {
	case p.wanted <- struct{}{}:
	default:
	}
}

func (p *platform) run(ctx context.Context) {
	for {
		p.refresh(ctx)
		if !sleep(ctx, fetchGap) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-p.wanted:
		case <-time.After(fetchInterval - fetchGap):
		}
	}
}

func (p *platform) refresh(ctx context.Context) {
	old := p.current.Load()
	next := &keySet{keys: old.keys, fetched: old.fetched, serial: p.begun.Add(1), replaced: make(chan struct{})}
	if keys, err := p.fetch(ctx); err == nil {
		next.keys, next.fetched = succeed(old.keys, keys), time.Now()
		if old.failed || old.serial == 0 || !slices.Equal(old.keys, next.keys) {
			p.log.Info().Int("keys", len(keys)).Msg("fetched the JWKS")
		}
	} else {
		next.failed = true
		if !old.failed && ctx.Err() == nil {
			p.log.Error().Err(err).Msg("cannot fetch TTY_JWKS_URL; retrying")
		}
	}
	p.current.Store(next)
	close(old.replaced)
}

// succeed withdraws each old key that is not among the fresh ones. The others
// take their twins' places, because grants point to them.
func succeed(old, fresh []*signingKey) []*signingKey {
	for _, key := range old {
		if twin := slices.IndexFunc(fresh, key.equal); twin < 0 {
			key.withdrawn.Store(true)
		} else {
			fresh[twin] = key
		}
	}
	return fresh
}

func (p *platform) fetch(ctx context.Context) ([]*signingKey, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may hold a secret
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d, not 200", resp.StatusCode)
	}
	return parseJWKS(resp.Body)
}

// parseJWKS skips the keys that it cannot use (RFC 7517, 5), and so every symmetric one.
func parseJWKS(r io.Reader) ([]*signingKey, error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(io.LimitReader(r, maxJWKSBytes)).Decode(&set); err != nil {
		return nil, fmt.Errorf("read a JWKS of at most 1 MiB: %w", err)
	}
	if set.Keys == nil {
		return nil, errors.New("the answer is not a JWKS: it has no keys member")
	}
	var keys []*signingKey
	for _, raw := range set.Keys {
		// The validation is of X.509 members, which we do not rely on.
		jwk, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		members := jwk.Marshal()
		if err != nil || (members.USE != "" && members.USE != jwkset.UseSig) {
			continue
		}
		key := &signingKey{id: members.KID, alg: string(members.ALG), public: verifier(jwk.Key())}
		if key.public != nil && !slices.ContainsFunc(keys, key.equal) { // succeed needs each key once
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func verifier(key any) publicKey {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return key
	case ed25519.PublicKey:
		return key
	case *rsa.PublicKey:
		if key.N.BitLen() >= minRSABits {
			return key
		}
	}
	return nil
}
