package gateway

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/nonblock"
)

const (
	// What one round of a socket's writer takes from its reader: two TLS records.
	writeBytes = len(writeBuffer{}) - 512 // the rest is for what TLS adds
	// An HTTP caller that takes nothing for this long has gone.
	stallTimeout = 30 * time.Second
)

type writeBuffer = [32 << 10]byte

var writeBuffers = sync.Pool{New: func() any { return new(writeBuffer) }}

// A wire is the TCP connection below TLS.
//
// Once it is corked, Write only collects bytes, and the socket's writer sends
// them without waiting. That lets any goroutine write to any socket: a TLS
// connection cannot be written without blocking in any other way.
type wire struct {
	*nonblock.Conn
	listener *listener

	// Under the listener's lock.
	place    *list.Element // among the pending
	accepted time.Duration

	paused bool // the reader's: Read times out at once, which TLS can go on from

	inHeaders atomic.Bool  // it has yet to send all of a request's
	headers   atomic.Int64 // the bytes that it has sent of them
	heard     atomic.Int64 // and when, by clock
	receiving atomic.Bool  // something has come since a socket's last whole frame, though TLS may not show it yet
	grown     atomic.Int64 // its TLS buffer, beyond the usual; changed under mu

	mu        sync.Mutex // guards the fields below; TLS also writes from Read, to answer a key update
	corked    bool
	buffer    *writeBuffer
	collected []byte

	holder string // who pays for it
	base   int64  // what it costs, apart from its TLS buffer and its queue

	queued     int // at most so much has been written and not taken
	waiting    int // of which this much is not with the kernel yet
	paidQueue  int
	measureDue bool
	closeBy    time.Duration // set if only its queue keeps it open
	closed     bool
}

type wireKey struct{}

func wireBelow(conn net.Conn) *wire {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return conn.(*wire)
}

func withWire(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, wireKey{}, wireBelow(conn))
}

func wireOf(r *http.Request) *wire { return r.Context().Value(wireKey{}).(*wire) }

func (w *wire) Read(p []byte) (int, error) {
	if w.paused {
		return 0, os.ErrDeadlineExceeded
	}
	// TLS reads into all the room that its buffer has.
	if grown := int64(len(p) - usualTLSBuffer); grown > w.grown.Load() && w.listener.tls != nil {
		if err := w.grow(grown); err != nil {
			return 0, err
		}
	}
	if !w.inHeaders.Load() {
		n, err := w.Conn.Read(p)
		w.receiving.Store(true)
		return n, err
	}
	// Only now that more is wanted is it certain that those bytes were not a body.
	if unusual := w.headers.Load() - usualHandshake; unusual > 0 {
		w.listener.weigh(w, unusual*parsedPerByte)
	}
	n, err := w.Conn.Read(p)
	w.headers.Add(int64(n))
	w.heard.Store(int64(clock()))
	return n, err
}

// weighHeaders weighs a request's headers again, by what they have turned out to be.
func weighHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w := wireOf(r)
		if w.inHeaders.Store(false); w.headers.Swap(0) > usualHandshake {
			w.listener.weigh(w, headerBytes(r))
		}
		next.ServeHTTP(out, r)
	})
}

func noteIdle(conn net.Conn, state http.ConnState) {
	if state == http.StateIdle {
		wireBelow(conn).inHeaders.Store(true)
	}
}

// CloseWrite lets net/http end a response cleanly while a refused body is still arriving.
func (w *wire) CloseWrite() error { return w.TCP.CloseWrite() }

func (w *wire) cork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = true
}

var errUnread = errors.New("the client provokes answers and does not read them")

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	if !w.corked {
		w.mu.Unlock()
		return w.writeAll(p)
	}
	defer w.mu.Unlock()
	if w.buffer == nil {
		w.buffer = writeBuffers.Get().(*writeBuffer)
		w.collected = w.buffer[:0]
	}
	if len(w.collected) > 4*writeBytes {
		return 0, errUnread
	}
	w.collected = append(w.collected, p...)
	return len(p), nil
}

// writeAll waits for the client, and for room.
func (w *wire) writeAll(p []byte) (sent int, err error) {
	for sent < len(p) && err == nil {
		deadline, room := time.Now().Add(stallTimeout), w.room()
		for pause := longer(0); room == 0 && time.Now().Before(deadline); pause = longer(pause) {
			time.Sleep(pause)
			room = w.room()
		}
		if room == 0 {
			return sent, os.ErrDeadlineExceeded
		}
		_ = w.SetWriteDeadline(deadline) // fails only once closed, as the write then does
		var n int
		n, err = w.Conn.Write(p[sent:min(len(p), sent+room)])
		w.wrote(n, 0)
		sent += n
	}
	return sent, err
}

// send writes what has been collected, as far as the kernel takes it at once, and returns the rest.
func (w *wire) send() (rest []byte, err error) {
	w.mu.Lock()
	buffer, collected := w.buffer, w.collected
	w.buffer, w.collected = nil, nil
	w.mu.Unlock()
	if buffer == nil {
		return nil, nil
	}
	defer writeBuffers.Put(buffer)

	n, err := w.WriteNow(collected)
	if err != nil {
		return nil, err
	}
	w.wrote(n, len(collected)-n)
	return append([]byte(nil), collected[n:]...), nil
}

// sendRest waits until the kernel has taken what send left.
func (w *wire) sendRest(rest []byte) error {
	n, err := w.Conn.Write(rest)
	w.wrote(n, 0)
	return err
}
