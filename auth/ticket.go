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
	minSecret    = 26 // bytes: what rand.Text gives now, though a later Go may give more
)

// A TicketRequest is a caller's wish, as it was sent. Only Conversation is required.
type TicketRequest struct {
	Conversation string
	Subject      string // default "ticket"
	Scope        string // "chat", the default, or "watch"
	TTL          string // a Go duration; default "15m"
}

// A Ticket is a credential for one conversation's socket and files.
type Ticket struct {
	Token        string
	Conversation string
	Expires      time.Time
}

// Mint makes a ticket, which dies with the token that by came from. Every error
// is the caller's bad input, and safe to show.
func (a *Authority) Mint(by *Grant, req TicketRequest) (Ticket, error) {
	tokens := *a.tokens.Load()
	maker := slices.IndexFunc(tokens, func(t *token) bool { return &t.grant == by })
	subject := cmp.Or(strings.TrimSpace(req.Subject), "ticket")
	scope := cmp.Or(strings.ToLower(strings.TrimSpace(req.Scope)), "chat")
	ttl, err := time.ParseDuration(cmp.Or(strings.ToLower(strings.TrimSpace(req.TTL)), "15m"))
	switch {
	case maker < 0 || !by.Can(Mint):
		return Ticket{}, errors.New("this credential cannot make tickets")
	case req.Conversation == "":
		return Ticket{}, errors.New("conversation_id is required")
	case len(subject) > maxSubject || !printable(subject):
		return Ticket{}, fmt.Errorf("subject must be at most %d bytes of printable UTF-8", maxSubject)
	case scope != "chat" && scope != "watch":
		return Ticket{}, errors.New("scope must be chat or watch")
	case err != nil || ttl < time.Second || ttl > maxTicketTTL:
		return Ticket{}, errors.New("ttl must be a duration from 1s to 24h, such as 15m")
	}

	// exp is in whole seconds. Round up, so that a short ticket is not born
	// expired, but never past the limit.
	expires := time.Now().Add(min(ttl+time.Second-1, maxTicketTTL)).Truncate(time.Second).UTC()
	unsigned := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{
		RegisteredClaims: jwt.RegisteredClaims{Subject: subject, ExpiresAt: jwt.NewNumericDate(expires)},
		Conversation:     req.Conversation,
		Scope:            scope,
	})
	unsigned.Header["kid"] = tokens[maker].ticketID
	signed, err := unsigned.SignedString(tokens[maker].ticketKey)
	return Ticket{Token: signed, Conversation: req.Conversation, Expires: expires}, err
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
