package sharing

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A browser can write below its socket, to send TLS records as large as a real one's.
type browser struct {
	*harness.Conn
	tls net.Conn
}

// fillSockets opens nearly all sockets, each in a conversation of its own.
func (r *rig) fillSockets(percent int) []browser {
	r.t.Helper()
	sockets := make([]browser, r.limit("sockets")*percent/100)
	r.each(len(sockets), 16, func(ctx context.Context, i int) (err error) {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { sockets[i].tls = got.Conn }})
		sockets[i].Conn, err = r.open(ctx, r.Token, "")
		return err
	})
	return sockets
}

// sendImages has each socket send one, and get its reply.
func (r *rig) sendImages(sockets []browser) {
	r.t.Helper()
	frame := ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame([]byte(withImage()))))
	r.each(len(sockets), size(1, 4), func(ctx context.Context, i int) error {
		if _, err := sockets[i].tls.Write(frame); err != nil {
			return err
		}
		frames, err := sockets[i].Until(ctx, "result", "error")
		if err == nil && frames.Last().Status != "ok" {
			err = errors.New(frames.Last().String())
		}
		return err
	})
}

// stallReaders has a turn of megabytes run for sockets that read none of it.
func (r *rig) stallReaders(readers int) {
	r.t.Helper()
	r.each(readers, 16, func(ctx context.Context, _ int) error {
		_, err := r.stalled(ctx, r.Token, "stream=full&conversation_id=stalled")
		return err
	})
	r.Open("conversation_id=stalled").Turn(fmt.Sprint("flood ", size(4, 24)))
}

// flood starts as many turns of long lines as may run, all at once.
func (r *rig) flood() {
	r.t.Helper()
	var ran atomic.Int32
	turns := r.limit("turns")
	r.each(turns, turns, func(ctx context.Context, i int) error {
		got, err := harness.Do(ctx, r.Client, http.MethodPost, r.URL(harness.ConversationPath(fmt.Sprint("flood", i), "turns")), r.Token, harness.Input("flood 12"))
		if strings.Contains(got.String(), "TTY_MAX_MEMORY") {
			return nil
		}
		ran.Add(1)
		return wantOK(got, err)
	})
	if ran.Load() == 0 {
		r.t.Error("there was memory for no turn")
	}
}

// stallHandshakes opens connections that send as much as they may, and stop.
func (r *rig) stallHandshakes(secure bool, bytes string) {
	r.t.Helper()
	r.each(size(200, 1000), 64, func(ctx context.Context, _ int) error {
		_, err := r.connect(ctx, secure, bytes)
		return err
	})
}

func manyHeaders() string {
	headers := []byte("GET /tty HTTP/1.1\r\n")
	for i := 0; len(headers) < 30<<10; i++ {
		headers = fmt.Appendf(headers, "%x:\r\n", i)
	}
	return string(headers)
}

var heavy = map[string]func(r *rig){
	"sockets that each send an image": func(r *rig) { r.sendImages(r.fillSockets(size(60, 99))) },
	"a burst of posts":                func(r *rig) { r.post(size(200, 1000), 190_000) },
	"stalled readers":                 func(r *rig) { r.stallReaders(200) },
	"turns of long lines":             (*rig).flood,
	"a long reply that nobody takes": func(r *rig) {
		r.Open("conversation_id=long").Turn(fmt.Sprint("recite ", size(2, 24)))
		r.each(size(50, 500), 64, func(ctx context.Context, _ int) error {
			_, httpErr := r.connect(ctx, true, head("GET /v1/conversations/long/history?frames=true", r.Token, 0))
			_, err := r.stalled(ctx, r.Token, "stream=full&conversation_id=long&last=1")
			return errors.Join(httpErr, err)
		})
	},
	"unfinished headers": func(r *rig) { r.stallHandshakes(true, manyHeaders()) },
	"unfinished TLS hellos": func(r *rig) {
		const record = "\x16\x03\x01\x40\x00" // it declares 64 KiB, and stops after three of its four records
		filler := strings.Repeat("\x00", 16<<10)
		r.stallHandshakes(false, record+"\x01\x00\xff\xff"+filler[4:]+strings.Repeat(record+filler, 2)+record)
	},
	"unfinished messages": func(r *rig) {
		r.each(r.limit("sockets")/2, 16, func(ctx context.Context, _ int) error {
			socket, err := r.stalled(ctx, r.Token, "")
			if err == nil {
				_, _ = io.WriteString(must(socket.Writer(r.t.Context(), websocket.MessageText)), strings.Repeat(" ", 32<<10)) // it may be closed
			} else if refusal, ok := errors.AsType[*harness.Refusal](err); ok && strings.Contains(refusal.Text("error"), "TTY_MAX_MEMORY") {
				return nil
			}
			return err
		})
	},
	"everything": func(r *rig) {
		sockets := r.fillSockets(size(60, 95))
		r.stallReaders(size(40, 200))
		r.sendImages(sockets[:len(sockets)/8])
		r.stallHandshakes(true, manyHeaders())
		r.flood()
		r.post(size(20, 200), 190_000)
	},
	"every socket stalled, and the rest": func(r *rig) {
		r.stallReaders(r.limit("sockets") * 9 / 10)
		r.stallHandshakes(true, manyHeaders())
		r.flood()
		r.post(size(20, 200), 190_000)
	},
}

func TestHeavyLoadsFitTheMemoryLimit(t *testing.T) {
	for name, load := range heavy {
		t.Run(name, func(t *testing.T) {
			if harness.Race() && name != "everything" {
				t.Skip("the race detector multiplies memory")
			}
			t.Parallel()
			r := start(t, box{memory: size(64, 384) << 20}, nil)
			socket := r.Open("")
			load(r)
			if got := socket.Turn("/status").Last(); got.Status != "ok" {
				t.Errorf("afterwards: %s", got)
			}
			if got := r.DoAs(r.Token, http.MethodPost, r.AdminURL("/drain"), nil); got.Status != http.StatusOK { // closing all at once is a load too
				t.Errorf("the drain: %s", got)
			}
		})
	}
}

func TestLargeImagesFitIn128MiB(t *testing.T) {
	const senders, images = 8, 4
	t.Parallel()
	image := noise(6 << 20) // 8 MiB in base64
	if harness.Race() {
		image = image[:96<<10] // the detector multiplies memory and time, so it checks only the concurrency
	}
	input := must(json.Marshal(object{
		"type": "input", "text": "look",
		"images": slices.Repeat([]object{{"mediaType": "image/png", "data": base64.StdEncoding.EncodeToString(image)}}, images),
	}))

	// The agent reads no large turn until all have come, so that the gateway has them all at once.
	var arrived, finished atomic.Int32
	reading := make(chan struct{}, 1) // then one at a time, as each takes the agent several times its size
	reading <- struct{}{}
	release := sync.OnceFunc(func() { <-reading })
	g := startWith(t, box{memory: 128 << 20}, nil, demo.Options{
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.ContentLength > int64(len(image)) {
					arrived.Add(1)
					reading <- struct{}{}
					defer func() { <-reading }()
				}
				next.ServeHTTP(w, r)
			})
		},
		Script: func(turn *demo.Turn) bool {
			if len(turn.Attachments) == 0 {
				return false
			}
			intact := slices.DeleteFunc(turn.Attachments, func(a demo.Attachment) bool { return !bytes.Equal(a.Data, image) })
			turn.Reply(fmt.Sprint(len(intact), " intact"))
			return true
		},
	})
	defer release()

	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	for range senders {
		conn := g.Open("").Conn
		sending.Go(func() {
			defer finished.Add(1)
			if err := conn.Send(t.Context(), input); err != nil {
				t.Error(err)
			} else if frames, err := conn.Until(t.Context(), "result", "error"); frames.Last().Reply != fmt.Sprint(images, " intact") {
				t.Errorf("a large turn ended with %s, %v", frames.Last(), err)
			}
		})
	}
	ninth := g.Open("")
	converseUntil := func(count *atomic.Int32, what string) {
		for done := range int32(senders) {
			harness.Eventually(t, what, func() bool {
				reached := count.Load() > done
				if got := ninth.Turn("echo hi").Last(); got.Reply != "hi" {
					t.Errorf("a small turn ended with %s", got)
				}
				return reached || t.Failed()
			})
		}
	}
	converseUntil(&arrived, "the large turns to reach the agent")
	release()
	converseUntil(&finished, "the large turns to finish")

	harness.Eventually(t, "the spool to empty", func() bool { return g.Metric("ttygate_spool_bytes") == 0 })
}
