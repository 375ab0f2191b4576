package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
)

// storedBreadth is the part of breadth that is about the control plane and the store.
var storedBreadth = []scenario{
	{
		name: "http", load: "100 HTTP turns, each with %d KiB of text", unit: "CPU µs a KiB",
		size: 20, subjects: alone, run: (*trial).httpTurns,
	},
	{
		name: "sse", load: "16 callers, 2 streamed HTTP turns each of %d tokens", unit: "CPU µs a token",
		size: 1000, subjects: alone, run: (*trial).sse,
	},
	{
		name: "frames", load: "history with `frames=true`, of a turn of %d tokens", unit: "CPU µs a token",
		size: 20_000, subjects: alone,
		run: func(t *trial, n int) (float64, error) {
			if err := t.httpTurn(t.conversation(0), token, t.agent.learn(t.ctx, tokens(script{}, prose, n))); err != nil {
				return 0, err
			}
			read := t.get("/v1/conversations/"+t.conversation(0)+"/history?frames=true", `"type":"delta"`)
			return t.cpu(20*n, func() error { return t.each(20, 1, func(int) error { return read() }) })
		},
	},
	{
		name: "delete", load: "deleting a conversation of %d MiB", unit: "ms a MiB",
		size: 10, subjects: alone, fresh: true,
		run: afterFilling(func(t *trial) error {
			return t.call(io.Discard, http.MethodDelete, "/v1/conversations/"+t.conversation(0), token, nil)
		}),
	},
	{
		name: "backup", load: "a backup of %d MiB", unit: "ms a MiB",
		size: 20, subjects: alone, fresh: true,
		run: afterFilling(func(t *trial) error {
			_, err := t.backup()
			return err
		}),
	},
	{
		name: "trim", load: "%d MiB of turns, with `TTY_MAX_HISTORY=8MiB`", unit: "CPU µs a KiB",
		size: 20, subjects: alone, env: []string{"TTY_MAX_HISTORY=8MiB"},
		run: func(t *trial, n int) (float64, error) {
			return t.cpu(n<<10, func() error { return t.fillHistory(n, 8) })
		},
	},
	{
		name: "import", load: "start to `hello` on a format 1 store of %d messages", unit: "µs a message",
		size: 5000, subjects: alone, fresh: true, run: (*trial).importStore,
	},
	{
		name: "events", load: "%d HTTP turns, until their events have arrived", unit: "µs a turn",
		size: 500, subjects: alone, run: (*trial).events,
		env: []string{"TTY_EVENTS_URL=$AGENT/events", "TTY_EVENTS_SECRET=whsec_" + strings.Repeat("A", 32)},
	},
}

func afterFilling(work func(*trial) error) func(*trial, int) (float64, error) {
	return func(t *trial, mib int) (float64, error) {
		if err := t.fillHistory(mib, 1); err != nil {
			return 0, err
		}
		return elapsed(1000*mib, func() error { return work(t) })
	}
}

func (t *trial) httpTurns(kib int) (float64, error) {
	const turns = 100
	sc, _ := t.shortTurn(0)
	sc = t.agent.learnAs(t.ctx, sc, sc.name+strings.Repeat(" ", kib<<10))
	return t.cpu(turns*kib, func() error {
		return t.each(turns, 4, func(i int) error { return t.httpTurn(t.conversation(i), token, sc) })
	})
}

func (t *trial) sse(n int) (float64, error) {
	const callers, turns = 16, 2
	sc := t.agent.learn(t.ctx, tokens(script{full: true}, prose, n))
	return t.cpu(callers*turns*n, func() error {
		return t.each(callers*turns, callers, func(i int) error {
			var events bytes.Buffer
			err := t.call(&events, http.MethodPost, "/v1/conversations/"+t.conversation(i)+"/turns", token, strings.NewReader(`{"text":"`+sc.name+`"}`), "Accept", "text/event-stream")
			if got := bytes.Count(events.Bytes(), []byte(`data: {"type":"delta"`)); err == nil && got != n {
				err = fmt.Errorf("%d of %d tokens were streamed", got, n)
			}
			return err
		})
	})
}

func (t *trial) events(n int) (float64, error) {
	sc, _ := t.shortTurn(0)
	want := t.agent.events.Load() + int64(n)
	return elapsed(n, func() error {
		err := t.each(n, 4, func(i int) error { return t.httpTurn(t.conversation(i), token, sc) })
		for ; err == nil && t.agent.events.Load() < want; err = t.ctx.Err() {
			time.Sleep(time.Millisecond)
		}
		return err
	})
}

func (t *trial) importStore(n int) (float64, error) {
	t.server.stop()
	folder := filepath.Join(t.server.dir, ".local/state/ttygate")
	if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o700)); err != nil {
		return 0, err
	}
	db, err := bolt.Open(filepath.Join(folder, "messages.db"), 0o600, nil)
	if err != nil {
		return 0, err
	}
	want := messages(min(n, 100), reminder)
	if err := errors.Join(db.Update(func(tx *bolt.Tx) (err error) {
		for _, name := range strings.Fields("meta envelopes texts seen schedules due recurring cron") {
			bucket, _ := tx.CreateBucket([]byte(name)) // the file is new
			err = errors.Join(err, bucket.SetSequence(1))
		}
		for i := range n {
			key, conversation := binary.BigEndian.AppendUint64(nil, uint64(i+1)), t.conversation(1+i/len(want))
			envelope := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64([]byte{1}, uint64(time.Now().UnixNano())), uint16(len(conversation)))
			err = errors.Join(err, tx.Bucket([]byte("envelopes")).Put(key, fmt.Append(envelope, conversation, i)),
				tx.Bucket([]byte("texts")).Put(key, fmt.Appendf(nil, "%d: %s", i%len(want), reminder)))
		}
		return err
	}), db.Close()); err != nil {
		return 0, err
	}
	millis, err := t.restart()
	if err != nil {
		return 0, err
	}
	return 1000 * millis / float64(n), t.collect(1, want)
}
