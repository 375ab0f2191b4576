package schedule

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// The agent's limit for /verbatim, in UTF-16 code units. No such text reaches its other limit, 1 MiB.
	maxTextChars = 200_000
	maxHeld      = 1000
)

// The outcomes of a message, which are also the labels of its metric.
const (
	delivered = "delivered"
	forwarded = "forwarded"
	held      = "held"
	unheard   = "unheard"
	duplicate = "duplicate"
	expired   = "expired"
)

// A Post asks for a message to be sent now.
type Post struct {
	Text string `json:"text"`
	ID   string `json:"id,omitempty"`   // makes a retry safe
	Hold *bool  `json:"hold,omitempty"` // false drops the message unless a socket takes it
}

// A Receipt says what became of a Post.
type Receipt struct {
	ID      string `json:"id"`
	Sockets int    `json:"sockets"`
	Outcome string `json:"outcome"`
}

// A posting is a call of Post that has not returned.
type posting struct {
	optional  bool          // its message is dropped unless a socket takes it
	forwarded atomic.Bool   // set before its message is settled
	decided   chan struct{} // signalled when a worker has done with its message
	returned  chan struct{}
}

// These end a transaction without a message.
var errDuplicate, errUnheard = limit.Refuse(http.StatusOK, duplicate), limit.Refuse(http.StatusOK, unheard)

// Post stores a message and waits for its outcome. Once stored, it goes its way even if ctx ends.
func (s *Service) Post(ctx context.Context, conversation string, post Post) (Receipt, error) {
	m := &store.Entry{Conversation: conversation, ID: cmp.Or(strings.TrimSpace(post.ID), newID()), Text: post.Text, History: store.Due}
	if err := checkText("text", m.Text); err != nil {
		return Receipt{}, err
	}
	if operator.CheckID(m.ID) != nil {
		return Receipt{}, limit.Invalid("id must be at most 256 bytes of printable UTF-8")
	}
	p := &posting{optional: post.Hold != nil && !*post.Hold, decided: make(chan struct{}, 1), returned: make(chan struct{})}
	// A retry waits for the first attempt, which may yet be dropped.
	for first := s.claim(m, p); first != nil; first = s.claim(m, p) {
		if !await(ctx, first.returned) {
			return Receipt{}, limit.Refuse(http.StatusRequestTimeout, "the request ended before the message was stored")
		}
	}
	defer s.release(m, p)
	box, err := s.hub.Mailbox(conversation)
	if err != nil {
		return Receipt{}, err
	}
	defer box.Close()

	sockets, watched := box.Sockets()
	key, sum := postKey(m), digest(m.Text)
	err = s.send(box, m, p, func(tx *store.Tx) error {
		switch before := tx.Posted(key); {
		case bytes.Equal(before, sum):
			return errDuplicate
		case before != nil:
			return limit.Refuse(http.StatusConflict, "id %q was used in the last day for another text", m.ID)
		case p.optional && !watched:
			return errUnheard
		}
		tx.RememberPost(key, sum, m.At)
		if p.optional {
			return tx.Reserve(len(m.Text)) // it will not stay in the mailbox
		}
		return admit(tx, m)
	})
	if errors.Is(err, errDuplicate) || errors.Is(err, errUnheard) {
		s.config.Metrics.Messages[err.Error()].Inc()
		return Receipt{ID: m.ID, Outcome: err.Error()}, nil
	} else if err != nil {
		return Receipt{}, err
	}
	outcome, err := s.outcome(ctx, box, m, p)
	socketsNow, _ := box.Sockets()
	return Receipt{m.ID, max(sockets, socketsNow), outcome}, err
}

// outcome returns what became of a stored message, once that is known and the message is on the disk itself.
func (s *Service) outcome(ctx context.Context, box bridge.Mailbox, m *store.Entry, p *posting) (string, error) {
	if p.optional && s.dropUnlessTaken(box, m) {
		return unheard, s.store.Sync()
	}
	if err := s.store.Sync(); err != nil {
		return "", err
	}
	settled := box.Settled(m.Seq)
	select {
	case <-settled:
	case <-p.decided:
	case <-s.stopped:
	case <-ctx.Done():
		return "", limit.Refuse(http.StatusRequestTimeout, "message %s is stored, but the request ended before its outcome was known", m.ID)
	}
	switch isSettled := isClosed(settled); {
	case p.forwarded.Load():
		return forwarded, nil
	case box.Deleted():
		return "", limit.Refuse(http.StatusConflict, "the conversation was deleted, and message %s with it", m.ID)
	case isSettled:
		return delivered, nil
	}
	return held, nil
}

// send commits a message together with what prepare does, and starts it on its way. A History that is
// set means that the agent must be told of it. The posting is nil if no sender waits.
func (s *Service) send(box bridge.Mailbox, m *store.Entry, p *posting, prepare func(*store.Tx) error) error {
	m.At, m.Undecided = time.Now(), p == nil || !p.optional
	err := box.Post(m, func(tx *store.Tx) error {
		if m.History != "" {
			// Not the sender's id, which may come again; and the time, as a seq may too.
			m.History, m.Key = tx.NextHistory(m.Conversation), fmt.Sprintf("ttygate:%d:%d", m.At.UnixNano(), m.Seq)
		}
		return prepare(tx)
	})
	if err == nil && m.Undecided {
		s.deliveries.wake(m.Conversation, p != nil)
	}
	if err == nil && m.History == store.Due {
		s.histories.wake(m.Conversation, false)
	}
	return err
}

// admit refuses a message that its mailbox or the store has no room for.
func admit(tx *store.Tx, m *store.Entry) error {
	return cmp.Or(checkMailbox(tx, m.Conversation), tx.Reserve(len(m.Text)))
}

func checkMailbox(tx *store.Tx, conversation string) error {
	if tx.Held(conversation) >= maxHeld {
		return limit.Refuse(http.StatusTooManyRequests, "the mailbox is full: this conversation already has %d held messages, which wait for a socket", maxHeld)
	}
	return nil
}

// claim makes p the posting of a message, unless there is one already, which it returns.
func (s *Service) claim(m *store.Entry, p *posting) (first *posting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postings[m.Conversation] == nil {
		s.postings[m.Conversation] = map[string]*posting{}
	}
	if first = s.postings[m.Conversation][m.ID]; first == nil {
		s.postings[m.Conversation][m.ID] = p
	}
	return first
}

func (s *Service) release(m *store.Entry, p *posting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.postings[m.Conversation], m.ID); len(s.postings[m.Conversation]) == 0 {
		delete(s.postings, m.Conversation)
	}
	close(p.returned)
}

// postingOf returns nil if no sender waits for the message.
func (s *Service) postingOf(m *store.Entry) *posting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.postings[m.Conversation][m.ID]
}

func (s *Service) postingsIn(conversation string) []*posting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.postings[conversation]))
}

func newID() string { return uuid.Must(uuid.NewV7()).String() }

// isBlank agrees with the agent, which trims a byte order mark too.
func isBlank(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsSpace(r) && r != '\uFEFF' })
}

func checkText(field, text string) error {
	if isBlank(text) {
		return limit.Invalid("%s is missing or blank", field)
	}
	if !utf8.ValidString(text) {
		return limit.Invalid("%s is not valid UTF-8", field)
	}
	if chars := operator.Chars(text); chars > maxTextChars {
		return limit.Refuse(http.StatusRequestEntityTooLarge, "%s is too long: %d characters, and the limit is %d", field, chars, maxTextChars)
	}
	return nil
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:16]
}

// postKey stands for one id in one conversation.
func postKey(m *store.Entry) []byte { return digest(m.Conversation + "\x00" + m.ID) }
