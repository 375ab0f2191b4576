//go:build amd64 || arm64

package nonblock

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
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

func queued(fd uintptr) int {
	var info [unix.SK_MEMINFO_VARS]uint32 // see sock_diag(7); it stays zero if the call fails
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = syscall.RawSyscall6(syscall.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return int(info[unix.SK_MEMINFO_WMEM_QUEUED])
}

func silence(fd uintptr) (time.Duration, bool) {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0, false
	}
	return time.Duration(info.Last_data_recv) * time.Millisecond, info.Bytes_received > 0
}

func limitUnsent(fd uintptr, bytes int) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) // a sandbox may lack it
}

func isReadable(fd uintptr) bool {
	_, err := call(syscall.SYS_RECVFROM, fd, make([]byte, 1), syscall.MSG_PEEK)
	return err != syscall.EAGAIN //nolint:errorlint // It is a bare Errno.
}
