package api

import (
	_ "embed"
	"net"
	"net/http"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
)

// A Route is one method and path, and who may use it.
// A {conversation} in its path must be one that the credential covers.
type Route struct {
	Method, Path string
	Needs        auth.Action // none makes it public
	// Serve returns an error only if it has not begun to answer.
	Serve func(*Call) error

	CORS     bool // pages on the allowed origins may call it
	Streams  bool // it spools its body or passes it on, and so needs no room in memory for it
	Loopback bool // only for peers on this host
}

// A Call is a request that has been let in.
type Call struct {
	W http.ResponseWriter
	R *http.Request

	Grant        *auth.Grant // nil on a public route
	Caller       bridge.Caller
	Conversation string // from the path

	OnAdminListener bool
}

// Address is the caller's host.
func (c *Call) Address() string {
	host, _, _ := net.SplitHostPort(c.R.RemoteAddr)
	return host
}

var (
	errWithdrawn = limit.Refuse(http.StatusUnauthorized, "the credential has expired or been withdrawn")
	errNotOwner  = limit.Refuse(http.StatusForbidden, "this credential is for another conversation")
)

// recheck asks again what the gateway did, for a call that has waited since: for its body, or for a deletion.
func (c *Call) recheck(tx *store.Tx) error {
	if !c.Caller.Live() {
		return errWithdrawn
	} else if !c.Grant.Covers(c.Conversation, func() string { return tx.Owner(c.Conversation) }) {
		return errNotOwner
	}
	return nil
}

//go:embed openapi.json
var description []byte

const conversation = "/v1/conversations/{conversation}"

// Routes returns those of the main listener.
func (a *API) Routes() []Route {
	forPages := []Route{
		{Method: http.MethodGet, Path: "/openapi.json", Serve: describe},
		{Method: http.MethodGet, Path: "/v1/conversations", Needs: auth.Manage, Serve: a.listConversations},
		{Method: http.MethodPost, Path: "/v1/conversations", Needs: auth.Manage, Serve: withoutQuery(a.createConversation)},
		{Method: http.MethodGet, Path: conversation, Needs: auth.Watch, Serve: withoutQuery(a.getConversation)},
		{Method: http.MethodPatch, Path: conversation, Needs: auth.Manage, Serve: withoutQuery(a.patchConversation)},
		{Method: http.MethodDelete, Path: conversation, Needs: auth.Manage, Serve: withoutQuery(a.deleteConversation)},
		{Method: http.MethodGet, Path: conversation + "/history", Needs: auth.Watch, Serve: a.history},
		{Method: http.MethodPost, Path: conversation + "/turns", Needs: auth.Chat, Serve: a.runTurn, Streams: true},
		{Method: http.MethodGet, Path: conversation + "/turns/{turn}", Needs: auth.Watch, Serve: a.getTurn},
		{Method: http.MethodPost, Path: conversation + "/cancel", Needs: auth.Chat, Serve: a.cancel},
		{Method: http.MethodGet, Path: conversation + "/files/{artifact}", Needs: auth.Watch, Serve: a.download},
	}
	for i := range forPages {
		forPages[i].CORS = true
	}
	return append(append(forPages, a.MessageRoutes()...),
		Route{Method: http.MethodPost, Path: "/v1/tickets", Needs: auth.Mint, Serve: a.mintTicket},
		Route{Method: http.MethodGet, Path: "/v1/schedules", Needs: auth.Administer, Serve: a.allSchedules},
		Route{Method: http.MethodGet, Path: "/v1/usage", Needs: auth.Administer, Serve: a.usage},
		Route{Method: http.MethodGet, Path: "/v1/subjects/{subject}", Needs: auth.Administer, Serve: withoutQuery(a.getSubject)},
		Route{Method: http.MethodPut, Path: "/v1/subjects/{subject}", Needs: auth.Administer, Serve: withoutQuery(a.putSubject)},
		Route{Method: http.MethodPost, Path: "/v1/subjects/{subject}/revoke", Needs: auth.Administer, Serve: withoutQuery(a.revoke)},
	)
}

func describe(c *Call) error {
	c.W.Header().Set("Content-Type", "application/json")
	_, _ = c.W.Write(description) // fails only if the caller has gone
	return nil
}

// logChange notes something that an operator has done, or that a user has and can do at will.
func (a *API) logChange(c *Call, message string, details func(*zerolog.Event)) {
	line := limit.Line{Message: message, Subject: c.Caller.Subject, Address: c.Address()}
	if c.Caller.Operator {
		a.Access.Always(line, details)
	} else {
		a.Access.Print(line, details)
	}
}
