package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// Timers stand still while a machine sleeps, and ignore changes to its clock.
	maxTimerSleep = time.Minute
	// A clock that goes back by more than this was wrong. By less, a firing is not repeated.
	clockSlack = 5 * time.Minute
	// How long a schedule waits for room in its mailbox before it tries again.
	postponeBy = 30 * time.Second
	// promptDue is the Due of a prompt whose time has come: the timer has left it to a worker.
	promptDue = 0

	nothingToReport = "NOTHING_TO_REPORT"
)

var errInterrupted = errors.New("the gateway stopped while it ran")

// timerLoop fires schedules as they come due. It keeps none of them in memory.
func (s *Service) timerLoop(ctx context.Context) {
	for ctx.Err() == nil {
		var misplanned bool
		e, err := store.Read(s.store, func(tx *store.Tx) *store.Schedule {
			if e := tx.PlannedAfter(time.Now().Add(clockSlack)); e != nil {
				misplanned = true
				return e
			}
			return tx.Soonest()
		})
		wait := maxTimerSleep
		if misplanned {
			wait, err = 0, s.change(e, func(tx *store.Tx, e *store.Schedule) error {
				s.repeat(tx, e, time.Now())
				return nil
			})
		} else if e != nil {
			if wait = min(wait, time.Until(time.UnixMicro(e.Due))); wait <= 0 {
				err = s.fire(e)
			}
		}
		if err != nil && !errors.Is(err, errNoSchedule) {
			wait = storeRetry
		}
		select {
		case <-ctx.Done():
		case <-s.rescheduled:
		case <-time.After(wait):
		}
	}
}

// stored makes a change to a schedule as it is stored now: it may have been removed meanwhile, even by its own run.
func stored(e *store.Schedule, change func(*store.Tx, *store.Schedule) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		if e := tx.Schedule(e.Conversation, e.ID); e != nil {
			return change(tx, e)
		}
		return errNoSchedule
	}
}

func (s *Service) change(e *store.Schedule, change func(*store.Tx, *store.Schedule) error) error {
	return s.store.Update(stored(e, change))
}

// fire stores a text in the commit that moves its schedule on, so it fires exactly once. A prompt it leaves to a worker.
func (s *Service) fire(e *store.Schedule) (err error) {
	m := message(e, e.Text, store.Due)
	if e.Prompt == "" {
		err = s.send(m, nil, stored(e, func(tx *store.Tx, e *store.Schedule) error {
			s.repeat(tx, e, e.Next)
			return admit(tx, m)
		}))
	} else { // it waits for room too: once it has run, its reply is stored whatever the limits
		err = s.change(e, func(tx *store.Tx, e *store.Schedule) error {
			e.Due = promptDue
			tx.SaveSchedule(e)
			return admit(tx, m)
		})
		s.prompts.wake(e.Conversation, false)
	}
	if err == nil || errors.Is(err, errNoSchedule) {
		return nil
	}
	// One that cannot fire must not hold up the others.
	refused := err
	err = s.change(e, func(tx *store.Tx, e *store.Schedule) error {
		e.Due = time.Now().Add(postponeBy).UnixMicro()
		tx.SaveSchedule(e)
		return nil
	})
	if err == nil {
		s.config.Log.Warn().Err(refused).Str("conversation", e.Conversation).Str("schedule", e.ID).Msg("a schedule waits for room")
	}
	return err
}

// message makes that of a schedule's current firing.
func message(e *store.Schedule, text, history string) *store.Entry {
	id := e.ID
	if e.Cron != "" {
		id = fmt.Sprintf("%s-%d", e.ID, e.Next.Unix())
	}
	return &store.Entry{Conversation: e.Conversation, ID: id, Text: text, History: history}
}

// repeat moves a schedule on to its first time after now and after a firing, or deletes it. Firings that were missed are not made up.
func (s *Service) repeat(tx *store.Tx, e *store.Schedule, fired time.Time) {
	var next time.Time
	if e.Cron != "" && !e.Removed {
		zone, err := s.zone(e.Timezone)
		if err != nil { // the store has moved to a host that lacks the zone: keep its last offset
			zone = e.Next.Location()
		}
		if rule, err := parseCron(e.Cron, zone); err == nil {
			next = rule.next(slices.MaxFunc([]time.Time{time.Now(), fired}, time.Time.Compare))
		} else {
			s.config.Log.Error().Err(err).Str("conversation", e.Conversation).Str("schedule", e.ID).Msg("a damaged schedule will not fire again")
		}
	}
	if e.Started = false; next.IsZero() {
		tx.DeleteSchedule(e)
	} else {
		tx.SaveSchedule(withNext(e, next))
	}
}

// prompt runs a conversation's due prompts, one at a time.
func (s *Service) prompt(ctx context.Context, conversation string) (retry bool) {
	for ctx.Err() == nil {
		e, err := store.Read(s.store, func(tx *store.Tx) *store.Schedule { return tx.DuePrompt(conversation) })
		if e == nil {
			return err != nil
		}
		reply, failure := "", errInterrupted
		if !e.Started {
			if !await(ctx, s.config.Agent.Up) {
				return false
			}
			reply, failure = s.hub.Prompt(ctx, e, func() error {
				err := s.change(e, func(tx *store.Tx, e *store.Schedule) error {
					e.Started = true
					tx.SaveSchedule(e)
					return nil
				})
				e.Started = err == nil
				return err
			})
			if !e.Started {
				return true
			}
		}
		// Its schedule would say that the run was interrupted, so the reply waits here for a disk that fails.
		for err = s.finishPrompt(e, reply, failure); err != nil && !errors.Is(err, errNoSchedule); err = s.finishPrompt(e, reply, failure) {
			if !sleep(ctx, storeRetry) {
				return false
			}
		}
		s.nudgeTimer()
	}
	return false
}

// finishPrompt stores what came of a run and moves its schedule on. The run cannot be repeated, so no limit refuses its message.
// There is none if the schedule has gone with its conversation or its subject.
func (s *Service) finishPrompt(e *store.Schedule, reply string, failure error) error {
	moveOn := stored(e, func(tx *store.Tx, e *store.Schedule) error {
		s.repeat(tx, e, e.Next)
		return nil
	})
	switch {
	case failure != nil:
		return s.send(message(e, fmt.Sprintf("The scheduled prompt “%.200s” failed: %.2000v", e.Prompt, failure), store.Due), nil, moveOn)
	case isSilent(reply):
		return s.store.Update(moveOn)
	}
	return s.send(message(e, reply, ""), nil, moveOn) // the turn is in the agent's history already
}

// isSilent applies the agent's own rule for a run that has nothing to say.
func isSilent(text string) bool {
	text = strings.TrimSpace(text)
	lastLine := text[strings.LastIndexByte(text, '\n')+1:]
	return isBlank(text) || strings.EqualFold(strings.TrimSpace(lastLine), nothingToReport)
}
