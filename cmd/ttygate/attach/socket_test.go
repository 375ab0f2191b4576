package attach

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gobwas/ws"
)

// serveAgainst serves a socket whose peer first writes frames, then hands each frame that it reads to react.
func serveAgainst(ctx context.Context, frames []ws.Frame, react func(peer net.Conn, f ws.Frame)) (messages []string, err error) {
	conn, peer := net.Pipe()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for _, f := range frames {
			_, _ = peer.Write(ws.MustCompileFrame(f))
		}
	})
	wg.Go(func() {
		for header, err := ws.ReadHeader(peer); err == nil; header, err = ws.ReadHeader(peer) {
			payload := make([]byte, header.Length)
			_, _ = io.ReadFull(peer, payload)
			react(peer, ws.UnmaskFrameInPlace(ws.Frame{Header: header, Payload: payload}))
		}
	})
	err = newSocket(conn, conn).serve(ctx, func(message []byte) error {
		messages = append(messages, string(message))
		return nil
	})
	return messages, err
}

func TestSilentConnectionIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := serveAgainst(t.Context(), nil, func(net.Conn, ws.Frame) {})
		if took := time.Since(began); took != maxSilence || !strings.Contains(err.Error(), "nothing heard") {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestQuietConnectionLivesOnPongsAndIsCutWithoutAReceipt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Second)
		defer cancel()
		var last ws.OpCode
		_, err := serveAgainst(ctx, nil, func(peer net.Conn, f ws.Frame) {
			if last = f.Header.OpCode; last == ws.OpPing {
				_, _ = peer.Write(ws.CompiledPong)
			}
		})
		if ctx.Err() == nil || last != ws.OpPing {
			t.Errorf("ended with %v, after opcode %v", err, last)
		}
	})
}

func TestPingBetweenFragmentsIsAnswered(t *testing.T) {
	var pong string
	messages, err := serveAgainst(t.Context(), []ws.Frame{
		ws.NewFrame(ws.OpText, false, []byte("one ")),
		ws.NewPingFrame([]byte("receipt")),
		ws.NewFrame(ws.OpContinuation, true, []byte("two")),
		ws.NewCloseFrame(ws.NewCloseFrameBody(4408, "slow")),
	}, func(_ net.Conn, f ws.Frame) {
		if f.Header.OpCode == ws.OpPong {
			pong = string(f.Payload)
		}
	})
	if !slices.Equal(messages, []string{"one two"}) || pong != "receipt" || err.Error() != "closed with 4408 slow" {
		t.Errorf("got %q, pong %q, %v", messages, pong, err)
	}
}
