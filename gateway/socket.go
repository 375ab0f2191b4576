package gateway

import (
	"cmp"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws/wsutil"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
)

// A socket is one WebSocket. Its only lasting goroutine is its reader: frames are
// written by whoever has added them, so an idle socket has no writer and no buffer.
type socket struct {
	// Set once.
	gateway                       *Gateway
	conn                          net.Conn // TLS over wire, or wire itself
	wire                          *wire
	session                       *bridge.Session
	conversation, holder, address string

	// The reader's.
	in     wsutil.Reader
	source liveReader

	grant      atomic.Pointer[auth.Grant]
	heard      atomic.Bool // since the last heartbeat
	inMessage  atomic.Int32
	reading    atomic.Uint32 // the size of the large frame that the client has reached
	age, quiet int           // the heartbeat's, in its beats

	// The transcript's marks: for what the kernel has taken, and in the last ping, whose pong proves that the client has that.
	written, pinged atomic.Uint64

	// The current writer's.
	midFrame  bool
	pingedAt  time.Time
	sincePing int // bytes
	pause     time.Duration

	mu      sync.Mutex // guards the fields below; never held across I/O
	writing bool       // some goroutine is the writer
	again   bool       // and must look once more before it stops
	listed  bool       // with the flusher
	pingDue bool
	pongs   []byte // to go between frames
	closing *closing
	goodbye chan struct{} // made when the close frame is due; closed when no more will be written
	over    bool          // no more will be written

	stalled sync.WaitGroup // a writer that waits for the client
}

// serve reads until the socket closes. After a pong, which is the last thing that an idle client sends, it waits in a
// fresh goroutine and below TLS. That takes Go's smallest stack, where waiting in TLS takes twice that, and after a turn far more.
func (s *socket) serve() {
	for {
		if why := s.readUntilPong(); why != nil {
			s.end(s.close(why))
			return
		}
		if !s.source.buffered() {
			break
		}
	}
	go func() {
		s.wire.AwaitRead()
		s.serve()
	}()
}

// end says why the socket closes, and returns when nothing of it is left.
func (s *socket) end(why *closing) {
	defer s.gateway.leave(s)
	s.session.Detach()
	if why.discards {
		s.session.Discard()
	}
	if why.code != 0 {
		s.sayGoodbye(why)
	}
	s.stopWriting()
	s.wire.Close()
	s.stalled.Wait()
	s.session.Close()
	s.gateway.config.Metrics.Closes[why.label].Inc()
	s.log("socket closed", why.label)
}

func (s *socket) log(message, reason string) {
	s.gateway.config.Access.Print(limit.Line{Message: message, Subject: s.session.Subject, Holder: s.holder, Address: s.address, Reason: reason}, func(e *zerolog.Event) {
		e.Str("conversation", s.conversation)
	})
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

func (s *socket) isClosing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closing != nil
}

// Evict implements bridge.Sink.
func (s *socket) Evict(why bridge.Eviction) {
	if why == bridge.Deleted {
		s.close(closeDeleted)
	} else {
		s.close(closeExpired)
	}
}

// dismiss closes the socket behind what it has yet to be sent. Its reader goes on until the client
// answers, as a pong or a close frame still proves what has arrived.
func (s *socket) dismiss() {
	s.session.Reader().End()
	s.mu.Lock()
	s.closing = cmp.Or(s.closing, closeShutdown)
	s.mu.Unlock()
	s.beginGoodbye()
	s.FlushLater()
}

// beginGoodbye makes the close frame due, and returns a channel that is closed when no more will be written.
func (s *socket) beginGoodbye() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.goodbye == nil {
		if s.goodbye = make(chan struct{}); s.over {
			close(s.goodbye)
		}
	}
	return s.goodbye
}

// sayGoodbye sends what is left and the close frame, and gives the client a moment to answer.
func (s *socket) sayGoodbye(why *closing) {
	said, patience := s.beginGoodbye(), sayGoodbyeWithin
	if why == closeSilent {
		patience = lingerFor // it has had a minute
	}
	giveUp := time.AfterFunc(patience, s.wire.reset)
	defer giveUp.Stop()
	s.Flush()
	<-said

	if why.label == "client" {
		return
	}
	_ = s.wire.TCP.CloseWrite()
	_ = s.wire.SetReadDeadline(time.Now().Add(lingerFor))
	for unwanted := make([]byte, 512); ; { // io.Discard would hold 8 KiB, for each of thousands at once
		if _, err := s.wire.Conn.Read(unwanted); err != nil {
			return
		}
	}
}

// endTLS queues the alert that tells the client that nothing was cut off.
func (s *socket) endTLS() {
	if secured, ok := s.conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()                 // into the corked wire
		_ = s.wire.SetWriteDeadline(time.Time{}) // CloseWrite leaves it in the past
	}
}
