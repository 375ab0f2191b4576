package auth

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// HS256 is for tickets, and is only ever given a ticket key. The rest are for
// the platform's public keys. Claims are checked once the signer is known.
var parser = jwt.NewParser(jwt.WithoutClaimsValidation(), jwt.WithStrictDecoding(), jwt.WithValidMethods([]string{
	"HS256", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
}))

// claims are those of a ticket, and of a platform's JWT. The loose types let a refusal name the claim.
type claims struct {
	jwt.RegisteredClaims
	Conversation any `json:"conversation_id,omitempty"`
	Scope        any `json:"scope"`
	Scp          any `json:"scp,omitempty"`
	// Since is a ticket's: just after its subject's last revocation. Unlike iat, it needs no clock to be right.
	Since int64 `json:"since,omitempty"`
}

func (a *Authority) checkJWT(ctx context.Context, credential string) (*Grant, error) {
	var (
		c         claims
		withdrawn *atomic.Bool
	)
	parsed, err := parser.ParseWithClaims(credential, &c, func(t *jwt.Token) (any, error) {
		kid, _ := t.Header["kid"].(string)
		if _, critical := t.Header["crit"]; critical { // RFC 7515, 4.1.11: we know no extension
			return nil, errInvalid
		}
		if t.Method == jwt.SigningMethodHS256 {
			maker := a.ticketMaker(kid)
			if maker == nil {
				return nil, errInvalid
			}
			withdrawn = &maker.withdrawn
			return maker.ticketKey, nil
		}
		if a.platform == nil {
			return nil, errInvalid
		}
		key, err := a.platform.key(ctx, kid, t.Method.Alg())
		if err != nil {
			return nil, err
		}
		withdrawn = &key.withdrawn
		return key.public, nil
	})
	if failure, ok := errors.AsType[*Failure](err); ok {
		return nil, failure
	}
	byPlatform := withdrawn != nil && parsed.Method != jwt.SigningMethodHS256
	if err != nil {
		if byPlatform {
			a.platform.askForFetch() // the key may have been replaced under its old kid
		}
		return nil, errInvalid // the parser's errors can quote the credential
	}
	if c.ExpiresAt != nil && !time.Now().Before(c.ExpiresAt.Time) {
		return nil, errExpired
	}
	if byPlatform {
		if err := a.platform.validator.Validate(c); err != nil {
			return nil, invalid(err.Error()) // names the claim, never its value
		}
	}
	grant, err := c.grant(withdrawn, byPlatform)
	if err == nil && a.isRevoked(grant) {
		return nil, errRevoked
	}
	return grant, err
}

// scope returns the widest of ours that the claims name. OAuth servers send a list, with scopes of their own in it.
func (c *claims) scope(ours ...string) string {
	var named []string
	for _, claim := range []any{c.Scope, c.Scp} {
		list, _ := claim.([]any)
		for _, item := range append(list, claim) {
			text, _ := item.(string)
			named = append(named, strings.Fields(text)...)
		}
	}
	// A bare name decides, so that another service's "x/chat" cannot widen a "watch".
	for _, prefixed := range []bool{false, true} {
		for _, scope := range ours {
			if slices.ContainsFunc(named, func(name string) bool {
				return name == scope || prefixed && name[strings.LastIndexAny(name, "/:")+1:] == scope
			}) {
				return scope
			}
		}
	}
	return ""
}

// grant is for claims whose signature is good, so its errors can be specific.
func (c *claims) grant(withdrawn *atomic.Bool, byPlatform bool) (*Grant, error) {
	g := &Grant{Subject: c.Subject, Scope: c.scope("chat", "watch"), withdrawn: withdrawn, issued: c.Since}
	if byPlatform {
		if g.issued = 0; c.IssuedAt != nil {
			g.issued = max(0, c.IssuedAt.UnixMicro())
		}
	}
	g.Conversation, _ = c.Conversation.(string)
	switch {
	case c.Subject == "":
		return nil, invalid("the JWT has no sub claim")
	case c.Conversation == nil && !byPlatform:
		g.Scope = c.scope("all", "own")
	case c.Conversation == nil && c.scope("own") != "":
		g.Scope = "own"
	case c.Conversation == nil:
		return nil, invalid("the JWT has no conversation_id claim, and its scope claim does not hold own")
	case g.Conversation == "":
		return nil, invalid("the JWT's conversation_id claim must be a string that is not empty")
	}
	switch g.actions = scopes[g.Scope]; {
	case g.actions == 0:
		return nil, invalid("the JWT has a conversation_id claim, but its scope or scp claim holds neither chat nor watch")
	case c.ExpiresAt == nil:
		return nil, invalid("the JWT has no exp claim")
	case c.ExpiresAt.UTC().Year() > 9999: // milliseconds, which would never expire
		return nil, invalid("the JWT's exp claim must be in seconds since 1970")
	case c.IssuedAt != nil && c.IssuedAt.UTC().Year() > 9999: // which no revocation would reach
		return nil, invalid("the JWT's iat claim must be in seconds since 1970")
	}
	g.Expires = c.ExpiresAt.UTC()
	return g, nil
}
