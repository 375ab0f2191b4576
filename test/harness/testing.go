package harness

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

// crash matches what the Go runtime prints when it finds a fault.
var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|http: panic serving`)

// Main is a TestMain: it runs the tests, checks for leaked goroutines and removes the binary.
func Main(m *testing.M, options ...goleak.Option) {
	goleak.VerifyTestMain(m, append(options, goleak.Cleanup(func(code int) {
		Cleanup()
		os.Exit(code)
	}))...)
}

// Need returns a program's path. Without the program it skips the test, or fails it under CI=true.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Lacks(t, program)
	}
	return path
}

// Lacks skips a test for want of something, or fails it under CI=true.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must have %s", what)
	}
	t.Skipf("this test needs %s", what)
}

// Eventually repeats a check until it holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// must gives a step Patience to succeed, and ends the test if it does not.
func must[T any](t testing.TB, step func(context.Context) (T, error)) T {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience) // t.Context is over during cleanup
	defer cancel()
	value, err := step(ctx)
	if err != nil {
		t.Fatalf("%v\ngot so far: %v", err, value)
	}
	return value
}

// StartAgent starts a demo agent that lasts as long as the test.
func StartAgent(t testing.TB, options demo.Options) *demo.Agent {
	t.Helper()
	agent, err := demo.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	return agent
}

// A Gateway is a Process whose errors end the test. Use it on the test's goroutine.
type Gateway struct {
	*Process
	t testing.TB
}

// Start launches a gateway that lasts as long as the test. A panic or a data
// race in it fails the test, and a failed test shows its logs.
func Start(t testing.TB, config Config) *Gateway {
	t.Helper()
	p, err := Launch(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Close()
		logs := p.Logs()
		if crash.MatchString(logs) {
			t.Error("the gateway panicked or raced")
		}
		if t.Failed() {
			t.Logf("the gateway's logs end:\n%s", logs[max(0, len(logs)-16<<10):])
		}
	})
	return &Gateway{p, t}
}

// Stop sends SIGTERM and returns the exit code.
func (g *Gateway) Stop() int {
	g.t.Helper()
	return must(g.t, g.Process.Stop)
}

// Wait returns the exit code.
func (g *Gateway) Wait() int {
	g.t.Helper()
	return must(g.t, g.Process.Wait)
}

// Restart is Process.Restart.
func (g *Gateway) Restart() {
	g.t.Helper()
	if err := g.Process.Restart(g.t.Context()); err != nil {
		g.t.Fatal(err)
	}
}

// WaitReady returns once /readyz answers 200.
func (g *Gateway) WaitReady() {
	g.t.Helper()
	if err := g.Process.WaitReady(g.t.Context()); err != nil {
		g.t.Fatal(err)
	}
}

// Do sends a request to a path on the main listener, with the gateway's token.
func (g *Gateway) Do(method, path string, body any) Response {
	g.t.Helper()
	return g.DoAs(g.Token, method, g.URL(path), body)
}

// DoAs sends a request to a whole URL, with any credential or none.
func (g *Gateway) DoAs(credential, method, url string, body any) Response {
	g.t.Helper()
	return Request(g.t, g.Client, method, url, credential, body)
}

// Request is Do for a test.
func Request(t testing.TB, client *http.Client, method, url, credential string, body any) Response {
	t.Helper()
	return must(t, func(ctx context.Context) (Response, error) { return Do(ctx, client, method, url, credential, body) })
}

// Metric is Process.Metric.
func (g *Gateway) Metric(series string) float64 {
	g.t.Helper()
	return must(g.t, func(ctx context.Context) (float64, error) { return g.Process.Metric(ctx, series) })
}

// Open opens a socket with the gateway's token.
func (g *Gateway) Open(query string) *Socket {
	g.t.Helper()
	return Open(g.t, g.Target(query))
}

// A Socket is a Conn whose errors end the test. Use it on the test's goroutine.
type Socket struct {
	*Conn
	Hello Frame
	t     testing.TB
}

// Open opens a socket to any gateway, for as long as the test, and reads its hello.
func Open(t testing.TB, target Target) *Socket {
	t.Helper()
	s := &Socket{t: t, Conn: must(t, func(ctx context.Context) (*Conn, error) { return Dial(ctx, target) })}
	t.Cleanup(s.Drop)
	s.Hello = s.Expect("hello")
	return s
}

// Refused returns the answer to a handshake that must not succeed.
func Refused(t testing.TB, target Target) Response {
	t.Helper()
	return must(t, func(ctx context.Context) (Response, error) {
		ws, err := DialRaw(ctx, target)
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			return refusal.Response, nil
		} else if err == nil {
			err = errors.Join(errors.New("the handshake succeeded"), ws.CloseNow())
		}
		return Response{}, err
	})
}

// Send is Conn.Send.
func (s *Socket) Send(frame any) {
	s.t.Helper()
	must(s.t, func(ctx context.Context) (any, error) { return nil, s.Conn.Send(ctx, frame) })
}

// Next is Conn.Next.
func (s *Socket) Next() Frame {
	s.t.Helper()
	return must(s.t, s.Conn.Next)
}

// Expect returns the next frame, which must be of this type.
func (s *Socket) Expect(frameType string) Frame {
	s.t.Helper()
	frame := s.Next()
	if frame.Type != frameType {
		s.t.Fatalf("got %s, want a %s frame", frame, frameType)
	}
	return frame
}

// Until is Conn.Until.
func (s *Socket) Until(types ...string) Frames {
	s.t.Helper()
	return must(s.t, func(ctx context.Context) (Frames, error) { return s.Conn.Until(ctx, types...) })
}

// Turn is Conn.Turn.
func (s *Socket) Turn(text string) Frames {
	s.t.Helper()
	return must(s.t, func(ctx context.Context) (Frames, error) { return s.Conn.Turn(ctx, text) })
}

// CloseCode is Conn.CloseCode.
func (s *Socket) CloseCode() int {
	s.t.Helper()
	return must(s.t, s.Conn.CloseCode)
}
