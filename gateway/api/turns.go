package api

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
)

const uploadTimeout = 5 * time.Minute // as for a socket's message

var buffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// Upload spools a request's body, which the caller closes even after an error.
func (a *API) Upload(c *Call, most int64) (*bridge.Spooled, error) {
	body := a.Spool.New(c.Caller.Holder)
	return body, c.Receive(body, most)
}

// Receive copies the request's body to the spool.
func (c *Call) Receive(body *bridge.Spooled, most int64) error {
	if c.R.ContentLength > most {
		return bodyError(&http.MaxBytesError{Limit: most})
	}
	_ = http.NewResponseController(c.W).SetReadDeadline(time.Now().Add(uploadTimeout)) // fails only on a closed connection
	buffer := buffers.Get().(*[16 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(body, http.MaxBytesReader(c.W, c.R.Body, most), buffer[:])
	return bodyError(err)
}

// isText says which of its two forms a turn's body has. It refuses what the agent would be sent garbled.
func isText(c *Call) (bool, error) {
	mediaType, parameters, _ := mime.ParseMediaType(c.R.Header.Get("Content-Type"))
	if encoding := c.R.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return false, limit.Refuse(http.StatusUnsupportedMediaType, "Content-Encoding must be left out: send the body uncompressed")
	}
	if mediaType == "text/plain" && !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "utf-16"}, strings.ToLower(parameters["charset"])) {
		return false, limit.Refuse(http.StatusUnsupportedMediaType, "the charset in Content-Type must be utf-8")
	}
	return mediaType == "text/plain", nil
}

func (a *API) runTurn(c *Call) error {
	q := readQuery(c, "id")
	request := bridge.Request{Caller: c.Caller, Conversation: c.Conversation, ID: q.Get("id"), Stream: hasToken(c, "Accept", "text/event-stream")}
	var err error
	request.IsText, err = isText(c)
	q.require(request.IsText || request.ID == "", "id goes in the body, unless that is text/plain")
	if err := cmp.Or(err, q.err); err != nil {
		return err
	}
	if err := a.Sockets.Take(c.Caller.Holder, 1); err != nil { // it holds a connection as long as a socket may
		return err
	}
	defer a.Sockets.Give(c.Caller.Holder, 1)

	w := &waiter{call: c, news: make(chan struct{}, 1)}
	if request.Body, err = a.Upload(c, a.MaxMessage); err == nil {
		w.session, err = a.Hub.Submit(request, w)
	}
	if request.Body.Close(); err != nil {
		if strings.Contains(err.Error(), "JSON") && !hasToken(c, "Content-Type", "json") { // curl says that any body is a form
			return limit.Invalid("%v; to send the body as text, give the header Content-Type: text/plain", err)
		}
		return err
	}
	defer w.session.Close()

	outcome := w.session.Outcome()
	if hasToken(c, "Prefer", "respond-async") && w.session.Kept() {
		c.W.Header().Set("Preference-Applied", "respond-async")
		c.W.Header().Set("Location", "turns/"+url.PathEscape(outcome.ID))
		return c.Send(http.StatusAccepted, map[string]string{"id": outcome.ID})
	}
	w.stream = request.Stream && outcome.Status != "rejected" // which has a status of its own to give
	return w.relay()
}

func hasToken(c *Call, header, token string) bool {
	return strings.Contains(strings.ToLower(strings.Join(c.R.Header.Values(header), ",")), token)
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
	if refused, _ := store.Read(a.Store, c.recheck); refused != nil { // a failing store must not keep a turn from being stopped
		return refused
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
