package gateway

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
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

	lobby   *lobby
	left    atomic.Bool
	place   *list.Element // this and the next two are under the lobby's lock
	arrived time.Time
	weight  int

	mu        sync.Mutex // TLS also writes from Read, to answer a key update
	corked    bool
	buffer    *writeBuffer
	collected []byte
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
	n, err := w.Conn.Read(p)
	if !w.left.Load() {
		w.lobby.weigh(w, n)
	}
	return n, err
}

func (w *wire) Close() error {
	w.lobby.leave(w)
	return w.Conn.Close()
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
		_ = w.SetWriteDeadline(time.Now().Add(stallTimeout)) // fails only once closed, as the write then does
		return w.Conn.Write(p)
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
	return append([]byte(nil), collected[n:]...), nil
}
