package bridge

import (
	"errors"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A Request is an HTTP caller's turn.
type Request struct {
	Caller
	Conversation string
	Body         *Spooled
	IsText       bool   // the body is the input's text, not its fields
	ID           string // for such a body
	Stream       bool   // send the turn's frames before its result
}

// An Outcome is what has become of an HTTP caller's turn. It has no status until the turn has ended.
type Outcome struct{ ID, Status, Cause string }

// Submit runs an HTTP caller's turn, or joins the one that has its id. The session's reader ends
// behind the result. The caller must Close the session, which cancels nothing.
func (h *Hub) Submit(r Request, sink Sink) (*Session, error) {
	s, err := h.Open(AttachRequest{Caller: r.Caller, Conversation: r.Conversation})
	if err != nil {
		return nil, err
	}
	s.kind = turnResult
	if r.Stream {
		s.kind = turnStream
	}
	_, t, err := s.read(r.Body, func(body []byte, release func()) (*tty.Frame, error) {
		if r.IsText {
			return tty.ParseText(body, r.ID)
		}
		return tty.ParseInput(body, release)
	})
	if err == nil {
		s.conversation.update(func() {
			if err = s.joinLocked(sink, transcript.Start{}, func(store.Head, uint64) []byte { return nil }); err != nil {
				t.body.Close()
				return
			}
			s.outcome.ID = t.id()
			err = s.inputLocked(t)
		})
	}
	if err != nil {
		s.Close()
		if _, refused := errors.AsType[*limit.Refusal](err); !refused {
			err = limit.Invalid("%v", err)
		}
		return nil, err
	}
	return s, nil
}

// Outcome says what has become of the turn of Submit.
func (s *Session) Outcome() Outcome {
	s.conversation.mu.Lock()
	defer s.conversation.mu.Unlock()
	return s.outcome
}
