package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// nginx keeps its buffers and timeouts, ends TLS, and strips a prefix. It runs as one process, so that a kill is whole.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log nginx.log crit;
events { worker_connections 19000; }
http {
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .; access_log off;
	map $http_upgrade $upgrading { default upgrade; '' close; }
	server {
		listen %s ssl; ssl_certificate nginx.pem; ssl_certificate_key nginx.pem;
		location %s/ {
			proxy_pass https://%s/; proxy_http_version 1.1;
			proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $upgrading;
		}
	}
}
`

const nginxPrefix = "/agents/a"

// startNginx returns once it takes connections.
func (s *soak) startNginx(ctx context.Context) error {
	if err := os.WriteFile(s.path("nginx.conf"), fmt.Appendf(nil, nginxConfig, s.nginxAddr, nginxPrefix, s.gateway.Addr), 0o600); err != nil {
		return err
	}
	nginx := exec.Command("nginx", "-p", s.dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr, nginx.SysProcAttr = os.Stderr, s.gateway.Command(ctx).SysProcAttr // it dies with this process, as the gateway does
	if err := nginx.Start(); err != nil {
		return err
	}
	s.killNginx = func() {
		_ = nginx.Process.Kill() // it may have ended
		_ = nginx.Wait()
	}
	return s.await(ctx, "nginx to start", func() error {
		conn, err := (&tls.Dialer{Config: s.gateway.TLS}).DialContext(ctx, "tcp", s.nginxAddr)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// holdPort returns a loopback address, and keeps it from other programs while its server is down.
// On Linux a socket that is bound but not listening lets in only a server that names its port.
func holdPort() (address string, release func(), err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return "", nil, err
	}
	syscall.CloseOnExec(fd)
	release = func() { _ = syscall.Close(fd) }
	err = errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1), syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, nameErr := syscall.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		release()
		return "", nil, err
	}
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port), release, nil
}
