package harness

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// How each proxy is run, and the part of its configuration that no test varies.
var proxies = map[string]struct{ args, before, after string }{
	"nginx": {"-p . -e stderr -c config", `daemon off; master_process off; pid pid; events {} http { access_log off;
		client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .; server {`, "}}"},
	"haproxy": {"-db -f config", "global\n maxconn 50\nlisten tty\n mode http\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n", "\n"},
	"caddy":   {"run --adapter caddyfile --config config", "{\n admin off\n auto_https off\n}\nhttp:// {\n", "\n}\n"},
}

// A Proxy is a real nginx, HAProxy or Caddy.
type Proxy struct {
	Socket string       // the Unix socket on which it listens
	Client *http.Client // sends every request there

	process *os.Process
}

// StartProxy runs one for as long as the test. Site is the configuration of its one site, with LISTEN for the socket's path.
func StartProxy(t testing.TB, name, site string) *Proxy {
	t.Helper()
	kind := proxies[name]
	command := exec.CommandContext(t.Context(), Need(t, name), strings.Fields(kind.args)...)
	dir := must(t, func(context.Context) (string, error) { return os.MkdirTemp("", name) }) // short, for the socket's sake
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	command.Dir, command.Env, command.Stderr, command.SysProcAttr = dir, []string{"HOME=" + dir}, t.Output(), dieWithParent()
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(kind.before+strings.ReplaceAll(site, "LISTEN", socket)+kind.after), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() }) // the context has killed it

	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	Eventually(t, name+" to listen", func() bool {
		conn, err := dial(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	})
	return &Proxy{socket, &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}, command.Process}
}

// Stop asks it to shut down.
func (p *Proxy) Stop() { _ = p.process.Signal(syscall.SIGTERM) } // it may have ended
