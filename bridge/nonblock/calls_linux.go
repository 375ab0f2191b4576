//go:build amd64 || arm64

package nonblock

import (
	"syscall"
	"unsafe"
)

// The socket calls also skip the file layer's locks and permission checks.

func read(fd uintptr, p []byte) (int, error) { return call(syscall.SYS_RECVFROM, fd, p, 0) }

func write(fd uintptr, p []byte) (int, error) {
	return call(syscall.SYS_SENDTO, fd, p, syscall.MSG_NOSIGNAL)
}

func call(trap, fd uintptr, p []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// acknowledge sends any acknowledgement that is due. With delayNext, the kernel then holds the next ones back.
func acknowledge(fd uintptr, delayNext bool) {
	const size = 4
	set := func(quick int32) {
		// If it fails, the kernel goes on acknowledging as it sees fit.
		_, _, _ = syscall.RawSyscall6(syscall.SYS_SETSOCKOPT, fd, syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, uintptr(unsafe.Pointer(&quick)), size, 0)
	}
	if set(1); delayNext {
		set(0)
	}
}
