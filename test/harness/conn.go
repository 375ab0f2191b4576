package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/coder/websocket"
)

// readAhead is how many frames a Conn takes in before its owner asks for them.
const readAhead = 1024

// A Target says where and how to open a socket.
type Target struct {
	URL         string // ws, wss, http or https
	Query       string // without "?"
	Credential  string // none if empty
	Subprotocol bool   // send the credential as a browser does, not in a header
	Header      http.Header
	Client      *http.Client // default: http.DefaultClient
}

// Target is this gateway's socket, with its token.
func (p *Process) Target(query string) Target {
	return Target{URL: p.SocketURL(), Query: query, Credential: p.Token, Client: p.Client}
}

// A Refusal is the error for a handshake that got an answer other than 101.
type Refusal struct{ Response }

func (r *Refusal) Error() string { return "handshake refused: " + r.String() }

// DialRaw opens a socket that nothing reads, and so answers no pings, until
// the caller does: for stalled clients, and for measurements.
func DialRaw(ctx context.Context, target Target) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: target.Client, HTTPHeader: http.Header{}}
	maps.Copy(options.HTTPHeader, target.Header)
	if target.Subprotocol {
		options.Subprotocols = []string{"bearer." + target.Credential}
	} else if target.Credential != "" {
		options.HTTPHeader.Set("Authorization", "Bearer "+target.Credential)
	}
	if target.Query != "" {
		target.URL += "?" + target.Query
	}
	ws, response, err := websocket.Dial(ctx, target.URL, options)
	if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		refusal, err := readResponse(response)
		return nil, errors.Join(&Refusal{refusal}, err)
	} else if err != nil {
		return nil, err
	}
	ws.SetReadLimit(-1)
	return ws, nil
}

// A Conn is a client's socket. Like a browser it reads in the background, so
// it answers pings while its owner is busy, and outlives a wait that times out.
type Conn struct {
	// WS is for writing what Send cannot. Do not read from it.
	WS *websocket.Conn

	frames chan []byte // closed when reading has stopped
	err    error       // why; set before frames is closed
}

// Dial opens a socket to any gateway. The caller must Close or Drop it.
func Dial(ctx context.Context, target Target) (*Conn, error) {
	ws, err := DialRaw(ctx, target)
	if err != nil {
		return nil, err
	}
	c := &Conn{WS: ws, frames: make(chan []byte, readAhead)}
	go c.read(context.WithoutCancel(ctx))
	return c, nil
}

func (c *Conn) read(ctx context.Context) {
	defer close(c.frames)
	for {
		kind, data, err := c.WS.Read(ctx)
		if err == nil && kind != websocket.MessageText {
			err = errors.New("got a binary message")
		}
		if err != nil {
			c.err = err
			return
		}
		c.frames <- data
	}
}

// Send writes one frame: a string or []byte as it is, any other value as JSON.
func (c *Conn) Send(ctx context.Context, frame any) error {
	data, err := encode(frame)
	if err != nil {
		return err
	}
	return c.WS.Write(ctx, websocket.MessageText, data)
}

// Next returns the next frame. One that is not valid JSON and UTF-8 is an error.
func (c *Conn) Next(ctx context.Context) (Frame, error) {
	select {
	case data, open := <-c.frames:
		if !open {
			return Frame{}, &Closed{c.err}
		}
		return parseFrame(data)
	case <-ctx.Done():
		return Frame{}, ctx.Err()
	}
}

// Until returns the frames up to and including the first of one of these types.
// With an error, it returns those that came before.
func (c *Conn) Until(ctx context.Context, types ...string) (frames Frames, err error) {
	for {
		frame, err := c.Next(ctx)
		if err != nil {
			return frames, fmt.Errorf("wait for %v: %w", types, err)
		}
		if frames = append(frames, frame); slices.Contains(types, frame.Type) {
			return frames, nil
		}
	}
}

// Turn sends text as an input, and returns the frames up to a result or an error frame.
func (c *Conn) Turn(ctx context.Context, text string) (Frames, error) {
	if err := c.Send(ctx, Input(text)); err != nil {
		return nil, err
	}
	return c.Until(ctx, "result", "error")
}

// CloseCode discards frames until the socket ends, and returns Closed.Code.
func (c *Conn) CloseCode(ctx context.Context) (int, error) {
	_, err := c.Until(ctx)
	if closed, ok := errors.AsType[*Closed](err); ok {
		return closed.Code(), nil
	}
	return 0, err
}

// Close ends the socket with the closing handshake. It may be called twice.
func (c *Conn) Close() {
	c.end(func() error { return c.WS.Close(websocket.StatusNormalClosure, "") })
}

// Drop cuts the connection, as a client that crashes does. It may be called twice.
func (c *Conn) Drop() { c.end(c.WS.CloseNow) }

func (c *Conn) end(closeSocket func() error) {
	_ = closeSocket() // the peer may have been first
	for open := true; open; {
		_, open = <-c.frames
	}
}

// Closed is the error for reading from a socket that has ended.
type Closed struct{ Cause error }

func (c *Closed) Error() string { return "socket closed: " + c.Cause.Error() }

// Code is the close code, or 1006 if no close frame came.
func (c *Closed) Code() int {
	if code := websocket.CloseStatus(c.Cause); code >= 0 {
		return int(code)
	}
	return int(websocket.StatusAbnormalClosure)
}
