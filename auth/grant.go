package auth

import (
	"errors"
	"sync/atomic"
	"time"
)

// An Action is something that a credential may be allowed to do.
type Action uint8

// The actions. Whoever may chat may also watch.
const (
	Watch   Action = 1 << iota // open a socket, download files
	Chat                       // start, steer, answer and cancel turns
	Notify                     // post messages, manage schedules
	Mint                       // make tickets
	Drain                      // drain the gateway
	Operate                    // use the operator proxy
)

// A Grant is what one credential allows. Grants are shared: never change one.
type Grant struct {
	Subject      string
	Conversation string    // "" means any
	Expires      time.Time // zero means never

	actions   Action
	withdrawn *atomic.Bool // that of the token or key which vouches for the grant
}

// Can reports whether the grant allows the action.
func (g *Grant) Can(action Action) bool { return g.actions&action != 0 }

// Covers reports whether the grant holds on the conversation.
func (g *Grant) Covers(conversation string) bool {
	return g.Conversation == "" || g.Conversation == conversation
}

// Renews returns nil if g may take the place of old on a socket of the
// conversation. The error is safe for the client.
func (g *Grant) Renews(old *Grant, conversation string) error {
	switch {
	case g.Subject != old.Subject:
		return errors.New("the new credential is for another subject")
	case !g.Covers(conversation):
		return errors.New("the new credential is for another conversation")
	case g.actions != old.actions:
		return errors.New("the new credential has another scope")
	}
	return nil
}

// A Failure is a refused credential. Failures are shared: never change one.
type Failure struct {
	Reason  string // missing, invalid, expired or keys_unavailable
	Message string // safe for the client: it holds nothing of the credential
}

func (f *Failure) Error() string { return f.Message }

var (
	errMissing     = &Failure{"missing", "no credential: send the header Authorization: Bearer <credential>, or the subprotocol bearer.<credential>"}
	errInvalid     = invalid("the credential is not valid")
	errExpired     = &Failure{"expired", "the credential has expired"}
	errUnavailable = &Failure{"keys_unavailable", "the issuer's signing keys cannot be fetched: try again shortly"}
)

func invalid(message string) *Failure { return &Failure{"invalid", message} }
