package gateway

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/nonblock"
)

const (
	// When the listener is full, a connection gives way to a newcomer if it has never sent a byte, or has stopped,
	// for this long. The second is a round trip across the world and two lost packets.
	silentPatience, stalledPatience = 2 * time.Second, 4 * time.Second
	lookAgainAfter                  = 5 * time.Millisecond

	// A TLS handshake and a request's headers come to this. Beyond it they are weighed, as parsed headers can take 15 times their size.
	usualHandshake, parsedPerByte = 3 << 10, 15
)

// A listener bounds the pending connections, which have shown no credential, so that those which never will cannot
// crowd out the rest. When it is full, newcomers wait in the kernel's backlog rather than evict one that is making progress.
type listener struct {
	net.Listener
	tls    *tls.Config
	budget *budget
	fits   func(pending int) bool // reports whether there is room for one more
	closed atomic.Bool

	mu      sync.Mutex // taken after a wire's
	pending list.List  // of *wire, oldest first
	heavy   map[*wire]int64
	weight  int64 // of all that are heavy
}

// Listen opens a listener for Serve.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // sockets have pings, and requests have deadlines
	config.SetMultipathTCP(false)             // whose connections would not inherit the limit below
	l, err := config.Listen(ctx, "tcp", address)
	if err == nil {
		nonblock.LimitUnsent(l.(*net.TCPListener), writeBytes)
	}
	return l, err
}

func newListener(l net.Listener, config *tls.Config, b *budget, fits func(pending int) bool) *listener {
	if config != nil {
		config = config.Clone()
		config.DynamicRecordSizingDisabled = true // a write holds whole frames, so small records would gain nothing
		config.SessionTicketsDisabled = true      // sockets are long-lived, so tickets would cost more than resuming saves
	}
	return &listener{Listener: l, tls: config, budget: b, fits: fits, heavy: map[*wire]int64{}}
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: nonblock.Wrap(conn.(*net.TCPConn)), listener: l, holder: strangers}
	w.inHeaders.Store(true)
	for !l.enter(w) && !l.closed.Load() {
		if stalest := l.stalest(); stalest != nil {
			l.evict(stalest)
		} else {
			time.Sleep(lookAgainAfter)
		}
	}
	if l.tls == nil {
		return w, nil
	}
	return tls.Server(w, l.tls), nil
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

func (l *listener) enter(w *wire) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fits(l.pending.Len()) {
		w.accepted, w.place = clock(), l.pending.PushBack(w)
	}
	return w.place != nil
}

// leave forgets a connection, as it has shown a credential or has closed.
func (l *listener) leave(w *wire) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.place != nil {
		l.pending.Remove(w.place)
		w.place = nil
	}
	l.weight -= l.heavy[w]
	delete(l.heavy, w)
}

// stalest returns the pending connection that has had its time, if one has.
func (l *listener) stalest() (stalled *wire) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, silent := clock(), 0
	for e := l.pending.Front(); e != nil; e = e.Next() {
		w := e.Value.(*wire)
		if heard := time.Duration(w.heard.Load()); heard != 0 {
			if stalled == nil && (now-heard > stalledPatience || now-w.accepted > handshakeTimeout) {
				stalled = w
			}
		} else if silent++; silent == 1 {
			// Time in the backlog counts, so however many are silent, nobody waits behind them for longer than this.
			if quiet, spoke := w.Silence(); !spoke && max(quiet, now-w.accepted) > silentPatience {
				return w
			}
		}
	}
	if silent > l.pending.Len()/2 {
		return nil // they are the crowd, and will soon have had their time
	}
	return stalled
}

// weigh notes the memory that a connection's unusually large headers may hold. When that is too much in all, the heaviest goes.
func (l *listener) weigh(w *wire, bytes int64) {
	var heaviest *wire
	l.mu.Lock()
	l.weight += bytes - l.heavy[w]
	if l.heavy[w] = bytes; bytes == 0 {
		delete(l.heavy, w)
	}
	if l.weight > l.budget.forHeaders() {
		for other, weight := range l.heavy {
			if weight > l.heavy[heaviest] {
				heaviest = other
			}
		}
	}
	l.mu.Unlock()
	if heaviest != nil {
		l.evict(heaviest)
	}
}

func (l *listener) evict(w *wire) {
	l.budget.evictions.Inc()
	w.reset()
}

var processStart = time.Now()

// clock is the time in a form that fits an atomic. It is never 0.
func clock() time.Duration { return time.Since(processStart) + 1 }
