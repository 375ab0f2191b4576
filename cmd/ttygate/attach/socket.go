package attach

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

const (
	pingEvery    = 10 * time.Second
	maxSilence   = 25 * time.Second // over the gateway's ping interval, as our pings wait behind an upload
	closeTimeout = time.Second
	maxFrameSize = 64 << 20
)

// A finalError is a failure that reconnecting will not cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// A socket is one WebSocket connection to the gateway.
type socket struct {
	conn   net.Conn
	in     *bufio.Reader
	outbox chan ws.Frame // every write goes through here, so frames never interleave
}

// newSocket reads conn through in, which begins with any bytes that came with the handshake.
func newSocket(conn net.Conn, in io.Reader) *socket {
	return &socket{conn: conn, in: bufio.NewReaderSize(watchedReader{conn, in}, 64<<10), outbox: make(chan ws.Frame, 256)}
}

// A watchedReader fails a read that hears nothing for maxSilence.
type watchedReader struct {
	conn net.Conn
	in   io.Reader
}

func (r watchedReader) Read(p []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(maxSilence)); err != nil {
		return 0, err
	}
	return r.in.Read(p)
}

// send queues a frame. A socket too far behind to take it is given up as dead.
func (s *socket) send(f ws.Frame) {
	select {
	case s.outbox <- f:
	default:
		s.conn.Close()
	}
}

// close sends a close frame. The gateway takes that as the receipt for all that it has written, so the reading must go on.
func (s *socket) close() { s.send(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))) }

// serve passes each message to deliver, which must not keep it, until the
// connection fails or ctx is done.
func (s *socket) serve(ctx context.Context, deliver func(message []byte) error) error {
	ctx, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer s.conn.Close() // wakes the reader
		s.writeLoop(ctx)
	})
	wg.Go(func() {
		<-ctx.Done()
		_ = s.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // wakes the writer, or else it has gone
	})
	err := s.readLoop(deliver)
	stop()
	wg.Wait()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("nothing heard for %v", maxSilence)
	}
	return err
}

func (s *socket) writeLoop(ctx context.Context) {
	pings := time.NewTicker(pingEvery)
	defer pings.Stop()
	for {
		var f ws.Frame
		select {
		case f = <-s.outbox:
		case <-pings.C:
			f = ws.NewPingFrame(nil)
		case <-ctx.Done():
			if len(s.outbox) > 0 { // a last pong still goes out
				continue
			}
			return
		}
		if _, err := s.conn.Write(ws.MustCompileFrame(ws.MaskFrame(f))); err != nil {
			return
		}
		if f.Header.OpCode == ws.OpClose {
			<-ctx.Done() // the reader goes on until the gateway's
			return
		}
	}
}

func (s *socket) readLoop(deliver func([]byte) error) error {
	reader := wsutil.Reader{Source: s.in, State: ws.StateClientSide, MaxMessageSize: maxFrameSize, OnIntermediate: s.control}
	var message bytes.Buffer
	for {
		header, err := reader.NextFrame()
		if err != nil {
			return err
		}
		if header.OpCode.IsControl() {
			if err := s.control(header, &reader); err != nil {
				return err
			}
			continue
		}
		message.Reset()
		if _, err := message.ReadFrom(&reader); err != nil {
			return err
		}
		if err := deliver(message.Bytes()); err != nil {
			return err
		}
	}
}

func (s *socket) control(header ws.Header, body io.Reader) error {
	payload, err := io.ReadAll(body)
	switch {
	case err != nil:
		return err
	case header.OpCode == ws.OpPing:
		s.send(ws.NewPongFrame(payload))
	case header.OpCode == ws.OpClose:
		s.close()
		code, reason := ws.ParseCloseFrameData(payload)
		return closeError{code, reason}
	}
	return nil
}

// A closeError is the gateway's close frame.
type closeError struct {
	code   ws.StatusCode
	reason string
}

func (e closeError) Error() string {
	return oneLine(fmt.Sprintf("closed with %d %s", e.code, e.reason), 200)
}
