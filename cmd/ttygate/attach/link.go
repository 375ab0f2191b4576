package attach

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"

	"github.com/gobwas/ws"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
	maxMerged  = 256 << 10 // bytes of deltas in one event
)

// An event is a frame, or the end of a connection.
type event struct {
	frame
	socket *socket // with hello
	err    error   // the connection is lost; for good if this is a finalError
}

// A link keeps a socket open on one conversation, and resumes where the last one stopped.
type link struct {
	to       target
	history  bool          // begin with all that the gateway has kept
	patience time.Duration // give up after an outage this long; zero is never
	events   chan event    // unbuffered, so that no pong acknowledges a message that will not be shown

	// run's own
	epoch  string
	after  uint64
	merged []byte // the text of the frames up to after that are not yet in an event
	kind   string // their type
}

// start runs the link until stop, which waits for it.
func (l *link) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	l.events = make(chan event)
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.emit(ctx, event{err: finalError{l.run(ctx)}})
	}()
	return func() {
		cancel()
		<-done
	}
}

// run returns the reason for giving up. The first connection gets one try, so
// that a mistake shows at once.
func (l *link) run(ctx context.Context) error {
	wait, lostAt := firstRetry, time.Now()
	for {
		began := time.Now()
		greeted, err := l.connect(ctx)
		if _, final := errors.AsType[finalError](err); final || l.epoch == "" {
			return err
		}
		if greeted {
			lostAt = time.Now()
			if lostAt.Sub(began) > lastRetry {
				wait = firstRetry
			}
			l.emit(ctx, event{err: err})
		} else if l.patience > 0 && time.Since(lostAt) > l.patience {
			return fmt.Errorf("gave up after %v: %w", l.patience, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait/2 + rand.N(wait/2)):
			wait = min(2*wait, lastRetry)
		}
	}
}

// connect serves one connection, and reports whether it got as far as hello.
func (l *link) connect(ctx context.Context) (greeted bool, err error) {
	query := url.Values{"stream": {"full"}}
	if l.to.conversation != "" {
		query.Set("conversation_id", l.to.conversation)
	}
	if l.epoch != "" {
		query.Set("epoch", l.epoch)
	}
	if l.epoch != "" || l.history {
		query.Set("after", strconv.FormatUint(l.after, 10))
	}
	sock, err := l.to.dial(ctx, query)
	if err != nil {
		return false, err
	}

	serving, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	var f frame
	err = sock.serve(serving, func(message []byte) error {
		f.decode(message)
		switch {
		case greeted:
			l.pass(ctx, &f)
		case f.Type == "hello" && f.Epoch != "":
			greeted = true
			l.greet(&f)
			l.emit(ctx, event{frame: f, socket: sock})
		default:
			hangUp(finalError{fmt.Errorf("%s is not a ttygate gateway: it has no full stream", &l.to.url)})
		}
		return serving.Err()
	}, func() { l.flush(ctx) })
	l.flush(ctx)

	if serving.Err() != nil {
		return greeted, context.Cause(serving)
	}
	err = fmt.Errorf("connection lost: %w", err)
	if closed, ok := errors.AsType[closeError](err); ok {
		switch closed.code {
		case ws.StatusProtocolError, ws.StatusUnsupportedData, ws.StatusInvalidFramePayloadData:
			err = finalError{err}
		}
	}
	return greeted, err
}

func (l *link) greet(hello *frame) {
	switch {
	case l.epoch == "" && !l.history:
		l.after = hello.Seq
	case l.epoch != hello.Epoch:
		l.after = 0
	}
	l.epoch, l.to.conversation = hello.Epoch, hello.Conversation
}

// pass hands a frame on. Pieces of text that arrive together go as one, so that the
// cost of drawing does not grow with their number.
func (l *link) pass(ctx context.Context, f *frame) {
	if f.Type != l.kind || f.Text == "" || len(l.merged) > maxMerged {
		l.flush(ctx)
	}
	if f.Seq != 0 {
		l.after = f.Seq
	}
	if (f.Type == "delta" || f.Type == "thought") && f.Text != "" {
		l.merged, l.kind = append(l.merged, f.Text...), f.Type
	} else {
		l.emit(ctx, event{frame: *f})
	}
}

func (l *link) flush(ctx context.Context) {
	if len(l.merged) > 0 {
		l.emit(ctx, event{frame: frame{Type: l.kind, Seq: l.after, Text: string(l.merged)}})
		l.merged = l.merged[:0]
	}
}

func (l *link) emit(ctx context.Context, e event) {
	select {
	case l.events <- e:
	case <-ctx.Done():
	}
}
