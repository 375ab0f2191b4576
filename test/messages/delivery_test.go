package messages

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestMessageReachesEverySocketOnceAndTheAgent(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	plain, full := r.Open(inRoom), r.Open(inRoom+"&stream=full")
	const text = "<b>\"Standup\"\n😀\u2028"
	message := object{"text": text, "id": "a"}
	if sockets := r.post(message, "delivered").Get("sockets"); sockets != 2.0 {
		t.Errorf("sockets = %v", sockets)
	}
	r.post(message, "duplicate")
	r.expect(plain, text)
	r.expectNoMore(plain)
	r.expect(full, text, "the end")
	mentions(t, plain.Turn("history").Last().Reply, "Standup")
}

func TestSleepingSocketIsNotTakenForAListener(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	asleep, err := harness.DialRaw(t.Context(), r.Target(inRoom))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = asleep.CloseNow() }()
	r.awaitMetric("ttygate_sockets", 1)
	r.post(object{"text": "one"}, "held")

	socket := r.Open(inRoom)
	r.expect(socket, "one")
	r.expectNoMore(socket)
}

func TestSocketsDoNotWaitForHistoryBehindATurn(t *testing.T) {
	t.Parallel()
	turn := newGate()
	r := start(t, demo.Options{Script: turn.script}, nil)
	socket := r.Open(inRoom)
	socket.Send(harness.Input("wait"))
	socket.Expect("step")
	r.post(object{"text": "meanwhile"}, "delivered")
	r.expect(socket, "meanwhile")
	r.awaitMetric("ttygate_verbatim_backlog", 1)
	close(turn.open)
	socket.Until("result")
	mentions(t, socket.Turn("history").Last().Reply, "meanwhile")
}

func TestReplyThatNobodyReceivedArrivesOnce(t *testing.T) {
	t.Parallel()
	turn := newGate()
	fallback := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the reply was forwarded") }))
	defer fallback.Close()
	r := start(t, demo.Options{Script: turn.script}, map[string]string{"TTY_FALLBACK_URL": fallback.URL})
	first := r.Open(inRoom)
	first.Send(harness.Input("wait"))
	turn.await(t)
	first.Drop()
	r.awaitMetric("ttygate_sockets", 0)
	close(turn.open)
	r.awaitMetric("ttygate_held_messages", 1)
	r.Restart()

	r.expect(r.Open(inRoom), "waited")
	r.awaitMetric("ttygate_held_messages", 0)
	r.expectNoMore(r.Open(inRoom))
	r.expectRecorded("the end")
}

func TestSocketThatResumesGetsItsResultAndNoMessage(t *testing.T) {
	t.Parallel()
	turn := newGate()
	r := start(t, demo.Options{Script: turn.script}, nil)
	first := r.Open(inRoom + "&stream=full")
	first.Send(harness.Input("wait"))
	seq := first.Until("step").Last().Seq
	first.Drop()
	r.awaitMetric("ttygate_sockets", 0)
	close(turn.open)
	r.awaitMetric("ttygate_held_messages", 1)

	resumed := r.Open(fmt.Sprintf("%s&stream=full&epoch=%s&after=%d", inRoom, first.Hello.Epoch, seq))
	if frames := resumed.Until("result"); frames.Last().Reply != "waited" || len(frames.Of("message")) > 0 {
		t.Errorf("resumed with %v", frames)
	}
	r.expectNoMore(resumed)
}

func TestFallbackTakesWhatNoSocketDoes(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	taken := make(chan map[string]string, 1)
	fallback := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var body map[string]string
		switch err := json.NewDecoder(request.Body).Decode(&body); {
		case calls.Add(1) == 1 || err != nil:
			w.WriteHeader(http.StatusBadGateway)
		case body["text"] == "two":
			w.WriteHeader(http.StatusBadRequest)
		default:
			taken <- body
		}
	}))
	defer fallback.Close()
	r := start(t, demo.Options{}, map[string]string{"TTY_FALLBACK_URL": fallback.URL + "/s3cret", "TTY_HANDLE": "ops"})
	r.post(object{"text": "dropped", "hold": false}, "unheard")
	r.post(object{"text": "one", "id": "a"}, "forwarded")
	if got := fmt.Sprint(<-taken); got != "map[conversation_id:room handle:ops id:a text:one]" {
		t.Errorf("forwarded %s", got)
	}
	r.post(object{"text": "two"}, "held")
	r.expect(r.Open(inRoom), "two")
	r.expectRecorded("one", "two")
	if strings.Contains(r.Logs(), "s3cret") {
		t.Error("the fallback's URL was logged")
	}
}

func TestBadInputNamesItsCauseAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	longest := strings.Repeat("\x01", 200_000) // the longest in JSON too
	r.post(object{"text": longest, "id": "a"}, "held")
	for _, c := range []struct {
		route  string
		body   any
		status int
		cause  string
	}{
		{"messages", "", 400, "text"},
		{"messages", "{", 400, "JSON"},
		{"messages", object{"text": " \n"}, 400, "blank"},
		{"messages", object{"text": 1}, 400, "text"},
		{"messages", object{"text": "hi", "hold": "no"}, 400, "hold"},
		{"messages", object{"text": "hi", "id": "a"}, 409, "another text"},
		{"messages", object{"text": longest + "!"}, 413, "too long"},
		{"schedules", object{"text": "hi"}, 400, "at, in and cron"},
		{"schedules", object{"text": "hi", "at": "five"}, 400, "not a time"},
		{"schedules", object{"text": "hi", "at": "2001-01-01T00:00"}, 400, "past"},
		{"schedules", object{"text": "hi", "in": "-1s"}, 400, "positive"},
		{"schedules", object{"text": "hi", "cron": "daily"}, 400, "cron"},
		{"schedules", object{"text": "hi", "in": "1s", "timezone": "Narnia"}, 400, "time zone"},
		{"schedules", object{"prompt": "hi", "cron": "* * * * *"}, 400, "5 minutes"},
	} {
		if got := r.Do(http.MethodPost, harness.ConversationPath(room, c.route), c.body); got.Status != c.status || !strings.Contains(got.Text("error"), c.cause) {
			t.Errorf("%s %.60s = %s, want %d with %q", c.route, fmt.Sprint(c.body), got, c.status, c.cause)
		}
	}
	socket := r.Open(inRoom)
	r.expect(socket, longest)
	r.expectNoMore(socket)
	r.expectRecorded(longest, "the end")
}

func TestSecondGatewayOnAFolderStops(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	r.post(object{"text": "one"}, "held")
	second := r.Command(t.Context())
	second.Env = append(second.Env, "TTY_LISTEN=127.0.0.1:0", "TTY_ADMIN_LISTEN=127.0.0.1:0")
	output, err := second.CombinedOutput()
	if err == nil {
		t.Error("the second gateway exited 0")
	}
	mentions(t, string(output), "another gateway", "TTY_DATA_DIR")
	r.expect(r.Open(inRoom), "one")
}
