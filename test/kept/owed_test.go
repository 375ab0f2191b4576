package kept

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

// Each passes WebSockets on to the address %s.
var proxies = map[string]string{
	"nginx": `listen unix:LISTEN; location / { proxy_pass http://%s; proxy_http_version 1.1;
		proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }`,
	"haproxy": " bind LISTEN\n server gateway %s",
	"caddy":   " bind unix/LISTEN\n reverse_proxy %s",
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o700); err != nil {
		t.Fatal(err)
	}
}

// dialRaw opens a socket that answers pings only while the test reads it.
func (r *rig) dialRaw(target harness.Target) *websocket.Conn {
	r.t.Helper()
	socket, err := harness.DialRaw(r.t.Context(), target)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = socket.CloseNow() })
	return socket
}

// goDark starts a turn that waits, and from then on neither reads nor answers pings.
func (r *rig) goDark(target harness.Target) *websocket.Conn {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	defer cancel()
	socket := r.dialRaw(target)
	err := socket.Write(ctx, websocket.MessageText, []byte(`{"type":"input","text":"wait"}`))
	for frame := []byte(nil); err == nil && !strings.Contains(string(frame), "tool_result"); {
		_, frame, err = socket.Read(ctx)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return socket
}

// A proxy acknowledges what its client never reads.
func TestNoReplyIsLostBehindAProxy(t *testing.T) {
	for _, end := range []string{"reset", "SIGTERM", "kill", "proxy stops"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			r := start(t, map[string]string{"TTY_TLS": "off"})
			var queries []string
			var dark []*websocket.Conn
			var stops []func()
			for name, site := range proxies {
				proxy := harness.StartProxy(t, name, fmt.Sprintf(site, r.Addr))
				stops = append(stops, proxy.Stop)
				for _, query := range []string{plain(name + "-plain"), full(name + "-full")} {
					target := r.Target(query)
					target.Client = proxy.Client
					queries, dark = append(queries, query), append(dark, r.goDark(target))
				}
			}
			for range dark {
				r.resume()
			}
			r.awaitMetric("ttygate_held_messages", float64(len(dark)))
			switch end {
			case "SIGTERM":
				r.restart()
			case "kill":
				r.Restart()
			case "proxy stops": // Caddy then sends a close frame in its client's name
				for _, stop := range stops {
					stop()
				}
				r.awaitMetric("ttygate_sockets", 0)
			}
			for _, socket := range dark {
				_ = socket.CloseNow() // with bytes unread, which is a reset
			}
			r.awaitMetric("ttygate_sockets", 0)

			for _, query := range queries {
				r.equal(query, r.visit(query).Of("message").Text(), "waited")
				r.equal(query+" again", r.visit(query), "[]")
			}
		})
	}
}

func TestScriptThatReadsItsResultAndClosesGetsNoRepeats(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	for i := range scaled(100, 20) {
		socket := r.Open([]string{plain("a"), full("a")}[i%2])
		frames := socket.Turn(fmt.Sprint("echo ", i))
		socket.Close()
		r.equal("repeats", frames.Of("message"), "[]")
	}
	r.restart()
	r.equal("repeats after a restart", r.visit(plain("a")), "[]")
}

func TestOnlyTheClientSettlesAReply(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	hello := r.Open(full("a")).Hello
	r.restart() // so that the socket is gone
	dark := r.goDark(r.Target(full("a")))
	r.resume()
	r.awaitMetric("ttygate_held_messages", 1)
	_ = dark.Close(websocket.StatusGoingAway, "") // as a proxy that reloads does
	last := r.ok(http.MethodGet, "/v1/conversations/a", nil).Get("seq")

	watcher := r.Target(full("a") + "&after=0")
	watcher.Credential = r.ticket(object{"conversation_id": "a", "scope": "watch"})
	watching := harness.Open(t, watcher)
	r.equal("a watcher's replay", replies(pending(watching)), "[waited]")
	watching.Close()
	r.equal("owed behind a watcher", r.Metric("ttygate_held_messages"), 1)

	r.equal("a resume past it", r.visit(resume(hello, int(last.(float64)))), "[]")
	r.equal("owed behind that", r.Metric("ttygate_held_messages"), 0)
}

// A client that is told a seq in hello may resume from there before it has read the message behind hello.
func TestResumePastAReplyThatNoReplayHadDoesNotSettleIt(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.leave(r.Target(plain("a")))
	r.resume()
	r.awaitMetric("ttygate_held_messages", 1)
	if _, _, err := r.dialRaw(r.Target(full("a"))).Read(t.Context()); err != nil { // hello
		t.Fatal(err)
	}
	r.Restart()
	head := r.ok(http.MethodGet, "/v1/conversations/a", nil)
	r.equal("history", r.ok(http.MethodGet, "/v1/conversations/a/history", nil).Text("entries.0.reply"), "waited")
	r.equal("owed", r.visit(fmt.Sprint(full("a"), "&epoch=", head.Text("epoch"), "&after=", head.Get("seq"))).Text(), "waited")
}

func (r *rig) ticket(request object) string {
	r.t.Helper()
	return r.ok(http.MethodPost, "/v1/tickets", request).Text("ticket")
}

func TestOperatorDoesNotUseUpAUsersReply(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	user := r.Target(plain("a"))
	user.Credential = r.ticket(object{"conversation_id": "a", "subject": "ann"})
	r.leave(user)
	live := r.Open(full("a"))
	r.resume()
	result := live.Until("result").Last()
	live.Close()

	console := r.Target(full("a") + "&last=5")
	console.Credential = r.ticket(object{"scope": "all"})
	for _, operator := range []harness.Target{r.Target(plain("a")), r.Target(full("a")), r.Target(resume(live.Hello, result.Seq)), console} {
		socket := harness.Open(t, operator)
		r.equal("messages for "+operator.Query, pending(socket).Of("message"), "[]")
		socket.Close()
	}
	r.equal("the user's reply", pending(harness.Open(t, user)).Text(), "waited")
}

func TestHeldReplyKeepsItsFiles(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.leave(r.Target(plain("a")))
	r.resume()
	r.awaitMetric("ttygate_held_messages", 1)
	r.restart()
	message := r.Open(plain("a")).Expect("message")
	r.equal("message", []any{message.Text, message.Status, message.Seq, message.Get("parts.0.name")}, "[waited ok 0 notes.txt]")
	r.equal("id", message.ID, r.ok(http.MethodGet, "/v1/conversations/a/history", nil).Text("entries.0.id"))
	r.equal("file", string(r.ok(http.MethodGet, fmt.Sprint("/v1/conversations/a/files/", message.Get("parts.0.reference.id")), nil).Body), "the file")
}

func TestAbsentPlainClientLearnsThatItsTurnWasAborted(t *testing.T) {
	t.Parallel()
	r := start(t, map[string]string{"TTY_DRAIN_TIMEOUT": "10ms"})
	for why, stop := range map[string]func(){"shutting down": r.restart, "Interrupted": r.Restart} {
		r.leave(r.Target(plain("a")))
		stop()
		frames := r.visit(plain("a"))
		r.equal("frames", frames.Types()+" "+frames.Last().Status, "message aborted")
		r.mentions(frames.Text(), why)
		r.awaitMetric("ttygate_held_messages", 0)
	}
}

func TestReplyGoesToAnotherPlainSocketOnceItsOwnHasGone(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	other, dark := r.Open(plain("a")), r.goDark(r.Target(plain("a")))
	r.resume()
	r.awaitMetric("ttygate_held_messages", 1)
	r.equal("while its own is there", pending(other), "[]")
	_ = dark.CloseNow()
	r.equal("afterwards", other.Expect("message").Text, "waited")
	r.awaitMetric("ttygate_held_messages", 0)
}
