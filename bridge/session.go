package bridge

import (
	"net/http"
	"slices"
	"time"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

// An Eviction is why the hub sends a client away.
type Eviction int

// The evictions.
const (
	Deleted   Eviction = iota // its conversation
	Withdrawn                 // its right to be there
)

// A Sink carries a session's frames to its client. None of its methods may wait for the client.
type Sink interface {
	transcript.Sink
	// Evict closes the connection. It is called under a lock.
	Evict(Eviction)
}

// An AttachRequest says who is attaching to what.
type AttachRequest struct {
	Caller
	Conversation  string
	Scope         string // only reported, as are the next two
	Expires       time.Time
	MaxMessage    int64
	Full          bool
	Watch         bool // read-only; it sees the full stream
	CancelOnClose bool
	Start         transcript.Start
}

// What a session is sent.
type kind uint8

const (
	plainSocket kind = iota
	fullSocket
	watchSocket
	turnResult // an HTTP caller's
	turnStream
)

// A Session is one client's place in a conversation: a socket's, or that of an HTTP caller who awaits a turn.
// The edge writes what its Reader takes. The other methods are for one goroutine.
type Session struct {
	Caller
	conversation  *conversation
	kind          kind
	scope         string
	since         time.Time
	cancelOnClose bool

	// Set once, by Start.
	sink   Sink
	reader *transcript.Reader

	// Under the conversation's lock.
	turn        *turn  // the one whose result it awaits
	stepsBefore int    // that the run had taken when a plain socket's turn began as an answer
	shown       string // the last question that a plain socket was shown
	lastResult  uint64 // the seq of the last one that it awaited and was owed
	evicted     bool   // it is being sent away, and what it has sent meanwhile must not act
	outcome     Outcome
}

func (s *Session) isSocket() bool { return s.kind <= watchSocket }
func (s *Session) isPlain() bool  { return s.kind == plainSocket }
func (s *Session) mayChat() bool  { return s.kind == plainSocket || s.kind == fullSocket }

func (s *Session) attachedLocked() bool { return slices.Contains(s.conversation.sessions, s) }

// Open returns a session that is ready to Start. The caller must Close it.
func (h *Hub) Open(a AttachRequest) (*Session, error) {
	c, err := h.open(a.Conversation)
	if err != nil {
		return nil, err
	}
	s := &Session{Caller: a.Caller, conversation: c, scope: a.Scope, since: time.Now(), cancelOnClose: a.CancelOnClose}
	if a.Watch {
		s.kind = watchSocket
	} else if a.Full {
		s.kind = fullSocket
	}
	return s, nil
}

// Start attaches a socket, and sends hello, what is owed and any replay.
func (s *Session) Start(sink Sink, a AttachRequest) {
	c := s.conversation
	c.update(func() {
		if c.running != nil {
			a.Start.Latest = c.running.seq
		}
		if s.joinLocked(sink, a.Start, func(head store.Head, first uint64) []byte { return s.helloLocked(a, head, first) }) != nil {
			s.evictLocked(Withdrawn)
		}
	})
}

func (s *Session) evictLocked(why Eviction) {
	s.evicted = true
	s.reader.Discard()
	s.sink.Evict(why)
}

// joinLocked checks the caller's right again, as a request can take minutes to arrive, and only those who have joined are evicted.
func (s *Session) joinLocked(sink Sink, start transcript.Start, greet func(store.Head, uint64) []byte) error {
	c := s.conversation
	s.sink = sink
	s.reader = c.transcript.NewReader(transcript.Client{
		Sink: sink, Subject: s.Subject, Operator: s.Operator, Settles: s.mayChat(), Full: s.kind == fullSocket || s.kind == watchSocket,
	})
	if s.Live != nil && !s.Live() {
		return limit.Refuse(http.StatusUnauthorized, "the credential has expired or been withdrawn")
	}
	if s.AsOwner {
		if owner, _ := store.Read(c.hub.config.Store, func(tx *store.Tx) string { return tx.Owner(c.id) }); owner != s.Subject { // logged
			return limit.Refuse(http.StatusForbidden, "this credential is for another conversation")
		}
	}
	s.reader.Open(start, greet)
	c.sessions = append(c.sessions, s)
	if s.mayChat() {
		c.attached++
	}
	if c.deleted {
		sink.Evict(Deleted)
	}
	return nil
}

// Busy reports whether the client has a turn that has not ended.
func (s *Session) Busy() bool {
	c := s.conversation
	c.mu.Lock()
	defer c.mu.Unlock()
	return s.turn != nil || slices.ContainsFunc(c.turnsLocked(), func(t *turn) bool { return t.sender == s })
}

// Reader is what the client has yet to be sent.
func (s *Session) Reader() *transcript.Reader { return s.reader }

// Detach leaves the conversation. The client's turn goes on, unless it asked otherwise, and what is unsent can still be taken.
func (s *Session) Detach() {
	c := s.conversation
	c.update(func() {
		i := slices.Index(c.sessions, s)
		if i < 0 {
			return
		}
		c.sessions = slices.Delete(c.sessions, i, i+1)
		if s.mayChat() {
			c.attached--
		}
		s.reader.End()
		for _, t := range slices.Concat(c.turnsLocked(), c.commands) {
			s.leaveLocked(t)
		}
		c.stopSomeLocked(cancelled, s, func(t *turn) bool { return t.sender == s && s.cancelOnClose })
		for _, t := range c.turnsLocked() {
			if t.sender == s {
				t.sender = nil
			}
		}
	})
}

// Discard drops what the client has yet to be sent, apart from the rest of a frame that has been begun.
func (s *Session) Discard() {
	s.reader.Discard()
	s.conversation.transcript.Flush()
}

// Close frees the session, once its client is sent nothing more.
func (s *Session) Close() {
	c := s.conversation
	if s.reader != nil {
		s.Detach()
		s.reader.Close()
		c.transcript.Flush()
	}
	c.hub.release(c)
}

// send gives the client a frame of its own.
func (s *Session) send(line []byte) {
	s.reader.Send(line)
	s.conversation.transcript.Flush()
}

// Refuse sends an error for the client's frame that had this id, or none.
func (s *Session) Refuse(id string, cause error) { s.send(tty.Error(id, cause)) }

// Renewed confirms the socket's new credential.
func (s *Session) Renewed(expires time.Time) { s.send(tty.Renewed(expires)) }

// awaitLocked makes the session one of those that get a turn's result.
func (s *Session) awaitLocked(t *turn) {
	if !slices.Contains(t.awaiting, s) {
		t.awaiting = append(t.awaiting, s)
	}
	if s.turn == nil && (s.kind != fullSocket || t.command == "") {
		s.turn, s.stepsBefore = t, 0
	}
	// A client that comes back for its turn takes it over, as its old socket may not have been found dead yet.
	if s.isSocket() && t.source == fromSocket && t.Subject == s.Subject {
		t.sender = s
	}
}

func (s *Session) leaveLocked(t *turn) {
	t.awaiting = slices.DeleteFunc(t.awaiting, func(other *Session) bool { return other == s })
	if s.turn == t {
		s.turn = nil
	}
}

// followLocked shows the course of the session's turn, from a frame on. The full stream has it anyway.
func (s *Session) followLocked(first uint64) {
	switch s.kind {
	case plainSocket:
		s.reader.Follow(first, tty.PlainProgress(s.stepsBefore))
	case turnStream:
		s.reader.Follow(first, numberedInTurn)
	}
}

func numberedInTurn(frame []byte, seq uint64, scratch []byte) (head, body, tail []byte) {
	if !tty.InTurn(frame) {
		return nil, nil, nil
	}
	return transcript.Numbered(frame, seq, scratch)
}

func (s *Session) showResultLocked(t *turn, seq uint64) {
	if t.owed {
		s.lastResult = seq
	}
	switch s.kind {
	case fullSocket:
	case plainSocket:
		s.reader.Unfollow()
		s.reader.Show(seq, seq, tty.PlainResult(s.stepsBefore))
	default:
		s.reader.Unfollow()
		s.reader.Show(seq, seq, transcript.Numbered)
	}
	s.finishLocked(t)
}

func (s *Session) finishLocked(t *turn) {
	if s.turn == t {
		s.turn = nil
	}
	if !s.isSocket() {
		s.outcome.Status, s.outcome.Cause = string(t.ending.Status), t.ending.Cause
		s.reader.End()
	}
}
