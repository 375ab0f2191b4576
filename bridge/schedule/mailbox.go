package schedule

import (
	"context"
	"encoding/binary"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	maxHeld     = 1000
	keepFor     = 7 * 24 * time.Hour
	expireEvery = time.Minute
)

// duties are what a message is still owed. With none left it is deleted.
type duties byte

const (
	toSocket duties = 1 << iota
	toFallback
	toHistory

	toUser    = toSocket | toFallback // either one discharges both
	allDuties = toUser | toHistory
)

// A letter is a message on its way into the store.
type letter struct {
	Message
	conversation string
	duties       duties
}

// An envelope is a stored message without its text:
// duties (1 byte), Unix nanoseconds (8), the conversation's length (2), conversation, id.
type envelope []byte

const envelopeHeader = 11

func (l letter) envelope(now time.Time) envelope {
	e := make([]byte, 0, envelopeHeader+len(l.conversation)+len(l.ID))
	e = binary.BigEndian.AppendUint64(append(e, byte(l.duties)), uint64(now.UnixNano()))
	e = binary.BigEndian.AppendUint16(e, uint16(len(l.conversation)))
	return append(append(e, l.conversation...), l.ID...)
}

func (e envelope) duties() duties       { return duties(e[0]) }
func (e envelope) accepted() time.Time  { return time.Unix(0, int64(binary.BigEndian.Uint64(e[1:]))) }
func (e envelope) split() int           { return envelopeHeader + int(binary.BigEndian.Uint16(e[9:])) }
func (e envelope) conversation() []byte { return e[envelopeHeader:e.split()] }
func (e envelope) id() string           { return string(e[e.split():]) }

// message reads a stored message. Its envelope is nil if it has gone.
func (tx *txn) message(seq uint64) (envelope, []byte) {
	key := number(seq)
	return tx.Bucket(envelopeBucket).Get(key), tx.Bucket(textBucket).Get(key)
}

// queues lists the messages that are owed one duty, by conversation and in order.
type queues struct {
	seqs  map[string][]uint64
	gauge prometheus.Gauge
}

func (q queues) push(conversation string, seq uint64) {
	q.seqs[conversation] = append(q.seqs[conversation], seq)
	q.gauge.Inc()
}

func (q queues) remove(conversation string, seq uint64) bool {
	seqs := q.seqs[conversation]
	i, found := slices.BinarySearch(seqs, seq)
	if !found {
		return false
	}
	if len(seqs) == 1 {
		delete(q.seqs, conversation)
	} else {
		q.seqs[conversation] = cut(seqs, i)
	}
	q.gauge.Dec()
	return true
}

// cut removes an element by moving those before it, since it is nearly always the first.
func cut[T any](list []T, i int) []T {
	copy(list[1:], list[:i])
	return list[1:]
}

// admit refuses a letter that its mailbox or the store has no room for.
func (s *Service) admit(tx *txn, l letter) error {
	s.mu.Lock()
	held := len(s.held.seqs[l.conversation]) + tx.held[l.conversation]
	s.mu.Unlock()
	if held >= maxHeld {
		return refuse(http.StatusTooManyRequests, "the mailbox is full: this conversation already has %d held messages, which wait for a socket", maxHeld)
	}
	return tx.reserve(l.size())
}

func (l letter) size() int { return envelopeHeader + len(l.conversation) + len(l.ID) + len(l.Text) }

// put stores a letter, and starts on its duties once it is durable. The arrival follows its fate.
func (s *Service) put(tx *txn, l letter, a *arrival) error {
	envelopes, texts := tx.Bucket(envelopeBucket), tx.Bucket(textBucket)
	envelopes.FillPercent, texts.FillPercent = 1, 1 // keys only rise, so half-filled pages would stay so
	seq, err := envelopes.NextSequence()
	if err != nil {
		return err
	}
	key := number(seq)
	if err := envelopes.Put(key, l.envelope(time.Now())); err != nil {
		return err
	}
	tx.held[l.conversation]++
	tx.onCommit(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.trackLocked(l.conversation, seq, l.duties, a)
	})
	return texts.Put(key, []byte(l.Text))
}

// send stores a letter that nobody waits for, if there is room.
func (s *Service) send(tx *txn, l letter) error {
	if err := s.admit(tx, l); err != nil {
		return err
	}
	return s.put(tx, l, new(arrival))
}

// trackLocked takes up a stored message's duties. It has no arrival if it has already been held.
func (s *Service) trackLocked(conversation string, seq uint64, owed duties, a *arrival) {
	if owed&toSocket != 0 {
		s.held.push(conversation, seq)
	}
	if a != nil {
		a.seq = seq
		a.forward = owed&toFallback != 0 && s.config.FallbackURL != ""
		s.arrivals[conversation] = append(s.arrivals[conversation], a)
		s.deliveries.wake(conversation, a.awaited())
	}
	if owed&toHistory != 0 {
		s.unrecorded.push(conversation, seq)
		s.records.wake(conversation, false)
	}
}

func (s *Service) loadMessages(tx *txn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var conversation string
	return tx.Bucket(envelopeBucket).ForEach(func(key, value []byte) error {
		e := envelope(value)
		if conversation != string(e.conversation()) {
			conversation = string(e.conversation())
		}
		var a *arrival
		if e.duties()&toFallback != 0 {
			a = new(arrival)
		}
		s.trackLocked(conversation, binary.BigEndian.Uint64(key), e.duties(), a)
		return nil
	})
}

// dischargeLocked clears some of a message's duties: in memory now, and in the store soon.
// It reports whether that took the message out of its mailbox.
func (s *Service) dischargeLocked(conversation string, seq uint64, done duties) bool {
	s.store.later(func(tx *txn) error {
		envelopes, key := tx.Bucket(envelopeBucket), number(seq)
		e := envelope(envelopes.Get(key))
		if e == nil {
			return nil
		}
		if left := e.duties() &^ done; left != 0 {
			return envelopes.Put(key, append([]byte{byte(left)}, e[1:]...))
		}
		if err := envelopes.Delete(key); err != nil {
			return err
		}
		return tx.Bucket(textBucket).Delete(key)
	})
	if done&toHistory != 0 && s.unrecorded.remove(conversation, seq) && s.recorded[conversation] != nil {
		close(s.recorded[conversation])
		delete(s.recorded, conversation)
	}
	return done&toSocket != 0 && s.held.remove(conversation, seq)
}

// expire drops the messages and ids that have been kept for their time.
func (s *Service) expire(ctx context.Context) {
	for more := true; more && ctx.Err() == nil; {
		old := map[uint64]string{}
		_ = s.store.view(func(tx *txn) error { // logged, and tried again
			cursor := tx.Bucket(envelopeBucket).Cursor()
			for key, e := cursor.First(); key != nil && len(old) < maxBatch && time.Since(envelope(e).accepted()) >= keepFor; key, e = cursor.Next() {
				old[binary.BigEndian.Uint64(key)] = string(envelope(e).conversation())
			}
			if hasStaleIDs(tx) {
				s.store.later(dropStaleIDs)
			}
			return nil
		})
		s.mu.Lock()
		for seq, conversation := range old {
			s.concludeLocked(conversation, seq, allDuties, expired)
		}
		s.mu.Unlock()
		if len(old) > 0 {
			s.config.Log.Warn().Int("messages", len(old)).Msg("messages expired before reaching a socket or the agent's history")
		}
		more = s.store.flush() == nil && len(old) == maxBatch
	}
}
