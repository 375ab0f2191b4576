package control

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// behindNginx returns a caller that goes through nginx, set up with nothing but a proxy_pass under a prefix.
func (r rig) behindNginx() *rig {
	nginx, folder := harness.Need(r.t, "nginx"), r.t.TempDir()
	socket, config := filepath.Join(folder, "s"), filepath.Join(folder, "nginx.conf")
	err := os.WriteFile(config, fmt.Appendf(nil, `daemon off; master_process off; pid pid; events {}
		http {
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .; access_log off;
			server { listen unix:%s; location /agent/ { proxy_pass %s/; } }
		}`, socket, r.base), 0o600)
	if err != nil {
		r.t.Fatal(err)
	}
	command := exec.Command(nginx, "-p", folder, "-c", config, "-e", "stderr")
	command.Stderr = os.Stderr
	if err := command.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	})
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	harness.Eventually(r.t, "nginx", func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	r.base, r.client = "http://nginx/agent", &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	return &r
}

func TestEventsStreamThroughNginx(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	proxied := r.behindNginx()
	running, waiting := proxied.stream("a", "first", "hold first"), proxied.stream("a", "second", "echo second")
	running.until("delta") // while the turn is held, so nothing was buffered
	running.until(":")
	equal(t, "a waiting turn's stream", waiting.until(":").Types(), ":")
	r.release("first")
	equal(t, "the first reply", running.until("end").Last().Reply, "released first")
	equal(t, "the second", waiting.until("end").Last().Reply, "second")
}
