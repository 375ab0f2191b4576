package attach

import (
	"cmp"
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

	statusDeleted ws.StatusCode = 4410
)

var errDeleted = errors.New("the conversation was deleted")

// An event is a frame, or the end of a connection.
type event struct {
	frame
	socket *socket // with hello
	err    error   // the connection is lost; for good if this is a finalError
}

// A link keeps a socket open on one conversation, and resumes where the last one stopped.
type link struct {
	to       target
	history  int           // begin with this many of the latest turns
	watch    bool          // as a watcher, if the credential can make a ticket for that
	patience time.Duration // give up after an outage this long; zero is never
	events   chan event    // unbuffered, so that no pong acknowledges a message that will not be shown

	// run's own
	epoch string
	after uint64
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
		query.Set("after", strconv.FormatUint(l.after, 10))
	} else if l.history > 0 {
		query.Set("last", strconv.Itoa(l.history))
	}
	sock, err := l.dial(ctx, query)
	if err != nil {
		return false, err
	}

	err = sock.serve(ctx, func(message []byte) error {
		var e event
		e.decode(message)
		switch {
		case greeted:
			l.after = cmp.Or(e.Seq, l.after)
		case e.Type != "hello" || e.Epoch == "":
			return finalError{fmt.Errorf("%s is not a ttygate gateway: it has no full stream", &l.to.url)}
		default:
			greeted, e.socket = true, sock
			l.epoch, l.after, l.to.conversation = e.Epoch, max(e.From, 1)-1, e.Conversation
		}
		l.emit(ctx, e)
		return ctx.Err()
	})

	err = fmt.Errorf("connection lost: %w", err)
	if closed, ok := errors.AsType[closeError](err); ok {
		switch closed.code {
		case ws.StatusProtocolError, ws.StatusUnsupportedData, ws.StatusInvalidFramePayloadData:
			err = finalError{err}
		case statusDeleted: // to connect again would begin a new one under its id
			err = finalError{errDeleted}
		}
	}
	return greeted, err
}

// dial watches with a watch ticket, since the gateway would count any other socket as having received its messages.
func (l *link) dial(ctx context.Context, query url.Values) (*socket, error) {
	to := l.to
	if !l.watch {
		return to.dial(ctx, query)
	}
	var made struct {
		Ticket string `json:"ticket"`
	}
	err := to.call(ctx, "/v1/tickets", map[string]string{"scope": "watch", "conversation_id": cmp.Or(to.conversation, "none")}, &made)
	switch {
	case errors.As(err, new(forbiddenError)): // the credential is a ticket itself
	case err != nil:
		return nil, err
	case to.conversation == "":
		return nil, errors.New("-watch needs -conversation ID")
	default:
		to.token = made.Ticket
	}
	return to.dial(ctx, query)
}

func (l *link) emit(ctx context.Context, e event) {
	select {
	case l.events <- e:
	case <-ctx.Done():
	}
}
