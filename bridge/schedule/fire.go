package schedule

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// Timers stand still while a machine sleeps, and ignore changes to its clock.
	maxTimerSleep = time.Minute
	// How long a schedule waits for room in its mailbox before it tries again.
	postponeBy    = 30 * time.Second
	maxBatchBytes = 4 << 20

	nothingToReport = "NOTHING_TO_REPORT"
)

var errInterrupted = errors.New("the gateway stopped while it ran")

// timerLoop fires schedules as they come due. It keeps none of them in memory.
func (s *Service) timerLoop(ctx context.Context) {
	for ctx.Err() == nil {
		wait := maxTimerSleep
		err := s.store.view(func(tx *txn) error {
			if due, key := tx.soonest(); key != nil {
				wait = min(wait, time.Until(due))
			}
			return nil
		})
		if err == nil && wait <= 0 {
			err = s.store.update(s.fireDue)
		}
		if err != nil {
			wait = storeRetry
		}
		select {
		case <-ctx.Done():
		case <-s.rescheduled:
		case <-time.After(wait):
		}
	}
}

// soonest returns the schedule that the timer looks at next. Its key is nil if there is none.
func (tx *txn) soonest() (due time.Time, key []byte) {
	if key, _ = tx.Bucket(dueBucket).Cursor().Seek(number(parked + 1)); key == nil {
		return due, nil
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(key))), slices.Clone(key[8:])
}

// fireDue fires a batch of schedules. A text is stored in the commit that moves its schedule on, so it fires exactly once.
func (s *Service) fireDue(tx *txn) error {
	for fired, size := 0, 0; fired < maxBatch && size < maxBatchBytes; fired++ {
		due, key := tx.soonest()
		if key == nil || due.After(time.Now()) {
			break
		}
		e, err := s.take(tx, key)
		if err != nil {
			return err
		}
		size += len(e.Text) + len(e.Prompt)
		if err := s.fire(tx, e); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) fire(tx *txn, e *entry) error {
	l := e.letter(e.Text, allDuties)
	if e.Cron == "" {
		tx.room = max(tx.room, int64(l.size())) // it only moves within the store
	}
	// A prompt waits too: once it has run, its reply is stored whatever the limits.
	if refused := s.admit(tx, l); refused != nil {
		s.store.log.Warn().Err(refused).Str("conversation", e.Conversation).Str("schedule", e.ID).Msg("a schedule waits for room")
		e.Due = time.Now().Add(postponeBy).UnixMilli()
		return s.save(tx, e)
	}
	if e.Prompt != "" {
		e.Due = parked
		return s.save(tx, e)
	}
	if err := s.put(tx, l, new(arrival)); err != nil {
		return err
	}
	return s.repeat(tx, e)
}

// letter makes the message of a schedule's current firing.
func (e *entry) letter(text string, owed duties) letter {
	id := e.ID
	if e.Cron != "" {
		id = fmt.Sprintf("%s-%d", e.ID, e.Next.Unix())
	}
	return letter{Message{id, text}, e.Conversation, owed}
}

// repeat saves a schedule that has been taken and fired, if it recurs. Firings that were missed are not made up.
func (s *Service) repeat(tx *txn, e *entry) error {
	if e.Cron == "" {
		return nil
	}
	zone, err := s.zone(e.Timezone)
	if err != nil { // the store has moved to a host that lacks the zone: keep its last offset
		zone = e.Next.Location()
	}
	rule, err := parseCron(e.Cron, zone)
	if err != nil {
		return err
	}
	next := rule.next(slices.MaxFunc([]time.Time{time.Now(), e.Next}, time.Time.Compare)) // the clock may have been set back
	if next.IsZero() {
		return nil
	}
	e.Started = false
	e.setNext(next)
	return s.save(tx, e)
}

// prompt runs a conversation's parked prompts, one at a time.
func (s *Service) prompt(ctx context.Context, conversation string) (retry bool) {
	for ctx.Err() == nil {
		e, err := s.nextPrompt(conversation)
		if e == nil {
			return err != nil
		}
		reply, err := "", errInterrupted
		if !e.Started {
			if !await(ctx, s.config.Agent.Up) {
				return false
			}
			started := false
			reply, err = s.conversations.Prompt(ctx, conversation, e.Prompt, func() error {
				err := s.store.update(func(tx *txn) error { return s.markStarted(tx, e.key()) })
				started = err == nil
				return err
			})
			if !started {
				return true
			}
		}
		// The reply is nowhere else, so it waits here for a disk that fails.
		for s.store.update(func(tx *txn) error { return s.finishPrompt(tx, e, reply, err) }) != nil {
			if !sleep(ctx, storeRetry) {
				return false
			}
		}
	}
	return false
}

// nextPrompt returns the parked prompt that has been due the longest, or nil.
func (s *Service) nextPrompt(conversation string) (next *entry, err error) {
	err = s.store.view(func(tx *txn) error {
		for key := range tx.keys(dueBucket, dueKey(parked, scheduleKey(conversation, ""))) {
			e, err := tx.entry(key[8:])
			if err != nil {
				return err
			}
			if next == nil || e.Next.Before(next.Next) {
				next = e
			}
		}
		return nil
	})
	return next, err
}

func (s *Service) markStarted(tx *txn, key []byte) error {
	e, err := s.take(tx, key)
	if err != nil {
		return err
	}
	e.Started = true
	return s.save(tx, e)
}

// finishPrompt stores what came of a run and moves its schedule on. The run cannot be repeated, so no limit refuses its message.
func (s *Service) finishPrompt(tx *txn, e *entry, reply string, failure error) error {
	// It may have been removed meanwhile, even by the run itself.
	stored, err := s.take(tx, e.key())
	if err == nil {
		err = s.repeat(tx, stored)
	}
	switch {
	case err != nil && !errors.Is(err, errNoSchedule):
		return err
	case failure != nil:
		text := fmt.Sprintf("The scheduled prompt “%.200s” failed: %.2000v", e.Prompt, failure)
		return s.put(tx, e.letter(text, allDuties), new(arrival))
	case isSilent(reply):
		return nil
	}
	return s.put(tx, e.letter(reply, toUser), new(arrival)) // the turn is in the history already
}

// isSilent applies the agent's own rule for a run that has nothing to say.
func isSilent(text string) bool {
	text = strings.TrimSpace(text)
	lastLine := text[strings.LastIndexByte(text, '\n')+1:]
	return isBlank(text) || strings.EqualFold(strings.TrimSpace(lastLine), nothingToReport)
}
