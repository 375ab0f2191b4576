package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/ttygate/ttygate/test/harness"
)

// This file is what a control plane does. It is never at work during a fault of another kind.

// manage makes a request that must succeed.
func (s *soak) manage(ctx context.Context, method, path string) error {
	a := s.attempt(nil, false)
	response, err := a.do(ctx, method, path, nil)
	if err != nil || response.Status != http.StatusOK {
		return fmt.Errorf("%s %s: %w", method, path, cmp.Or(err, errors.New(response.String())))
	}
	return nil
}

// history reads all of a conversation's, in small pages, and checks it against what has been seen.
func (s *soak) history(ctx context.Context, r *room) (entries []frame, err error) {
	a := s.attempt(r, false)
	for query := "history?frames=true&limit=20"; ; {
		response, err := a.do(ctx, http.MethodGet, harness.ConversationPath(r.id, query), nil)
		var page struct {
			Entries []frame `json:"entries"`
			Next    string  `json:"next"`
		}
		if err == nil && response.Status != http.StatusNotFound && (response.Status != http.StatusOK || json.Unmarshal(response.Body, &page) != nil) {
			err = fmt.Errorf("%.300s", response)
		}
		if err != nil {
			return nil, fmt.Errorf("read the history: %w", err)
		}
		if entries = slices.Concat(page.Entries, entries); page.Next == "" {
			return entries, r.checkKept(entries, a.began)
		}
		query = "history?frames=true&limit=20&cursor=" + url.QueryEscape(page.Next)
	}
}

// auditAll is for a calm gateway.
func (s *soak) auditAll(ctx context.Context) error {
	for _, r := range s.rooms {
		if err := s.await(ctx, "the history of "+r.id+" to agree with its clients", func() error {
			entries, err := s.history(ctx, r)
			return errors.Join(err, r.checkDelivered(entries))
		}); err != nil {
			return err
		}
	}
	return nil
}

// closes checks that an act closes a socket that watches a conversation, and returns that socket's ticket.
func (s *soak) closes(ctx context.Context, token *credential, r *room, code int, act func() error) (*credential, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ticket, err := s.mint(ctx, token, r, harness.Object{"conversation_id": r.id, "scope": "watch"})
	if ticket == nil {
		return nil, cmp.Or(err, errors.New("no ticket was made"))
	}
	target := s.gateway.Target("")
	target.Credential = ticket.token
	witness, err := harness.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	defer witness.Drop()
	if _, err := witness.Until(ctx, "hello"); err != nil {
		return nil, err
	}
	if err := act(); err != nil {
		return nil, err
	}
	if got, err := witness.CloseCode(ctx); err != nil || got != code {
		return nil, errors.Join(fmt.Errorf("a socket closed with %d, not %d", got, code), err)
	}
	return ticket, nil
}

// deleteConversation strikes a busy one.
func (s *soak) deleteConversation(ctx context.Context, _ time.Duration) error {
	in, err := s.runningTurn(ctx, func(*input) bool { return true })
	if err != nil {
		return err
	}
	r := in.room
	_, err = s.closes(ctx, s.credential.Load(), r, 4410, func() error {
		entries, err := s.history(ctx, r)
		if err != nil {
			return fmt.Errorf("in %s: %w", r.id, err)
		}
		r.erase(entries)
		defer r.deleted.begin()()
		return s.manage(ctx, http.MethodDelete, "/v1/conversations/"+r.id)
	})
	return err
}

func (s *soak) revokeSubject(ctx context.Context, _ time.Duration) error {
	in, err := s.runningTurn(ctx, func(in *input) bool { return in.room.subject != "" })
	if err != nil {
		return err
	}
	ticket, err := s.closes(ctx, s.credential.Load(), in.room, 4401, func() error {
		defer in.room.revoked.begin()()
		return s.manage(ctx, http.MethodPost, "/v1/subjects/"+url.PathEscape(in.room.subject)+"/revoke")
	})
	if err != nil {
		return err
	}
	s.revokedTickets = append(s.revokedTickets, ticket)
	return s.checkRevoked(ctx)
}

func (s *soak) checkRevoked(ctx context.Context) error {
	for _, ticket := range s.revokedTickets {
		a := s.attempt(ticket.room, false)
		a.credential = ticket
		if response, err := a.do(ctx, http.MethodGet, harness.ConversationPath(ticket.room.id, "history"), nil); err != nil || response.Status != http.StatusUnauthorized {
			return errors.Join(fmt.Errorf("a revoked ticket got %.100s", response), err)
		}
	}
	return nil
}
