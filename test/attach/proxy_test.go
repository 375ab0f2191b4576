package attach_test

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestThroughHTTPSProxy(t *testing.T) {
	t.Parallel()
	agent := harness.StartAgent(t, demo.Options{})
	gateway := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_TLS_HOSTS": "gateway.test,localhost,127.0.0.1"}})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "gateway.test:443" || r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:right")) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		server, err := new(net.Dialer).DialContext(t.Context(), "tcp", gateway.Addr)
		if err != nil {
			return
		}
		client, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		var wg sync.WaitGroup
		wg.Go(func() { _, _ = io.Copy(server, client); server.Close() })
		_, _ = io.Copy(client, server)
		client.Close()
		wg.Wait()
	}))
	t.Cleanup(proxy.Close)
	through := func(password string) outcome {
		cmd := command(t, gateway, "gateway.test")
		cmd.Env = append(cmd.Env, "HTTPS_PROXY=http://me:"+password+"@"+proxy.Listener.Addr().String())
		return pipe(t, cmd, "echo hi\n")
	}
	through("right").expect(t, 0, "hi\n")
	refused := through("secret")
	if refused.expect(t, 1, "", "HTTPS_PROXY", "Proxy Authentication Required"); strings.Contains(refused.stderr, "secret") {
		t.Errorf("the password is in %q", refused.stderr)
	}
}

func TestUnderAPrefixBehindBasicAuth(t *testing.T) {
	t.Parallel()
	agent := harness.StartAgent(t, demo.Options{})
	gateway := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_TLS": "off", "TTY_TOKEN": "a/b+c=d,0123456789abcdef"}})
	behind := http.StripPrefix("/agents/a", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: gateway.Addr}))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "p@ss" {
			w.Header().Set("WWW-Authenticate", `Basic realm="agents"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		behind.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	address := proxy.Listener.Addr().String() + "/agents/a/"

	pipe(t, command(t, gateway, "http://"+address), "").expect(t, 1, "", "user:password@host")
	pipe(t, command(t, gateway, "http://me:p%40ss@"+address), "file\n").
		expect(t, 0, "Here is usage.csv, a made-up disk report.\n", " http://"+address+"v1/conversations/")
}
