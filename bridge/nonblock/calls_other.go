//go:build !linux || !(amd64 || arm64)

package nonblock

import (
	"syscall"
	"time"
)

func read(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func write(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }

func queued(uintptr) int { return 0 }

func silence(uintptr) (time.Duration, bool) { return 0, false }

func limitUnsent(uintptr, int) {}

func isReadable(fd uintptr) bool {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	return err != syscall.EAGAIN //nolint:errorlint // It is a bare Errno.
}
