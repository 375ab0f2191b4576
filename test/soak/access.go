package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

// A credential is one line of the token file, or a ticket that it has made.
type credential struct {
	token      string
	superseded chan struct{} // closed once a newer token works
	removed    *atomic.Bool  // from the file

	room   *room // a ticket's
	minted time.Time
}

func newToken() *credential {
	return &credential{token: rand.Text(), superseded: make(chan struct{}), removed: new(atomic.Bool)}
}

func (c *credential) withdrawn() bool {
	return c.removed.Load() || c.room != nil && c.room.revoked.since(c.minted)
}

// credentialFor returns what a conversation's clients use now, or nil and no error if a fault is in the way.
func (s *soak) credentialFor(ctx context.Context, r *room) (*credential, error) {
	token, ticket := s.credential.Load(), r.ticket.Load()
	if r.subject == "" {
		return token, nil
	} else if ticket != nil && ticket.superseded == token.superseded && !ticket.withdrawn() {
		return ticket, nil
	}
	ticket, err := s.mint(ctx, token, r, harness.Object{"conversation_id": r.id})
	r.ticket.Store(ticket)
	return ticket, err
}

// mint makes a ticket for a conversation's subject, or returns nil and no error if a fault is in the way.
func (s *soak) mint(ctx context.Context, token *credential, r *room, request harness.Object) (*credential, error) {
	a := s.attempt(r, false)
	a.credential, request["subject"], request["ttl"] = token, r.subject, "24h"
	response, err := a.do(ctx, http.MethodPost, "/v1/tickets", request)
	if err != nil || response.Status != http.StatusCreated {
		return nil, a.unexplained(response, err)
	}
	return &credential{token: response.Text("ticket"), superseded: token.superseded, removed: token.removed, room: r, minted: a.began}, nil
}

// An attempt is one connection to the gateway.
type attempt struct {
	client     *http.Client
	room       *room
	base       string // the gateway's URL, or nginx's for it
	proxied    bool
	credential *credential
	began      time.Time
}

// attempt uses the newest token, until it is given another credential.
func (s *soak) attempt(r *room, proxied bool) attempt {
	a := attempt{client: s.gateway.Client, room: r, base: s.gateway.URL(""), proxied: proxied, credential: s.credential.Load(), began: time.Now()}
	if proxied {
		a.base = "https://" + s.nginxAddr + nginxPrefix
	}
	return a
}

func (a *attempt) do(ctx context.Context, method, path string, body any) (harness.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	return harness.Do(ctx, a.client, method, a.base+path, a.credential.token, body)
}

// down reports whether the gateway or the way to it has been down since the attempt began.
func (a *attempt) down() bool {
	return a.room.killed.since(a.began) || a.room.stopped.since(a.began) || a.proxied && a.room.proxyKilled.since(a.began)
}

// unexplained returns a failure, or a refusal, as an error unless a fault accounts for it.
func (a *attempt) unexplained(refusal harness.Response, err error) error {
	if err != nil && a.down() || err == nil && map[int]bool{
		http.StatusUnauthorized:       a.credential.withdrawn(),
		http.StatusConflict:           a.room.deleted.since(a.began),
		http.StatusBadGateway:         a.proxied && a.down(),
		http.StatusServiceUnavailable: a.room.stopped.since(a.began),
	}[refusal.Status] {
		return nil
	}
	return cmp.Or(err, errors.New(refusal.String()))
}
