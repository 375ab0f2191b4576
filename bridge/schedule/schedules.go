package schedule

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	maxSchedules        = 100 // in a conversation
	maxRecurringPrompts = 100 // in all
	minPromptGap        = 5 * time.Minute
)

// A Request asks for a schedule. It has Text or Prompt, and one of At, In and Cron.
type Request struct {
	Text     string `json:"text,omitempty"`
	Prompt   string `json:"prompt,omitempty"`
	At       string `json:"at,omitempty"`
	In       string `json:"in,omitempty"`
	Cron     string `json:"cron,omitempty"`
	Timezone string `json:"timezone,omitempty"`
}

// A Schedule sends Text, or the agent's reply to Prompt, at Next. With Cron it does so again and again.
type Schedule struct {
	ID       string    `json:"id"`
	Next     time.Time `json:"next"`
	Timezone string    `json:"timezone"`
	Cron     string    `json:"cron,omitempty"`
	Text     string    `json:"text,omitempty"`
	Prompt   string    `json:"prompt,omitempty"`
}

// An entry is a stored schedule.
type entry struct {
	Schedule
	Conversation string `json:"conversation"`
	Due          int64  `json:"due"`               // when the timer next looks at it, in Unix milliseconds; or parked
	Started      bool   `json:"started,omitempty"` // its prompt has gone to the agent
}

// parked is the Due of a prompt whose time has come: the timer has left it to a worker.
const parked = 0

func scheduleKey(conversation, id string) []byte { return []byte(conversation + "\x00" + id) }

func dueKey(due int64, key []byte) []byte { return append(number(uint64(due)), key...) }

func (e *entry) key() []byte { return scheduleKey(e.Conversation, e.ID) }

func (e *entry) isRecurringPrompt() bool { return e.Cron != "" && e.Prompt != "" }

func (e *entry) setNext(t time.Time) {
	e.Next = t.Truncate(time.Second)
	e.Due = t.Add(time.Millisecond - 1).UnixMilli() // never early
}

// Add stores a schedule.
func (s *Service) Add(conversation string, request Request) (Schedule, error) {
	e, err := s.plan(conversation, request)
	if err != nil {
		return Schedule{}, err
	}
	err = s.store.update(func(tx *txn) error {
		if count(tx, scheduleBucket, scheduleKey(conversation, "")) >= maxSchedules {
			return refuse(http.StatusTooManyRequests, "this conversation already has %d schedules, which is the limit: delete one first", maxSchedules)
		}
		if e.isRecurringPrompt() && count(tx, recurringBucket, nil) >= maxRecurringPrompts {
			return refuse(http.StatusTooManyRequests, "the gateway already has %d recurring prompts, which is the limit: delete one first", maxRecurringPrompts)
		}
		if err := tx.reserve(len(e.key()) + len(e.Text) + len(e.Prompt)); err != nil {
			return err
		}
		return s.save(tx, e)
	})
	if err != nil {
		return Schedule{}, err
	}
	return e.Schedule, nil
}

// plan checks a request.
func (s *Service) plan(conversation string, r Request) (*entry, error) {
	e := &entry{Conversation: conversation, Schedule: Schedule{ID: newID()}}
	var err error
	switch {
	case isBlank(r.Text) && isBlank(r.Prompt):
		err = invalid("text is missing or blank: give text or prompt")
	case isBlank(r.Prompt):
		e.Text, err = r.Text, checkText("text", r.Text)
	case isBlank(r.Text):
		e.Prompt, err = r.Prompt, checkText("prompt", r.Prompt)
	default:
		err = invalid("give text or prompt, not both")
	}
	if err != nil {
		return nil, err
	}
	next, err := s.firstTime(e, r)
	if err != nil {
		return nil, invalid("%v", err)
	}
	e.setNext(next)
	return e, nil
}

// firstTime returns when a request first fires, and gives e its zone and cron expression.
func (s *Service) firstTime(e *entry, r Request) (next time.Time, err error) {
	at, in, expression := strings.TrimSpace(r.At), strings.TrimSpace(r.In), strings.TrimSpace(r.Cron)
	if max(len(at), len(in), len(expression), len(r.Timezone)) > maxTimeBytes {
		return next, fmt.Errorf("at, in, cron and timezone may each have %d bytes at most", maxTimeBytes)
	}
	if min(len(at), 1)+min(len(in), 1)+min(len(expression), 1) != 1 {
		return next, errors.New("give exactly one of at, in and cron")
	}
	zone, err := s.zone(r.Timezone)
	if err != nil {
		return next, fmt.Errorf("timezone: %w", err)
	}
	e.Timezone, e.Cron = zone.String(), expression
	switch now := time.Now(); {
	case at != "":
		next, err = parseAt(at, zone, now)
	case in != "":
		next, err = parseIn(in, now)
	default:
		next, err = e.firstFiring(zone, now)
	}
	return next.In(zone), err
}

func (e *entry) firstFiring(zone *time.Location, now time.Time) (next time.Time, err error) {
	rule, err := parseCron(e.Cron, zone)
	if err != nil {
		return next, err
	}
	if next = rule.next(now); next.IsZero() {
		return next, fmt.Errorf("cron %q never fires", e.Cron)
	}
	if e.Prompt != "" && !rule.spaced(minPromptGap, now) {
		return next, fmt.Errorf("cron %q fires too often: a prompt's runs must be %.0f minutes apart or more", e.Cron, minPromptGap.Minutes())
	}
	return next, nil
}

func (s *Service) zone(name string) (*time.Location, error) {
	if isBlank(name) || name == s.config.Zone.String() {
		return s.config.Zone, nil
	}
	return LoadZone(name)
}

// List returns a conversation's schedules, the soonest first.
func (s *Service) List(conversation string) ([]Schedule, error) {
	schedules := []Schedule{}
	err := s.store.view(func(tx *txn) error {
		for key := range tx.keys(scheduleBucket, scheduleKey(conversation, "")) {
			e, err := tx.entry(key)
			if err != nil {
				return err
			}
			schedules = append(schedules, e.Schedule)
		}
		return nil
	})
	slices.SortStableFunc(schedules, func(a, b Schedule) int { return a.Next.Compare(b.Next) })
	return schedules, err
}

var errNoSchedule = refuse(http.StatusNotFound, "this conversation has no schedule with that id")

// Remove deletes a schedule. A run of its prompt that has begun still delivers its reply.
func (s *Service) Remove(conversation, id string) error {
	key := scheduleKey(conversation, strings.ToLower(strings.TrimSpace(id)))
	return s.store.update(func(tx *txn) error {
		_, err := s.take(tx, key)
		return err
	})
}

// keys yields the keys in a bucket that have a prefix. The bucket must not change meanwhile.
func (tx *txn) keys(bucket, prefix []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		cursor := tx.Bucket(bucket).Cursor()
		for key, _ := cursor.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
			if !yield(key) {
				return
			}
		}
	}
}

func count(tx *txn, bucket, prefix []byte) (n int) {
	for range tx.keys(bucket, prefix) {
		n++
	}
	return n
}

func (tx *txn) entry(key []byte) (*entry, error) {
	value := tx.Bucket(scheduleBucket).Get(key)
	if value == nil {
		return nil, errNoSchedule
	}
	e := new(entry)
	return e, json.Unmarshal(value, e)
}

// save stores a schedule that is new or has been taken, and tells whoever must act on it.
func (s *Service) save(tx *txn, e *entry) error {
	value, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if e.isRecurringPrompt() {
		err = tx.Bucket(recurringBucket).Put(e.key(), nil)
	}
	conversation, due := e.Conversation, e.Due
	tx.onCommit(func() {
		s.config.Metrics.Schedules.Inc()
		if due == parked {
			s.prompts.wake(conversation, false)
			return
		}
		select {
		case s.rescheduled <- struct{}{}:
		default:
		}
	})
	return errors.Join(err, tx.Bucket(scheduleBucket).Put(e.key(), value), tx.Bucket(dueBucket).Put(dueKey(due, e.key()), nil))
}

// take deletes a schedule and returns it. To change one, take it and save it.
func (s *Service) take(tx *txn, key []byte) (*entry, error) {
	e, err := tx.entry(key)
	if err != nil {
		return nil, err
	}
	tx.onCommit(s.config.Metrics.Schedules.Dec)
	return e, errors.Join(tx.Bucket(scheduleBucket).Delete(key), tx.Bucket(dueBucket).Delete(dueKey(e.Due, key)), tx.Bucket(recurringBucket).Delete(key))
}

func (s *Service) loadSchedules(tx *txn) error {
	s.config.Metrics.Schedules.Set(float64(count(tx, dueBucket, nil)))
	for key := range tx.keys(dueBucket, number(parked)) {
		conversation, _, _ := bytes.Cut(key[8:], []byte{0})
		s.prompts.wake(string(conversation), false)
	}
	return nil
}
