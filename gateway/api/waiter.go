package api

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/transcript"
)

// A waiter's credential is checked every second, as a socket's is. Proxies give up on a silent answer after 30 s or more.
const keepAliveSeconds = 5

var (
	asEvents = &transcript.Framing{Header: func(dst []byte, _ int) []byte { return append(dst, "data: "...) }, Trailer: []byte("\n\n")}
	asBody   = &transcript.Framing{Header: func(dst []byte, _ int) []byte { return dst }, Trailer: []byte("\n")}

	errErased = limit.Refuse(http.StatusConflict, "the turn is gone from the history: its conversation was deleted or trimmed")
)

// A waiter is a caller who awaits a turn, and the sink of its session.
type waiter struct {
	call    *Call
	session *bridge.Session
	stream  bool // it is sent events, not only the result

	news    chan struct{} // never closed
	evicted atomic.Bool

	// Only relay's.
	outcome         bridge.Outcome
	begun, midFrame bool
}

func (w *waiter) Flush() { w.FlushLater() }

func (w *waiter) FlushLater() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}

// Evict leaves a deletion to the turn's result to report.
func (w *waiter) Evict(why bridge.Eviction) {
	if why != bridge.Deleted {
		w.evicted.Store(true)
		w.FlushLater()
	}
}

// relay writes what the session takes, until its turn has ended or its caller has gone.
func (w *waiter) relay() error {
	c := w.call
	if w.stream {
		w.begun = true
		c.W.Header().Set("X-Accel-Buffering", "no") // else nginx holds the events back
		c.begin(http.StatusOK, "text/event-stream")
	}
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	for age := 0; ; {
		batch, err := w.pass()
		switch {
		case err != nil:
			return w.fail(err)
		case batch.Ended && batch.Err != nil:
			return w.endErased()
		case batch.Ended:
			return nil
		case batch.More:
			continue
		case w.stream:
			_ = http.NewResponseController(c.W).Flush() // if it fails, the request's context ends
		}
		select {
		case <-w.news:
		case <-c.R.Context().Done():
			return nil
		case <-seconds.C:
			if age++; w.stream && age%keepAliveSeconds == 0 {
				_, _ = io.WriteString(c.W, ": keep-alive\n\n")
			}
		}
	}
}

// pass writes one batch, if the caller may still have it.
func (w *waiter) pass() (transcript.Batch, error) {
	buffer, framing := buffers.Get().(*[16 << 10]byte), asBody
	defer buffers.Put(buffer)
	if w.stream {
		framing = asEvents
	}
	batch := w.session.Reader().Take(buffer[:0], framing)
	w.outcome = w.session.Outcome() // under the conversation's lock, so whatever has ended the reader is done
	switch {
	case !w.call.Caller.Live():
		return batch, errWithdrawn
	case w.evicted.Load():
		return batch, errNotOwner
	case len(batch.Bytes) == 0:
		return batch, nil
	}
	w.midFrame = batch.MidFrame
	return batch, w.write(batch.Bytes)
}

func (w *waiter) write(frames []byte) error {
	if !w.begun {
		if w.outcome.WorthRetrying() {
			w.call.W.Header().Set("Retry-After", "5")
		}
		w.begun = true
		w.call.begin(w.outcome.HTTPStatus(), "application/json")
	}
	_, err := w.call.W.Write(frames)
	return err
}

// endErased is for a turn whose frames went before the caller had taken them all.
func (w *waiter) endErased() error {
	result := w.outcome.ErasedResult()
	if result == nil || w.midFrame || w.begun && !w.stream {
		return w.fail(errErased)
	} else if w.stream {
		result = fmt.Appendf(nil, "data: %s\n", result)
	}
	_ = w.write(result) // fails only if the caller has gone
	return nil
}

// fail says why there will be no result, in whichever way is still open.
func (w *waiter) fail(why error) error {
	if !w.begun {
		return why
	} else if !w.stream || w.midFrame {
		panic(http.ErrAbortHandler) // half an answer must not look whole
	}
	reason, _ := json.Marshal(why.Error(), lenient)                                     // a string always encodes
	_, _ = fmt.Fprintf(w.call.W, "data: {\"type\":\"error\",\"error\":%s}\n\n", reason) // fails only if the caller has gone
	return nil
}
