package auth

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"
)

const (
	maxTicketTTL = 24 * time.Hour
	maxSubject   = 256
	subjectRule  = "1 to 256 bytes of printable UTF-8"
	minSecret    = 26 // bytes: what rand.Text gives now, though a later Go may give more
)

// A TicketRequest is a caller's wish, as it was sent.
type TicketRequest struct {
	Conversation string // see NeedsConversation
	Subject      string // default "ticket", or for the scope all "token"; own needs one
	Scope        string // chat, the default, or watch, own or all
	TTL          string // a Go duration; default "15m"
}

func (r *TicketRequest) scope() string {
	return cmp.Or(strings.ToLower(strings.TrimSpace(r.Scope)), "chat")
}

// NeedsConversation reports whether the ticket is for one conversation.
func (r *TicketRequest) NeedsConversation() bool { return scopes[r.scope()]&Manage == 0 }

// A Ticket is a credential for a browser.
type Ticket struct {
	Token                        string
	Subject, Scope, Conversation string
	Expires                      time.Time
}

// ParseSubject drops the blanks around a subject, wherever it comes from, so that each can be named in a path.
func ParseSubject(text string) (string, error) {
	subject := strings.TrimSpace(text)
	if subject == "" || len(subject) > maxSubject || !printable(subject) {
		return "", errors.New("must be " + subjectRule)
	}
	return subject, nil
}

// Mint makes a ticket, which dies with the token that by came from. Every error
// is the caller's bad input, and safe to show.
func (a *Authority) Mint(by *Grant, req TicketRequest) (Ticket, error) {
	tokens := *a.tokens.Load()
	maker := slices.IndexFunc(tokens, func(t *token) bool { return &t.grant == by })
	subject, badSubject := ParseSubject(cmp.Or(strings.TrimSpace(req.Subject), map[string]string{"all": tokenSubject}[req.scope()], noSubject))
	ticket := Ticket{Subject: subject, Scope: req.scope(), Conversation: req.Conversation}
	ttl, err := time.ParseDuration(cmp.Or(strings.ToLower(strings.TrimSpace(req.TTL)), "15m"))
	switch {
	case maker < 0 || !by.Can(Mint):
		return Ticket{}, errors.New("this credential cannot make tickets")
	case scopes[ticket.Scope] == 0:
		return Ticket{}, errors.New("scope must be chat, watch, own or all")
	case req.Conversation == "" && req.NeedsConversation():
		return Ticket{}, errors.New("conversation_id is required")
	case req.Conversation != "" && !req.NeedsConversation():
		return Ticket{}, fmt.Errorf("conversation_id must be left out for the scope %s", ticket.Scope)
	case ticket.Scope == "own" && ticket.Subject == noSubject:
		return Ticket{}, errors.New("subject is required for the scope own")
	case badSubject != nil:
		return Ticket{}, fmt.Errorf("subject %w", badSubject)
	case err != nil || ttl < time.Second || ttl > maxTicketTTL:
		return Ticket{}, errors.New("ttl must be a duration from 1s to 24h, such as 15m")
	}

	// exp is in whole seconds. Round up, so that a short ticket is not born
	// expired, but never past the limit.
	ticket.Expires = time.Now().Add(min(ttl+time.Second-1, maxTicketTTL)).Truncate(time.Second).UTC()
	c := jwt.MapClaims{"sub": subject, "scope": ticket.Scope, "exp": ticket.Expires.Unix()}
	if req.Conversation != "" {
		c["conversation_id"] = req.Conversation
	}
	if revoked := a.revokedAt(subject); revoked >= 0 {
		c["since"] = revoked + 1 // unlike an iat, it needs no clock to be right
	}
	unsigned := jwt.NewWithClaims(jwt.SigningMethodHS256, c)
	unsigned.Header["kid"] = tokens[maker].ticketID
	ticket.Token, err = unsigned.SignedString(tokens[maker].ticketKey)
	return ticket, err
}

// ticketMaker returns the token whose tickets carry kid, or nil.
func (a *Authority) ticketMaker(kid string) *token {
	for _, t := range *a.tokens.Load() {
		if t.grant.Can(Mint) && t.ticketID == kid {
			return t
		}
	}
	return nil
}

// deriveTicketKey mixes in the stored secret so that a ticket cannot be used to
// test guesses at its token.
func deriveTicketKey(secret []byte, token string) (id string, key []byte) {
	derive := func(purpose string) []byte {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(purpose + "\x00" + token))
		return mac.Sum(nil)
	}
	return hex.EncodeToString(derive("id")[:8]), derive("key")
}

// loadTicketSecret reads the secret, or makes it. A short file is a first write
// that was cut off, and is replaced: that costs only the tickets in use.
func loadTicketSecret(dataDir string) ([]byte, error) {
	path := filepath.Join(dataDir, "ticket.key")
	stored, err := os.ReadFile(path)
	if len(stored) >= minSecret || (err != nil && !errors.Is(err, fs.ErrNotExist)) {
		return stored, err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	fresh := []byte(rand.Text())
	return fresh, os.WriteFile(path, fresh, 0o600)
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
