package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/gateway/console"
)

// A route is one method and path, and who may use it.
// A {conversation} in its path must be one that the credential covers.
type route struct {
	method, path string
	needs        auth.Action // ignored if public
	serve        func(http.ResponseWriter, *http.Request, *auth.Grant)

	public   bool // needs no credential
	loopback bool // only for peers on this host
	cors     bool // pages on the allowed origins may read its answers
}

func public(path string, handler http.HandlerFunc) route {
	return route{method: http.MethodGet, path: path, public: true, serve: func(w http.ResponseWriter, r *http.Request, _ *auth.Grant) { handler(w, r) }}
}

func (g *Gateway) mainRoutes() []route {
	routes := append(g.messageRoutes(),
		route{method: http.MethodGet, path: g.config.Path, needs: auth.Watch, serve: g.openSocket, cors: true},
		route{method: http.MethodGet, path: "/v1/conversations/{conversation}/files/{artifact}", needs: auth.Watch, serve: g.download, cors: true},
		route{method: http.MethodPost, path: "/v1/tickets", needs: auth.Mint, serve: g.mintTicket},
	)
	for path, file := range console.Files(g.config.Path, g.config.Console) {
		page := public(path, file.ServeHTTP)
		page.cors = path == "/client.js"
		routes = append(routes, page)
	}
	if g.config.Proxy {
		routes = append(routes, g.proxyRoutes()...)
	}
	return routes
}

func (g *Gateway) messageRoutes() []route {
	const base = "/v1/conversations/{conversation}"
	return []route{
		{method: http.MethodPost, path: base + "/messages", needs: auth.Notify, serve: g.postMessage},
		{method: http.MethodPost, path: base + "/schedules", needs: auth.Notify, serve: g.addSchedule},
		{method: http.MethodGet, path: base + "/schedules", needs: auth.Notify, serve: g.listSchedules},
		{method: http.MethodDelete, path: base + "/schedules/{schedule}", needs: auth.Notify, serve: g.removeSchedule},
	}
}

func (g *Gateway) adminRoutes() []route {
	routes := append(g.messageRoutes(), route{method: http.MethodPost, path: "/drain", needs: auth.Drain, serve: g.serveDrain})
	for i := range routes {
		routes[i].loopback = true // this listener has no TLS
	}
	return append(routes,
		public("/metrics", g.config.Metrics.Handler().ServeHTTP),
		public("/healthz", serveHealth),
		public("/readyz", g.serveReady),
		public("/idle", g.serveIdle),
		public("/ca.pem", g.serveCA),
	)
}

func (g *Gateway) handler(routes []route) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fail(w, http.StatusNotFound, errNoRoute)
	})
	byPath := make(map[string][]route)
	for _, rt := range routes {
		byPath[rt.path] = append(byPath[rt.path], rt)
	}
	for path, choices := range byPath {
		if strings.HasSuffix(path, "/") {
			path += "{$}"
		}
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) { g.dispatch(w, r, choices) })
	}
	return mux
}

// dispatch serves whichever of a path's routes has the request's method.
func (g *Gateway) dispatch(w http.ResponseWriter, r *http.Request, choices []route) {
	origin := r.Header.Get("Origin")
	foreign := origin != "" && !g.allows(origin, r.Host)
	if choices[0].cors {
		w.Header().Set("Vary", "Origin")
		if origin != "" && !foreign {
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Expose-Headers", "Content-Disposition")
			if r.Method == http.MethodOptions {
				w.Header().Set("Access-Control-Allow-Headers", "Authorization")
				w.Header().Set("Access-Control-Max-Age", "600")
				w.WriteHeader(http.StatusNoContent)
				return
			}
		}
	}

	i := slices.IndexFunc(choices, func(rt route) bool { return rt.method == r.Method || rt.public && r.Method == http.MethodHead })
	switch {
	case i >= 0 && choices[i].public:
		choices[i].serve(w, r, nil)
	case foreign:
		g.config.Metrics.AuthFailures["origin"].Inc()
		fail(w, http.StatusForbidden, errors.New("this origin is not allowed (TTY_ORIGINS)"))
	case i >= 0:
		if grant := g.authorize(w, r, choices[i]); grant != nil {
			choices[i].serve(w, r, grant)
		}
	case choices[0].needs == auth.Operate: // the proxy is a list of methods and routes, and the rest does not exist
		fail(w, http.StatusNotFound, errNoRoute)
	default:
		for _, rt := range choices {
			w.Header().Add("Allow", rt.method)
		}
		fail(w, http.StatusMethodNotAllowed, errors.New("this route does not take that method"))
	}
}

func (g *Gateway) allows(origin, host string) bool {
	if len(g.config.Origins) == 0 || slices.Contains(g.config.Origins, strings.ToLower(origin)) {
		return true
	}
	// Behind an ingress the page is https although we are not, so only a downgrade is foreign.
	own, err := url.Parse(origin)
	return err == nil && strings.EqualFold(own.Host, host) && (own.Scheme == "https" || g.config.TLS == nil)
}

var (
	errNoRoute           = errors.New("no such route")
	errOtherConversation = errors.New("this credential is for another conversation")
)

// authorize returns the caller's grant for a route, or answers the request and returns nil.
func (g *Gateway) authorize(w http.ResponseWriter, r *http.Request, rt route) *auth.Grant {
	if rt.loopback && !fromLoopback(r) {
		g.forbid(w, errors.New("the admin listener takes this only from loopback: use the main listener"))
		return nil
	}
	credential, _ := auth.FromRequest(r)
	if credential == "" && rt.path == g.config.Path && !isUpgrade(r) {
		requireUpgrade(w)
		return nil
	}
	grant, err := g.check(r.Context(), credential)
	if err != nil {
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, http.StatusUnauthorized, err)
		return nil
	}
	if !grant.Can(rt.needs) {
		g.forbid(w, errors.New("this credential may not use this route"))
		return nil
	}
	if conversation := r.PathValue("conversation"); conversation != "" {
		if err := operator.CheckID(conversation); err != nil {
			fail(w, http.StatusBadRequest, err)
			return nil
		}
		if !grant.Covers(conversation) {
			g.forbid(w, errOtherConversation)
			return nil
		}
	}
	proven := wireOf(r)
	proven.lobby.leave(proven)
	return grant
}

func (g *Gateway) check(ctx context.Context, credential string) (*auth.Grant, error) {
	grant, err := g.config.Authority.Check(ctx, credential)
	if failure, ok := errors.AsType[*auth.Failure](err); ok {
		g.config.Metrics.AuthFailures[failure.Reason].Inc()
	}
	return grant, err
}

func (g *Gateway) forbid(w http.ResponseWriter, why error) {
	g.config.Metrics.AuthFailures["forbidden"].Inc()
	fail(w, http.StatusForbidden, why)
}

func fromLoopback(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().Unmap().IsLoopback()
}
