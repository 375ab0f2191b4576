package gateway

import (
	"net/http"
	"slices"
	"strings"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/gateway/console"
)

var errNoRoute = limit.Refuse(http.StatusNotFound, "no such route")

func public(path string, handler http.Handler) api.Route {
	return api.Route{Method: http.MethodGet, Path: path, Serve: func(c *api.Call) error {
		handler.ServeHTTP(c.W, c.R)
		return nil
	}}
}

func (g *Gateway) mainRoutes() []api.Route {
	routes := append(g.config.Routes(), api.Route{Method: http.MethodGet, Path: g.config.Path, Needs: auth.Watch, Serve: g.openSocket, CORS: true})
	for path, file := range console.Files(g.config.Path, g.config.Console) {
		page := public(path, file)
		page.CORS = strings.Count(path, "/") == 1 && strings.HasSuffix(path, ".js") // the libraries, not the console's own modules
		routes = append(routes, page)
	}
	if g.config.Proxy {
		routes = append(routes, g.proxyRoutes()...)
	}
	return routes
}

func (g *Gateway) adminRoutes() []api.Route {
	routes := append(g.config.MessageRoutes(),
		api.Route{Method: http.MethodPost, Path: "/drain", Needs: auth.Administer, Serve: g.serveDrain},
		api.Route{Method: http.MethodGet, Path: "/backup", Needs: auth.Administer, Serve: g.serveBackup},
	)
	for i := range routes {
		routes[i].Loopback = true // this listener has no TLS
	}
	return append(routes,
		public("/metrics", g.config.Metrics.Handler()),
		api.Route{Method: http.MethodGet, Path: "/healthz", Serve: serveHealth},
		api.Route{Method: http.MethodGet, Path: "/readyz", Serve: g.serveReady},
		api.Route{Method: http.MethodGet, Path: "/idle", Serve: g.serveIdle},
		api.Route{Method: http.MethodGet, Path: "/ca.pem", Serve: g.serveCA},
	)
}

func (g *Gateway) handler(routes []api.Route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &api.Call{W: w, R: r}
		if err := g.dispatch(c, api.Match(routes, r)); err != nil {
			g.refuse(c, err)
		}
	})
}

// dispatch serves whichever of a path's routes has the request's method.
func (g *Gateway) dispatch(c *api.Call, choices []api.Route) error {
	if len(choices) == 0 {
		return errNoRoute
	}
	origin, header := c.R.Header.Get("Origin"), c.W.Header()
	foreign := origin != "" && !g.allows(origin, c.R.Header.Get("Sec-Fetch-Site"), c.R.Host)
	if choices[0].CORS {
		header.Set("Vary", "Origin")
		if origin != "" && !foreign {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "Content-Disposition, Location, Retry-After")
			if c.R.Method == http.MethodOptions {
				header.Set("Access-Control-Allow-Methods", "GET, POST, PATCH, DELETE")
				header.Set("Access-Control-Allow-Headers", "Authorization, TTY-Token, Content-Type, Prefer")
				header.Set("Access-Control-Max-Age", "600")
				c.W.WriteHeader(http.StatusNoContent)
				return nil
			}
		}
	}

	i := slices.IndexFunc(choices, func(route api.Route) bool {
		return route.Method == c.R.Method || route.Needs == 0 && c.R.Method == http.MethodHead
	})
	switch {
	case i >= 0 && choices[i].Needs == 0:
		return choices[i].Serve(c)
	case foreign:
		return errForeign
	case i >= 0:
		if err := g.authorize(c, choices[i]); err != nil {
			return err
		}
		return g.serveWithBody(c, choices[i])
	case choices[0].Needs == auth.Operate: // the proxy is a list of methods and routes, and the rest does not exist
		return errNoRoute
	}
	for _, route := range choices {
		header.Add("Allow", route.Method)
	}
	return limit.Refuse(http.StatusMethodNotAllowed, "this route does not take that method")
}
