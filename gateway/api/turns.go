package api

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
)

const (
	uploadTimeout = 5 * time.Minute // as for a socket's message
	// Well below the 60 s after which proxies give up on a silent answer.
	keepAliveEvery = 15 * time.Second
)

var (
	asEvents = &transcript.Framing{Header: func(dst []byte, _ int) []byte { return append(dst, "data: "...) }, Trailer: []byte("\n\n")}
	asBody   = &transcript.Framing{Header: func(dst []byte, _ int) []byte { return dst }, Trailer: []byte("\n")}

	buffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

	errWithdrawn = limit.Refuse(http.StatusUnauthorized, "the credential has expired or been withdrawn")
)

// A waiter is the sink of a caller who awaits a turn.
type waiter struct{ news, evicted chan struct{} }

func (w waiter) Flush()                { signal(w.news) }
func (w waiter) FlushLater()           { signal(w.news) }
func (w waiter) Evict(bridge.Eviction) { signal(w.evicted) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Upload spools a request's body, which the caller closes even after an error.
func (a *API) Upload(c *Call, most int64) (*bridge.Spooled, error) {
	body := a.Spool.New(c.Caller.Holder)
	if c.R.ContentLength > most {
		return body, bodyError(&http.MaxBytesError{Limit: most})
	}
	_ = http.NewResponseController(c.W).SetReadDeadline(time.Now().Add(uploadTimeout)) // fails only on a closed connection
	buffer := buffers.Get().(*[16 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(body, http.MaxBytesReader(c.W, c.R.Body, most), buffer[:])
	return body, bodyError(err)
}

func (a *API) runTurn(c *Call) error {
	q := readQuery(c, "id")
	mediaType, _, _ := mime.ParseMediaType(c.R.Header.Get("Content-Type"))
	request := bridge.Request{
		Caller: c.Caller, Conversation: c.Conversation, IsText: mediaType == "text/plain", ID: q.Get("id"), Stream: hasToken(c, "Accept", "text/event-stream"),
	}
	if q.require(request.IsText || request.ID == "", "id goes in the body, unless that is text/plain"); q.err != nil {
		return q.err
	}
	if err := a.Sockets.Take(c.Caller.Holder, 1); err != nil { // it holds a connection as long as a socket may
		return err
	}
	defer a.Sockets.Give(c.Caller.Holder, 1)

	sink := waiter{make(chan struct{}, 1), make(chan struct{}, 1)}
	var session *bridge.Session
	body, err := a.Upload(c, a.MaxMessage)
	if request.Body = body; err == nil {
		session, err = a.Hub.Submit(request, sink)
	}
	if body.Close(); err != nil {
		return err
	}
	defer session.Close()

	// A refusal or a command's answer may not be kept, so it is given at once.
	outcome := session.Outcome()
	if immediate := outcome.Status == "rejected" || outcome.Cause == "command"; !immediate && hasToken(c, "Prefer", "respond-async") {
		c.W.Header().Set("Preference-Applied", "respond-async")
		c.W.Header().Set("Location", "turns/"+url.PathEscape(outcome.ID))
		return c.Send(http.StatusAccepted, map[string]string{"id": outcome.ID})
	}
	return relay(c, session, sink, request.Stream && outcome.Status != "rejected")
}

func hasToken(c *Call, header, token string) bool {
	return strings.Contains(strings.ToLower(strings.Join(c.R.Header.Values(header), ",")), token)
}

// relay writes what a session takes, until its turn has ended or its caller has gone.
func relay(c *Call, session *bridge.Session, sink waiter, stream bool) error {
	framing, begun, control := asBody, stream, http.NewResponseController(c.W)
	if stream {
		framing = asEvents
		c.W.Header().Set("X-Accel-Buffering", "no") // else nginx holds the events back
		c.begin(http.StatusOK, "text/event-stream")
	}
	fail := func(why error) error {
		if begun {
			panic(http.ErrAbortHandler) // half an answer must not look whole
		}
		return why
	}
	keepAlive := time.NewTicker(keepAliveEvery)
	defer keepAlive.Stop()
	for {
		buffer := buffers.Get().(*[16 << 10]byte)
		batch := session.Reader().Take(buffer[:0], framing)
		var err error
		if len(batch.Bytes) > 0 {
			if !begun {
				c.begin(session.Outcome().HTTPStatus(), "application/json")
			}
			begun = true
			_, err = c.W.Write(batch.Bytes)
		}
		buffers.Put(buffer)
		switch {
		case err != nil:
			return nil
		case len(sink.evicted) > 0, batch.More && !c.Caller.Live():
			return fail(errWithdrawn)
		case batch.Ended && (batch.Err != nil || !begun):
			return fail(limit.Refuse(http.StatusConflict, "the conversation was deleted"))
		case batch.Ended:
			return nil
		case batch.More:
			continue
		case stream:
			_ = control.Flush() // the next write fails too
		}
		select {
		case <-sink.news:
		case <-sink.evicted:
			return fail(errWithdrawn)
		case <-c.R.Context().Done():
			return nil
		case <-keepAlive.C:
			if !c.Caller.Live() {
				return fail(errWithdrawn)
			} else if stream {
				_, _ = io.WriteString(c.W, ": keep-alive\n\n")
			}
		}
	}
}

func (a *API) cancel(c *Call) error {
	var body struct {
		ID *string `json:"id"`
	}
	q := readQuery(c, "id")
	if err := cmp.Or(q.err, c.read(&body)); err != nil {
		return err
	}
	if q.Has("id") {
		body.ID = new(q.Get("id"))
	}
	id := ""
	if body.ID != nil {
		id = *body.ID
		if id == "" { // which must not stop every turn
			return limit.Invalid("id is blank: leave it out to stop all turns")
		}
	}
	stopped, err := a.Hub.Cancel(c.Conversation, id)
	if err != nil {
		return err
	}
	if id != "" && len(stopped) == 0 {
		if e, err := store.Read(a.Store, func(tx *store.Tx) *store.Entry { return tx.Turn(c.Conversation, id) }); err == nil && e == nil {
			return errNoTurn
		}
	}
	return c.Send(http.StatusOK, map[string]any{"cancelled": stopped})
}
