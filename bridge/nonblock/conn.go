// Package nonblock reads and writes TCP connections with calls that never block.
//
// Package net treats every call as one that might, and wakes the runtime's
// monitor thread for it. With a token every few milliseconds, that is a fifth of the cost.
package nonblock

import (
	"cmp"
	"io"
	"net"
	"syscall"
)

// A Conn is a TCP connection whose reads and writes enter the runtime's poller only when they must wait.
// It takes one reader and one writer at a time.
type Conn struct {
	net.Conn // not the TCPConn, whose ReadFrom and WriteTo would bypass a wrapper
	TCP      *net.TCPConn
	raw      syscall.RawConn

	// A closure for each call would cost three allocations a token.
	reading, writing attempt
}

type attempt struct {
	try    func(fd uintptr) (done bool)
	buffer []byte
	wait   bool
	n      int
	err    error
}

// Wrap takes over a connection.
func Wrap(tcp *net.TCPConn) *Conn {
	c := &Conn{Conn: tcp, TCP: tcp}
	c.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	c.reading.try, c.writing.try = c.tryRead, c.tryWrite
	return c
}

func (c *Conn) Read(p []byte) (int, error) { return c.read(p, true) }

// ReadNow returns what has arrived: 0 and no error if nothing has.
func (c *Conn) ReadNow(p []byte) (int, error) { return c.read(p, false) }

// AwaitRead returns once Read need not wait, to succeed or to fail.
func (c *Conn) AwaitRead() {
	woken := false
	_ = c.raw.Read(func(fd uintptr) bool { // Read meets any error again
		defer func() { woken = true }()
		return woken || isReadable(fd)
	})
}

func (c *Conn) Write(p []byte) (int, error) { return c.write(p, true) }

// WriteNow writes as much as the kernel takes at once.
func (c *Conn) WriteNow(p []byte) (int, error) { return c.write(p, false) }

func (c *Conn) read(p []byte, wait bool) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	a := &c.reading
	a.buffer, a.wait, a.n, a.err = p, wait, 0, nil
	stopped := c.raw.Read(a.try)
	a.buffer = nil
	return a.n, cmp.Or(stopped, a.err)
}

func (c *Conn) write(p []byte, wait bool) (int, error) {
	a := &c.writing
	a.buffer, a.wait, a.n, a.err = p, wait, 0, nil
	stopped := c.raw.Write(a.try)
	a.buffer = nil
	return a.n, cmp.Or(stopped, a.err)
}

func (c *Conn) tryRead(fd uintptr) bool {
	a := &c.reading
	n, err := read(fd, a.buffer)
	if err != nil {
		return a.failed(c, "read", err)
	}
	if a.n = n; n == 0 {
		a.err = io.EOF
	}
	return true
}

func (c *Conn) tryWrite(fd uintptr) bool {
	a := &c.writing
	for a.n < len(a.buffer) {
		n, err := write(fd, a.buffer[a.n:])
		if err != nil {
			return a.failed(c, "write", err)
		}
		a.n += n
	}
	return true
}

// failed reports whether an error ends the call. net/http looks for the errors that package net gives.
func (a *attempt) failed(c *Conn, op string, err error) bool {
	if err == syscall.EAGAIN { //nolint:errorlint // It is a bare Errno, and this is the hottest path.
		return !a.wait
	}
	a.err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	return true
}
