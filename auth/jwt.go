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

// claims are those of a ticket, and of a platform's JWT.
type claims struct {
	jwt.RegisteredClaims
	Conversation string `json:"conversation_id"`
	Scope        string `json:"scope"`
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
	return c.grant(withdrawn)
}

// grant is for claims whose signature is good, so its errors can be specific.
func (c *claims) grant(withdrawn *atomic.Bool) (*Grant, error) {
	var actions Action
	// OAuth servers send a list, with scopes of their own in it.
	if scopes := strings.Fields(c.Scope); slices.Contains(scopes, "chat") {
		actions = Watch | Chat
	} else if slices.Contains(scopes, "watch") {
		actions = Watch
	}
	switch {
	case c.Subject == "":
		return nil, invalid("the JWT has no sub claim")
	case c.Conversation == "":
		return nil, invalid("the JWT has no conversation_id claim")
	case actions == 0:
		return nil, invalid("the JWT's scope claim holds neither chat nor watch")
	case c.ExpiresAt == nil:
		return nil, invalid("the JWT has no exp claim")
	case c.ExpiresAt.UTC().Year() > 9999: // milliseconds, which would never expire
		return nil, invalid("the JWT's exp claim must be in seconds since 1970")
	}
	return &Grant{Subject: c.Subject, Conversation: c.Conversation, Expires: c.ExpiresAt.UTC(), actions: actions, withdrawn: withdrawn}, nil
}
