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

	if _, err := peer.Write([]byte("a")); err != nil {
		t.Fatal(err)
	}
	conn.AwaitRead()
	if n, err := conn.ReadNow(buffer); string(buffer[:n]) != "a" || err != nil {
		t.Errorf("after a write: %q, %v", buffer[:n], err)
	}

	peer.Close()
	conn.AwaitRead()
	if n, err := conn.ReadNow(buffer); n != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("after the close: %d, %v", n, err)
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
