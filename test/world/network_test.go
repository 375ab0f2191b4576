package world

import (
	"context"
	"errors"
	"net"
	"sync"
)

var errRefused = errors.New("connection refused")

// A network joins the gateway to one server, in memory: a fake clock stands still while anything waits on a real socket.
// It is that server's listener.
type network struct {
	arrivals chan net.Conn
	closed   chan struct{}
	close    sync.Once

	mu   sync.Mutex
	down bool
	open map[net.Conn]bool // the gateway's ends
}

func newNetwork() *network {
	return &network{arrivals: make(chan net.Conn), closed: make(chan struct{}), open: map[net.Conn]bool{}}
}

func (n *network) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.arrivals:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error {
	n.close.Do(func() { close(n.closed) })
	return nil
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	n.mu.Lock()
	down := n.down
	if !down {
		n.open[near] = true
	}
	n.mu.Unlock()
	if down {
		return nil, errRefused
	}
	select {
	case n.arrivals <- far:
		return &end{near, n}, nil
	case <-n.closed:
		return nil, errRefused
	}
}

// setDown cuts every connection and refuses new ones, or ends that. It returns the state before.
func (n *network) setDown(down bool) (was bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if was, n.down = n.down, down; down {
		for conn := range n.open {
			conn.Close()
		}
		clear(n.open)
	}
	return was
}

type end struct {
	net.Conn
	network *network
}

func (e *end) Close() error {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	delete(e.network.open, e.Conn)
	return e.Conn.Close()
}
