package attach

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

const (
	dialTimeout  = 10 * time.Second
	pingEvery    = 10 * time.Second
	maxSilence   = 25 * time.Second // over the gateway's ping interval, as our pings wait behind an upload
	closeTimeout = time.Second
	maxFrameSize = 64 << 20
)

// A finalError is a failure that reconnecting will not cure.
type finalError struct{ error }

// A socket is one WebSocket connection to the gateway.
type socket struct {
	conn   net.Conn
	in     *bufio.Reader
	outbox chan ws.Frame // every write goes through here, so frames never interleave
}

func newSocket(conn net.Conn, early *bufio.Reader) *socket {
	var source io.Reader = watchedConn{conn}
	if early != nil { // bytes that came with the handshake
		source = io.MultiReader(io.LimitReader(early, int64(early.Buffered())), source)
	}
	return &socket{conn: conn, in: bufio.NewReaderSize(source, 64<<10), outbox: make(chan ws.Frame, 256)}
}

// A watchedConn fails a read that hears nothing for maxSilence.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(maxSilence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// dial opens the socket. Its errors say what happened and what to do.
func (t *target) dial(ctx context.Context, query url.Values) (*socket, error) {
	var refusal struct {
		Error string `json:"error"`
	}
	dialer := ws.Dialer{
		Timeout:   dialTimeout,
		TLSConfig: t.tls,
		Header:    ws.HandshakeHeaderHTTP{"Authorization": {"Bearer " + t.token}},
		OnStatusError: func(_ int, _ []byte, raw io.Reader) {
			if response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(raw, 16<<10)), nil); err == nil {
				defer response.Body.Close()
				_ = json.UnmarshalRead(response.Body, &refusal) // a proxy's page gives no reason
			}
		},
	}
	address := t.url
	address.RawQuery = query.Encode()
	conn, early, _, err := dialer.Dial(ctx, address.String())
	if status, ok := errors.AsType[ws.StatusError](err); ok {
		return nil, t.explainRefusal(int(status), refusal.Error)
	}
	if err != nil {
		return nil, t.explainFailure(err)
	}
	return newSocket(conn, early), nil
}

func (t *target) explainRefusal(status int, reason string) error {
	what := fmt.Sprintf("%s answered %d %s", &t.url, status, http.StatusText(status))
	if reason != "" {
		what += " (" + oneLine(reason, 200) + ")"
	}
	switch {
	case status == http.StatusUnauthorized:
		return finalError{fmt.Errorf("%s: the credential is wrong or has expired; set TTY_TOKEN to the gateway's token or a fresh ticket", what)}
	case status == http.StatusForbidden:
		return finalError{fmt.Errorf("%s: the credential does not open this conversation; use the gateway's token, or a ticket without -conversation", what)}
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return fmt.Errorf("%s: try again shortly", what)
	}
	// Not final: an ingress may answer 404 while the gateway restarts.
	return fmt.Errorf("%s: check the URL, whose path is the gateway's TTY_PATH", what)
}

func (t *target) explainFailure(err error) error {
	host, cause := t.url.Host, oneLine(err.Error(), 400) // a certificate's names are the peer's text
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return finalError{fmt.Errorf("the certificate of %s is for another name: use that name, or add this one to the gateway's TTY_TLS_HOSTS (%s)", host, cause)}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return finalError{fmt.Errorf("the certificate of %s is not trusted: copy ca.pem from the gateway's data folder and give it as -ca FILE (%s)", host, cause)}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return finalError{fmt.Errorf("%s does not speak TLS: if the gateway has TTY_TLS=off, use http://%[1]s", host)}
	}
	if errors.Is(err, ws.ErrHandshakeBadProtocol) && t.url.Scheme == "ws" { // Go's TLS listener refuses in HTTP/1.0
		return finalError{fmt.Errorf("%s does not take plain HTTP: if the gateway has TLS on, use https://%[1]s", host)}
	}
	return fmt.Errorf("cannot reach a gateway at %s: check the address and that it is running; ttygate demo starts one to try (%s)", &t.url, cause)
}

// send queues a frame. A socket too far behind to take it is given up as dead.
func (s *socket) send(f ws.Frame) {
	select {
	case s.outbox <- f:
	default:
		s.conn.Close()
	}
}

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
			if len(s.outbox) > 0 { // a last cancel still goes out
				continue
			}
			f = ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))
		}
		if _, err := s.conn.Write(ws.MustCompileFrame(ws.MaskFrame(f))); err != nil || f.Header.OpCode == ws.OpClose {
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
