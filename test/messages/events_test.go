package messages

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/ttygate/ttygate/bridge/operator/demo"
)

func TestEventsOutliveKills(t *testing.T) {
	t.Parallel()
	const secret, turns = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHMnIHdvcmxkLi4=", 3
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	var up atomic.Bool
	var ids sync.Map
	var taken atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil || !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else if err := verifier.Verify(body, request.Header); err != nil {
			t.Errorf("the event %s: %v", body, err)
		} else if _, repeat := ids.Swap(request.Header.Get("Webhook-Id"), true); !repeat {
			taken.Add(1)
		}
	}))
	t.Cleanup(receiver.Close)
	r := start(t, demo.Options{}, map[string]string{"TTY_EVENTS_URL": receiver.URL, "TTY_EVENTS_SECRET": secret})
	for range turns {
		r.turn(room, "echo hi")
		r.Restart() // it kills
	}
	up.Store(true)
	r.awaitMetric("ttygate_events_backlog", 0)
	if taken.Load() != turns {
		t.Errorf("%d events came for %d turns", taken.Load(), turns)
	}
}
