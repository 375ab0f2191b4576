package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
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
	deaf  time.Duration   // before the input, as when only its way back has failed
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
	case n < 12:
		return action{then: vanish, delay: soon, deaf: 10 * soon}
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
	sent  int    // inputs
	frame string // that of the pending input
}

func newClient(s *soak, index int) *client {
	return &client{soak: s, index: index, view: newView(s.rooms[conversation(index)], index%4 < 2, &s.ledger)}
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
			return fmt.Errorf("client %d (%s, through nginx: %t): %w", c.index, c.query(), c.index%2 == 0, err)
		}
	}
}

// A connection is one socket of a client.
type connection struct {
	*websocket.Conn
	tcp    *net.TCPConn
	frames chan []byte // unbuffered, so no ping is answered before the frames ahead of it are taken
	err    error       // why frames was closed

	attempt
	renewal    *credential
	stalled    time.Time // when its last long stall ended
	endsCancel func()    // set while the gateway may have yet to act on a cancel
}

// connect uses one socket until it ends. It returns an error only for a broken promise.
func (c *client) connect(ctx context.Context) (err error) {
	conn := &connection{frames: make(chan []byte), attempt: c.attempt(c.room, c.index%2 == 0)}
	c.dialed = conn.began
	if conn.credential, err = c.credentialFor(ctx, c.room); conn.credential == nil {
		return err
	}
	target := harness.Target{URL: conn.base + "/tty", Query: c.query(), Credential: conn.credential.token, Subprotocol: c.index%8 < 4, Client: c.gateway.Client}
	dialing, stop := context.WithTimeout(ctx, harness.Patience)
	conn.Conn, err = harness.DialRaw(httptrace.WithClientTrace(dialing, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { conn.tcp = got.Conn.(*tls.Conn).NetConn().(*net.TCPConn) },
	}), target)
	stop()
	if refusal, ok := errors.AsType[*harness.Refusal](err); ok {
		return conn.unexplained(refusal.Response, nil)
	} else if err != nil {
		return conn.unexplained(harness.Response{}, err)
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
	defer conn.cancelIsOver()
	for {
		// A nil channel leaves its case out.
		actions, late, superseded := c.actions, (<-chan time.Time)(nil), conn.credential.superseded
		if !c.greeted || c.pending != nil || conn.endsCancel != nil {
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
			if err := c.take(ctx, conn, data); err != nil {
				return fmt.Errorf("%w: %.300s", err, data)
			}
		case <-superseded:
			var err error
			if conn.renewal, err = c.credentialFor(ctx, c.room); conn.renewal == nil {
				return err
			}
			conn.send(ctx, fmt.Sprintf(`{"type":"auth","token":%q}`, conn.renewal.token))
		case a := <-actions:
			if gone := c.do(ctx, conn, a); gone {
				return nil
			}
			overdue.Reset(patience)
		case <-late:
			return fmt.Errorf("no hello, pong or result in %s on a live socket; its last input was %.100s", patience, c.frame)
		}
	}
}

func (c *client) take(ctx context.Context, conn *connection, data []byte) error {
	kind, err := c.see(data)
	switch {
	case err != nil:
		return err
	case kind == "pong":
		conn.cancelIsOver()
	case kind == "auth" && conn.renewal != nil:
		conn.credential, conn.renewal = conn.renewal, nil
		c.ledger.count("credentials renewed on a socket")
	}
	if c.mustResend() {
		conn.send(ctx, c.frame)
		c.ledger.count("inputs sent again")
	}
	return nil
}

func (c *client) do(ctx context.Context, conn *connection, a action) (gone bool) {
	c.ledger.count("inputs, then " + a.then)
	c.pause(ctx, a.deaf)
	c.sent++
	text, extra := fmt.Sprintf("input %d of client %d", c.sent, c.index), ""
	if a.flood != nil {
		text = floodPrefix + text
		c.room.flooded.begin()
	}
	if c.full {
		extra = fmt.Sprintf(`,"id":%q`, text)
	}
	if a.image {
		extra += `,"images":[{"mediaType":"image/png","data":"` + largeImage + `"}]`
	}
	c.expect(text, a.then == cancel)
	c.frame = fmt.Sprintf(`{"type":"input","text":%q%s}`, text, extra)
	conn.send(ctx, c.frame)
	if a.flood != nil {
		<-a.flood
	}
	c.pause(ctx, a.delay)
	switch a.then {
	case cancel:
		conn.endsCancel = c.room.cancelled.begin()
		conn.send(ctx, `{"type":"cancel"}`)
		conn.send(ctx, `{"type":"ping"}`)
	case stall:
		if time.Since(c.pending.sent) > longStall {
			conn.stalled = time.Now()
		}
	case reset:
		_ = conn.tcp.SetLinger(0) // it fails only on a socket that has ended already
		_ = conn.tcp.Close()
	}
	return a.then == vanish || a.then == reset
}

func (conn *connection) cancelIsOver() {
	if conn.endsCancel != nil {
		conn.endsCancel()
		conn.endsCancel = nil
	}
}

// send leaves a failure to the reader, which also learns the close code.
func (conn *connection) send(ctx context.Context, frame string) {
	_ = conn.Write(ctx, websocket.MessageText, []byte(frame))
}

// closed checks that there was a reason for the socket to close.
func (c *client) closed(conn *connection) error {
	code := (&harness.Closed{Cause: conn.err}).Code()
	c.ledger.count(fmt.Sprint("sockets closed with ", code))
	stalled := time.Since(conn.stalled) < longStall
	withdrawn, deleted := conn.credential.withdrawn(), c.room.deleted.since(c.dialed)
	// Any close can show as 1006, if a write of ours meets the closed connection and resets it.
	if map[int]bool{
		1001: stalled || c.stopped.since(c.dialed),
		4401: withdrawn,
		4410: deleted,
		1006: stalled || withdrawn || deleted || conn.down(),
	}[code] {
		return nil
	}
	return fmt.Errorf("closed for no reason: %w", conn.err)
}
