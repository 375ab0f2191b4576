package attach

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"unicode"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/gateway/certs"
)

// A target is a gateway's socket and all that it takes to open it.
type target struct {
	url          url.URL       // with no user or query
	prefix       string        // the path that a proxy strips, if any
	user         *url.Userinfo // for a proxy's Basic auth, or nil
	conversation string        // empty leaves the choice to the gateway
	token        string
	tls          *tls.Config
}

func newTarget(opts options, cfg Config) (target, error) {
	to, err := parseURL(opts.url, cfg.DefaultURL)
	if err != nil {
		return to, err
	}
	to.conversation = cmp.Or(opts.conversation, to.conversation)
	if to.conversation != "" {
		if err := operator.CheckID(to.conversation); err != nil {
			return to, err
		}
	}
	to.token = strings.TrimSpace(cmp.Or(to.token, cfg.Token))
	if to.token == "" {
		return to, errors.New("no credential: set TTY_TOKEN to the gateway's token or a ticket, or give the link that ttygate demo prints as the URL")
	}
	if strings.ContainsFunc(to.token, unicode.IsControl) {
		return to, errors.New("the credential holds a line break or another control character: set TTY_TOKEN to one token")
	}
	roots, err := trustedRoots(opts.ca, cfg.LocalCAs)
	to.tls = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return to, err
}

// Errors never repeat the URL, which may hold a token.
var errBadURL = errors.New("bad URL: give host:port, an https:// or wss:// address, or the console's link")

var socketSchemes = map[string]string{"https": "wss", "wss": "wss", "http": "ws", "ws": "ws"}

// parseURL reads an address as people type it. What it leaves out comes from
// the local gateway's URL, except that TLS is off only where the address says so.
func parseURL(typed, localURL string) (target, error) {
	local, err := url.Parse(localURL)
	if err != nil {
		return target{}, errBadURL
	}
	typed = cmp.Or(strings.TrimSpace(typed), localURL)
	before, _, _ := strings.Cut(typed, "#")
	hasScheme := strings.Contains(before, "://")
	if !hasScheme {
		typed = "wss://" + typed
	}
	u, err := url.Parse(typed)
	if err != nil || socketSchemes[u.Scheme] == "" || u.Host == "" {
		return target{}, errBadURL
	}
	query := u.Query()
	if query.Has("token") {
		return target{}, errors.New("the gateway takes no credential in a URL's query: set TTY_TOKEN instead")
	}

	host, port := cmp.Or(u.Hostname(), "localhost"), u.Port()
	if net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	if port == "" && !hasScheme && operator.IsLoopback(host) {
		port = local.Port()
	}
	if u.Path == "" || strings.HasSuffix(u.Path, "/") && u.Path != local.Path {
		u.Path = strings.TrimSuffix(u.Path, "/") + local.Path
	}
	prefix, found := strings.CutSuffix(u.Path, local.Path)
	if !found {
		prefix = ""
	}
	// A '+' in a token is not a blank.
	fragment, _ := url.ParseQuery(strings.ReplaceAll(u.EscapedFragment(), "+", "%2B"))
	return target{
		url:          url.URL{Scheme: socketSchemes[u.Scheme], Host: strings.TrimSuffix(net.JoinHostPort(host, port), ":"), Path: u.Path},
		prefix:       prefix,
		user:         u.User,
		conversation: cmp.Or(fragment.Get("conversation"), query.Get("conversation"), query.Get("conversation_id")),
		token:        cmp.Or(fragment.Get("token"), fragment.Get("ticket")),
	}, nil
}

func trustedRoots(caFile string, localCAs []string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("load the system's certificates: %w", err)
	}
	for _, path := range localCAs {
		_ = certs.AddRoots(roots, "", path) // there may be no such gateway
	}
	if caFile == "" {
		return roots, nil
	}
	if err := certs.AddRoots(roots, "-ca", caFile); err != nil {
		return nil, fmt.Errorf("%w; give it ca.pem from the gateway's data folder", err)
	}
	return roots, nil
}

// address is the HTTP URL of an escaped path and query on the gateway's host.
func (t target) address(path string) string {
	return (&url.URL{Scheme: "http" + strings.TrimPrefix(t.url.Scheme, "ws"), Host: t.url.Host}).String() + path
}

func (t target) routeURL(route string) string {
	return t.address((&url.URL{Path: t.prefix}).EscapedPath() + route)
}

// fileURL is where a reply's file can be downloaded.
func (t target) fileURL(conversation, artifact string) string {
	return t.routeURL("/v1/conversations/" + url.PathEscape(conversation) + "/files/" + url.PathEscape(artifact))
}
