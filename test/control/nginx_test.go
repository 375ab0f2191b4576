package control

import (
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// behindNginx returns a caller that goes through nginx, set up with nothing but a proxy_pass under a prefix.
func (r rig) behindNginx() *rig {
	proxy := harness.StartProxy(r.t, "nginx", "listen unix:LISTEN; location /agent/ { proxy_pass "+r.base+"/; }")
	r.base, r.client = "http://nginx/agent", proxy.Client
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
