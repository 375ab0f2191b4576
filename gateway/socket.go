package gateway

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws/wsutil"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
)

// A socket is one WebSocket. Its only lasting goroutine is its reader: frames
// are written by whoever has queued them, so an idle socket has no writer and no buffer.
type socket struct {
	// Set once.
	gateway      *Gateway
	conn         net.Conn // TLS over wire, or wire itself
	wire         *wire
	session      *bridge.Session
	conversation string

	in wsutil.Reader // the reader's

	grant      atomic.Pointer[auth.Grant]
	heard      atomic.Bool // since the patrol last came by
	inMessage  atomic.Int32
	age, quiet int // the patrol's, in its rounds

	midFrame bool // the current writer's

	mu      sync.Mutex // guards the fields below; never held across I/O
	writing bool       // some goroutine is the writer
	again   bool       // and must look once more before it stops
	listed  bool       // with the flusher
	control []byte     // pings and pongs, to go between frames
	closing *closing
	goodbye chan struct{} // made when the close frame is due; closed when no more will be written
	over    bool          // no more will be written

	stalled sync.WaitGroup // a writer that waits for the client
}

// serve reads until the socket closes, says why, and returns when nothing of it is left.
func (s *socket) serve() {
	why := s.close(s.readLoop())
	s.session.Detach()
	if why.discards {
		s.session.Discard()
	}
	// If the client ended the socket, its last packet has acknowledged all that it read.
	received := s.wire.acknowledged()
	if why.code != 0 {
		s.sayGoodbye(why)
	}
	if why == closeSilent {
		received = 0 // its host may be awake, but it has answered no probe
	} else if why.label != "client" {
		received = max(received, s.wire.acknowledged())
	}
	s.wire.Close()
	s.stopWriting()
	s.stalled.Wait()
	s.session.Release(received)
	s.gateway.config.Metrics.Closes[why.label].Inc()
}

// close makes the reader end the socket. It does not wait, and returns the first reason given.
func (s *socket) close(why *closing) *closing {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing == nil {
		s.closing = why
		_ = s.wire.SetReadDeadline(time.Unix(1, 0)) // fails only once closed, which wakes the reader too
	}
	return s.closing
}

// Shed implements bridge.Socket.
func (s *socket) Shed(atOnce bool) {
	if s.close(closeSlow); atOnce {
		s.wire.Close()
	}
}

// sayGoodbye sends what is queued and the close frame, and gives the client a moment to answer.
func (s *socket) sayGoodbye(why *closing) {
	said := make(chan struct{})
	s.mu.Lock()
	s.goodbye = said
	over := s.over
	s.mu.Unlock()
	if over {
		return
	}
	giveUp := time.AfterFunc(sayGoodbyeWithin, func() { s.wire.Close() })
	defer giveUp.Stop()
	s.Flush()
	<-said

	if why.label == "client" {
		return
	}
	_ = s.wire.TCP.CloseWrite()
	_ = s.wire.SetReadDeadline(time.Now().Add(lingerFor))
	_, _ = io.Copy(io.Discard, s.wire.Conn)
}

// endTLS queues the alert that tells the client that nothing was cut off.
func (s *socket) endTLS() {
	if secured, ok := s.conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()                 // into the corked wire
		_ = s.wire.SetWriteDeadline(time.Time{}) // CloseWrite leaves it in the past
	}
}
