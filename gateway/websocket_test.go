package gateway

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// The first byte of a frame (RFC 6455 section 5.2).
const (
	fin          = 0x80
	continuation = 0x0
	text         = 0x1
	binaryData   = 0x2
	closeFrame   = 0x8
	ping         = 0x9
	pong         = 0xA
)

// frame builds a masked frame by hand, so that it can be wrong in any way.
func frame(first byte, payload string) []byte {
	b := []byte{first, 0x80 | byte(len(payload))}
	if len(payload) > 125 {
		b = binary.BigEndian.AppendUint64([]byte{first, 0x80 | 127}, uint64(len(payload)))
	}
	mask := []byte{1, 2, 3, 4}
	b = append(b, mask...)
	for i := range len(payload) {
		b = append(b, payload[i]^mask[i%4])
	}
	return b
}

type rawSocket struct {
	net.Conn
	t        *testing.T
	in       *bufio.Reader
	response *http.Response
}

const bearer = "Connection: Upgrade\r\nAuthorization: Bearer " + token + "\r\n"

// dialRaw sends a handshake and, in the same write, whatever follows it.
func (g *testGateway) dialRaw(t *testing.T, query, headers string, early []byte) *rawSocket {
	conn := must(tls.Dial("tcp", g.main, g.trust))
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(harness.Patience)); err != nil {
		t.Fatal(err)
	}
	s := &rawSocket{Conn: conn, t: t, in: bufio.NewReader(conn)}
	s.send(fmt.Appendf(nil, "GET /tty?%s HTTP/1.1\r\nHost: gateway\r\nUpgrade: WebSocket\r\nSec-WebSocket-Version: 13\r\n"+
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n%s\r\n%s", query, headers, early))
	s.response = must(http.ReadResponse(s.in, nil))
	if s.response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the handshake got %s", s.response.Status)
	}
	return s
}

func (s *rawSocket) send(frames ...[]byte) {
	if _, err := s.Write(slices.Concat(frames...)); err != nil {
		s.t.Error(err)
	}
}

func (s *rawSocket) next() (op byte, payload string) {
	read := func(n uint64) []byte {
		b := make([]byte, n)
		if _, err := io.ReadFull(s.in, b); err != nil {
			s.t.Fatalf("read a frame: %v", err)
		}
		return b
	}
	head := read(2)
	size := uint64(head[1])
	switch {
	case head[0]&0xF0 != fin || size > 127:
		s.t.Fatalf("a frame starts with %x", head)
	case size == 126:
		size = uint64(binary.BigEndian.Uint16(read(2)))
	case size == 127:
		size = binary.BigEndian.Uint64(read(8))
	}
	return head[0] & 0x0F, string(read(size))
}

// until returns the first frame of a kind that holds some text.
func (s *rawSocket) until(op byte, holds string) string {
	for {
		got, payload := s.next()
		if got == op && strings.Contains(payload, holds) {
			return payload
		}
		if got == closeFrame {
			s.t.Fatalf("closed with %q", payload)
		}
	}
}

// closeCode waits for the close frame, and for the connection to end cleanly behind it.
func (s *rawSocket) closeCode() int {
	payload := s.until(closeFrame, "")
	if rest, err := io.ReadAll(s.in); err != nil || len(rest) > 0 {
		s.t.Errorf("after the close frame: %q, %v", rest, err)
	}
	if s.Close(); payload == "" {
		return 1005
	}
	return int(binary.BigEndian.Uint16([]byte(payload)))
}

func TestViolationsGetTheirCloseCodes(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	declaring := func(length uint64) []byte {
		return append(binary.BigEndian.AppendUint64([]byte{fin | text, 0xFF}, length), 0, 0, 0, 0)
	}
	half := strings.Repeat("a", testMessage/2+1)
	for name, test := range map[string]struct {
		send [][]byte
		code int
	}{
		"an unmasked frame":           {[][]byte{{fin | text, 2, '{', '}'}}, 1002},
		"a reserved bit":              {[][]byte{frame(fin|0x40|text, "{}")}, 1002},
		"a reserved opcode":           {[][]byte{frame(fin|0x3, "")}, 1002},
		"a reserved control opcode":   {[][]byte{frame(fin|0xB, "")}, 1002},
		"a continuation of nothing":   {[][]byte{frame(fin|continuation, "{}")}, 1002},
		"a message inside a message":  {[][]byte{frame(text, "{"), frame(fin|text, "}")}, 1002},
		"a fragmented ping":           {[][]byte{frame(ping, "")}, 1002},
		"a long ping":                 {[][]byte{frame(fin|ping, strings.Repeat("a", 126))}, 1002},
		"a length with its top bit":   {[][]byte{declaring(1 << 63)}, 1002},
		"a binary message":            {[][]byte{frame(fin|binaryData, "{}")}, 1003},
		"bad UTF-8":                   {[][]byte{frame(fin|text, "\"\xff\"")}, 1007},
		"UTF-8 that stops short":      {[][]byte{frame(text, "\xe2"), frame(fin|continuation, "\x82")}, 1007},
		"a huge declared length":      {[][]byte{declaring(1 << 40)}, 1009},
		"fragments that are too much": {[][]byte{frame(text, half), frame(fin|continuation, half)}, 1009},
		"a close":                     {[][]byte{frame(fin|closeFrame, "\x03\xe8bye")}, 1000},
		"a close with its own code":   {[][]byte{frame(fin|closeFrame, "\x0f\xa1")}, 4001},
		"a close with no code":        {[][]byte{frame(fin|closeFrame, "")}, 1005},
		"a close between fragments":   {[][]byte{frame(text, "{"), frame(fin|closeFrame, "\x03\xe9")}, 1001},
		"a close with half a code":    {[][]byte{frame(fin|closeFrame, "\x03")}, 1002},
		"a close with code 1006":      {[][]byte{frame(fin|closeFrame, "\x03\xee")}, 1002},
		"a close with code 5000":      {[][]byte{frame(fin|closeFrame, "\x13\x88")}, 1002},
		"a close with bad UTF-8":      {[][]byte{frame(fin|closeFrame, "\x03\xe8\xff")}, 1007},
	} {
		t.Run(name, func(t *testing.T) {
			s := g.dialRaw(t, "", bearer, nil)
			s.send(test.send...)
			if code := s.closeCode(); code != test.code {
				t.Errorf("closed with %d, want %d", code, test.code)
			}
		})
	}
	harness.Eventually(t, "nothing is left", func() bool {
		return len(g.sockets.appendAll(nil)) == 0 && must(harness.MetricValue(g.metrics(t), "ttygate_spool_bytes")) == 0
	})
}

func TestFragmentsWithPingsBetweenThemAreOneMessage(t *testing.T) {
	s := startGateway(t, demo.Options{}, auth.Config{}).dialRaw(t, "", bearer, nil)
	message := `{"type":"input","text":"echo é👋"}`
	s.send(frame(text, ""))
	for i := range len(message) {
		s.send(frame(continuation, message[i:i+1]), frame(fin|pong, "unasked!"), frame(fin|ping, fmt.Sprint("ping ", i)))
		s.until(pong, fmt.Sprint("ping ", i))
	}
	s.send(frame(fin|continuation, ""))
	s.until(text, `"reply":"é👋"`)
}

func TestABadFrameGetsAnErrorAndTheSocketLivesOn(t *testing.T) {
	s := startGateway(t, demo.Options{}, auth.Config{}).open(t, "")
	for _, bad := range []string{"", "{", `{"type":"dance"}`, `{"type":"input"}`, `{"type":"steer","text":"a"}`, strings.Repeat(" ", testMessage)} {
		if s.Send(bad); s.Expect("error").Error == "" {
			t.Errorf("%.20q: the error names no cause", bad)
		}
	}
	if reply := s.Turn("echo alive").Last().Reply; reply != "alive" {
		t.Errorf("reply %q", reply)
	}
}

func TestHandshakesAsClientsSendThem(t *testing.T) {
	g := startGateway(t, demo.Options{}, auth.Config{})
	encoded := "bearer." + url.QueryEscape(token)
	for name, test := range map[string]struct{ headers, subprotocol string }{
		"Firefox":              {"Connection: keep-alive, Upgrade\r\nSec-WebSocket-Extensions: permessage-deflate\r\nSec-WebSocket-Protocol: " + encoded + "\r\n", encoded},
		"several subprotocols": {"Connection: upgrade\r\nSec-WebSocket-Protocol: v1\r\nSec-WebSocket-Protocol: chat, bearer." + token + " ,v2\r\n", "bearer." + token},
		"a header over lines":  {"Connection: keep-alive\r\n" + bearer, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := g.dialRaw(t, "", test.headers, frame(fin|text, `{"type":"input","text":"echo early"}`))
			header := s.response.Header
			if header.Get("Sec-WebSocket-Protocol") != test.subprotocol || header.Get("Sec-WebSocket-Extensions") != "" ||
				header.Get("Sec-WebSocket-Accept") != "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" {
				t.Errorf("the 101 has %v", header)
			}
			if _, first := s.next(); !strings.HasPrefix(first, `{"type":"hello"`) {
				t.Errorf("the first frame is %s", first)
			}
			s.until(text, `"reply":"early"`)
		})
	}
}

func TestPongsNeverLandInsideAFrame(t *testing.T) {
	sizes := []int{1, 90, 125, 126, writeBytes - 40, writeBytes, 65535, 65536, 200_000}
	g := startGateway(t, demo.Options{Script: func(turn *demo.Turn) bool {
		for i := range 10 * len(sizes) {
			turn.Frame(map[string]string{"kind": "append", "delta": strings.Repeat("x", sizes[i%len(sizes)])})
		}
		turn.Finish("")
		return true
	}}, auth.Config{})
	s := g.dialRaw(t, "stream=full", bearer, frame(fin|text, `{"type":"input","text":"go"}`))
	var pinging sync.WaitGroup
	defer pinging.Wait()
	pinging.Go(func() {
		for range 2000 {
			s.send(frame(fin|ping, "ping"))
		}
	})
	for i := range 10 * len(sizes) {
		delta := s.until(text, `"delta"`)
		if want := `{"type":"delta","text":"` + strings.Repeat("x", sizes[i%len(sizes)]) + `","seq":`; !strings.HasPrefix(delta, want) {
			t.Fatalf("delta %d has %d bytes", i, len(delta))
		}
	}
	s.until(text, `"result"`)
}

func TestTheHeartbeatPingsAndClosesTheSilent(t *testing.T) {
	for name, test := range map[string]struct {
		talking bool
		rounds  int
		code    int
	}{"silent": {false, silentAfter + 1, 1001}, "trickling a message": {true, draggingAfter + 1, 4400}} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, demo.Options{}, auth.Config{})
			client := g.dialRaw(t, "", bearer, frame(text, "{"))
			s := g.hideSocket(t)
			harness.Eventually(t, "the message has begun", func() bool { return s.inMessage.Load() > 0 })

			for round := 1; round <= test.rounds; round++ {
				s.heard.Store(test.talking)
				if s.beat(time.Now()); round == pingEvery {
					client.until(ping, "")
				}
			}
			if code := client.closeCode(); code != test.code {
				t.Errorf("closed with %d, want %d", code, test.code)
			}
		})
	}
}

func TestOnlyAnIdleSocketMustGiveBackItsTLSBuffer(t *testing.T) {
	finish := make(chan struct{})
	g := startGateway(t, demo.Options{Script: func(turn *demo.Turn) bool {
		select {
		case <-finish:
		case <-turn.Context().Done():
		}
		turn.Finish("done")
		return true
	}}, auth.Config{})
	g.trust.DynamicRecordSizingDisabled = true
	padding := strings.Repeat(" ", 40<<10)
	small, idle := g.dialRaw(t, "", bearer, nil), g.dialRaw(t, "", bearer, nil)
	busy, sending := g.dialRaw(t, "", bearer, nil), g.dialRaw(t, "", bearer, nil)
	busy.send(frame(fin|text, padding+`{"type":"input","text":"go"}`))
	busy.until(text, `"step"`)
	sending.send(frame(text, padding))
	idle.send(frame(fin|text, padding))
	idle.until(text, `"error"`)

	const others = math.MaxInt64 / 16 * 15
	g.budget.memory.Add("", others)
	if code := idle.closeCode(); code != 1001 {
		t.Errorf("the idle socket closed with %d", code)
	}
	sending.send(frame(fin|continuation, ""))
	sending.until(text, `"error"`)
	close(finish)
	busy.until(text, `"reply":"done"`)
	small.send(frame(fin|ping, "still there"))
	small.until(pong, "still there")
}

func FuzzSocketBytes(f *testing.F) {
	f.Add(frame(fin|text, `{"type":"cancel"}`))
	f.Add(slices.Concat(frame(text, "\xe2\x82"), frame(fin|ping, "a"), frame(fin|continuation, "\xac"), frame(fin|pong, "12345678")))
	f.Add(frame(fin|closeFrame, "\x03\xe8"))
	g := startGateway(f, demo.Options{}, auth.Config{})
	f.Fuzz(func(t *testing.T, sent []byte) {
		s := g.dialRaw(t, "conversation_id=fuzz", bearer, bytes.Clone(sent[:min(len(sent), 4096)]))
		if err := s.Conn.(*tls.Conn).CloseWrite(); err != nil {
			t.Skip("closed already")
		}
		// Whatever came, the gateway lets go of the socket.
		if _, err := io.Copy(io.Discard, s.in); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the socket hangs")
		}
	})
}

func TestAMessageThatIsCutOffDoesNotRun(t *testing.T) {
	g := startGateway(t, demo.Options{Script: func(*demo.Turn) bool {
		t.Error("the turn ran")
		return false
	}}, auth.Config{})
	s := g.dialRaw(t, "", bearer, slices.Concat(frame(text, `{"type":"input","text":"hi"}`), frame(fin|ping, "cut")[:6]))
	if err := s.Conn.(*tls.Conn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(s.in); bytes.Contains(rest, []byte("step")) || g.config.Hub.Idle(t.Context()) != nil {
		t.Errorf("the socket got %q", rest)
	}
}

func TestRequeuedSteeringKeepsItsOrder(t *testing.T) {
	g := startGateway(t, demo.Options{Script: func(turn *demo.Turn) bool {
		for turn.Text == "0" && turn.Steered() < 4 && turn.Sleep(time.Millisecond) {
			continue
		}
		turn.Finish(turn.Text)
		return true
	}}, auth.Config{})
	s := g.open(t, "stream=full")
	s.Send(harness.Input("0"))
	for i := range 4 {
		s.Send(harness.Object{"type": "steer", "text": fmt.Sprint(i + 1)})
	}
	for i := range 5 {
		if reply := s.Until("result").Last().Reply; reply != fmt.Sprint(i) {
			t.Errorf("turn %d was %s", i, reply)
		}
	}
}
