package operator

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	// MaxLineBytes bounds a line of the agent's. Current agents stop at 256 KiB; older ones did not.
	MaxLineBytes = 8 << 20
	readBytes    = 64 << 10
)

// Ways in which a turn fails, besides a StatusError and ErrNotJSON.
var (
	ErrUnreachable = errors.New("the agent is unreachable")
	ErrBroken      = errors.New("the agent's stream ended before the turn did")
	ErrLineTooLong = errors.New("the agent sent a line of over 8 MiB")
)

// A Stream is the response to one turn.
//
// Turns bypass http.Transport. It may resend a request, and its two goroutines
// a connection would put two thread wake-ups on the path of every turn.
type Stream struct {
	link    *link
	pool    *streamPool
	unwatch func() bool

	buffer []byte // lines returned last time, then the start of the next line
	used   int    // length of those lines
}

// OpenTurn sends a turn, once, and returns when the agent has accepted it.
// It calls sending just before the first byte leaves; an error from that holds the turn back.
// It calls sent after the last, for work that can overlap with the agent's.
// Ending ctx closes the connection, which aborts the turn.
func (c *Client) OpenTurn(ctx context.Context, request *Request, sending func() error, sent func()) (*Stream, error) {
	l, err := c.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if err := sending(); err != nil {
		l.close()
		return nil, err
	}
	if !l.idleSince.IsZero() && time.Since(l.idleSince) >= maxIdle { // sending may have waited for a slow disk
		l.close()
		if l, err = c.connect(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
	}
	s := &Stream{link: l, pool: &c.idle, buffer: l.buffers.lines[:0]}
	s.unwatch = context.AfterFunc(ctx, func() { l.conn.Close() })
	if err := l.exchange(c.authorization(), request, sent); err != nil {
		s.Close(false)
		return nil, err
	}
	return s, nil
}

// connect returns a connection on which nothing is outstanding.
func (c *Client) connect(ctx context.Context) (*link, error) {
	at, err := c.locate()
	if err != nil {
		return nil, err
	}
	if l := c.idle.take(at); l != nil {
		return l, nil
	}
	conn, err := c.dial(ctx, at)
	if err != nil {
		if moved, _ := c.relocate(); moved != nil && moved.base != at.base {
			at = moved
			conn, err = c.dial(ctx, at)
		}
	}
	if err != nil {
		return nil, err
	}
	return newLink(at, conn), nil
}

func (c *Client) dial(ctx context.Context, at *address) (net.Conn, error) {
	if at.url.Scheme == "https" {
		return (&tls.Dialer{NetDialer: &c.dialer}).DialContext(ctx, "tcp", at.hostPort)
	}
	return c.config.Dial(ctx, "tcp", at.hostPort)
}

// Buffered reports whether the first Lines need not wait, as a line came with the response's head.
func (s *Stream) Buffered() bool {
	wire := s.link.buffers.wire
	arrived, _ := wire.Peek(wire.Buffered())
	return bytes.HasSuffix(arrived, []byte("}\n\r\n")) || bytes.HasSuffix(arrived, []byte("}\n\r\n0\r\n\r\n"))
}

// Lines waits for a whole line, and returns all the lines that have arrived.
// They are valid until the next call. At the end of the stream it returns
// what is left, perhaps half a line, with the error.
func (s *Stream) Lines() ([]byte, error) {
	s.buffer = s.buffer[:copy(s.buffer, s.buffer[s.used:])]
	for {
		had := len(s.buffer)
		if had >= MaxLineBytes {
			return nil, ErrLineTooLong
		}
		if had == cap(s.buffer) {
			s.buffer = slices.Grow(s.buffer, had)
		}
		n, err := s.link.response.Body.Read(s.buffer[had:min(cap(s.buffer), had+readBytes, MaxLineBytes)])
		s.buffer = s.buffer[:had+n]
		if err != nil {
			return s.buffer, err
		}
		if end := bytes.LastIndexByte(s.buffer[had:], '\n'); end >= 0 {
			s.used = had + end + 1
			return s.buffer[:s.used], nil
		}
	}
}

// Close ends the stream. If the turn finished, its connection may serve another.
func (s *Stream) Close(finished bool) {
	if s.unwatch() && finished && !s.link.response.Close && s.pool.put(s.link) {
		return
	}
	s.link.close()
}
