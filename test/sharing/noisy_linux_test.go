package sharing

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

// unlessOverShare drops the error of a handshake that got 429.
func unlessOverShare(err error) error {
	if refusal, ok := errors.AsType[*harness.Refusal](err); ok && refusal.Status == http.StatusTooManyRequests {
		return nil
	}
	return err
}

// sendMany sends frames on one socket as fast as it can, and returns when the gateway has handled all of them.
func sendMany(r *rig, ticket string, times int, frames ...string) {
	const ahead = 20 // their answers fit in the 32 KiB that may wait for one socket
	socket := harness.Open(r.t, r.as(ticket, "stream=full"))
	for i := range times {
		for _, frame := range frames {
			socket.Send(frame)
		}
		if i%ahead == ahead-1 || i == times-1 {
			socket.Send(`{"type":"auth","token":"` + ticket + `"}`)
			socket.Until("auth")
		}
	}
}

// Each noisy client has one ticket, which names no subject, and asks for more than there is for everyone.
var noisy = map[string]struct {
	make  func(r *rig, ticket string)
	named string // the reason with which the log must name it
}{
	"sockets": {func(r *rig, ticket string) {
		r.each(r.limit("sockets"), 16, func(ctx context.Context, _ int) error {
			_, err := r.stalled(ctx, ticket, "")
			return unlessOverShare(err)
		})
	}, "sockets"},

	"idle connections": {func(r *rig, ticket string) {
		r.each(min(10_000, r.limit("connections")+10), 16, func(ctx context.Context, _ int) error {
			conn, err := r.connect(ctx, true, head("GET /v1/conversations/noisy/history", ticket, 0))
			if err == nil {
				_, err = http.ReadResponse(bufio.NewReader(conn), nil)
			}
			return err
		})
	}, ""},

	"trickling messages": {func(r *rig, ticket string) {
		part := strings.Repeat(" ", size(40<<10, 32<<20))
		r.each(size(r.limit("spool_files"), 16), 4, func(ctx context.Context, _ int) error {
			ws, err := r.stalled(ctx, ticket, "")
			if err != nil {
				return err
			}
			_, err = io.WriteString(must(ws.Writer(r.t.Context(), websocket.MessageText)), part)
			return err
		})
	}, ""},

	"stalled uploads": {func(r *rig, ticket string) {
		r.each(size(400, 1600), 16, func(ctx context.Context, _ int) error {
			_, err := r.connect(ctx, true, head("POST /v1/conversations/noisy/turns", ticket, 1<<20)+strings.Repeat(" ", 40<<10))
			return err
		})
	}, "spool"},

	"stalled bodies": {func(r *rig, ticket string) {
		r.each(100, 16, func(ctx context.Context, _ int) error {
			_, err := r.connect(ctx, true, head("POST /v1/conversations/noisy/cancel", ticket, 1<<20))
			return err
		})
	}, "buffer"},

	"downloads from a silent agent": {func(r *rig, ticket string) {
		r.each(size(100, 3000), 16, func(ctx context.Context, _ int) error {
			_, err := r.connect(ctx, true, head("GET /v1/conversations/noisy/files/silent", ticket, 0))
			return err
		})
	}, "downloads"},

	"stalled readers": {func(r *rig, ticket string) {
		r.each(size(40, 200), 16, func(ctx context.Context, _ int) error {
			_, err := r.stalled(ctx, ticket, "stream=full")
			return err
		})
		harness.Open(r.t, r.as(ticket, "")).Turn(fmt.Sprint("flood ", size(4, 24)))
	}, ""},

	"bad frames, pings and commands": {func(r *rig, ticket string) {
		sendMany(r, ticket, size(300, 30_000), "{", `{"type":"ping"}`, `{"type":"cancel"}`, `{"type":"auth","token":"wrong"}`,
			`{"type":"input","text":"/status"}`, `{"type":"input","text":"/stop"}`, `{"type":"input","text":"/reset"}`)
	}, "invalid"},

	"cancelled inputs": {func(r *rig, ticket string) {
		harness.Open(r.t, r.as(ticket, "")).Send(harness.Input("wait"))
		harness.Eventually(r.t, "the turn to run", func() bool { return r.Metric("ttygate_running_turns") == 1 })
		sendMany(r, ticket, size(2000, 100_000), `{"type":"input","text":"hi"}`, `{"type":"cancel"}`)
	}, "too_many_failures"},
}

func TestAQuietUserDoesNotNoticeANoisyOne(t *testing.T) {
	for name, client := range noisy {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, box{memory: size(128, 384) << 20, files: size(512, 0)}, nil)
			quiet := r.quietUser()
			client.make(r, r.ticket(object{"conversation_id": "noisy"}))
			quiet.noticesNothing()

			logs, stored := r.Logs(), r.Metric("ttygate_history_bytes")
			if client.named != "" && !slices.ContainsFunc(strings.Split(logs, "\n"), func(line string) bool {
				return strings.Contains(line, `"holder":"conversation noisy"`) && strings.Contains(line, `"reason":"`+client.named+`"`)
			}) {
				t.Errorf("the log does not name it for %s", client.named)
			}
			if len(logs) > 100<<10 || stored > 1<<20 {
				t.Errorf("it caused %d bytes of log, and %.0f of history", len(logs), stored)
			}
		})
	}
}

func TestOneSubjectHasAQuarterOfTheTurns(t *testing.T) {
	t.Parallel()
	r := start(t, box{}, env{"TTY_MAX_TURNS": "8"})
	quiet := r.quietUser()
	var statuses []int
	for i := range 8 {
		id := fmt.Sprint("noisy", i)
		request := must(http.NewRequest(http.MethodPost, r.URL(harness.ConversationPath(id, "turns")), strings.NewReader(`{"text":"wait"}`)))
		request.Header = http.Header{"Tty-Token": {r.ticket(object{"subject": "noisy", "conversation_id": id})}, "Prefer": {"respond-async"}}
		response := must(r.Client.Do(request))
		response.Body.Close()
		statuses = append(statuses, response.StatusCode)
	}
	if fmt.Sprint(statuses) != "[202 202 429 429 429 429 429 429]" || r.Metric(`ttygate_share_refusals_total{limit="turns"}`) != 6 {
		t.Errorf("the turns got %v", statuses)
	}
	quiet.noticesNothing()
}

func TestStalledUploadsGiveWayWhenTheSpoolIsFull(t *testing.T) {
	t.Parallel()
	r := start(t, box{files: 512}, nil)
	const part = 64 << 10
	r.each(r.limit("spool_files"), 4, func(ctx context.Context, _ int) error {
		_, err := r.connect(ctx, true, head("POST /v1/conversations/a/turns", r.Token, 2*part)+strings.Repeat(" ", part))
		return err
	})
	harness.Eventually(t, "the spool to fill", func() bool { return int(r.Metric("ttygate_spool_bytes")) == part*r.limit("spool_files") })
	// An upload counts as stalled only after a pause, and until then the answer is to try again.
	socket := r.Open("")
	harness.Eventually(t, "room for a large message", func() bool {
		socket.Send(withImage())
		return socket.Until("result", "error").Last().Status == "ok"
	})
}

func TestSilentConnectionsDoNotCrowdOutGoodOnes(t *testing.T) {
	t.Parallel()
	r := start(t, box{memory: size(128, 384) << 20, files: size(512, 0)}, nil)
	quiet := r.quietUser()
	slow := must(r.connect(t.Context(), true, "GET /v1/conversations HTTP/1.1\r\n"))
	r.each(size(2000, 10_000), 16, func(ctx context.Context, _ int) error {
		_, err := r.connect(ctx, false, "")
		return err
	})
	quiet.noticesNothing()
	fmt.Fprintf(slow, "Host: gateway\r\nAuthorization: Bearer %s\r\n\r\n", r.Token)
	if _, err := http.ReadResponse(bufio.NewReader(slow), nil); err != nil {
		t.Errorf("the oldest handshake, which was slow and not silent: %v", err)
	}
	if r.Metric(`ttygate_refusals_total{limit="handshakes"}`) == 0 {
		t.Error("the flood did not fill the listener")
	}
}
