package operator

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/nonblock"
)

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
	polling   bool // Read fails with errNothingYet rather than wait
}

func newLink(at *address, conn net.Conn) *link {
	if tcp, ok := conn.(*net.TCPConn); ok {
		conn = nonblock.Wrap(tcp)
	}
	l := &link{at: at, conn: conn, buffers: bufferPool.Get().(*buffers)}
	l.buffers.wire.Reset(l)
	return l
}

// exchange writes a turn's request and reads the head of its response.
func (l *link) exchange(authorization string, request *Request, sent func()) error {
	opening, body := request.opening(), request.Input
	b := append(l.buffers.lines[:0], l.at.turnLine...)
	if authorization != "" {
		b = append(append(append(b, "Authorization: "...), authorization...), "\r\n"...)
	}
	b = append(strconv.AppendInt(append(b, "Content-Length: "...), int64(len(opening))+body.Size(), 10), "\r\n\r\n"...)
	b = append(b, opening...)

	var writeErr error
	for left := body.Size(); left > 0 && writeErr == nil; b = b[:0] {
		n, err := io.ReadFull(body, b[len(b):min(int64(cap(b)), int64(len(b))+left)])
		if err != nil {
			return fmt.Errorf("read the spooled input: %w", err)
		}
		left -= int64(n)
		_, writeErr = l.conn.Write(b[:len(b)+n])
	}

	sent()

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

var errNothingYet = errors.New("nothing has arrived")

func (l *link) Read(p []byte) (int, error) {
	if !l.polling {
		return l.conn.Read(p)
	}
	direct, ok := l.conn.(*nonblock.Conn)
	if !ok {
		return 0, errors.ErrUnsupported // so a TLS connection serves one turn
	}
	n, err := direct.ReadNow(p)
	if n == 0 && err == nil {
		err = errNothingYet
	}
	return n, err
}

// reusable reports, without waiting, whether the last response has ended and the agent still listens.
func (l *link) reusable() bool {
	l.polling = true
	defer func() { l.polling = false }()
	if _, err := io.Copy(io.Discard, l.response.Body); err != nil {
		return false
	}
	_, err := l.buffers.wire.Peek(1)
	return errors.Is(err, errNothingYet)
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
