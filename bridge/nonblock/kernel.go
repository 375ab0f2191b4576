package nonblock

import (
	"net"
	"time"
)

// Only Linux answers these. Elsewhere, and once a connection is closed, they give zero values.

// Queued is the memory that the kernel holds for what the peer has yet to take.
func (c *Conn) Queued() (bytes int) {
	_ = c.raw.Control(func(fd uintptr) { bytes = queued(fd) })
	return bytes
}

// Silence is how long the peer has sent nothing, in the listener's backlog too, and whether it ever has.
func (c *Conn) Silence() (quiet time.Duration, spoke bool) {
	_ = c.raw.Control(func(fd uintptr) { quiet, spoke = silence(fd) })
	return quiet, spoke
}

// LimitUnsent makes a listener's connections take no more writes while this much waits for the peer to have room.
// By default the kernel takes megabytes for a peer that reads nothing. Bytes in flight do not count, so it slows nobody.
func LimitUnsent(listener *net.TCPListener, bytes int) {
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { limitUnsent(fd, bytes) })
	}
}
