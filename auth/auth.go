// Package auth turns a credential into a grant: who, which conversation, which
// actions, and until when. A credential is a configured token, a ticket made
// with one, or a JWT that a platform has signed. Anything else is refused.
package auth

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

const (
	reloadInterval = 500 * time.Millisecond
	// maxCredential bounds the work that a stranger can ask for. Few proxies pass a longer header.
	maxCredential = 16 << 10
)

// Config says which credentials an Authority accepts.
type Config struct {
	Token, NotifyToken, OperatorToken *Secret          // only Token is required
	JWKSURL, Issuer, Audience         string           // all three or none
	DataDir                           string           // keeps the secret behind tickets
	Revocations                       map[string]int64 // what Revoke has returned, by subject
	Log                               zerolog.Logger
}

// An Authority checks credentials and makes tickets. It is safe for concurrent use.
type Authority struct {
	log          zerolog.Logger
	roles        []*role
	ticketSecret []byte
	platform     *platform // nil without a JWKS
	tokens       atomic.Pointer[[]*token]
	revocations  sync.Map // subject to microseconds
}

// A role is one of the token settings.
type role struct {
	setting string
	secret  *Secret
	subject string
	actions Action

	// Run only.
	values  []string // what tokens was last built from
	problem string   // the last one logged
}

// A token is one accepted value of a role.
type token struct {
	digest    [sha256.Size]byte
	grant     Grant
	withdrawn atomic.Bool
	ticketID  string // the kid of its tickets; "" if it may make none
	ticketKey []byte
}

// New checks the configuration, and creates the ticket secret on first use.
// It does not touch the network.
func New(cfg Config) (*Authority, error) {
	if cfg.Token.First() == "" {
		return nil, errors.New("TTY_TOKEN is required, or a TTY_TOKEN_FILE that holds a token")
	}
	a := &Authority{log: cfg.Log, roles: []*role{
		{setting: "TTY_TOKEN", secret: cfg.Token, subject: tokenSubject, actions: Watch | Chat | Manage | Notify | Mint | Administer},
		{setting: "TTY_NOTIFY_TOKEN", secret: cfg.NotifyToken, subject: "notify-token", actions: Notify},
		{setting: "TTY_OPERATOR_TOKEN", secret: cfg.OperatorToken, subject: "operator-token", actions: Operate},
	}}
	for subject, at := range cfg.Revocations {
		a.revocations.Store(subject, at)
	}
	var err error
	if cfg.JWKSURL+cfg.Issuer+cfg.Audience != "" {
		if a.platform, err = newPlatform(cfg); err != nil {
			return nil, err
		}
	}
	if a.ticketSecret, err = loadTicketSecret(cfg.DataDir); err != nil {
		return nil, fmt.Errorf("keep the ticket secret in TTY_DATA_DIR: %w", err)
	}
	a.tokens.Store(new([]*token))
	if err := a.rebuild(); err != nil {
		return nil, err
	}
	return a, nil
}

// Run follows the token files and the JWKS until ctx ends.
func (a *Authority) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if a.platform != nil {
		wg.Go(func() { a.platform.run(ctx) })
	}
	for sleep(ctx, reloadInterval) {
		for _, r := range a.roles {
			a.reload(r)
		}
	}
}

// Check returns what the credential allows. Every error is a *Failure. It waits,
// for five seconds at most, only when a JWT names a key that it has not seen.
func (a *Authority) Check(ctx context.Context, credential string) (*Grant, error) {
	credential = strings.TrimSpace(credential)
	if credential == "" {
		return nil, errMissing
	}
	if len(credential) > maxCredential {
		return nil, errInvalid
	}
	if t := a.find(credential); t != nil {
		return &t.grant, nil
	}
	// Browsers must percent-encode a subprotocol. PathUnescape leaves + alone.
	if decoded, err := url.PathUnescape(credential); err == nil && decoded != credential {
		if t := a.find(decoded); t != nil {
			return &t.grant, nil
		}
	}
	if strings.Count(credential, ".") != 2 {
		return nil, errInvalid
	}
	return a.checkJWT(ctx, credential)
}

// Live reports whether a grant still holds: it has not expired or been revoked, and the
// token or signing key behind it has not been withdrawn. It takes no lock.
func (a *Authority) Live(g *Grant, now time.Time) bool {
	return !g.withdrawn.Load() && (g.Expires.IsZero() || now.Before(g.Expires)) && !a.isRevoked(g)
}

func (a *Authority) isRevoked(g *Grant) bool {
	return g.Scope != "" && g.issued <= a.revokedAt(g.Subject)
}

// revokedAt is -1 for a subject that has never been revoked.
func (a *Authority) revokedAt(subject string) int64 {
	if at, revoked := a.revocations.Load(subject); revoked {
		return at.(int64)
	}
	return -1
}

// Revoke ends every ticket and JWT that a subject has been issued. It returns what must be stored,
// and from when on new ones work: a JWT's iat is in whole seconds, so this second's all count as old.
func (a *Authority) Revoke(subject string) (at int64, newFrom time.Time) {
	now := time.Now()
	at = max(now.UnixMicro(), a.revokedAt(subject)+1)
	if a.revocations.Store(subject, at); a.platform != nil {
		return at, now.Truncate(time.Second).Add(time.Second)
	}
	return at, now
}

// find compares digests, and all of them, so that its time tells nothing of any
// token's content, length or place.
func (a *Authority) find(value string) (found *token) {
	digest := sha256.Sum256([]byte(value))
	for _, t := range *a.tokens.Load() {
		if subtle.ConstantTimeCompare(digest[:], t.digest[:]) == 1 {
			found = t
		}
	}
	return found
}

func (a *Authority) reload(r *role) {
	if err := r.secret.Reload(); err == nil {
		r.problem = ""
	} else if err.Error() != r.problem {
		r.problem = err.Error()
		a.log.Error().Err(err).Str("setting", r.setting+"_FILE").Msg("faulty token file")
	}
	if slices.Equal(r.values, r.secret.Values()) {
		return
	}
	if err := a.rebuild(); err != nil {
		a.log.Error().Err(err).Msg("refusing a token that has two roles")
	}
	a.log.Info().Str("setting", r.setting+"_FILE").Int("tokens", len(r.values)).Msg("tokens changed")
}

// rebuild makes the accepted tokens those that the roles hold now, and withdraws
// the rest. A value with two roles gets neither, and is the error.
func (a *Authority) rebuild() (err error) {
	owners := map[string]*role{}
	var shared []string
	for _, r := range a.roles {
		r.values = r.secret.Values()
		for _, value := range r.values {
			if other := owners[value]; other != nil && other != r {
				shared = append(shared, value)
				err = fmt.Errorf("%s and %s hold the same token: give each its own", other.setting, r.setting)
			}
			owners[value] = r
		}
	}
	var tokens []*token
	for value, r := range owners {
		if slices.Contains(shared, value) {
			continue
		}
		t := a.find(value)
		if t == nil || t.grant.actions != r.actions {
			t = a.newToken(value, r)
		}
		tokens = append(tokens, t)
	}
	for _, old := range *a.tokens.Swap(&tokens) {
		if !slices.Contains(tokens, old) {
			old.withdrawn.Store(true)
		}
	}
	return err
}

func (a *Authority) newToken(value string, r *role) *token {
	t := &token{digest: sha256.Sum256([]byte(value))}
	t.grant = Grant{Subject: r.subject, actions: r.actions, withdrawn: &t.withdrawn}
	if t.grant.Can(Mint) {
		t.ticketID, t.ticketKey = deriveTicketKey(a.ticketSecret, value)
	}
	return t
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
