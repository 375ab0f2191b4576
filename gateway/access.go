package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway/api"
)

var (
	errForeign           = forbidden("this page's origin is not in TTY_ORIGINS, and does not match the Host header: list it, or have the proxy pass Host on")
	errOtherConversation = forbidden("this credential is for another conversation")
)

func forbidden(why string) error { return limit.Refuse(http.StatusForbidden, "%s", why) }

// allows reports whether a page's origin is listed, or is the gateway's own. Site is the browser's Sec-Fetch-Site,
// which no page can forge and no proxy rewrites. Chrome leaves it out of a socket's handshake, and then only Host can tell.
func (g *Gateway) allows(origin, site, host string) bool {
	if len(g.config.Origins) == 0 || slices.Contains(g.config.Origins, strings.ToLower(origin)) {
		return true
	} else if site != "" {
		return site == "same-origin"
	}
	// Behind an ingress the page is https although we are not, so only a downgrade is foreign.
	own, err := url.Parse(origin)
	if err != nil || own.Scheme != "https" && g.config.TLS != nil {
		return false
	}
	// Many proxies drop the port. That leaves no way to tell the console from a page on another port, which still needs a credential.
	return strings.EqualFold(own.Host, host) || g.config.Console && strings.EqualFold(strings.TrimSuffix(own.Host, ":"+own.Port()), host)
}

// authorize fills in who the caller is, if it may use the route.
func (g *Gateway) authorize(c *api.Call, route api.Route) (err error) {
	if c.OnAdminListener = route.Loopback; route.Loopback && !fromLoopback(c.R) {
		return forbidden("the admin listener takes this only from loopback: use the main listener")
	}
	credential, _ := auth.FromRequest(c.R)
	if credential == "" && route.Path == g.config.Path && !isUpgrade(c.R) {
		return requireUpgrade(c.W)
	}
	grant, err := g.config.Authority.Check(c.R.Context(), credential)
	if err != nil {
		return err
	}
	c.Grant, c.Caller = grant, bridge.Caller{
		Subject: grant.Subject, Holder: grant.Holder(), Operator: grant.IsOperator(), AsOwner: grant.AsOwner(),
		Live: func() bool { return g.config.Authority.Live(grant, time.Now()) },
	}
	if !grant.Can(route.Needs) {
		return forbidden("this credential may not use this route")
	}
	if id := c.R.PathValue("conversation"); id != "" {
		if err := g.enter(c, id); err != nil {
			return err
		}
	}
	return g.admit(c)
}

// admit charges the connection to its caller. It may stay open afterwards only while there is room to spare, so
// that idle ones never get another refused. The admin listener leaves the last files to its probes.
func (g *Gateway) admit(c *api.Call) error {
	holder := c.Caller.Holder
	err := wireOf(c.R).admit(holder, requestBytes+headerBytes(c.R), holder == "" && !c.OnAdminListener)
	if err != nil || g.budget.connections.Short(holder) || g.budget.memory.Short(holder) {
		c.W.Header().Set("Connection", "close")
	}
	return err
}

// enter makes a conversation the call's, if its credential covers it.
func (g *Gateway) enter(c *api.Call, id string) (err error) {
	if err := operator.CheckID(id); err != nil {
		return limit.Invalid("%v", err)
	}
	if c.Conversation = id; c.Grant.Covers(id, func() (owner string) {
		owner, err = store.Read(g.config.Store, func(tx *store.Tx) string { return tx.Owner(id) })
		return owner
	}) {
		return nil
	}
	return cmp.Or(err, errOtherConversation)
}

func fromLoopback(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().Unmap().IsLoopback()
}

// refuse answers a request with an error.
func (g *Gateway) refuse(c *api.Call, err error) {
	status, reason := g.noteRefusal(c.Caller, c.Address(), c.Conversation, err)
	if reason != "" && c.R.ContentLength != 0 { // or net/http would wait for the body before it answers
		c.W.Header().Set("Connection", "close")
		setReadTimeout(c, time.Second)
	}
	switch status {
	case http.StatusUnauthorized:
		c.W.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		c.W.Header().Set("Retry-After", "5")
	}
	_ = c.Send(status, map[string]string{"error": err.Error()})
}

// noteRefusal counts and logs an error that is about access or a limit, and returns its status. Any other error has no reason.
func (g *Gateway) noteRefusal(caller bridge.Caller, address, conversation string, err error) (status int, reason string) {
	status = http.StatusInternalServerError
	if failure, ok := errors.AsType[*auth.Failure](err); ok {
		status, reason = http.StatusUnauthorized, failure.Reason
	} else if refusal, ok := errors.AsType[*limit.Refusal](err); ok {
		status, reason = refusal.Status, refusal.Limit
	}
	switch {
	case errors.Is(err, errForeign):
		reason = "origin"
	case status == http.StatusForbidden:
		reason = "forbidden"
	case status == http.StatusTooManyRequests || status == http.StatusInsufficientStorage:
		reason = cmp.Or(reason, "limit")
	}
	if failures := g.config.Metrics.AuthFailures[reason]; failures != nil {
		failures.Inc()
	}
	if reason != "" {
		g.config.Access.Print(limit.Line{Message: "refused", Subject: caller.Subject, Holder: caller.Holder, Address: address, Reason: reason}, func(e *zerolog.Event) {
			if e.Int("status", status); conversation != "" && status != http.StatusForbidden { // which could be any text of a stranger's
				e.Str("conversation", conversation)
			}
		})
	}
	return status, reason
}
