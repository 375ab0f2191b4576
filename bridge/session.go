package bridge

import (
	"cmp"
	"crypto/rand"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A Socket carries a session's frames. None of its methods may wait for the client.
type Socket interface {
	// Flush writes what Take gives, as far as it can at once.
	Flush()
	// FlushLater has another goroutine do so. It may be called under a lock.
	FlushLater()
	// Shed closes the socket for being too slow: with a reason, or else at once. It may be called under a lock.
	Shed(atOnce bool)
}

// An Attachment says who is attaching to what.
type Attachment struct {
	Conversation string
	Subject      string
	Expires      time.Time
	Full         bool
	Watch        bool  // read-only; it sees the full stream
	MaxMessage   int64 // only reported to the client; the edge enforces it

	Resume bool
	Epoch  string
	After  uint64
}

// A Session is one socket's place in a conversation.
// Handle, Answered and Detach are for the socket's reader, one call at a time.
type Session struct {
	conversation *conversation
	socket       Socket
	subject      string
	full, watch  bool
	after        uint64 // the last frame that an earlier socket of the client's got
	serial       uint64 // rises with each session of the conversation
	firstSeq     uint64 // the first logged frame that it was sent

	queue    queue
	unprobed atomic.Bool // it owes a receipt that no probe has asked for

	// Under the conversation's lock.
	turn      *turn      // the one whose result it awaits
	shown     string     // the last question that a plain socket was shown
	probed    uint64     // the last probe that it was sent
	receipts  []*receipt // that it owes
	unflushed bool
}

// Attach joins a socket to a conversation, and queues hello and any replay.
// It calls bind with the session before the socket is first asked to flush.
func (h *Hub) Attach(socket Socket, a Attachment, bind func(*Session)) {
	c := h.lock(a.Conversation)
	c.serial++
	s := &Session{
		conversation: c, socket: socket, subject: a.Subject, serial: c.serial,
		full: a.Full || a.Watch, watch: a.Watch, queue: queue{memory: &h.memory},
	}
	bind(s)
	c.sessions = append(c.sessions, s)

	hello := tty.Hello{
		Handle: h.config.Handle, Name: cmp.Or(h.config.Name, h.config.Agent.Label(), h.config.Handle),
		Description: h.config.Description, Conversation: a.Conversation, ExpiresAt: a.Expires,
	}
	if s.full {
		c.viewers++
		hello.FullHello = s.describeLocked(a.MaxMessage)
	}
	s.sendLocked(hello.Line())
	if s.full {
		s.replayLocked(a)
		s.resumeRepliesLocked()
	}
	if !s.watch {
		c.attached++
		c.joinDeliveriesLocked(s)
	}
	c.unlock()
	if !s.watch {
		h.config.Mailbox.Attached(a.Conversation)
	}
}

// The features that hello names, each with the agent's capability behind it.
var features = []struct{ name, capability string }{
	{"images", "attachments"}, {"files", "attachments"}, {"steer", "liveInput"}, {"ask", "askUser"}, {"reply_files", "replyAttachments"},
}

func (s *Session) describeLocked(maxMessage int64) *tty.FullHello {
	c := s.conversation
	if c.epoch == "" {
		c.epoch = rand.Text()
	}
	hello := &tty.FullHello{
		Epoch: c.epoch, Seq: c.log.next - 1, Running: c.running != nil, Scope: "chat",
		Limits: tty.Limits{
			MessageBytes: maxMessage, Images: tty.MaxImages, ImageBytes: tty.MaxImageBytes,
			Files: tty.MaxFiles, FileBytes: tty.MaxFileBytes, SteerChars: tty.MaxSteerChars, WaitingTurns: maxWaiting,
		},
	}
	if s.watch {
		hello.Scope = "watch"
	}
	info := c.hub.config.Agent.Info()
	for _, feature := range features {
		if info.Has(feature.capability) {
			hello.Features = append(hello.Features, feature.name)
		}
	}
	if hello.Models = models(info); len(hello.Models) > 0 {
		hello.Features = append(hello.Features, "models")
	}
	return hello
}

func models(info *operator.Info) []string {
	if info == nil {
		return nil
	}
	return info.Models
}

// replayLocked queues the logged frames that the socket asked for, or else the running turn's.
func (s *Session) replayLocked(a Attachment) {
	c := s.conversation
	want, known := uint64(1), true
	switch {
	case !a.Resume:
		want = c.finishedBeforeLocked()
	case a.Epoch == c.epoch && a.After < c.log.next:
		want, s.after = a.After+1, a.After
	default: // all that is kept, which is what after=0 alone asks for
		known = a.Epoch == "" && a.After == 0
	}
	s.firstSeq = max(want, c.log.first())
	if !known || s.firstSeq > want {
		s.sendLocked(tty.Gap())
		if q := c.openQuestionLocked(); q != nil && q.seq < s.firstSeq {
			s.sendLocked(tty.Asked(q.ask.Fields))
		}
	}
	c.log.replay(s.firstSeq, func(k *chunk, lines []byte) {
		s.pushLocked(entry{chunk: k, lines: lines, replay: true})
	})
}

// Detach leaves the conversation. The socket's turn goes on, and what is queued can still be taken.
func (s *Session) Detach() {
	c := s.conversation
	c.mu.Lock()
	defer c.unlock()
	i := slices.Index(c.sessions, s)
	c.sessions = slices.Delete(c.sessions, i, i+1)
	if s.turn != nil && s.turn.plain == s {
		s.turn.plain = nil
	}
	s.turn = nil
	if s.full {
		c.viewers--
		c.lastViewed = time.Now()
	}
	if !s.watch {
		c.attached--
		c.leaveDeliveriesLocked(s)
	}
	c.leaving = append(c.leaving, s)
}

// Discard drops the frames that have not been begun.
func (s *Session) Discard() { s.queue.close() }

// Release frees the queue of a detached session, once its socket has stopped writing.
// The client is known to have the first received bytes of what was written; replies beyond that are held.
func (s *Session) Release(received int64) {
	s.queue.abort()
	c := s.conversation
	c.mu.Lock()
	i := slices.Index(c.leaving, s)
	c.leaving = slices.Delete(c.leaving, i, i+1)
	lost := s.leaveRepliesLocked(received)
	c.unlock()
	for _, r := range lost {
		c.hold(r)
	}
}

// Stalled reports how many bytes the socket has taken and cannot write yet, so that they count as buffered.
func (s *Session) Stalled(bytes int) { s.queue.stall(bytes) }

// Take appends queued frames to dst, up to its capacity, for a socket that has written offset
// bytes. It reports whether more are queued, and whether it stopped inside one. Only one call may run at a time.
func (s *Session) Take(dst []byte, offset int64, framing *Framing) (_ []byte, more, midFrame bool) {
	return s.queue.take(dst, offset, framing)
}

// Refuse sends an error for the client's frame that had this id, or none.
func (s *Session) Refuse(id string, cause error) { s.send(tty.Error(id, cause)) }

// Renewed confirms the socket's new credential.
func (s *Session) Renewed(expires time.Time) { s.send(tty.Renewed(expires)) }

func (s *Session) send(lines []byte) {
	s.conversation.mu.Lock()
	defer s.conversation.unlock()
	s.sendLocked(lines)
}

// sendLocked queues frames for this socket alone.
func (s *Session) sendLocked(lines []byte) {
	k := newChunk(len(lines))
	k.lines = append(k.lines, lines...)
	s.pushLocked(entry{chunk: k, lines: k.lines})
}

func (s *Session) pushLocked(e entry) {
	if !s.queue.push(e) {
		s.shed()
	} else if !s.unflushed {
		s.unflushed = true
		s.conversation.unflushed = append(s.conversation.unflushed, s)
	}
}

// shed closes a socket that is too far behind: with a reason at first, and at once if it still holds memory.
func (s *Session) shed() {
	atOnce := s.queue.isClosed()
	s.socket.Shed(atOnce) // first, so that no frame seems to be skipped
	if s.queue.close(); atOnce {
		s.queue.abort()
	}
}
