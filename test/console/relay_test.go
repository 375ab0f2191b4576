package console

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

// A relay carries TCP connections to an address or a Unix socket, and fails as a network does.
type relay struct {
	listener net.Listener
	// While one of these is set, bytes in that direction vanish.
	loseUp, loseDown atomic.Bool
	lostUp           atomic.Int64

	mu     sync.Mutex
	period context.Context // ends at each outage, and its connections with it
	end    context.CancelFunc
}

func startRelay(t testing.TB, target string) *relay {
	r := &relay{listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	r.up()
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := r.listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { r.carry(client, target) })
		}
	})
	t.Cleanup(func() {
		_ = r.listener.Close()
		r.down()
		running.Wait()
	})
	return r
}

func (r *relay) addr() string { return r.listener.Addr().String() }

// down cuts every connection, and those that come until up.
func (r *relay) down() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end()
}

func (r *relay) up() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.period, r.end = context.WithCancel(context.Background())
	r.loseUp.Store(false)
	r.loseDown.Store(false)
}

func (r *relay) cut() {
	r.down()
	r.up()
}

func (r *relay) carry(client net.Conn, target string) {
	r.mu.Lock()
	ctx, hangUp := context.WithCancel(r.period)
	r.mu.Unlock()
	defer hangUp()
	network := "tcp"
	if filepath.IsAbs(target) {
		network = "unix"
	}
	server, err := new(net.Dialer).DialContext(ctx, network, target)
	if err != nil {
		_ = client.Close()
		return
	}
	var copying sync.WaitGroup
	forward := func(to, from net.Conn, lose *atomic.Bool, lost *atomic.Int64) {
		_, _ = io.Copy(lossy{to, lose, lost}, from)
		hangUp()
	}
	copying.Go(func() { forward(server, client, &r.loseUp, &r.lostUp) })
	copying.Go(func() { forward(client, server, &r.loseDown, new(atomic.Int64)) })
	<-ctx.Done()
	_, _ = client.Close(), server.Close()
	copying.Wait()
}

type lossy struct {
	to   io.Writer
	lose *atomic.Bool
	lost *atomic.Int64
}

func (l lossy) Write(p []byte) (int, error) {
	if !l.lose.Load() {
		return l.to.Write(p)
	}
	l.lost.Add(int64(len(p)))
	return len(p), nil
}
