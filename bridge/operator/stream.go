package operator

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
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
// Ending ctx closes the connection, which aborts the turn.
func (c *Client) OpenTurn(ctx context.Context, body *io.SectionReader, sending func() error) (*Stream, error) {
	l, err := c.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if err := sending(); err != nil {
		l.close()
		return nil, err
	}
	s := &Stream{link: l, pool: &c.idle, buffer: l.buffers.lines[:0]}
	s.unwatch = context.AfterFunc(ctx, func() { l.conn.Close() })
	if err := l.exchange(c.authorization(), body); err != nil {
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
	l := &link{at: at, conn: conn, buffers: bufferPool.Get().(*buffers)}
	l.buffers.wire.Reset(l)
	return l, nil
}

func (c *Client) dial(ctx context.Context, at *address) (net.Conn, error) {
	if at.url.Scheme == "https" {
		return (&tls.Dialer{NetDialer: &c.dialer}).DialContext(ctx, "tcp", at.hostPort)
	}
	return c.dialer.DialContext(ctx, "tcp", at.hostPort)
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

type buffers struct {
	wire  *bufio.Reader
	lines []byte
}

var bufferPool = sync.Pool{New: func() any {
	return &buffers{wire: bufio.NewReaderSize(nil, readBytes), lines: make([]byte, readBytes)}
}}

// A link is one connection to the agent, used by one goroutine at a time.
type link struct {
	at       *address
	conn     net.Conn
	buffers  *buffers
	response *http.Response // the latest

	idleSince time.Time
	polling   bool // Read fails with EAGAIN rather than wait
}

// exchange writes a turn's request and reads the head of its response.
func (l *link) exchange(authorization string, body *io.SectionReader) error {
	b := append(l.buffers.lines[:0], l.at.turnLine...)
	if authorization != "" {
		b = append(append(append(b, "Authorization: "...), authorization...), "\r\n"...)
	}
	b = append(strconv.AppendInt(append(b, "Content-Length: "...), body.Size(), 10), "\r\n\r\n"...)

	var writeErr error
	for left := body.Size(); left > 0 && writeErr == nil; b = b[:0] {
		n, err := io.ReadFull(body, b[len(b):min(int64(cap(b)), int64(len(b))+left)])
		if err != nil {
			return fmt.Errorf("read the spooled input: %w", err)
		}
		left -= int64(n)
		_, writeErr = l.conn.Write(b[:len(b)+n])
	}

	// After a failed write there may still be a refusal to read, which says more.
	response, err := http.ReadResponse(l.buffers.wire, nil)
	if err != nil {
		return fmt.Errorf("the agent did not answer the turn: %w", err)
	}
	l.response = response
	if response.StatusCode != http.StatusOK {
		_ = l.conn.SetReadDeadline(time.Now().Add(time.Second)) // the reason is not worth a long wait
		return refusal(response)
	}
	return nil
}

func (l *link) Read(p []byte) (n int, err error) {
	if !l.polling {
		return l.conn.Read(p)
	}
	tcp, ok := l.conn.(*net.TCPConn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(fd uintptr) { n, err = syscall.Read(int(fd), p) }); closed != nil {
		return 0, closed
	}
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

// reusable reports, without waiting, whether the last response has ended and the agent still listens.
func (l *link) reusable() bool {
	l.polling = true
	defer func() { l.polling = false }()
	if _, err := io.Copy(io.Discard, l.response.Body); err != nil {
		return false
	}
	_, err := l.buffers.wire.Peek(1)
	return errors.Is(err, syscall.EAGAIN)
}

func (l *link) close() {
	l.conn.Close()
	l.buffers.wire.Reset(nil)
	bufferPool.Put(l.buffers)
}

// A streamPool keeps the connections of finished turns, oldest first.
type streamPool struct {
	mu    sync.Mutex
	links []*link
}

func (p *streamPool) put(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.links) >= maxIdleConns {
		return false
	}
	l.idleSince = time.Now()
	p.links = append(p.links, l)
	return true
}

// take prefers the oldest connection, whose response is the likeliest to have ended.
func (p *streamPool) take(at *address) *link {
	for {
		l := p.oldest(0)
		if l == nil || l.at.base == at.base && time.Since(l.idleSince) < maxIdle && l.reusable() {
			return l
		}
		l.close()
	}
}

func (p *streamPool) expire(idleFor time.Duration) {
	for l := p.oldest(idleFor); l != nil; l = p.oldest(idleFor) {
		l.close()
	}
}

func (p *streamPool) oldest(idleFor time.Duration) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.links) == 0 || time.Since(p.links[0].idleSince) < idleFor {
		return nil
	}
	l := p.links[0]
	p.links = slices.Delete(p.links, 0, 1)
	return l
}
