package access

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
)

func TestTheAccessLogSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	ticket := r.ticket(object{"subject": "alice", "conversation_id": "a"})
	socket := r.openAs(ticket, "")
	converse(t, socket)
	socket.Close()
	r.wantRefused("another conversation", ticket, "conversation_id=b", http.StatusForbidden)
	for range 25 {
		r.wantRefused("a wrong token", "wrong", "", http.StatusUnauthorized)
	}
	wantStatus(t, "revoking", r.Do(http.MethodPost, "/v1/subjects/alice/revoke", nil), http.StatusOK)
	wantStatus(t, "deleting", r.Do(http.MethodDelete, "/v1/conversations/a", nil), http.StatusOK)
	r.Stop()

	for _, want := range []object{
		{"message": "ticket made", "subject": "alice", "conversation": "a", "scope": "chat"},
		{"message": "socket opened", "subject": "alice", "conversation": "a"},
		{"message": "socket closed", "subject": "alice", "conversation": "a", "reason": "client"},
		{"message": "refused", "subject": "alice", "reason": "forbidden", "status": 403.0},
		{"message": "refused", "subject": nil, "reason": "invalid", "status": 401.0},
		{"message": "repeats", "of": "refused", "reason": "invalid"},
		{"message": "subject revoked", "subject": "token", "revoked": "alice"},
		{"message": "conversation deleted", "subject": "token", "conversation": "a"},
	} {
		if !slices.ContainsFunc(r.LogLines(fmt.Sprint(want["message"])), func(line object) bool {
			for name, value := range want {
				if line[name] != value {
					return false
				}
			}
			return line["address"] == "127.0.0.1"
		}) {
			t.Errorf("no line has the address and %v", want)
		}
	}
}
