package auth

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/golang-jwt/jwt/v5"
)

// HS256 is for tickets, and is only ever given a ticket key. The rest are for
// the platform's public keys. Claims are checked once the signer is known.
var parser = jwt.NewParser(jwt.WithoutClaimsValidation(), jwt.WithStrictDecoding(), jwt.WithValidMethods([]string{
	"HS256", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
}))

func (a *Authority) checkJWT(ctx context.Context, credential string) (*Grant, error) {
	var withdrawn *atomic.Bool
	parsed, err := parser.Parse(credential, func(t *jwt.Token) (any, error) {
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
	var grant *Grant
	if c := claims(parsed.Claims.(jwt.MapClaims)); byPlatform {
		grant, err = c.platformGrant(a.platform.issuer, a.platform.audience)
	} else {
		grant, err = c.ticketGrant()
	}
	if err != nil {
		return nil, err
	}
	if grant.actions, grant.withdrawn = scopes[grant.Scope], withdrawn; a.isRevoked(grant) {
		return nil, errRevoked
	}
	return grant, nil
}
