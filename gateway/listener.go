package gateway

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/nonblock"
	"github.com/ttygate/ttygate/metrics"
)

const (
	maxUnproven = 512
	// Each may send a usual handshake. What they send beyond that has a small
	// limit in all, since parsed headers can take fifteen times their size.
	usualHandshake = 3 << 10
	maxExcessBytes = 512 << 10
	// A good client has shown its credential by now. Until then newcomers wait in
	// the kernel's backlog, so that a crowd of good clients does not evict itself.
	proveWithin = 750 * time.Millisecond
)

// A lobby is a listener that bounds the connections which have shown no
// credential, so that those which never will cannot crowd out the rest.
type lobby struct {
	net.Listener
	tls     *tls.Config
	metrics *metrics.Metrics

	mu       sync.Mutex
	unproven list.List // of *wire, oldest first
	excess   int
}

func newLobby(listener net.Listener, config *tls.Config, m *metrics.Metrics) *lobby {
	if config != nil {
		config = config.Clone()
		config.DynamicRecordSizingDisabled = true // a write holds whole frames, so small records would gain nothing
		config.SessionTicketsDisabled = true      // sockets are long-lived, so tickets would cost more than resuming saves
	}
	return &lobby{Listener: listener, tls: config, metrics: m}
}

func (l *lobby) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: nonblock.Wrap(conn.(*net.TCPConn)), lobby: l}
	l.enter(w)
	if l.tls == nil {
		return w, nil
	}
	return tls.Server(w, l.tls), nil
}

func (l *lobby) enter(w *wire) {
	l.mu.Lock()
	for l.unproven.Len() >= maxUnproven {
		oldest := l.unproven.Front().Value.(*wire)
		waited := time.Since(oldest.arrived)
		l.mu.Unlock()
		if waited < proveWithin {
			time.Sleep(proveWithin / 100)
		} else {
			l.evict(oldest)
		}
		l.mu.Lock()
	}
	w.arrived, w.place, w.weight = time.Now(), l.unproven.PushBack(w), 0
	w.left.Store(false)
	l.mu.Unlock()
}

// returnToLobby makes a credential count for one request, or one ticket could hold any number of idle connections.
func returnToLobby(conn net.Conn, state http.ConnState) {
	if w := wireBelow(conn); state == http.StateIdle {
		w.lobby.leave(w)
		w.lobby.enter(w)
	}
}

// weigh counts what a connection has sent. Past the limit, the one that has sent the most goes.
func (l *lobby) weigh(w *wire, bytes int) {
	var heaviest *wire
	l.mu.Lock()
	if w.place != nil {
		l.excess -= w.excess()
		w.weight += bytes
		l.excess += w.excess()
	}
	for e := l.unproven.Front(); e != nil && l.excess > maxExcessBytes; e = e.Next() {
		if other := e.Value.(*wire); heaviest == nil || other.weight > heaviest.weight {
			heaviest = other
		}
	}
	l.mu.Unlock()
	if heaviest != nil {
		l.evict(heaviest)
	}
}

func (w *wire) excess() int { return max(0, w.weight-usualHandshake) }

func (l *lobby) evict(w *wire) {
	l.metrics.Refusals["handshakes"].Inc()
	w.Close()
}

// leave takes a connection out of the lobby, as it has shown a credential or has closed.
func (l *lobby) leave(w *wire) {
	w.left.Store(true)
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.place != nil {
		l.unproven.Remove(w.place)
		l.excess -= w.excess()
		w.place = nil
	}
}
