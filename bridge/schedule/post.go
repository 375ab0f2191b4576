package schedule

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// The agent's limit for /verbatim, in UTF-16 code units. No such text reaches its other limit, 1 MiB.
	maxTextChars = 200_000
	maxHeld      = 1000
	day          = 24 * time.Hour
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

// A postKey stands for one id in one conversation.
type postKey [16]byte

func keyOf(m *store.Entry) postKey { return digest(m.Conversation + "\x00" + m.ID) }

// A posting is a Post that has not returned.
type posting struct {
	conversation string
	optional     bool
	outcome      chan string   // takes one value
	returned     chan struct{} // closed then
	decided      bool          // an optional one has its outcome; under the service's lock
}

// These end a transaction without a message.
var errDuplicate, errUnheard = limit.Refuse(http.StatusOK, duplicate), limit.Refuse(http.StatusOK, unheard)

// Post stores a message and waits for its outcome. Once stored, it goes its way even if ctx ends.
func (s *Service) Post(ctx context.Context, conversation string, post Post) (Receipt, error) {
	if err := checkText("text", post.Text); err != nil {
		return Receipt{}, err
	}
	m := &store.Entry{Conversation: conversation, ID: cmp.Or(strings.TrimSpace(post.ID), newID()), Text: post.Text, History: store.Due}
	if operator.CheckID(m.ID) != nil {
		return Receipt{}, limit.Invalid("id must be at most 256 bytes of printable UTF-8")
	}
	p := &posting{conversation: conversation, optional: post.Hold != nil && !*post.Hold, outcome: make(chan string, 1), returned: make(chan struct{})}
	key, sum := keyOf(m), digest(m.Text)
	release, err := s.claim(ctx, key, p)
	if err != nil {
		return Receipt{}, err
	}
	defer release()

	sockets, watched := s.hub.Sockets(conversation)
	err = s.send(m, p, func(tx *store.Tx) error {
		switch before := tx.Posted(key[:]); {
		case bytes.Equal(before, sum[:]):
			return errDuplicate
		case before != nil:
			return limit.Refuse(http.StatusConflict, "id %q was used in the last day for another text", m.ID)
		case p.optional && !watched:
			return errUnheard
		}
		tx.RememberPost(key[:], sum[:], m.At)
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
	if p.optional { // even if ctx ends: a retry must wait to learn whether this one was dropped
		p.outcome <- s.deliverOrDrop(m, p)
	}
	if err := s.store.Sync(); err != nil {
		return Receipt{}, err
	}
	receipt := Receipt{ID: m.ID, Outcome: held}
	select {
	case receipt.Outcome = <-p.outcome:
	case <-s.stopped:
		if len(p.outcome) > 0 {
			receipt.Outcome = <-p.outcome
		}
	case <-ctx.Done():
		return Receipt{}, limit.Refuse(http.StatusRequestTimeout, "message %s is stored, but the request ended before its outcome was known", m.ID)
	}
	now, _ := s.hub.Sockets(conversation)
	receipt.Sockets = max(sockets, now)
	return receipt, nil
}

// send commits a message together with what prepare does, and starts it on its way. A History that is
// set means that the agent must be told of it. The posting is nil if no sender waits.
func (s *Service) send(m *store.Entry, p *posting, prepare func(*store.Tx) error) error {
	m.At, m.Undecided = time.Now(), p == nil || !p.optional
	err := s.hub.Post(m, func(tx *store.Tx) error {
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
	if tx.Held(m.Conversation) >= maxHeld {
		return limit.Refuse(http.StatusTooManyRequests, "the mailbox is full: this conversation already has %d held messages, which wait for a socket", maxHeld)
	}
	return tx.Reserve(len(m.Text))
}

// claim waits until no other post with this key is under way.
func (s *Service) claim(ctx context.Context, key postKey, p *posting) (release func(), err error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		other := s.posting[key]
		if other == nil {
			s.posting[key] = p
		}
		s.mu.Unlock()
		if other == nil {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.posting, key)
				close(p.returned)
			}, nil
		}
		select {
		case <-other.returned:
		case <-ctx.Done():
		}
	}
	return nil, limit.Refuse(http.StatusRequestTimeout, "the request ended before the message was stored")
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

func digest(text string) [16]byte {
	sum := sha256.Sum256([]byte(text))
	return [16]byte(sum[:])
}
