package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

// An action is an input, and what its client does next.
type action struct {
	then  string
	delay time.Duration   // before that, reading nothing
	image bool            // one large enough to be spooled
	flood <-chan struct{} // if set, it asks for a flood, and reads nothing until this closes
}

const (
	wait   = "wait"
	cancel = "cancel"
	vanish = "vanish" // with no closing handshake
	reset  = "reset"
	stall  = "stall"
)

// longStall is half the silence that the gateway bears. A shorter stall excuses no close.
const longStall = 30 * time.Second

var largeImage = strings.Repeat("iVBORw0K", 1<<17)

func randomAction(random *rand.Rand, longestStall time.Duration) action {
	soon := time.Duration(random.Int64N(int64(100 * time.Millisecond))) // about as long as a turn
	switch n := random.IntN(100); {
	case n < 10:
		return action{then: cancel, delay: soon}
	case n < 15:
		return action{then: vanish, delay: soon}
	case n < 20:
		return action{then: reset, delay: soon}
	case n < 22:
		return action{then: stall, delay: time.Duration(random.Int64N(int64(longestStall)))}
	default:
		return action{then: wait, image: n == 99}
	}
}

// A client keeps one socket open, and does the actions that it is handed.
type client struct {
	*soak
	*view
	index int
	sent  int // inputs
}

func newClient(s *soak, index int, r *room) *client {
	return &client{soak: s, index: index, view: newView(conversation(index), index%2 == 0, &s.ledger, &s.excuses, r)}
}

func (c *client) run(ctx context.Context) error {
	if c.index >= c.sockets {
		<-c.calm
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.dials:
		}
		if err := c.connect(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("client %d (%s): %w", c.index, c.query(), err)
		}
	}
}

// A connection is one socket of a client.
type connection struct {
	*websocket.Conn
	tcp    *net.TCPConn
	frames chan []byte // unbuffered, so no ping is answered before the frames ahead of it are taken
	err    error       // why frames was closed

	credential, renewal *credential
	stall               spell
}

// connect uses one socket until it ends. It returns an error only for a broken promise.
func (c *client) connect(ctx context.Context) (err error) {
	conn := &connection{frames: make(chan []byte), credential: c.credential.Load()}
	c.dialed = time.Now()
	target := c.gateway.Target(c.query())
	target.Credential, target.Subprotocol = conn.credential.token, c.index%4 < 2
	dialing, stop := context.WithTimeout(ctx, harness.Patience)
	conn.Conn, err = harness.DialRaw(httptrace.WithClientTrace(dialing, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { conn.tcp = got.Conn.(*tls.Conn).NetConn().(*net.TCPConn) },
	}), target)
	stop()
	if refusal, ok := errors.AsType[*harness.Refusal](err); ok && refusal.Status == http.StatusUnauthorized && conn.credential.withdrawn.Load() {
		return nil
	} else if err != nil && c.gatewayDown.since(c.dialed) {
		return nil
	} else if err != nil {
		return err
	}
	c.ledger.count("sockets opened")

	var reader sync.WaitGroup
	reading, stop := context.WithCancel(ctx)
	reader.Go(func() { conn.read(reading) })
	defer c.disconnected()
	defer reader.Wait()
	defer stop()
	defer conn.CloseNow() //nolint:errcheck // it may be closed already
	return c.serve(ctx, conn)
}

func (conn *connection) read(ctx context.Context) {
	defer close(conn.frames)
	for {
		var data []byte
		if _, data, conn.err = conn.Read(ctx); conn.err != nil {
			return
		}
		select {
		case conn.frames <- data:
		case <-ctx.Done():
			return
		}
	}
}

func (c *client) serve(ctx context.Context, conn *connection) error {
	overdue := time.NewTimer(patience)
	defer overdue.Stop()
	for {
		// A nil channel leaves its case out.
		actions, late, superseded := c.actions, (<-chan time.Time)(nil), conn.credential.superseded
		if !c.greeted || c.pending != nil {
			actions, late = nil, overdue.C
		}
		if conn.renewal != nil || c.index%7 == 0 { // these wait to be closed
			superseded = nil
		}
		select {
		case data, open := <-conn.frames:
			if !open && ctx.Err() != nil {
				return nil
			} else if !open {
				return c.closed(conn)
			}
			kind, err := c.see(data)
			if err != nil {
				return fmt.Errorf("%w: %.300s", err, data)
			}
			if kind == "auth" && conn.renewal != nil {
				conn.credential, conn.renewal = conn.renewal, nil
				c.ledger.count("tokens renewed on a socket")
			}
		case <-superseded:
			conn.renewal = c.credential.Load()
			conn.send(ctx, `{"type":"auth","token":%q}`, conn.renewal.token)
		case a := <-actions:
			if a.flood != nil && conn.credential.withdrawn.Load() {
				return c.soak.order(ctx, 1, a) // this socket's input would only get it closed, so another must ask
			}
			if gone := c.do(ctx, conn, a); gone {
				return nil
			}
			overdue.Reset(patience)
		case <-late:
			return fmt.Errorf("no hello, or no result for %+v, in %s on a live socket", c.pending, patience)
		}
	}
}

func (c *client) do(ctx context.Context, conn *connection, a action) (gone bool) {
	c.ledger.count("inputs, then " + a.then)
	c.sent++
	text, extra := fmt.Sprintf("input %d of client %d", c.sent, c.index), ""
	if a.flood != nil {
		text = floodPrefix + text
		c.room.flood.begin()
	}
	if c.full {
		extra = fmt.Sprintf(`,"id":%q`, text)
	}
	if a.image {
		extra += `,"images":[{"mediaType":"image/png","data":"` + largeImage + `"}]`
	}
	c.expect(text, a.then == cancel)
	conn.send(ctx, `{"type":"input","text":%q%s}`, text, extra)
	if a.flood != nil {
		<-a.flood
		c.room.flood.end()
	}
	c.pause(ctx, a.delay)
	switch a.then {
	case cancel:
		conn.send(ctx, `{"type":"cancel"}`)
	case stall:
		if time.Since(c.pending.sent) > longStall {
			conn.stall.end()
		}
	case reset:
		_ = conn.tcp.SetLinger(0) // it fails only on a socket that has ended already
		_ = conn.tcp.Close()
		c.cutOff.end()
	}
	return a.then == vanish || a.then == reset
}

// send leaves a failure to the reader, which also learns the close code.
func (conn *connection) send(ctx context.Context, format string, args ...any) {
	_ = conn.Write(ctx, websocket.MessageText, fmt.Appendf(nil, format, args...))
}

// closed checks that the gateway had a reason to close the socket.
func (c *client) closed(conn *connection) error {
	code := (&harness.Closed{Cause: conn.err}).Code()
	c.ledger.count(fmt.Sprint("sockets closed with ", code))
	if code != 4401 {
		c.cutOff.end()
	}
	stalled := conn.stall.since(c.caughtUp)
	flooded := c.room.flood.since(c.caughtUp) && c.room.flood.since(c.dialed)
	withdrawn := conn.credential.withdrawn.Load()
	// Any close can show as 1006, if a write of ours meets the closed connection and resets it.
	if map[int]bool{
		1001: stalled,
		4401: withdrawn,
		4408: flooded,
		1006: stalled || withdrawn || flooded || c.gatewayDown.since(c.dialed),
	}[code] {
		return nil
	}
	return fmt.Errorf("closed for no reason: %w", conn.err)
}
