package attach

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 8 << 20
	acceptGUID     = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11" // RFC 6455, section 1.3
)

// dial opens the socket. It leaves the handshake to net/http, which knows proxies.
func (t target) dial(ctx context.Context, query url.Values) (*socket, error) {
	var conn net.Conn
	ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn },
	}), requestTimeout)
	defer cancel()
	r, err := t.newRequest(ctx, http.MethodGet, t.address((&url.URL{Path: t.url.Path, RawQuery: query.Encode()}).RequestURI()), nil)
	if err != nil {
		return nil, err
	}
	key := base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))
	r.Header.Set("Connection", "Upgrade")
	r.Header.Set("Upgrade", "websocket")
	r.Header.Set("Sec-WebSocket-Version", "13")
	r.Header.Set("Sec-WebSocket-Key", key)
	if t.user != nil {
		r.Header.Set("Sec-WebSocket-Protocol", "bearer."+strings.ReplaceAll(url.QueryEscape(t.token), "+", "%20"))
	}
	response, err := t.do(r, http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}
	if accept := sha1.Sum([]byte(key + acceptGUID)); response.Header.Get("Sec-WebSocket-Accept") != base64.StdEncoding.EncodeToString(accept[:]) {
		response.Body.Close()
		return nil, fmt.Errorf("%s did not answer as a WebSocket server: check the URL", &t.url)
	}
	return newSocket(conn, response.Body), nil
}

// call makes a request of the gateway's API. A nil body makes it a GET.
func (t target) call(ctx context.Context, route string, body, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	method, want := http.MethodGet, http.StatusOK
	var encoded []byte
	if body != nil {
		method, want = http.MethodPost, http.StatusCreated
		encoded, _ = json.Marshal(body) // maps of checked strings always encode
	}
	r, err := t.newRequest(ctx, method, t.routeURL(route), bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	if t.user != nil {
		r.Header.Set("TTY-Token", t.token)
	}
	response, err := t.do(r, want)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if json.UnmarshalRead(io.LimitReader(response.Body, maxAnswerBytes), answer) != nil {
		return fmt.Errorf("%s did not answer as a gateway: check the URL", r.URL)
	}
	return nil
}

// newRequest gives Authorization to a proxy's password if there is one. The credential must then go elsewhere.
func (t target) newRequest(ctx context.Context, method, address string, body io.Reader) (*http.Request, error) {
	r, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil {
		return nil, errBadURL
	}
	r.Header.Set("Authorization", "Bearer "+t.token)
	if password, _ := t.user.Password(); t.user != nil {
		r.SetBasicAuth(t.user.Username(), password)
	}
	return r, nil
}

// do follows no redirect, which would take the credential along. Its errors say what happened and what to do.
func (t target) do(r *http.Request, want int) (*http.Response, error) {
	transport := &http.Transport{TLSClientConfig: t.tls, DisableKeepAlives: true}
	if t.url.Scheme == "wss" { // a proxy could read the credential in plain HTTP, and seldom passes its upgrades
		transport.Proxy = http.ProxyFromEnvironment
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		if proxy, _ := http.ProxyFromEnvironment(r); proxy != nil && transport.Proxy != nil {
			err = fmt.Errorf("through HTTPS_PROXY %s: %w", proxy.Host, err)
		}
		return nil, t.explainFailure(err)
	}
	if response.StatusCode == want {
		return response, nil
	}
	defer response.Body.Close()
	var body struct {
		Error string `json:"error"`
	}
	_ = json.UnmarshalRead(io.LimitReader(response.Body, 16<<10), &body) // a proxy's page gives no reason
	return nil, t.explainRefusal(response, body.Error)
}

// A forbiddenError is a good credential's refusal.
type forbiddenError struct{ error }

func (t target) explainRefusal(response *http.Response, reason string) error {
	status := response.StatusCode
	what := fmt.Sprintf("%s answered %d %s", &t.url, status, http.StatusText(status))
	if reason != "" {
		what += " (" + oneLine(reason, 200) + ")"
	}
	switch {
	case status == http.StatusBadRequest && response.Proto == "HTTP/1.0" && t.url.Scheme == "ws": // how Go's TLS listener refuses
		return finalError{fmt.Errorf("%s does not take plain HTTP: if the gateway has TLS on, use https://%[1]s", t.url.Host)}
	case status == http.StatusUnauthorized && strings.HasPrefix(strings.ToLower(response.Header.Get("WWW-Authenticate")), "basic"):
		return finalError{fmt.Errorf("%s: a proxy wants its own user and password; give them in the URL, as in https://user:password@host", what)}
	case status == http.StatusUnauthorized:
		return finalError{fmt.Errorf("%s: the credential is wrong or has expired; set TTY_TOKEN to the gateway's token or a fresh ticket", what)}
	case status == http.StatusForbidden:
		return finalError{forbiddenError{fmt.Errorf("%s: the credential does not allow this; use the gateway's token, or a ticket without -conversation", what)}}
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return fmt.Errorf("%s: try again shortly", what)
	}
	// Not final: an ingress may answer 404 while the gateway restarts.
	return fmt.Errorf("%s: check the URL, whose path is the gateway's TTY_PATH, or a proxy's prefix with a final /", what)
}

func (t target) explainFailure(err error) error {
	host, cause := t.url.Host, oneLine(err.Error(), 400) // a certificate's names are the peer's text
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return finalError{fmt.Errorf("the certificate of %s is for another name: use that name, or add this one to the gateway's TTY_TLS_HOSTS (%s)", host, cause)}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return finalError{fmt.Errorf("the certificate of %s is not trusted: copy ca.pem from the gateway's data folder and give it as -ca FILE (%s)", host, cause)}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return finalError{fmt.Errorf("%s does not speak TLS: if the gateway has TTY_TLS=off, use http://%[1]s", host)}
	}
	return fmt.Errorf("cannot reach a gateway at %s: check the address and that it is running; ttygate demo starts one to try (%s)", &t.url, cause)
}
