package schedule

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
)

const (
	// The agent's limit for /verbatim, in UTF-16 code units. No such text reaches its other limit, 1 MiB.
	maxTextChars = 200_000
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

var errDuplicate = refuse(http.StatusOK, duplicate)

// Post stores a message and waits for its outcome. Once stored, it goes its way even if ctx ends.
func (s *Service) Post(ctx context.Context, conversation string, post Post) (Receipt, error) {
	if err := checkText("text", post.Text); err != nil {
		return Receipt{}, err
	}
	id := cmp.Or(strings.TrimSpace(post.ID), newID())
	if operator.CheckID(id) != nil {
		return Receipt{}, invalid("id must be at most 256 bytes of printable UTF-8")
	}
	key := postKey(digest(conversation + "\x00" + id))
	release, err := s.claim(ctx, key)
	if err != nil {
		return Receipt{}, err
	}
	defer release()

	l := letter{Message{id, post.Text}, conversation, allDuties}
	a := &arrival{done: make(chan struct{}), optional: post.Hold != nil && !*post.Hold}
	if a.optional {
		l.duties &^= toFallback
	}
	sum := digest(post.Text)
	err = s.store.update(func(tx *txn) error { return s.accept(tx, l, a, key, sum) })
	if errors.Is(err, errDuplicate) {
		s.config.Metrics.Messages[duplicate].Inc()
		return Receipt{ID: id, Outcome: duplicate}, nil
	} else if err != nil {
		return Receipt{}, err
	}

	if a.optional {
		ctx = context.WithoutCancel(ctx) // a retry must wait to learn whether this one was dropped
	}
	select {
	case <-a.done:
	case <-s.stopped:
		s.mu.Lock()
		s.giveUpLocked(conversation, a)
		s.mu.Unlock()
	case <-ctx.Done():
		return Receipt{}, refuse(http.StatusRequestTimeout, "message %s is stored, but the request ended before its outcome was known", id)
	}
	if a.outcome == unheard {
		// The sender may try the id again, and a crash must not bring the message back.
		s.store.later(key.forget)
		if err := s.store.flush(); err != nil {
			return Receipt{}, err
		}
	}
	return Receipt{ID: id, Sockets: a.sockets, Outcome: a.outcome}, nil
}

func (s *Service) accept(tx *txn, l letter, a *arrival, key postKey, sum [16]byte) error {
	if before := key.lookUp(tx); bytes.Equal(before, sum[:]) {
		return errDuplicate
	} else if before != nil {
		return refuse(http.StatusConflict, "id %q was used in the last day for another text", l.ID)
	}
	var err error
	if a.optional {
		err = tx.reserve(l.size()) // it will not stay in the mailbox
	} else {
		err = s.admit(tx, l)
	}
	if err != nil {
		return err
	}
	if err := key.remember(tx, sum); err != nil {
		return err
	}
	return s.put(tx, l, a)
}

// HoldReply stores a turn's reply that no socket received, for the next one.
func (s *Service) HoldReply(conversation, id, text string) error {
	return s.store.update(func(tx *txn) error { return s.send(tx, letter{Message{id, text}, conversation, toSocket}) })
}

func newID() string { return uuid.Must(uuid.NewV7()).String() }

// isBlank agrees with the agent, which trims a byte order mark too.
func isBlank(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsSpace(r) && r != '\uFEFF' })
}

func checkText(field, text string) error {
	if isBlank(text) {
		return invalid("%s is missing or blank", field)
	}
	if !utf8.ValidString(text) {
		return invalid("%s is not valid UTF-8", field)
	}
	if chars := operator.Chars(text); chars > maxTextChars {
		return refuse(http.StatusRequestEntityTooLarge, "%s is too long: %d characters, and the limit is %d", field, chars, maxTextChars)
	}
	return nil
}

func digest(text string) [16]byte {
	sum := sha256.Sum256([]byte(text))
	return [16]byte(sum[:])
}

// A postKey stands for one id on one conversation.
// It is stored in its day's bucket, with the time and the digest of its text.
type postKey [16]byte

// claim waits until no other post with this key is under way.
func (s *Service) claim(ctx context.Context, key postKey) (release func(), err error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		other := s.posting[key]
		if other == nil {
			s.posting[key] = make(chan struct{})
			s.mu.Unlock()
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				close(s.posting[key])
				delete(s.posting, key)
			}, nil
		}
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
		}
	}
	return nil, refuse(http.StatusRequestTimeout, "the request ended before the message was stored")
}

func dayOf(t time.Time) []byte { return number(uint64(t.Truncate(day).Unix())) }

// recentDays names the buckets that cover the last 24 hours.
func recentDays() [2][]byte {
	now := time.Now()
	return [2][]byte{dayOf(now), dayOf(now.Add(-day))}
}

// lookUp returns the digest of the text that was posted under k in the last day, or nil.
func (k postKey) lookUp(tx *txn) []byte {
	for _, name := range recentDays() {
		if ids := tx.Bucket(seenBucket).Bucket(name); ids != nil {
			if seen := ids.Get(k[:]); seen != nil && time.Since(time.Unix(int64(binary.BigEndian.Uint64(seen)), 0)) < day {
				return seen[8:]
			}
		}
	}
	return nil
}

func (k postKey) remember(tx *txn, sum [16]byte) error {
	now := time.Now()
	ids, err := tx.Bucket(seenBucket).CreateBucketIfNotExists(dayOf(now))
	if err != nil {
		return err
	}
	return ids.Put(k[:], append(number(uint64(now.Unix())), sum[:]...))
}

func (k postKey) forget(tx *txn) error {
	for _, name := range recentDays() {
		if ids := tx.Bucket(seenBucket).Bucket(name); ids != nil {
			if err := ids.Delete(k[:]); err != nil {
				return err
			}
		}
	}
	return nil
}

func hasStaleIDs(tx *txn) bool {
	oldest, _ := tx.Bucket(seenBucket).Cursor().First()
	return oldest != nil && bytes.Compare(oldest, recentDays()[1]) < 0
}

func dropStaleIDs(tx *txn) error {
	for seen := tx.Bucket(seenBucket); hasStaleIDs(tx); {
		oldest, _ := seen.Cursor().First()
		if err := seen.DeleteBucket(oldest); err != nil {
			return err
		}
	}
	return nil
}
