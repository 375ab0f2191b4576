package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"os/exec"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/golang-jwt/jwt/v5"
)

// breadth covers what the scenarios miss. Each runs at its size and at ten times that.
var breadth = append([]scenario{
	{
		name: "unicode", load: "16 sockets, 2 turns each of %d non-ASCII tokens", unit: "CPU µs a token",
		size: 1000, subjects: bridges, against: baseline,
		run: func(t *trial, n int) (float64, error) {
			return t.stream(16, 2, n, tokens(script{full: true}, unicode, n))
		},
	},
	{
		name: "escapes", load: "tool results of %d KiB, mostly escapes", unit: "CPU µs a KiB",
		size: 4, subjects: bridges, against: baseline,
		run: func(t *trial, n int) (float64, error) { return t.stream(4, 10, 25*n, calls(escapes, 25, n<<10)) },
	},
	{
		name: "lines", load: "tool results of %d KiB", unit: "CPU µs a KiB",
		size: maxContent >> 10 / 10, subjects: bridges, against: baseline,
		run: func(t *trial, n int) (float64, error) { return t.stream(4, 10, 8*n, calls(source, 8, n<<10)) },
	},
	{
		name: "deltas", load: "one turn of %d tokens", unit: "CPU µs a token",
		size: 100_000, subjects: bridges, against: baseline,
		run: func(t *trial, n int) (float64, error) { return t.stream(1, 1, n, tokens(script{full: true}, prose, n)) },
	},
	{
		name: "replay", load: "20 replays from disk of %d tokens", unit: "CPU µs a frame",
		size: 25_000, subjects: alone, run: (*trial).replay,
	},
	{
		name: "viewers", load: "%d viewers of 100 tokens, one every 10 ms", unit: "CPU µs a delivery",
		size: 100, subjects: alone, run: (*trial).viewers,
	},
	{
		name: "ticket", load: "%d handshakes, each with its own ticket", unit: "CPU µs",
		size: 100, subjects: alone,
		run: func(t *trial, n int) (float64, error) { return t.connect(n, t.ticket) },
	},
	{
		name: "jwt", load: "%d handshakes, each with its own ES256 JWT", unit: "CPU µs",
		size: 100, subjects: alone,
		run: func(t *trial, n int) (float64, error) { return t.connect(n, t.jwt) },
	},
	{
		name: "proxy", load: "the operator proxy: 16 callers, 10 turns each of %d tokens", unit: "CPU µs a token",
		size: 500, subjects: []string{ttygate, caddy}, against: caddy, run: (*trial).proxy,
	},
	{
		name: "held", load: "%d messages posted with no socket, then received", unit: "µs a message",
		size: 100, subjects: alone, fresh: true, run: (*trial).held,
	},
	{
		name: "schedules", load: "%d schedules made by 16 callers, then listed", unit: "µs a schedule",
		size: 1000, subjects: alone, fresh: true, run: (*trial).schedules,
	},
	{
		name: "attach", load: "`ttygate attach` with %d lines from a pipe", unit: "µs a line",
		size: 100, subjects: alone, run: (*trial).attach,
	},
}, storedBreadth...)

func (t *trial) replay(n int) (float64, error) {
	const turns, replays = 10, 20
	sc := tokens(script{full: true}, prose, n/turns+1)
	if _, err := t.stream(1, turns, 1, sc); err != nil {
		return 0, err
	}
	frames := 0
	total, err := t.cpu(1, func() error {
		return t.each(replays, 1, func(int) error { return t.replayAll(t.query(0, true)+"&last=10", &frames) })
	})
	if err == nil && frames < replays*len(sc.want) {
		err = fmt.Errorf("%d frames in %d replays: less than the last turn", frames, replays)
	}
	return total / float64(frames), err
}

func (t *trial) viewers(n int) (float64, error) {
	sc := t.agent.learn(t.ctx, tokens(script{full: true, pace: 10 * time.Millisecond}, prose, 100))
	sockets, err := t.open(n, 1, true)
	if err != nil {
		return 0, err
	}
	return t.cpu(n*len(sc.want), func() error {
		return t.broadcast(sockets[1:], sc.want, func() error { return sockets[0].turn(inputFor(sc), sc) })
	})
}

func (t *trial) ticket(conversation int) (string, error) {
	return t.mint(`{"conversation_id":"` + t.conversation(conversation) + `"}`)
}

func (t *trial) mint(request string) (string, error) {
	var body bytes.Buffer
	if err := t.call(&body, http.MethodPost, "/v1/tickets", token, strings.NewReader(request)); err != nil {
		return "", err
	}
	var answer map[string]string
	err := json.Unmarshal(body.Bytes(), &answer)
	return answer["ticket"], err
}

func (t *trial) jwt(conversation int) (string, error) {
	unsigned := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
		"iss": platform, "aud": platform, "sub": "user", "exp": time.Now().Add(time.Hour).Unix(),
		"conversation_id": t.conversation(conversation), "scope": "chat",
	})
	unsigned.Header["kid"] = platform
	return unsigned.SignedString(t.platformKey)
}

func (t *trial) proxy(n int) (float64, error) {
	const callers, turns = 16, 10
	sc := t.agent.learn(t.ctx, tokens(script{}, prose, n))
	want, err := io.ReadAll(httputil.NewChunkedReader(strings.NewReader(string(sc.writes[0].chunks) + "0\r\n")))
	if err != nil {
		return 0, err
	}
	return t.cpu(callers*turns*n, func() error {
		return t.each(callers*turns, callers, func(i int) error {
			var got bytes.Buffer
			// The length is hidden, so the body goes chunked. Otherwise Caddy now and then
			// cuts off an answer that begins before it has seen the request's end.
			request := io.MultiReader(strings.NewReader(`{"conversationId":"` + t.conversation(i) + `","text":"` + sc.name + `"}`))
			err := t.call(&got, http.MethodPost, "/gui/v1/turns", operatorToken, request)
			if err == nil && !bytes.Equal(got.Bytes(), want) {
				err = fmt.Errorf("the proxy gave %d bytes that are not the agent's %d", got.Len(), len(want))
			}
			return err
		})
	})
}

func (t *trial) held(n int) (float64, error) {
	want := messages(n, reminder)
	return elapsed(n, func() error {
		if err := t.post(0, want); err != nil {
			return err
		}
		return t.collect(0, want)
	})
}

// collect attaches to a conversation and receives its held messages.
func (t *trial) collect(conversation int, want []frame) error {
	s, err := t.dial(t.query(conversation, false), token)
	if err != nil {
		return err
	}
	return s.expect(want...)
}

func (t *trial) schedules(n int) (float64, error) {
	const perConversation = 100 // the limit
	return elapsed(n, func() error {
		return t.each((n+perConversation-1)/perConversation, 16, func(i int) error {
			path := "/v1/conversations/" + t.conversation(i) + "/schedules"
			count := min(perConversation, n-i*perConversation)
			for j := range count {
				request := strings.NewReader(fmt.Sprintf(`{"text":%q,"in":"%dm"}`, reminder, 60+j))
				if err := t.call(io.Discard, http.MethodPost, path, token, request); err != nil {
					return err
				}
			}
			var list strings.Builder
			err := t.call(&list, http.MethodGet, path, token, nil)
			if listed := strings.Count(list.String(), reminder); err == nil && listed != count {
				err = fmt.Errorf("%d of %d schedules are listed", listed, count)
			}
			return err
		})
	})
}

func (t *trial) attach(n int) (float64, error) {
	sc := t.agent.learn(t.ctx, tokens(script{}, []string{"word"}, 10))
	cmd := exec.CommandContext(t.ctx, t.binary, "attach", "-ca", t.certFile, "wss://"+t.server.addr+"/tty")
	cmd.Env = []string{"TTY_TOKEN=" + token}
	cmd.Stdin = strings.NewReader(strings.Repeat(sc.name+"\n", n))
	return elapsed(n, func() error {
		out, err := cmd.CombinedOutput()
		if replies := bytes.Count(out, []byte(strings.Repeat("word", 10)+"\n")); err != nil || replies != n {
			return fmt.Errorf("attach printed %d of %d replies and ended with %v: %s", replies, n, cmd.ProcessState, out[max(0, len(out)-200):])
		}
		return nil
	})
}
