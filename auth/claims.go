package auth

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	clockSkew = time.Minute // allowed on nbf and iat; exp is exact
	// The year 10000. A larger time is in milliseconds, and would never come.
	maxSeconds = 253_402_300_800
)

// claims are those of a well-signed ticket or JWT, so a refusal can name the one at fault. It never quotes a value.
type claims map[string]any

func badClaim(name, complaint string) error {
	return invalid(fmt.Sprintf("the JWT's %s claim %s", name, complaint))
}

func (c claims) text(name string) string {
	text, _ := c[name].(string)
	return text
}

// list returns the strings of a claim that is one string, or an array.
func (c claims) list(name string) (texts []string) {
	items, _ := c[name].([]any)
	for _, item := range append(items, c[name]) {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// time returns the zero time, and false, for a claim that is missing or is no time.
func (c claims) time(name string) (t time.Time, ok bool) {
	seconds, ok := c[name].(float64)
	if !ok || seconds >= maxSeconds {
		return t, false
	}
	return time.UnixMicro(int64(max(0, seconds) * 1e6)).UTC(), true
}

func (c claims) expiry() (time.Time, error) {
	expires, ok := c.time("exp")
	if !ok {
		return expires, badClaim("exp", "must be a number of seconds since 1970")
	} else if !time.Now().Before(expires) {
		return expires, errExpired
	}
	return expires, nil
}

// ticketGrant trusts what Mint has written.
func (c claims) ticketGrant() (*Grant, error) {
	since, _ := c["since"].(float64)
	expires, err := c.expiry()
	return &Grant{Subject: c.text("sub"), Scope: c.text("scope"), Conversation: c.text("conversation_id"), Expires: expires, issued: int64(since)}, err
}

func (c claims) platformGrant(issuer, audience string) (*Grant, error) {
	expires, err := c.expiry()
	if err != nil {
		return nil, err
	}
	g := &Grant{Conversation: c.text("conversation_id"), Expires: expires, Scope: c.scope("chat", "watch")}
	if c["conversation_id"] == nil {
		g.Scope = c.scope("own")
	}
	g.Subject, err = ParseSubject(c.text("sub"))
	now := time.Now()
	notBefore, hasNotBefore := c.time("nbf")
	_, hasIssuedAt := c["iat"].(float64)
	switch {
	case c.text("iss") != issuer:
		return nil, badClaim("iss", "must be this gateway's TTY_JWT_ISSUER")
	case !slices.Contains(c.list("aud"), audience):
		return nil, badClaim("aud", "must hold this gateway's TTY_JWT_AUDIENCE")
	case err != nil:
		return nil, badClaim("sub", "must be a string of "+subjectRule)
	case c["nbf"] != nil && !hasNotBefore:
		return nil, badClaim("nbf", "must be a number of seconds since 1970")
	case notBefore.After(now.Add(clockSkew)):
		return nil, badClaim("nbf", "is in the future")
	case c["iat"] != nil && !hasIssuedAt:
		return nil, badClaim("iat", "must be a number of seconds since 1970")
	case c["conversation_id"] != nil && g.Conversation == "":
		return nil, badClaim("conversation_id", "must be a string that is not empty")
	case g.Scope == "" && g.Conversation != "":
		return nil, badClaim("scope or scp", "must hold chat or watch, as it has a conversation_id claim")
	case g.Scope == "":
		return nil, badClaim("scope or scp", "must hold own, as it has no conversation_id claim")
	}
	// Without an iat that can be believed, it is older than any revocation. It is never newer than now.
	if issued, ok := c.time("iat"); ok && issued.Before(now.Add(clockSkew)) {
		g.issued = min(issued.UnixMicro(), now.UnixMicro())
	}
	return g, nil
}

// scope returns the first of ours that the claims name. OAuth servers send a list, with scopes of their own in it.
func (c claims) scope(ours ...string) string {
	named := strings.Fields(strings.Join(append(c.list("scope"), c.list("scp")...), " "))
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
