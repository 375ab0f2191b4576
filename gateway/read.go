package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
)

// A liveReader tells the heartbeat that the client is alive.
type liveReader struct {
	socket *socket
	early  []byte // arrived with the handshake, or was found by buffered
}

func (r *liveReader) Read(p []byte) (n int, err error) {
	if len(r.early) > 0 {
		n = copy(p, r.early)
		r.early = r.early[n:]
		return n, nil
	}
	if n, err = r.socket.conn.Read(p); n > 0 {
		r.socket.heard.Store(true)
	}
	return n, err
}

// buffered reports whether Read has something without the network.
func (r *liveReader) buffered() bool {
	if len(r.early) > 0 {
		return true
	}
	w, first := r.socket.wire, make([]byte, 1)
	w.paused = true
	n, err := r.Read(first)
	w.paused, r.early = false, first[:n]
	w.receiving.Store(false)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// readUntilPong handles the client's frames. It returns the reason to stop, or nil after a pong.
func (s *socket) readUntilPong() *closing {
	for {
		s.wire.receiving.Store(false)
		header, err := s.in.NextFrame()
		switch {
		case err != nil:
		case header.OpCode.IsControl():
			err = s.readControl(header, &s.in)
		case header.OpCode == ws.OpText:
			err = s.readMessage()
		default:
			err = closeBinary
		}
		if err != nil {
			return s.closingFor(err)
		} else if header.OpCode == ws.OpPong {
			return nil
		}
	}
}

func (s *socket) closingFor(err error) *closing {
	if why, ok := errors.AsType[*closing](err); ok {
		return why
	}
	if _, refused := errors.AsType[*limit.Refusal](err); refused { // the wire's
		s.noteRefusal(err)
		return closeMemory
	}
	_, violation := errors.AsType[ws.ProtocolError](err)
	switch {
	case errors.Is(err, wsutil.ErrInvalidUTF8), errors.Is(err, ws.ErrProtocolInvalidUTF8):
		return closeBadUTF8
	case violation, errors.Is(err, ws.ErrHeaderLengthMSB):
		return closeProtocol
	case errors.Is(err, wsutil.ErrMessageTooLarge):
		return closeTooLarge
	}
	return closeDropped
}

// readControl handles a control frame, which may come between the fragments of a message.
func (s *socket) readControl(header ws.Header, frame io.Reader) error {
	payload := make([]byte, header.Length) // at most 125 bytes, or the header was refused
	if _, err := io.ReadFull(frame, payload); err != nil {
		return closeDropped // not io.EOF, which would end the message around it
	}
	// The client has read on up to here, or no longer cares. But a proxy that reloads may send "going away" in its name.
	if code, _ := ws.ParseCloseFrameData(payload); header.OpCode == ws.OpClose && code != ws.StatusGoingAway {
		s.session.Reader().Proven(s.written.Load())
	}
	switch {
	case header.OpCode == ws.OpPing:
		s.queuePong(payload)
		s.Flush()
	case header.OpCode == ws.OpPong:
		s.readPong(payload)
	case len(payload) == 0:
		return closedByClient(ws.StatusNoStatusRcvd)
	default:
		code, reason := ws.ParseCloseFrameData(payload)
		if code >= 1012 && code <= 1014 { // registered since RFC 6455, and unknown to the library
			code = ws.StatusNormalClosure
		}
		if code >= 5000 {
			return closeProtocol
		}
		if err := ws.CheckCloseFrameData(code, reason); err != nil {
			return err
		}
		return closedByClient(code)
	}
	return nil
}

func (s *socket) readPong(payload []byte) {
	switch len(payload) {
	case markPing:
		s.reading.Store(0)
		s.session.Reader().Proven(min(binary.BigEndian.Uint64(payload), s.pinged.Load()))
	case sizePing:
		s.reading.Store(min(binary.BigEndian.Uint32(payload), 2*operator.MaxLineBytes))
	}
}

// readMessage spools one text message as it arrives, and hands it to the session.
func (s *socket) readMessage() error {
	message := s.gateway.config.Spool.New(s.holder)
	defer message.Close()
	s.inMessage.Store(1)
	defer s.inMessage.Store(0)
	refused, err := s.receive(message)
	switch {
	case err != nil:
		return err
	case !s.session.Live():
		return closeExpired
	case refused != nil:
		s.session.Refuse("", refused)
	default:
		handled := s.session.Handle(message, s.written.Load())
		if refused = handled.Refusal; handled.Token != "" {
			refused = s.renew(handled.ID, handled.Token)
		}
	}
	if refused != nil {
		s.noteRefusal(refused)
	}
	return nil
}

func (s *socket) noteRefusal(err error) {
	s.gateway.noteRefusal(s.session.Caller, s.address, s.conversation, err)
}

// receive reads to the end of the message even if it cannot be kept, so that the socket lives on.
func (s *socket) receive(message *bridge.Spooled) (refused, err error) {
	keep := func(buffer []byte) (int, error) {
		n, err := s.in.Read(buffer)
		if refused == nil {
			if _, refused = message.Write(buffer[:n]); refused != nil {
				message.Close()
			}
		}
		return n, err
	}
	// It waits with a small buffer, and borrows a large one when more seems to have arrived.
	small, reads := make([]byte, 512), s.gateway.budget.largeReads
	for err == nil {
		var n int
		if n, err = keep(small); n == len(small) && err == nil && !reads.Short(s.holder) {
			reads.Add(s.holder, 1)
			large := writeBuffers.Get().(*writeBuffer)
			_, err = keep(large[:])
			writeBuffers.Put(large)
			reads.Give(s.holder, 1)
		}
	}
	if err == io.EOF { //nolint:errorlint // Only the bare value ends a message.
		return refused, nil
	}
	return nil, err
}

func (s *socket) renew(id, credential string) error {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	grant, err := s.gateway.config.Authority.Check(ctx, credential)
	if err == nil {
		if err = grant.Renews(s.grant.Load(), s.conversation); err != nil {
			err = forbidden(err.Error())
		}
	}
	if err != nil {
		s.session.Refuse(id, err)
		return err
	}
	s.grant.Store(grant)
	s.session.Renewed(grant.Expires)
	return nil
}
