package gateway

import (
	"container/list"
	"crypto/tls"
	"net"
	"sync"

	"github.com/ttygate/ttygate/metrics"
)

// A good client is past this stage in a few round trips, so the oldest is the one to drop.
const maxUnproven = 2048

// A lobby is a listener that bounds the connections which have shown no
// credential, so that those which never will cannot crowd out the rest.
type lobby struct {
	net.Listener
	tls     *tls.Config
	metrics *metrics.Metrics

	mu       sync.Mutex
	unproven list.List // of *wire, oldest first
}

func newLobby(listener net.Listener, config *tls.Config, m *metrics.Metrics) *lobby {
	if config != nil {
		config = config.Clone()
		config.DynamicRecordSizingDisabled = true // a write holds whole frames, so small records would gain nothing
	}
	return &lobby{Listener: listener, tls: config, metrics: m}
}

func (l *lobby) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	w, err := newWire(conn.(*net.TCPConn), l)
	if err != nil {
		conn.Close()
		return nil, err
	}

	var oldest *wire
	l.mu.Lock()
	if w.place = l.unproven.PushBack(w); l.unproven.Len() > maxUnproven {
		oldest = l.unproven.Front().Value.(*wire)
	}
	l.mu.Unlock()
	if oldest != nil {
		l.metrics.Refusals["handshakes"].Inc()
		oldest.Close()
	}

	if l.tls == nil {
		return w, nil
	}
	return tls.Server(w, l.tls), nil
}

// leave takes a connection out of the lobby, as it has shown a credential or has closed.
func (l *lobby) leave(w *wire) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.place != nil {
		l.unproven.Remove(w.place)
		w.place = nil
	}
}
