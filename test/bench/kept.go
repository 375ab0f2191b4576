package main

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/test/harness"
)

// keptScenarios show that what is kept costs nothing until it is read.
var keptScenarios = []scenario{
	{
		name: "history", load: "the latest page of a conversation of %d turns", unit: "median µs",
		size: 10_000, small: new(100), subjects: alone, target: 1.5,
		run: func(t *trial, n int) (float64, error) {
			return t.onceFilled(func() error { return t.fillConversation(n) }, t.get("/v1/conversations/kept/history", `"reply"`))
		},
	},
	{
		name: "history-socket", load: "a socket with `last=20` in a conversation of %d turns", unit: "median µs",
		size: 10_000, small: new(100), subjects: alone, target: 1.5,
		run: func(t *trial, n int) (float64, error) {
			return t.onceFilled(func() error { return t.fillConversation(n) }, func() error { return t.replayAll("conversation_id=kept&stream=full&last=20", new(0)) })
		},
	},
	listing("list", "the first page", "/v1/conversations", `"title"`),
	listing("list-subject", "one subject's page", "/v1/conversations?subject=user-0", `"title"`),
	listing("list-usage", "a month's usage by subject, its first page,", "/v1/usage?from="+time.Now().UTC().Format("2006-01")+"-01", `"cost_usd"`),
	{
		name: "start", load: "to `hello` after a crash, with %d MiB of history", unit: "ms",
		size: 1024, small: new(0), subjects: alone, target: 2, run: (*trial).startAfterCrash,
	},
	{
		name: "kept", load: "%d conversations of 5 turns, once their sockets have gone", unit: "MiB above rest",
		size: 20_000, subjects: alone, target: 24, fresh: true, run: (*trial).kept,
	},
	{
		name: "disk", load: "%d turns of 500 tokens of prose, one every 10 ms", unit: "KiB a turn",
		size: 400, subjects: alone, target: 10, fresh: true, run: (*trial).disk,
	},
	{
		name: "storm", load: "%d clients connect at once over TLS 1.2, 400 ms away", unit: "that fail",
		size: 4000, subjects: alone, mustBeZero: true, fresh: true, run: (*trial).storm,
	},
}

// listing is a request among conversations of which each subject has ten.
func listing(name, what, path, holds string) scenario {
	return scenario{
		name: name, load: what + " with %d conversations", unit: "median µs", size: 100_000, small: new(1000), subjects: alone, target: 1.5,
		run: func(t *trial, n int) (float64, error) {
			sc, _ := t.shortTurn(0)
			return t.onceFilled(func() error {
				return t.each((n+9)/10, dialers, func(user int) error {
					ticket, err := t.mint(fmt.Sprintf(`{"scope":"all","subject":"user-%d"}`, user))
					for i := 0; i < 10 && err == nil; i++ {
						err = t.httpTurn(t.conversation(10*user+i), ticket, sc)
					}
					return err
				})
			}, t.get(path, holds))
		},
	}
}

// onceFilled returns the median time of a request, on a server that it fills at its first run.
func (t *trial) onceFilled(fill, request func() error) (_ float64, err error) {
	if err = t.fillOnce(fill); err != nil {
		return 0, err
	}
	times := make([]float64, max(3, int(200*t.scale)))
	for i := 0; i < len(times) && err == nil; i++ {
		times[i], err = elapsed(1, request)
	}
	return median(times), err
}

func (t *trial) fillOnce(fill func() error) error {
	if t.server.filled {
		return nil
	}
	t.server.filled = true
	return fill()
}

func (t *trial) get(path, holds string) func() error {
	return func() error {
		var answer bytes.Buffer
		err := t.call(&answer, http.MethodGet, path, token, nil)
		if err == nil && !bytes.Contains(answer.Bytes(), []byte(holds)) {
			err = fmt.Errorf("%s lacks %s: %.200s", path, holds, &answer)
		}
		return err
	}
}

func (t *trial) httpTurn(conversation, credential string, sc *script) error {
	var answer bytes.Buffer
	err := t.call(&answer, http.MethodPost, "/v1/conversations/"+conversation+"/turns", credential, strings.NewReader(`{"text":"`+sc.name+`"}`))
	if err == nil && !bytes.Contains(answer.Bytes(), sc.want[len(sc.want)-1].holds) {
		err = fmt.Errorf("the turn's answer is %.200s", &answer)
	}
	return err
}

func (t *trial) fillConversation(turns int) error {
	sc := t.agent.learn(t.ctx, tokens(script{}, prose, 100))
	return t.each(turns, 4, func(int) error { return t.httpTurn("kept", token, sc) })
}

// replayAll opens a socket, reads its replay, and adds the number of its frames.
func (t *trial) replayAll(query string, frames *int) error {
	s, err := t.dial(query, token)
	if err != nil {
		return err
	}
	for latest := seq(s.hello); s.seq < latest; *frames++ {
		if _, _, err := s.next(); err != nil {
			return err
		}
	}
	return s.leave()
}

// noise is a turn whose tool results take a MiB however they are compressed.
func (t *trial) noise() *script {
	random := rand.NewChaCha8([32]byte{})
	pieces := make([]string, 64<<10)
	for i := range pieces {
		piece := make([]byte, 48)
		_, _ = random.Read(piece)
		pieces[i] = base64.StdEncoding.EncodeToString(piece)
	}
	return t.agent.learn(t.ctx, calls(pieces, 16, 64<<10))
}

// fillHistory runs a turn for each MiB, in so many conversations.
func (t *trial) fillHistory(mib, conversations int) error {
	sc := t.noise()
	return t.each(mib, 4, func(i int) error { return t.httpTurn(t.conversation(i%conversations), token, sc) })
}

func (t *trial) startAfterCrash(mib int) (float64, error) {
	if err := t.fillOnce(func() error { return t.fillHistory(mib, 100) }); err != nil {
		return 0, err
	}
	s, err := t.dial(t.query(0, true), token)
	if err != nil {
		return 0, err
	}
	unfinished := t.agent.learn(t.ctx, tokens(script{full: true, pace: 10 * time.Millisecond}, prose, 1000))
	if _, err := s.Write(inputFor(unfinished)); err != nil {
		return 0, err
	}
	if err := s.expect(unfinished.want[0]); err != nil {
		return 0, err
	}
	t.server.stop()
	return t.restart()
}

// restart returns the ms from starting the server to its hello.
func (t *trial) restart() (float64, error) {
	return elapsed(1000, func() error {
		if err := t.server.start(t.ctx); err != nil {
			return err
		}
		_, err := t.dial(t.query(0, true), token)
		return err
	})
}

func (t *trial) kept(n int) (float64, error) {
	sc := t.agent.learn(t.ctx, tokens(script{full: true}, prose, 50))
	kib, err := t.growth(resident, func() error {
		err := t.each(n, dialers, func(i int) error {
			s, err := t.dial(t.query(i, true), token)
			for turn := 0; turn < 5 && err == nil; turn++ {
				err = s.turn(inputFor(sc), sc)
			}
			if err != nil {
				return err
			}
			return s.leave()
		})
		time.Sleep(time.Duration(min(t.scale, 1) * float64(5*time.Second)))
		return err
	})
	return kib / 1024, err
}

// manualTokens cuts the sentences of ttygate's own manual as a model's tokeniser would.
func (t *trial) manualTokens() (all []string) {
	pages, _ := filepath.Glob(filepath.Join(t.root, "docs", "*.md"))
	for _, page := range pages {
		text, _ := os.ReadFile(page)
		for _, line := range regexp.MustCompile(`(?m)^[A-Za-z].*\n`).FindAllString(string(text), -1) {
			all = append(all, regexp.MustCompile(` ?[A-Za-z]{1,8}|(?s).`).FindAllString(line, -1)...)
		}
	}
	return all
}

func (t *trial) disk(n int) (float64, error) {
	const length, atOnce = 500, 200
	text := t.manualTokens()
	before, err := t.backup()
	if err != nil {
		return 0, err
	}
	err = t.each(n, atOnce, func(i int) error {
		from := i * 137 % (len(text) - length)
		sc := script{pace: time.Duration(min(t.scale, 1) * float64(10*time.Millisecond))}
		return t.httpTurn(t.conversation(i%atOnce), token, t.agent.learn(t.ctx, streamed(sc, text[from:from+length])))
	})
	if err != nil {
		return 0, err
	}
	after, err := t.backup()
	return float64(after-before) / 1024 / float64(n), err
}

// backup takes one, and returns its size, which is that of the store's file.
func (t *trial) backup() (int64, error) {
	request, err := http.NewRequestWithContext(t.ctx, http.MethodGet, "http://"+t.server.admin+"/backup", nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+harness.Token)
	response, err := t.http.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the backup answered %s", response.Status)
	}
	return io.Copy(io.Discard, response.Body)
}

// A distant connection sends its first bytes with its handshake, and the rest a round trip after the server's.
type distant struct {
	net.Conn
	spoke bool
}

func (c *distant) Write(p []byte) (int, error) {
	if c.spoke {
		time.Sleep(400 * time.Millisecond)
	}
	c.spoke = true
	return c.Conn.Write(p)
}

func (t *trial) storm(n int) (float64, error) {
	config := t.tls.Clone()
	config.MinVersion, config.MaxVersion, config.ServerName = tls.VersionTLS12, tls.VersionTLS12, "127.0.0.1"
	dialer := ws.Dialer{TLSClient: func(conn net.Conn, _ string) net.Conn { return tls.Client(&distant{Conn: conn}, config) }}
	var failed atomic.Int64
	err := t.each(n, -1, func(i int) error {
		if _, err := t.dialWith(dialer, t.query(i, false), token); err != nil {
			failed.Add(1)
		}
		return nil
	})
	return float64(failed.Load()), err
}
