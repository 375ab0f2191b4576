// Package nonblock reads and writes sockets that never block.
//
// Package syscall treats every call as one that might, and wakes the runtime's
// monitor thread for it. With a token every few milliseconds, that is a tenth of the cost.
package nonblock

import (
	"io"
	"syscall"
)

// Read returns what has arrived: 0 and no error if nothing has, and io.EOF at the end.
func Read(fd uintptr, p []byte) (int, error) {
	n, err := read(fd, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return settle(n, err)
}

// Write returns how much of p the kernel took.
func Write(fd uintptr, p []byte) (int, error) { return settle(write(fd, p)) }

func settle(n int, err error) (int, error) {
	if err == syscall.EAGAIN { //nolint:errorlint // It is a bare Errno, and this is the hottest path.
		return 0, nil
	}
	return max(n, 0), err
}
