package gateway

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/gateway/api"
)

const (
	proxyBase    = "/gui"
	maxTurnBytes = 96 << 20 // the agent's own limit
)

// What the operator proxy lets through. The agent's other routes restart it, replace its credentials and call its tools.
var (
	proxiedRoutes = []string{
		"GET /v1/info",
		"GET /v1/models",
		"POST /v1/turns",
		"POST /v1/conversations/{id}/cancel",
		"POST /v1/conversations/{id}/verbatim",
		"POST /v1/conversations/{id}/live-input",
		"GET /v1/conversations/{id}/ask",
		"POST /v1/conversations/{id}/ask",
		"POST /v1/conversations/{id}/context-imports",
		"GET /v1/conversations/{id}/reply-artifacts/{artifact}",
		"GET /v1/interactions/{interaction}",
		"GET /v1/cron",
		"GET /v1/cron/jobs/{job}/runs",
		"GET /v1/cron/jobs/{job}/runs/{run}",
	}
	proxiedCapabilities = []string{
		"attachments", "liveInput", "liveInputTargeting", "historyAppend", "contextImport",
		"askUser", "askById", "replyAttachments", "cron", "modelCatalog",
	}
	proxiedQuery = []string{"provider", "q", "limit", "cursor", "before"}
)

var errOurConversation = forbidden("conversations named " + operator.IDPrefix + "… belong to the gateway's sockets, and cannot be written through the proxy")

func (g *Gateway) proxyRoutes() (routes []api.Route) {
	for _, pattern := range proxiedRoutes {
		method, path, _ := strings.Cut(pattern, " ")
		routes = append(routes, api.Route{Method: method, Path: proxyBase + path, Needs: auth.Operate, Streams: true, Serve: func(c *api.Call) error {
			switch {
			case !speltAs(proxyBase+path, c.R.URL):
				return errNoRoute
			case method == http.MethodPost && isOurs(c.R.PathValue("id")):
				return errOurConversation
			case path == "/v1/turns":
				return g.proxyTurn(c)
			}
			if err := g.config.Downloads.Take("", 1); err != nil { // like one, it holds a connection to the agent
				return err
			}
			defer g.config.Downloads.Give("", 1)
			return g.forward(c.W, c.R, filterResponse)
		}})
	}
	return routes
}

func (g *Gateway) forward(w http.ResponseWriter, r *http.Request, modify func(*http.Response) error) (err error) {
	(&httputil.ReverseProxy{
		Rewrite:        rewriteForAgent,
		Transport:      g.config.Agent,
		FlushInterval:  -1,
		ModifyResponse: modify,
		BufferPool:     proxyBuffers{},
		ErrorLog:       log.New(io.Discard, "", 0), // it reports only streams that were cut, which the caller sees
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			err = limit.Refuse(http.StatusBadGateway, "%v", operator.ErrUnreachable)
		},
	}).ServeHTTP(w, r)
	return err
}

func isDotSegment(segment string) bool { return segment == "." || segment == ".." }

// speltAs reports whether the agent will read a URL as the route that matched it:
// the fixed parts have no escapes, the rest no dot segments, and nothing is escaped again on the way.
func speltAs(pattern string, u *url.URL) bool {
	sent := u.EscapedPath()
	return (u.RawPath == "" || u.RawPath == sent) && !slices.ContainsFunc(strings.Split(u.Path, "/"), isDotSegment) &&
		slices.EqualFunc(strings.Split(pattern, "/"), strings.Split(sent, "/"), func(want, got string) bool {
			return want == got || strings.HasPrefix(want, "{")
		})
}

// isOurs trims as the agent's JavaScript does.
func isOurs(agentID string) bool {
	trimmed := strings.TrimLeftFunc(agentID, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
	return strings.HasPrefix(trimmed, operator.IDPrefix)
}

// proxyTurn reads a turn's body whole, as the fields that are refused can come last.
func (g *Gateway) proxyTurn(c *api.Call) error {
	body, err := g.config.Upload(c, maxTurnBytes)
	free := sync.OnceFunc(body.Close)
	defer free()
	if err != nil {
		return err
	}
	var fields struct {
		Conversation    string         `json:"conversationId"`
		ToolEnvironment jsontext.Value `json:"toolEnvironment"`
	}
	// A repeated name is an error here, so the agent cannot read another value than we did.
	switch err := body.View(func(text []byte, _ func()) error {
		return json.Unmarshal(text, &fields, jsontext.AllowInvalidUTF8(true))
	}); {
	case err != nil:
		return api.JSONError(err)
	case fields.ToolEnvironment != nil:
		return forbidden("toolEnvironment cannot be set through the proxy")
	case isOurs(fields.Conversation):
		return errOurConversation
	}
	conn := wireOf(c.R)
	turn, err := g.config.Hub.Proxy(c.Caller.Subject, fmt.Sprintf("%.256s", fields.Conversation), func() { conn.Close() }) // as if the caller had hung up
	if err != nil {
		return err
	}
	_ = conn.TCP.SetKeepAlive(true) // a turn can be silent for an hour, and has no pings; it fails only once closed

	failure := operator.ErrUnreachable
	defer func() { turn.End(failure, c.R.Context().Err() != nil) }() // also when the proxy panics to cut the answer off
	checked, content := *c.R, body.Reader()
	checked.Body, checked.ContentLength, checked.TransferEncoding = &sentOnce{content, free}, content.Size(), nil
	return g.forward(c.W, &checked, func(response *http.Response) error {
		if failure = nil; response.StatusCode != http.StatusOK {
			failure = &operator.StatusError{Status: response.StatusCode}
		} else {
			response.Body = struct {
				io.Reader
				io.Closer
			}{io.TeeReader(response.Body, turn), response.Body}
		}
		return filterResponse(response)
	})
}

// A sentOnce body frees its room in the spool when it has been read, not when the turn ends.
type sentOnce struct {
	content io.Reader
	free    func()
}

func (b *sentOnce) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if err != nil {
		b.free()
	}
	return n, err
}

func (b *sentOnce) Close() error { return nil }

// rewriteForAgent passes only what the agent reads. So no credential reaches
// it, and no encoding or charset makes it see another body than we checked.
func rewriteForAgent(p *httputil.ProxyRequest) {
	query := p.In.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return !slices.Contains(proxiedQuery, name) })
	p.Out.URL = &url.URL{
		Path:     strings.TrimPrefix(p.In.URL.Path, proxyBase),
		RawPath:  strings.TrimPrefix(p.In.URL.EscapedPath(), proxyBase),
		RawQuery: query.Encode(),
	}
	const integrity = "X-Mono-Agent-Integrity-Id"
	p.Out.Header, p.Out.Trailer = http.Header{integrity: p.In.Header[integrity]}, nil
	if p.In.ContentLength != 0 {
		p.Out.Header.Set("Content-Type", "application/json")
	}
}

func filterResponse(response *http.Response) error {
	api.KeepPrivate(response.Header)
	if response.StatusCode != http.StatusOK || !strings.HasSuffix(response.Request.URL.EscapedPath(), "/v1/info") {
		return nil
	}
	defer response.Body.Close()
	var info map[string]any
	if err := json.UnmarshalRead(io.LimitReader(response.Body, api.MaxBodyBytes), &info, jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	capabilities, _ := info["capabilities"].(map[string]any)
	maps.DeleteFunc(capabilities, func(name string, _ any) bool { return !slices.Contains(proxiedCapabilities, name) })
	if cron, ok := capabilities["cron"].(map[string]any); ok {
		cron["actions"] = false
	}
	filtered, err := json.Marshal(info, json.Deterministic(true))
	response.Body = io.NopCloser(bytes.NewReader(filtered))
	response.Header.Set("Content-Length", strconv.Itoa(len(filtered)))
	response.Header.Del("Etag")
	return err
}

type proxyBuffers struct{}

func (proxyBuffers) Get() []byte  { return writeBuffers.Get().(*writeBuffer)[:] }
func (proxyBuffers) Put(b []byte) { writeBuffers.Put((*writeBuffer)(b)) }
