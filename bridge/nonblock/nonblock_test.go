package nonblock

import (
	"errors"
	"io"
	"net"
	"testing"
)

// pair returns the two ends of a loopback connection.
func pair(t *testing.T) (_ *Conn, peer net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if peer, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		conn.Close()
		peer.Close()
	})
	return Wrap(conn.(*net.TCPConn)), peer
}

func TestReadTellsNothingYetFromTheEnd(t *testing.T) {
	conn, peer := pair(t)
	buffer := make([]byte, 8)
	if n, err := conn.ReadNow(buffer); n != 0 || err != nil {
		t.Fatalf("with nothing sent: %d, %v", n, err)
	}

	conn.Acks = new(Acks)
	var got []byte
	var err error
	const tokens = 3 * trickleAfter
	for sent := 0; err == nil; {
		if len(got) == sent && sent < tokens {
			_, err = peer.Write([]byte{byte(sent)})
			sent++
		} else if len(got) == tokens {
			peer.Close()
		}
		n, readErr := conn.Read(buffer)
		got, err = append(got, buffer[:n]...), errors.Join(err, readErr)
	}
	if len(got) != tokens || got[tokens-1] != tokens-1 || !errors.Is(err, io.EOF) {
		t.Errorf("read %v, then %v", got, err)
	}
}

func TestWriteNowNeverWaitsForAPeerThatDoesNotRead(t *testing.T) {
	conn, _ := pair(t)
	taken := 0
	for n, buffer := 1, make([]byte, 1<<20); n > 0; taken += n {
		var err error
		if n, err = conn.WriteNow(buffer); err != nil {
			t.Fatal(err)
		}
	}
	if taken == 0 {
		t.Error("an empty connection took nothing")
	}
}
