package nonblock

import (
	"errors"
	"io"
	"net"
	"runtime"
	"testing"
)

// pair returns the descriptor of one end of a loopback connection, and the other end.
func pair(t *testing.T) (fd uintptr, peer net.Conn) {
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
	raw, _ := conn.(*net.TCPConn).SyscallConn()
	if err := raw.Control(func(open uintptr) { fd = open }); err != nil {
		t.Fatal(err)
	}
	return fd, peer
}

func TestReadTellsNothingYetFromTheEnd(t *testing.T) {
	fd, peer := pair(t)
	buffer := make([]byte, 8)
	if n, err := Read(fd, buffer); n != 0 || err != nil {
		t.Fatalf("with nothing sent: %d, %v", n, err)
	}

	var acks Acks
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
		n, readErr := Read(fd, buffer)
		if got, err = append(got, buffer[:n]...), errors.Join(err, readErr); n > 0 {
			acks.Count(fd, n)
		}
	}
	if len(got) != tokens || got[tokens-1] != tokens-1 || !errors.Is(err, io.EOF) {
		t.Errorf("read %v, then %v", got, err)
	}
}

func TestWriteToAPeerThatDoesNotReadTakesLessAndLess(t *testing.T) {
	fd, _ := pair(t)
	if Unacknowledged(fd) > 0 {
		t.Error("something is unacknowledged before any write")
	}
	for n, buffer := 1, make([]byte, 1<<20); n > 0; {
		var err error
		if n, err = Write(fd, buffer); err != nil {
			t.Fatal(err)
		}
	}
	if runtime.GOOS == "linux" && Unacknowledged(fd) == 0 {
		t.Error("a full connection has nothing unacknowledged")
	}
}
