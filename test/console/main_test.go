// Package console tests the browser console in Chromium, and its libraries there and in Node, against the built binary over wss.
package console

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

type (
	env    = map[string]string
	object = harness.Object
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // as a default: half of these tests' time is spent waiting for a page's timers
	goleak.VerifyTestMain(suite{m})
}

// suite ends what the tests share before goleak looks.
type suite struct{ *testing.M }

func (s suite) Run() int {
	defer harness.Cleanup()
	defer func() { closeBrowser() }()
	return s.M.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// certificate is shared by the gateways, as Chromium must be told at its start which key to trust.
var certificate = sync.OnceValues(func() (*x509.Certificate, []byte) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	template.Subject.CommonName = "console test"
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	pair := append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...)
	return must(x509.ParseCertificate(der)), pair
})

// A site is a gateway, its agent, and a network in front of it that can fail.
type site struct {
	*harness.Gateway
	network *relay

	mu    sync.Mutex
	turns []demo.Request
}

// start runs a site. The script, if any, is offered each turn before the agent's own.
func start(t testing.TB, settings env, script func(*demo.Turn) bool) *site {
	t.Helper()
	return startWrapped(t, settings, script, nil)
}

func startWrapped(t testing.TB, settings env, script func(*demo.Turn) bool, wrap func(http.Handler) http.Handler) *site {
	t.Helper()
	s := &site{}
	agent := harness.StartAgent(t, demo.Options{Wrap: wrap, Script: func(turn *demo.Turn) bool {
		s.mu.Lock()
		s.turns = append(s.turns, turn.Request)
		s.mu.Unlock()
		return script != nil && script(turn)
	}})
	return s.launch(t, harness.Config{AgentURL: agent.URL(), Env: settings})
}

func (s *site) launch(t testing.TB, config harness.Config) *site {
	t.Helper()
	cert, pair := certificate()
	pairFile := writeFile(t, "pair.pem", pair)
	all := env{"TTY_TLS_CERT": pairFile, "TTY_TLS_KEY": pairFile}
	maps.Copy(all, config.Env)
	config.Env = all
	s.Gateway = harness.Start(t, config)
	s.TLS.RootCAs.AddCert(cert)
	s.network = startRelay(t, s.Addr)
	return s
}

// requests returns the turns that have reached the agent.
func (s *site) requests() []demo.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.turns
}

// link is the address of a path through the relay.
func (s *site) link(path string) string { return "https://" + s.network.addr() + path }

func (s *site) ticket(body harness.Object) string {
	return s.Do(http.MethodPost, "/v1/tickets", body).Text("ticket")
}

func (s *site) post(conversation, text string) {
	s.Do(http.MethodPost, harness.ConversationPath(conversation, "messages"), harness.Object{"text": text})
}

// converse runs the turns "echo first" to "echo last".
func (s *site) converse(conversation string, first, last int) {
	socket := s.Open("conversation_id=" + conversation)
	defer socket.Close()
	for n := first; n <= last; n++ {
		socket.Turn(fmt.Sprint("echo ", n))
	}
}

// pausing is a script whose turn "pause" stops between two words, until resume is called.
func pausing() (script func(*demo.Turn) bool, resume func()) {
	resumed := make(chan struct{})
	return func(turn *demo.Turn) bool {
		if turn.Text != "pause" {
			return false
		}
		turn.Say("before ")
		select {
		case <-resumed:
		case <-turn.Context().Done():
		}
		turn.Say("after")
		turn.Finish("before after")
		return true
	}, func() { close(resumed) }
}

// needModule returns the path of something that npm ci installs.
func needModule(t testing.TB, name string) string {
	path := must(filepath.Abs("../../node_modules/" + name))
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs npm ci")
	}
	return path
}

func writeFile(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// literal writes a value as JavaScript.
func literal(value any) string { return string(must(json.Marshal(value))) }

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
