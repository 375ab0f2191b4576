package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// dialers is how many sockets connect at once.
	dialers = 16
	// aftermath is how long CPU still counts after a load: ttygate collects its garbage 1 to 2 s later.
	aftermath = 2500 * time.Millisecond
)

// A trial is one run of one scenario against one server.
type trial struct {
	*rig
	server *server
	id     string // keeps its conversations apart from earlier trials'
	ctx    context.Context
	fail   context.CancelCauseFunc // closes every socket, so that no reader waits on after a failure

	lingering sync.WaitGroup
}

func (r *rig) try(ctx context.Context, srv *server, sc scenario) (float64, error) {
	ctx, stop := context.WithTimeoutCause(ctx, 5*time.Minute, errors.New("not finished after 5 minutes"))
	defer stop()
	t := &trial{rig: r, server: srv, id: rand.Text()[:8]}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	figure, err := sc.run(t, sc.size)
	err = cmp.Or(context.Cause(t.ctx), err) // the first failure; the others follow from it
	t.fail(nil)
	t.lingering.Wait()
	if err != nil {
		return 0, srv.explain(err)
	}
	return figure, nil
}

func (t *trial) conversation(i int) string { return fmt.Sprintf("%s-%d", t.id, i) }

func (t *trial) query(conversation int, full bool) string {
	query := "conversation_id=" + t.conversation(conversation)
	if full {
		query += "&stream=full"
	}
	return query
}

// each calls do with 0 to n-1, that many workers at a time.
func (t *trial) each(n, workers int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := 0; i < n && t.ctx.Err() == nil; i++ {
		group.Go(func() error {
			if err := do(i); err != nil {
				t.fail(err)
			}
			return nil
		})
	}
	_ = group.Wait()
	return context.Cause(t.ctx)
}

// open connects n sockets, spread over that many conversations.
func (t *trial) open(n, conversations int, full bool) ([]*socket, error) {
	sockets := make([]*socket, n)
	return sockets, t.each(n, dialers, func(i int) (err error) {
		sockets[i], err = t.dial(t.query(i%conversations, full), token)
		return err
	})
}

// broadcast runs send while every socket expects the same frames.
func (t *trial) broadcast(sockets []*socket, want []frame, send func() error) error {
	return t.each(len(sockets)+1, -1, func(i int) error {
		if i == len(sockets) {
			return send()
		}
		err := sockets[i].expect(want...)
		if err == nil {
			t.linger(sockets[i]) // a message is delivered only once the ping behind it is answered
		}
		return err
	})
}

// linger answers a socket's pings until the trial ends. A further frame or a close fails the trial.
func (t *trial) linger(s *socket) {
	t.lingering.Go(func() {
		_, payload, err := s.next()
		if err == nil {
			err = fmt.Errorf("unexpected frame %.200s", payload)
		}
		t.fail(err)
	})
}

// call makes a request that must succeed, and copies its answer to w.
func (t *trial) call(w io.Writer, method, path, credential string, body io.Reader, header ...string) error {
	request, err := http.NewRequestWithContext(t.ctx, method, "https://"+t.server.addr+path, body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+credential)
	request.Header.Set("Content-Type", "application/json")
	if len(header) == 2 {
		request.Header.Set(header[0], header[1])
	}
	response, err := t.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		answer, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s %s", method, path, response.Status, answer)
	}
	_, err = io.Copy(w, response.Body)
	return err
}

// post sends messages to a conversation, one after another.
func (t *trial) post(conversation int, messages []frame) error {
	for _, message := range messages {
		path := "/v1/conversations/" + t.conversation(conversation) + "/messages"
		if err := t.call(io.Discard, http.MethodPost, path, token, strings.NewReader("{"+string(message.holds)+"}")); err != nil {
			return err
		}
	}
	return nil
}

func messages(n int, text string) []frame {
	frames := make([]frame, n)
	for i := range frames {
		frames[i] = frame{"message", []byte(`"text":` + quote(fmt.Sprintf("%d: %s", i, text)))}
	}
	return frames
}

// cpu returns the server's CPU µs for each unit of a load, including what it still does afterwards.
func (t *trial) cpu(units int, load func() error) (float64, error) {
	before, err := settledCPU(t.server.pid)
	if err != nil {
		return 0, err
	}
	if err := load(); err != nil {
		return 0, err
	}
	t.stage.Unlock() // the next subject need not wait for this
	defer t.stage.Lock()
	time.Sleep(time.Duration(min(t.scale, 1) * float64(aftermath)))
	after, err := settledCPU(t.server.pid)
	return micros(after-before) / float64(units), err
}

// growth returns the KiB by which a load raises the server's memory above its resident set at rest.
func (t *trial) growth(field string, load func() error) (float64, error) {
	if _, err := settledCPU(t.server.pid); err != nil {
		return 0, err
	}
	rest, err := memory(t.server.pid, resident)
	if err != nil {
		return 0, err
	}
	if err := load(); err != nil {
		return 0, err
	}
	loaded, err := memory(t.server.pid, field)
	return loaded - rest, err
}

// elapsed returns the µs that each unit of a load takes by the clock.
func elapsed(units int, load func() error) (float64, error) {
	start := time.Now()
	err := load()
	return micros(time.Since(start)) / float64(units), err
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
