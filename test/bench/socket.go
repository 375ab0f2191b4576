package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/gobwas/ws"
)

// A socket is a client that costs less for each frame than any subject does: it
// searches frames and decodes none. It answers pings while it reads. One goroutine uses it at a time.
type socket struct {
	net.Conn
	hello   []byte
	in      *bufio.Reader
	payload []byte
	seq     int // of the last frame that had one
}

// dial opens a socket and reads its hello. The socket closes when the trial ends.
func (t *trial) dial(query, credential string) (*socket, error) {
	return t.dialWith(ws.Dialer{TLSConfig: t.tls}, query, credential)
}

func (t *trial) dialWith(dialer ws.Dialer, query, credential string) (*socket, error) {
	dialer.Header = ws.HandshakeHeaderHTTP(http.Header{"Authorization": {"Bearer " + credential}})
	conn, in, _, err := dialer.Dial(t.ctx, "wss://"+t.server.addr+"/tty?"+query)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	context.AfterFunc(t.ctx, func() { _ = conn.Close() })
	if in == nil {
		in = bufio.NewReader(conn)
	}
	s := &socket{Conn: conn, in: in}
	err = s.expect(frame{kind: "hello"})
	s.hello = bytes.Clone(s.payload)
	return s, err
}

// next returns the next frame and its type, both valid until the next read. Where there is a seq, it must rise by one.
func (s *socket) next() (kind, payload []byte, err error) {
	for {
		header, err := ws.ReadHeader(s.in)
		if err != nil {
			return nil, nil, err
		}
		s.payload = slices.Grow(s.payload[:0], int(header.Length))[:header.Length]
		if _, err := io.ReadFull(s.in, s.payload); err != nil {
			return nil, nil, err
		}
		switch header.OpCode {
		case ws.OpPing:
			if _, err := s.Write(clientFrame(ws.NewPongFrame(s.payload))); err != nil {
				return nil, nil, err
			}
		case ws.OpClose:
			code, reason := ws.ParseCloseFrameData(s.payload)
			return nil, nil, fmt.Errorf("closed with %d %s", code, reason)
		default:
			_, kind, _ = bytes.Cut(s.payload, []byte(`"type":"`))
			kind, _, _ = bytes.Cut(kind, []byte(`"`))
			if n := seq(s.payload); n > 0 && string(kind) != "hello" {
				if s.seq > 0 && n != s.seq+1 {
					return nil, nil, fmt.Errorf("after seq %d came %.200s", s.seq, s.payload)
				}
				s.seq = n
			}
			return kind, s.payload, nil
		}
	}
}

// seq returns a frame's number, or 0 if it has none.
func seq(payload []byte) (n int) {
	_, digits, _ := bytes.Cut(payload, []byte(`"seq":`))
	for ; len(digits) > 0 && '0' <= digits[0] && digits[0] <= '9'; digits = digits[1:] {
		n = n*10 + int(digits[0]-'0')
	}
	return n
}

// expect reads exactly these frames, in order. Between them may come only the frames that the subjects differ in.
func (s *socket) expect(want ...frame) error {
	for i := 0; i < len(want); {
		kind, payload, err := s.next()
		switch {
		case err != nil:
			return fmt.Errorf("after %d of %d frames: %w", i, len(want), err)
		case string(kind) == want[i].kind && bytes.Contains(payload, want[i].holds):
			i++
		case !slices.Contains([]string{"step", "input", "event"}, string(kind)):
			return fmt.Errorf("frame %d of %d is %.200s, want a %s with %.200s", i+1, len(want), payload, want[i].kind, want[i].holds)
		}
	}
	return nil
}

// turn sends an input from inputFor and checks all that comes back.
func (s *socket) turn(input []byte, sc *script) error {
	if _, err := s.Write(input); err != nil {
		return err
	}
	return s.expect(sc.want...)
}

// leave says goodbye and closes.
func (s *socket) leave() error {
	defer s.Close()
	_, err := s.Write(clientFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, ""))))
	_, _, _ = s.next() // the server's close frame
	return err
}

// inputFor encodes the frame that asks for a script.
func inputFor(sc *script) []byte {
	input := `{"type":"input","text":"` + sc.name + `"`
	if sc.images > 0 {
		images := slices.Repeat([]string{`{"mediaType":"image/png","data":"` + image() + `"}`}, sc.images)
		input += `,"images":[` + strings.Join(images, ",") + `]`
	}
	return clientFrame(ws.NewTextFrame([]byte(input + "}")))
}

func clientFrame(f ws.Frame) []byte {
	return ws.MustCompileFrame(ws.MaskFrameInPlace(f))
}
