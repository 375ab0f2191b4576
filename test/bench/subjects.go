package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

// The subjects. Each runs as one process, with its output going to a file.
const (
	ttygate  = "ttygate"
	baseline = "baseline"
	nginx    = "nginx"
	haproxy  = "haproxy"
	caddy    = "caddy"
)

// The proxies have their default settings, but for room for the sockets and an unbuffered stream.
var proxyConfigs = map[string]string{
	nginx: `daemon off; master_process off; pid $DIR/pid; error_log stderr; worker_rlimit_nofile 16384;
events { worker_connections 16000; }
http {
	access_log $DIR/access.log; client_body_temp_path $DIR; proxy_temp_path $DIR; fastcgi_temp_path $DIR; uwsgi_temp_path $DIR; scgi_temp_path $DIR;
	server {
		listen $ADDR ssl; ssl_protocols TLSv1.3; ssl_certificate $PAIR; ssl_certificate_key $PAIR;
		location / {
			proxy_pass http://$UPSTREAM; proxy_http_version 1.1; proxy_read_timeout 1h;
			proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
		}
	}
}
`,
	haproxy: `global
	maxconn 8000
listen tty
	mode http
	timeout connect 10s
	timeout client 1h
	timeout server 1h
	bind $ADDR ssl crt $PAIR
	server upstream $UPSTREAM
`,
	caddy: `{
	admin off
	auto_https off
	servers {
		protocols h1
	}
}
https://$ADDR {
	bind 127.0.0.1
	tls $PAIR $PAIR
	reverse_proxy $UPSTREAM {
		flush_interval -1
	}
}
`,
}

// version names a subject's version, or says why it cannot run.
func (r *rig) version(ctx context.Context, subject string) (_ string, err error) {
	if subject == ttygate && r.binary == "" {
		if r.binary, err = harness.Binary(); err != nil {
			return "", err
		}
	}
	args := map[string][]string{
		ttygate:  {r.binary, "version"},
		baseline: {"node", "-p", "`Node ${process.version}, ws ${require('ws/package.json').version}`"},
		nginx:    {nginx, "-v"},
		haproxy:  {haproxy, "-v"},
		caddy:    {caddy, "version"},
	}[subject]
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	if subject == baseline {
		cmd.Dir = r.root
	}
	out, err := cmd.CombinedOutput()
	if err != nil && subject == baseline {
		return "", fmt.Errorf("it needs Node, and `npm ci` run in %s: %w", r.root, err)
	}
	version, _, _ := strings.Cut(string(out), "\n")
	version, _, _ = strings.Cut(version, " - ") // HAProxy adds its home page
	if !strings.HasPrefix(strings.ToLower(version), subject) {
		version = subject + " " + version
	}
	return version, err
}

// A server is a running subject.
type server struct {
	addr, admin string // only ttygate has the second
	dir         string
	args, env   []string
	filled      bool // with what its scenario reads

	pid  int
	stop func() // kills it and waits
}

func (r *rig) start(ctx context.Context, subject string, env []string) (s *server, err error) {
	s = &server{stop: func() {}}
	if s.dir, err = os.MkdirTemp(r.dir, subject); err != nil {
		return nil, err
	}
	if s.addr, err = freeAddr(); err != nil {
		return nil, err
	}
	s.env = []string{"HOME=" + s.dir}
	config, agentURL := filepath.Join(s.dir, "config"), r.agent.URL+"/gui"
	switch subject {
	case ttygate:
		s.admin, err = freeAddr()
		s.args = []string{r.binary}
		s.env = append(s.env, "TTY_TOKEN="+token, "TTY_AGENT_URL="+agentURL, "TTY_LISTEN="+s.addr, "TTY_ADMIN_LISTEN="+s.admin,
			"TTY_TLS_CERT="+r.certFile, "TTY_TLS_KEY="+r.certFile)
		for _, setting := range env {
			s.env = append(s.env, strings.ReplaceAll(setting, "$AGENT", r.agent.URL))
		}
		if r.breadth {
			s.env = append(s.env, "TTY_OPERATOR_TOKEN="+operatorToken,
				"TTY_JWKS_URL="+r.agent.URL+"/jwks", "TTY_JWT_ISSUER="+platform, "TTY_JWT_AUDIENCE="+platform)
		}
	case baseline:
		_, port, _ := strings.Cut(s.addr, ":")
		s.env = append(s.env, "STORE="+filepath.Join(s.dir, "turns.db"))
		s.args = []string{"node", filepath.Join(r.root, "test/bench/baseline/node-bridge.mjs"), port, agentURL, token, r.certFile, r.certFile}
	case nginx:
		s.args = []string{nginx, "-e", "stderr", "-p", s.dir, "-c", config}
	case haproxy:
		s.args = []string{haproxy, "-db", "-f", config}
	case caddy:
		s.args = []string{caddy, "run", "--adapter", "caddyfile", "--config", config}
	}
	if template, ok := proxyConfigs[subject]; ok {
		fill := strings.NewReplacer("$DIR", s.dir, "$ADDR", s.addr, "$PAIR", r.certFile, "$UPSTREAM", r.agent.Listener.Addr().String())
		err = os.WriteFile(config, []byte(fill.Replace(template)), 0o600)
	}
	if err != nil {
		return nil, err
	}
	return s, s.start(ctx)
}

func freeAddr() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// start runs the process, and returns once it is ready.
func (s *server) start(ctx context.Context) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.env, log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, giveUp := context.WithTimeout(ctx, harness.Patience)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer giveUp()
		_ = cmd.Wait()
	}()
	s.pid, s.stop = cmd.Process.Pid, func() {
		_ = cmd.Process.Kill()
		<-exited
	}
	for ; !s.ready(ctx); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			s.stop()
			return s.explain(errors.New("it did not become ready"))
		}
	}
	return nil
}

func (s *server) ready(ctx context.Context) bool {
	if s.admin != "" {
		client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, _ := harness.Do(ctx, client, http.MethodGet, "http://"+s.admin+"/readyz", "", nil)
		return response.Status == http.StatusOK
	}
	conn, err := net.Dial("tcp", s.addr)
	return err == nil && conn.Close() == nil
}

// explain adds the end of the server's log to an error.
func (s *server) explain(err error) error {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return fmt.Errorf("%w\nIts log ends:\n%s", err, log[max(0, len(log)-1500):])
}

func (s *server) remove() {
	s.stop()
	_ = os.RemoveAll(s.dir)
}
