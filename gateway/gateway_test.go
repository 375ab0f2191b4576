package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/metrics"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	token         = "main/token=0123456789"
	notifyToken   = "notify-token-0123456789"
	operatorToken = "operator-token-0123456789"
	testMessage   = 1 << 20
)

// A testGateway is a whole gateway in this process, over TLS, in front of the scripted agent.
type testGateway struct {
	*Gateway
	main, admin string // addresses
	client      *http.Client
	trust       *tls.Config
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startGateway(t testing.TB, options demo.Options, platform auth.Config) *testGateway {
	m, dir := metrics.New("test"), t.TempDir()
	agent := operator.New(operator.Config{URL: must(operator.ParseURL(harness.StartAgent(t, options).URL(), false)), Metrics: m})
	kept := must(store.Open(store.Config{Dir: dir, MaxHistory: 1 << 30, Metrics: m}))
	platform.DataDir, platform.Token = dir, must(auth.LoadTokens(token, ""))
	platform.NotifyToken, platform.OperatorToken = must(auth.LoadTokens(notifyToken, "")), must(auth.LoadTokens(operatorToken, ""))
	authority := must(auth.New(platform))

	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	g := &testGateway{client: certified.Client(), Gateway: New(Config{
		TLS: &tls.Config{Certificates: certified.TLS.Certificates}, Path: "/tty", Console: true, Proxy: true,
		API: must(api.New(api.Config{
			Authority: authority, Store: kept, Agent: agent, Turns: bridge.Config{AbandonAfter: time.Hour, MaxTurns: 64}, Metrics: m,
			SpoolDir: dir, MaxMessage: testMessage, MaxBuffer: 64 << 20, MaxSockets: 100, MaxDownloads: 16, MaxSpoolFiles: 64,
		})),
	})}
	g.trust = g.client.Transport.(*http.Transport).TLSClientConfig
	main, admin := must(Listen(t.Context(), "127.0.0.1:0")), must(Listen(t.Context(), "127.0.0.1:0"))
	g.main, g.admin = main.Addr().String(), admin.Addr().String()

	ctx, stop := context.WithCancel(context.Background())
	var parts sync.WaitGroup
	parts.Go(func() { agent.Watch(ctx) })
	parts.Go(func() { authority.Run(ctx) })
	parts.Go(func() { kept.Run(ctx) })
	parts.Go(func() { g.config.Run(ctx) })
	served := make(chan error, 1)
	go func() { served <- g.Serve(ctx, main, admin) }()
	t.Cleanup(func() {
		g.client.CloseIdleConnections()
		stop()
		parts.Wait()
		if err := cmp.Or(<-served, kept.Close()); err != nil {
			t.Error(err)
		}
		agent.Close()
	})
	harness.Eventually(t, "the agent is up", agent.Up)
	return g
}

func (g *testGateway) open(t *testing.T, query string) *harness.Socket {
	return harness.Open(t, harness.Target{URL: "wss://" + g.main + "/tty", Query: query, Credential: token, Client: g.client})
}

func (g *testGateway) onlySocket(t *testing.T) *socket {
	harness.Eventually(t, "one socket is open", func() bool { return len(g.sockets.appendAll(nil)) == 1 })
	return g.sockets.appendAll(nil)[0]
}

func (g *testGateway) metrics(t *testing.T) string {
	return string(harness.Request(t, g.client, http.MethodGet, "http://"+g.admin+"/metrics", "", nil).Body)
}
