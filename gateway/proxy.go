package gateway

import (
	"bytes"
	"errors"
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
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
)

const (
	proxyBase = "/gui"
	// The agent's own limits.
	maxTurnBytes      = 96 << 20
	turnUploadTimeout = 5 * time.Minute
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

var errOurConversation = errors.New("conversations named " + operator.IDPrefix + "… belong to the gateway's sockets, and cannot be written through the proxy")

func (g *Gateway) proxyRoutes() (routes []route) {
	proxy := &httputil.ReverseProxy{
		Rewrite:        rewriteForAgent,
		Transport:      g.config.Agent,
		FlushInterval:  -1,
		ModifyResponse: filterResponse,
		BufferPool:     proxyBuffers{},
		ErrorLog:       log.New(io.Discard, "", 0), // it reports only streams that were cut, which the caller sees
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			fail(w, http.StatusBadGateway, operator.ErrUnreachable)
		},
	}
	for _, pattern := range proxiedRoutes {
		method, path, _ := strings.Cut(pattern, " ")
		serve := func(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
			switch {
			case !speltAs(proxyBase+path, r.URL):
				fail(w, http.StatusNotFound, errNoRoute)
			case method == http.MethodPost && isOurs(r.PathValue("id")):
				g.forbid(w, errOurConversation)
			case path == "/v1/turns":
				g.proxyTurn(w, r, proxy)
			default:
				proxy.ServeHTTP(w, r)
			}
		}
		routes = append(routes, route{method: method, path: proxyBase + path, needs: auth.Operate, serve: serve})
	}
	return routes
}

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
func (g *Gateway) proxyTurn(w http.ResponseWriter, r *http.Request, proxy http.Handler) {
	done, err := g.config.Hub.Outside(func() { wireOf(r).Close() }) // as if the caller had hung up
	if err != nil {
		fail(w, http.StatusServiceUnavailable, err)
		return
	}
	defer done()
	// Both fail only on a closed connection. A turn can be silent for an hour, and has no pings.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(turnUploadTimeout))
	_ = wireOf(r).TCP.SetKeepAlive(true)

	body := g.config.Spool.New()
	free := sync.OnceFunc(body.Close)
	defer free()
	if _, err := io.Copy(body, http.MaxBytesReader(w, r.Body, maxTurnBytes)); errors.Is(err, bridge.ErrSpool) {
		fail(w, http.StatusServiceUnavailable, err)
		return
	} else if err != nil {
		failBody(w, err)
		return
	}
	var turn struct {
		Conversation    string         `json:"conversationId"`
		ToolEnvironment jsontext.Value `json:"toolEnvironment"`
	}
	// A repeated name is an error here, so the agent cannot read another value than we did.
	switch err := body.View(func(text []byte) error { return json.Unmarshal(text, &turn, jsontext.AllowInvalidUTF8(true)) }); {
	case errors.Is(err, bridge.ErrSpool):
		fail(w, http.StatusServiceUnavailable, err)
	case err != nil:
		fail(w, http.StatusBadRequest, describeJSONError(err))
	case turn.ToolEnvironment != nil:
		g.forbid(w, errors.New("toolEnvironment cannot be set through the proxy"))
	case isOurs(turn.Conversation):
		g.forbid(w, errOurConversation)
	default:
		checked, content := *r, body.Reader()
		checked.Body, checked.ContentLength, checked.TransferEncoding = &sentOnce{content, free}, content.Size(), nil
		proxy.ServeHTTP(w, &checked)
	}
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
	keepPrivate(response.Header)
	if response.StatusCode != http.StatusOK || !strings.HasSuffix(response.Request.URL.EscapedPath(), "/v1/info") {
		return nil
	}
	defer response.Body.Close()
	var info map[string]any
	if err := json.UnmarshalRead(io.LimitReader(response.Body, maxBodyBytes), &info, jsontext.AllowInvalidUTF8(true)); err != nil {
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
