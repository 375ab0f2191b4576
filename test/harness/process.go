package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// Token is the TTY_TOKEN of a gateway whose Config sets none.
const Token = "harness-token-0123456789"

// Patience bounds each wait. Only a failure takes this long, so it can be
// generous to a loaded machine.
const Patience = 30 * time.Second

const pollInterval = 10 * time.Millisecond

// Config says how to run the binary.
type Config struct {
	// AgentURL is TTY_AGENT_URL. Without it, the gateway looks in an empty registry.
	AgentURL string
	// Args are the command line, such as {"demo"}.
	Args []string
	// Env adds to and overrides the defaults: Token, loopback listeners on
	// free ports, and a temporary home and data folder. An empty value unsets.
	// Nothing is inherited from this process.
	Env map[string]string
	// Unready skips the wait for /readyz.
	Unready bool
	// Binary is the program to run. Default: the result of Binary.
	Binary string
}

// A Process is a running ttygate. Starting and stopping it belong to one
// goroutine; the methods that only talk to it are safe for concurrent use.
type Process struct {
	Addr      string // the main listener, as host:port
	AdminAddr string
	DataDir   string
	Token     string
	// Env is the whole environment. A change takes effect at Restart.
	Env map[string]string
	// TLS trusts the gateway's local CA. For another CA, add to its RootCAs.
	TLS *tls.Config
	// Client uses TLS.
	Client *http.Client

	config         Config
	home           string
	baseURL        string
	path           string
	stdout, stderr output

	cmd    *exec.Cmd
	exited chan struct{} // closed when cmd has been waited for
}

// Launch starts the binary and waits until it is ready. The caller must Close it.
func Launch(ctx context.Context, config Config) (*Process, error) {
	p, err := newProcess(config)
	if err != nil {
		return nil, err
	}
	if err := p.start(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func newProcess(config Config) (p *Process, err error) {
	if config.Binary == "" {
		if config.Binary, err = Binary(); err != nil {
			return nil, err
		}
	}
	home, err := os.MkdirTemp("", "ttygate-home-")
	if err != nil {
		return nil, err
	}
	env := map[string]string{
		"HOME":               home,
		"TMPDIR":             home,
		"GORACE":             "halt_on_error=1 atexit_sleep_ms=0",
		"TTY_TOKEN":          Token,
		"TTY_LISTEN":         "127.0.0.1:0",
		"TTY_ADMIN_LISTEN":   "127.0.0.1:0",
		"TTY_DATA_DIR":       filepath.Join(home, "data"),
		"TTY_AGENT_URL":      config.AgentURL,
		"TTY_AGENT_REGISTRY": filepath.Join(home, "registry"),
	}
	maps.Copy(env, config.Env)
	p = &Process{
		DataDir: env["TTY_DATA_DIR"], Token: env["TTY_TOKEN"], Env: env,
		TLS:    &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12},
		config: config, home: home, path: cmp.Or(env["TTY_PATH"], "/tty"),
	}
	p.Client = &http.Client{Transport: &http.Transport{TLSClientConfig: p.TLS, MaxIdleConnsPerHost: 64}}
	return p, nil
}

// Command prepares another run of the binary, such as "health", with this
// gateway's environment and addresses.
func (p *Process) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.config.Binary, args...)
	cmd.Dir, cmd.SysProcAttr = p.home, dieWithParent()
	for name, value := range p.Env {
		if value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

func (p *Process) start(ctx context.Context) error {
	cmd, exited := p.Command(context.WithoutCancel(ctx), p.config.Args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	offset := p.stderr.written()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start ttygate: %w", err)
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // Wait reports the exit code
	}()

	first := p.Addr == ""
	err := p.poll(ctx, func(context.Context) error {
		listening := logLines(p.stderr.since(offset), "listening")
		if listening == nil {
			return errors.New(`no "listening" line`)
		}
		if first {
			p.adopt(listening[0])
		}
		return nil
	})
	if err == nil && !p.config.Unready {
		err = p.WaitReady(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, p.stderr.since(offset))
	}
	if first { // later, clients may be reading the pool
		return p.trustLocalCA()
	}
	return nil
}

// adopt pins the first run's addresses, which later runs and Command reuse.
func (p *Process) adopt(listening map[string]any) {
	p.Addr, p.AdminAddr = fmt.Sprint(listening["listen"]), fmt.Sprint(listening["admin"])
	p.Env["TTY_LISTEN"], p.Env["TTY_ADMIN_LISTEN"] = p.Addr, p.AdminAddr
	p.baseURL = "https://" + p.Addr
	if p.Env["TTY_TLS"] == "off" {
		p.baseURL = "http://" + p.Addr
	}
}

func (p *Process) trustLocalCA() error {
	pem, err := os.ReadFile(p.CAFile())
	if errors.Is(err, fs.ErrNotExist) { // TLS is off, or the certificate comes from elsewhere
		return nil
	}
	p.TLS.RootCAs.AppendCertsFromPEM(pem)
	return err
}

// poll repeats check until it passes, the process exits or Patience runs out.
func (p *Process) poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-p.exited:
			return fmt.Errorf("ttygate ended (%s): %w", p.cmd.ProcessState, err)
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// WaitReady returns once /readyz answers 200.
func (p *Process) WaitReady(ctx context.Context) error {
	return p.poll(ctx, func(ctx context.Context) error {
		response, err := Do(ctx, p.Client, http.MethodGet, p.AdminURL("/readyz"), "", nil)
		if err == nil && response.Status != http.StatusOK {
			err = fmt.Errorf("/readyz answered %s", response)
		}
		return err
	})
}

// Signal sends a signal, and does not wait.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Wait returns the exit code, which is -1 after death by a signal.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("wait for ttygate to exit: %w", ctx.Err())
	}
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop(ctx context.Context) (int, error) {
	p.Client.CloseIdleConnections()
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return 0, fmt.Errorf("stop ttygate: %w", err)
	}
	return p.Wait(ctx)
}

// Kill sends SIGKILL, unless the process has ended, and waits for it.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	p.Client.CloseIdleConnections()
}

// Restart kills the process if it still runs, and starts it again on the same folder and ports.
func (p *Process) Restart(ctx context.Context) error {
	p.Kill()
	return p.start(ctx)
}

// Close kills the process and removes its temporary folder.
func (p *Process) Close() {
	p.Kill()
	_ = os.RemoveAll(p.home)
}

// Pid is the id of the latest run's process.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// CAFile is the path of the local CA's certificate.
func (p *Process) CAFile() string { return filepath.Join(p.DataDir, "ca.pem") }

// Logs returns the standard error of every run so far.
func (p *Process) Logs() string { return p.stderr.since(0) }

// LogLines returns the decoded log lines that have the given message.
func (p *Process) LogLines(message string) []map[string]any { return logLines(p.Logs(), message) }

// Stdout returns the standard output of every run so far.
func (p *Process) Stdout() string { return p.stdout.since(0) }
