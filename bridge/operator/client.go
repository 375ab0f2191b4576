// Package operator is the client of the agent's operator endpoint: it finds the
// agent, watches it, calls its routes and reads the frames of its turns.
package operator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/metrics"
)

const (
	dialTimeout = 5 * time.Second
	// The agent drops a connection after 5 s idle. A request that raced that could not safely be resent.
	maxIdle        = 2 * time.Second
	maxIdleConns   = 32
	maxAnswerBytes = 2 << 20 // twice the largest answer, /v1/info
	maxErrorBytes  = 4 << 10
)

// Config says where the agent is.
type Config struct {
	URL         *url.URL      // with its base path; nil to discover it
	Registry    string        // the folder in which agents announce themselves
	AllowRemote bool          // accept a discovered address that is not loopback
	Key         func() string // the agent's API key; may be nil
	// Dial, if set, replaces the network: a fake clock cannot run while a goroutine waits on a real socket.
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// A Client talks to one agent. Its methods are safe for concurrent use.
type Client struct {
	config    Config
	dialer    net.Dialer
	transport *http.Transport
	idle      streamPool

	address atomic.Pointer[address]
	label   atomic.Value // the last manifest's, which outlasts its address
	info    atomic.Pointer[Info]
	problem atomic.Pointer[error] // nil while the agent is up
}

// New returns a client. It knows nothing of the agent until Watch runs.
func New(config Config) *Client {
	c := &Client{config: config, dialer: net.Dialer{Timeout: dialTimeout}}
	if config.Dial == nil {
		c.config.Dial = c.dialer.DialContext
	}
	c.transport = &http.Transport{
		DialContext:         c.config.Dial,
		IdleConnTimeout:     maxIdle,
		MaxIdleConnsPerHost: maxIdleConns,
		DisableCompression:  true,
	}
	if config.URL != nil {
		c.address.Store(newAddress(config.URL, ""))
	}
	problem := errors.New("the agent has not answered yet")
	c.problem.Store(&problem)
	return c
}

// Close drops idle connections. Call it when nothing uses the client any more.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
	c.idle.expire(0)
}

// A StatusError is a refusal by the agent.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the agent answered %d: %s", e.Status, e.Message)
}

func refusal(response *http.Response) error {
	var body struct{ Error struct{ Message string } }
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&body) != nil || body.Error.Message == "" {
		body.Error.Message = http.StatusText(response.StatusCode)
	}
	return &StatusError{Status: response.StatusCode, Message: body.Error.Message}
}

// Public words an error for a client. Those of the network and the registry name addresses and paths.
func Public(err error) error {
	if refused, ok := errors.AsType[*StatusError](err); ok && refused.Status >= http.StatusInternalServerError {
		return &StatusError{refused.Status, http.StatusText(refused.Status)} // the agent's own exception, with its paths
	} else if ok {
		return refused
	}
	for _, known := range []error{ErrUnreachable, ErrNotJSON, ErrLineTooLong} {
		if errors.Is(err, known) {
			return known
		}
	}
	return ErrBroken
}

// RoundTrip sends a request whose URL is a path below the agent's base URL.
// The agent's key replaces any credential in it.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	at, err := c.locate()
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	if request.URL, err = url.Parse(at.base + request.URL.RequestURI()); err != nil {
		return nil, err
	}
	request.Host = ""
	request.Header.Del("Authorization")
	if authorization := c.authorization(); authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	return c.transport.RoundTrip(request)
}

func (c *Client) authorization() string {
	if c.config.Key != nil {
		if key := c.config.Key(); key != "" {
			return "Bearer " + key
		}
	}
	return ""
}

// send returns the agent's 2xx response, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path string, in any) (*http.Response, error) {
	var body bytes.Buffer
	if in != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false) // escaping could take a permitted text past the agent's body limit
		if err := encoder.Encode(in); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, path, &body)
	if err != nil {
		return nil, err
	}
	if in != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, refusal(response)
	}
	return response, nil
}

// call sends in as JSON and decodes the answer into out. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	response, err := c.send(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err == nil && out != nil {
		err = json.Unmarshal(answer, out)
	}
	if err != nil {
		return fmt.Errorf("read the agent's answer: %w", err)
	}
	return nil
}

// IsLoopback reports whether a URL's host name is this machine's loopback.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
