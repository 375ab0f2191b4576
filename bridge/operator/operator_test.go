package operator

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ttygate/ttygate/metrics"
)

func clientOf(t *testing.T, url string) *Client {
	u, err := ParseURL(url, false)
	if err != nil {
		t.Fatal(err)
	}
	c := New(Config{URL: u, Metrics: metrics.New("test")})
	t.Cleanup(c.Close)
	return c
}

// readTurn returns every byte of a turn's stream, having checked that it came in whole lines.
func readTurn(t *testing.T, c *Client) ([]byte, error) {
	stream, err := c.OpenTurn(context.Background(), &Request{Input: io.NewSectionReader(strings.NewReader("}"), 0, 1)}, func() error { return nil }, func() {})
	if err != nil {
		return nil, err
	}
	var all []byte
	for {
		lines, err := stream.Lines()
		if all = append(all, lines...); err != nil {
			stream.Close(errors.Is(err, io.EOF))
			return all, err
		}
		if !bytes.HasSuffix(lines, []byte("\n")) {
			t.Fatalf("half a line: %q", lines)
		}
	}
}

// pieces gives a response's bytes in the reads that a test chooses.
type pieces struct {
	net.Conn
	rest [][]byte
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(b, p.rest[0])
	if p.rest[0] = p.rest[0][n:]; len(p.rest[0]) == 0 {
		p.rest = p.rest[1:]
	}
	return n, nil
}

// The translator sees whole lines only, so this and its own tests together show that no cut changes a frame.
func TestStreamsCutAtAnyByteGiveTheSameLines(t *testing.T) {
	paths, _ := filepath.Glob("../tty/testdata/*/*.ndjson")
	if len(paths) == 0 {
		t.Fatal("no sample streams")
	}
	random := rand.New(rand.NewPCG(5, 6))
	scratch := bufferPool.Get().(*buffers)
	for _, path := range paths {
		want, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for cut := 1; cut < len(want); cut += 1 + random.IntN(1+len(want)/8192*200) {
			head := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", cut, want[:cut])
			tail := fmt.Appendf(nil, "%x\r\n%s\r\n0\r\n\r\n", len(want)-cut, want[cut:])
			split := 1 + random.IntN(len(tail)-1)
			scratch.wire.Reset(&pieces{rest: [][]byte{head, tail[:split], tail[split:]}})
			response, err := http.ReadResponse(scratch.wire, nil)
			if err != nil {
				t.Fatal(err)
			}
			stream := &Stream{link: &link{response: response}, buffer: scratch.lines[:0]}
			for rest := want; err == nil; {
				var lines []byte
				lines, err = stream.Lines()
				whole := err != nil || bytes.HasSuffix(lines, []byte("\n"))
				if rest, _ = bytes.CutPrefix(rest, lines); !whole || err != nil && (len(rest) > 0 || !errors.Is(err, io.EOF)) {
					t.Fatalf("%s cut at %d: %d bytes missing, whole lines %v, error %v", path, cut, len(rest), whole, err)
				}
			}
		}
	}
}

func TestTheLineLimitIsExact(t *testing.T) {
	var size atomic.Int64
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, strings.Repeat("a", int(size.Load())-1))
	}))
	defer agent.Close()
	c := clientOf(t, agent.URL)
	for bytes, want := range map[int64]error{MaxLineBytes: io.EOF, MaxLineBytes + 1: ErrLineTooLong} {
		size.Store(bytes)
		if _, err := readTurn(t, c); !errors.Is(err, want) {
			t.Errorf("a line of %d bytes: %v, want %v", bytes, err, want)
		}
	}
}

func TestConnectionsAreReusedOnlyWhileTheyAreSafe(t *testing.T) {
	var opened, turns atomic.Int64
	agent := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, turns.Add(1))
	}))
	agent.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	agent.Start()
	defer agent.Close()
	c := clientOf(t, agent.URL)

	for i, step := range []struct {
		before func()
		opened int64
	}{
		{func() {}, 1},
		{func() { c.idle.links[0].idleSince = time.Now() }, 1},
		{agent.CloseClientConnections, 2},
		{func() { c.idle.links[0].idleSince = time.Now().Add(-4 * time.Second) }, 3}, // the agent is about to close it
	} {
		step.before()
		got, err := readTurn(t, c)
		if string(got) != fmt.Sprintln(i+1) || !errors.Is(err, io.EOF) || opened.Load() != step.opened {
			t.Fatalf("turn %d: %q, %v, on connection %d", i+1, got, err, opened.Load())
		}
	}
}

func TestAConnectionThatAgesWhileItsTurnIsHeldUpIsNotUsed(t *testing.T) {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "{}") }))
	defer agent.Close()
	c := clientOf(t, agent.URL)
	if _, err := readTurn(t, c); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	idle := c.idle.links[0]
	stream, err := c.OpenTurn(t.Context(), &Request{Input: io.NewSectionReader(strings.NewReader("}"), 0, 1)}, func() error {
		idle.idleSince = idle.idleSince.Add(-5 * time.Second)
		agent.CloseClientConnections()
		return nil
	}, func() {})
	if err != nil {
		t.Fatal(err)
	}
	stream.Close(false)
}

func TestATurnThatGetsNoAnswerIsNotSentAgain(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	requests := make(chan int)
	go func() {
		count := 0
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				count++
			}
			conn.Close()
		}
		requests <- count
	}()
	_, err = readTurn(t, clientOf(t, "http://"+listener.Addr().String()))
	listener.Close()
	if count := <-requests; err == nil || count != 1 {
		t.Errorf("%d requests, error %v", count, err)
	}
}

func TestDiscoveryTakesTheOneRunningAgent(t *testing.T) {
	manifest := func(status string, age time.Duration, kind, url string) string {
		return fmt.Sprintf(`{"label":"Bot","status":%q,"updatedAt":%q,"metadata":{"channels":{"tui":{"kind":%q,"baseUrl":%q}}}}`+"\r\n",
			status, time.Now().Add(-age).Format(time.RFC3339), kind, url)
	}
	const url = "http://127.0.0.1:7420/gui"
	good := manifest("running", 0, "running", url+"/")
	for name, test := range map[string]struct {
		files map[string]string
		want  string
	}{
		"among others": {map[string]string{
			"a.json": good, "a.json.tmp": good, "b.json": "{", "c.json": manifest("stopped", 0, "running", url),
			"d.json": manifest("running", time.Minute, "running", url),
		}, url + " Bot"},
		"none":      {nil, "0 running agents"},
		"two":       {map[string]string{"a.json": good, "b.json": good}, "2 running agents"},
		"disabled":  {map[string]string{"a.json": manifest("running", 0, "disabled", "")}, `"disabled"`},
		"remote":    {map[string]string{"a.json": manifest("running", 0, "running", "http://agent.test/gui")}, "not on loopback"},
		"with user": {map[string]string{"a.json": manifest("running", 0, "running", "http://u:p@127.0.0.1/gui")}, "no user"},
	} {
		dir := t.TempDir()
		for file, text := range test.files {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		at, err := discover(dir, false)
		got := fmt.Sprint(err)
		if err == nil {
			got = at.base + " " + at.label
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
	}
}
