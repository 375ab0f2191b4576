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
	Watch      Action = 1 << iota // open a socket, read history, download files
	Chat                          // start, steer, answer and cancel turns
	Manage                        // list, make, rename and delete conversations
	Notify                        // post messages, manage schedules
	Mint                          // make tickets
	Administer                    // usage, subjects, all schedules, backups and drains
	Operate                       // use the operator proxy
)

// What each scope of a ticket or JWT may do. A JWT cannot have the last.
var scopes = map[string]Action{"watch": Watch, "chat": Watch | Chat, "own": Watch | Chat | Manage, "all": Watch | Chat | Manage}

// The subjects of TTY_TOKEN, and of a ticket that names none.
const tokenSubject, noSubject = "token", "ticket"

// A Grant is what one credential allows. Grants are shared: never change one.
type Grant struct {
	Subject      string
	Scope        string    // "" for a configured token
	Conversation string    // "" means any, unless the scope is own
	Expires      time.Time // zero means never

	actions   Action
	withdrawn *atomic.Bool // that of the token or key which vouches for the grant
	issued    int64        // in microseconds; it holds while that is after its subject's revocation
}

// Holder names whose share of each limit a subject uses in a conversation.
func Holder(subject, conversation string) string {
	if subject == noSubject {
		return "conversation " + conversation
	}
	return "subject " + subject
}

// Holder is "" for a configured token, which has no share.
func (g *Grant) Holder() string {
	if g.Scope == "" {
		return ""
	}
	return Holder(g.Subject, g.Conversation)
}

// AsOwner reports whether the grant holds only in the conversations that its subject owns.
func (g *Grant) AsOwner() bool { return g.Scope == "own" }

// IsOperator reports whether the grant manages everyone's conversations.
func (g *Grant) IsOperator() bool { return g.Can(Manage) && !g.AsOwner() }

// Can reports whether the grant allows the action.
func (g *Grant) Can(action Action) bool { return g.actions&action != 0 }

// Covers reports whether the grant holds on a conversation, whose owner it may ask for.
func (g *Grant) Covers(conversation string, owner func() string) bool {
	if g.AsOwner() {
		return owner() == g.Subject
	}
	return g.Conversation == "" || g.Conversation == conversation
}

// Renews returns nil if g may take the place of old on a socket of the
// conversation. The error is safe for the client.
func (g *Grant) Renews(old *Grant, conversation string) error {
	switch {
	case g.Subject != old.Subject:
		return errors.New("the new credential is for another subject")
	case g.Conversation != "" && g.Conversation != conversation:
		return errors.New("the new credential is for another conversation")
	case g.actions != old.actions || g.Scope != old.Scope:
		return errors.New("the new credential has another scope")
	}
	return nil
}

// A Failure is a refused credential. Failures are shared: never change one.
type Failure struct {
	Reason  string // missing, invalid, expired, revoked or keys_unavailable
	Message string // safe for the client: it holds nothing of the credential
}

func (f *Failure) Error() string { return f.Message }

var (
	errMissing     = &Failure{"missing", "no credential: send the header Authorization: Bearer <credential> or TTY-Token, or the subprotocol bearer.<credential>"}
	errInvalid     = invalid("the credential is not valid")
	errExpired     = &Failure{"expired", "the credential has expired (its exp claim)"}
	errRevoked     = &Failure{"revoked", "the credential's subject has been revoked: it needs a new ticket, or a JWT with a later iat claim"}
	errUnavailable = &Failure{"keys_unavailable", "the issuer's signing keys cannot be fetched: try again shortly"}
)

func invalid(message string) *Failure { return &Failure{"invalid", message} }
