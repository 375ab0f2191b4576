package api

import (
	"net/http"
	"slices"
	"time"
)

const pieceBytes = 16 << 10

// A longAnswer is a 200 that a slow caller can take hours to read. It stops if the caller
// is revoked or its subject matter is deleted, but outlasts a credential that merely expires.
type longAnswer struct {
	call        *Call
	contentType string
	live, gone  func() bool
	begun       bool
}

func (a *API) longAnswer(c *Call, contentType string, gone func() bool) *longAnswer {
	return &longAnswer{call: c, contentType: contentType, gone: gone, live: func() bool { return a.Authority.Live(c.Grant, time.Time{}) }}
}

func (l *longAnswer) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, pieceBytes) {
		if !l.live() {
			return written, errWithdrawn
		} else if l.gone() {
			return written, errNoConversation
		}
		l.begin()
		n, err := l.call.W.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (l *longAnswer) begin() {
	if !l.begun {
		l.begun = true
		l.call.begin(http.StatusOK, l.contentType)
	}
}

// end returns what the route should, given how the writing went.
func (l *longAnswer) end(err error) error {
	if err != nil && l.begun {
		panic(http.ErrAbortHandler) // half an answer must not look whole
	}
	return err
}
