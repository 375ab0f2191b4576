package schedule

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// Timers stand still while a machine sleeps, and ignore changes to its clock.
	maxTimerSleep = time.Minute
	// A clock that goes back by more than this was wrong. By less, a firing is not repeated.
	clockSlack = 5 * time.Minute
	// How long a schedule that cannot fire waits before it tries again.
	postponeBy = 30 * time.Second
	// promptDue is the Due of a prompt whose time has come: the timer has left it to a worker.
	promptDue = 0
)

// timerLoop fires schedules as they come due. It keeps none of them in memory.
func (s *Service) timerLoop(ctx context.Context) {
	for ctx.Err() == nil {
		s.replan()
		select {
		case <-time.After(s.fireDue(ctx)):
		case <-s.rescheduled:
		case <-ctx.Done():
		}
	}
}

// replan mends the recurring schedules that were last moved on by a clock which has since gone back.
func (s *Service) replan() {
	misplanned, _ := store.Read(s.store, func(tx *store.Tx) []Schedule { return tx.PlannedAfter(time.Now().Add(clockSlack)) }) // logged
	for _, e := range misplanned {
		_ = s.store.Update(stored(&e, s.moveOn)) // logged, and tried again
	}
}

// fireDue tries each schedule that is due, and returns how long the timer may sleep.
// It goes past any that fails, so that a damaged one stops no other.
func (s *Service) fireDue(ctx context.Context) (wait time.Duration) {
	wait = maxTimerSleep
	for e := new(Schedule); ctx.Err() == nil; {
		var err error
		if e, err = store.Read(s.store, func(tx *store.Tx) *Schedule { return tx.NextSchedule(e) }); err != nil {
			return storeRetry
		} else if e == nil {
			break
		} else if left := time.Until(time.UnixMicro(e.Due)); left > 0 {
			return min(wait, left)
		}
		if err := s.fire(e); err != nil {
			s.log.Warn().Err(err).Str("conversation", e.Conversation).Str("schedule", e.ID).Msg("a schedule cannot fire, and stays due")
			wait = postponeBy
			_ = s.store.Update(stored(e, setDue(time.Now().Add(wait).UnixMicro()))) // or else each pass tries it
		}
	}
	return wait
}

// fire stores a text in the commit that moves its schedule on, so it fires exactly once. A prompt it leaves to a worker.
func (s *Service) fire(e *Schedule) error {
	m := messageOf(e, e.Text, store.Due)
	fits := func(tx *store.Tx) error {
		if e.Cron == "" { // its message takes its place in the store
			return checkMailbox(tx, e.Conversation)
		}
		return admit(tx, m)
	}
	if e.Prompt != "" { // it waits for room too: once it has run, its reply is stored whatever the limits
		defer s.prompts.wake(e.Conversation, false)
		return s.store.Update(func(tx *store.Tx) error { return cmp.Or(stored(e, setDue(promptDue))(tx), fits(tx)) })
	}
	box, err := s.hub.Mailbox(e.Conversation)
	if err != nil {
		return err
	}
	defer box.Close()
	return s.send(box, m, nil, func(tx *store.Tx) error { return cmp.Or(stored(e, s.moveOn)(tx), fits(tx)) })
}

// stored returns a transaction that changes a schedule as it is stored by then: it may have been removed, even by its own run.
func stored(e *Schedule, change func(*store.Tx, *Schedule)) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		e := tx.Schedule(e.Conversation, e.ID)
		if e == nil {
			return errNoSchedule
		}
		change(tx, e)
		return nil
	}
}

func setDue(due int64) func(*store.Tx, *Schedule) {
	return func(tx *store.Tx, e *Schedule) {
		e.Due = due
		tx.SaveSchedule(e)
	}
}

// messageOf makes that of a schedule's current firing.
func messageOf(e *Schedule, text, history string) *store.Entry {
	id := e.ID
	if e.Cron != "" {
		id = fmt.Sprintf("%s-%d", e.ID, e.Next.Unix())
	}
	return &store.Entry{Conversation: e.Conversation, ID: id, Text: text, History: history}
}

// moveOn gives a schedule its next time, or deletes it if it has none. Firings that were missed are not made up.
func (s *Service) moveOn(tx *store.Tx, e *Schedule) {
	var next time.Time
	if e.Cron != "" && !e.Removed {
		zone, err := s.zone(e.Timezone)
		if err != nil { // the store has moved to a host that lacks the zone: keep its last offset
			zone = e.Next.Location()
		}
		after := time.Now()
		if ahead := e.Next.Sub(after); ahead > 0 && ahead <= clockSlack {
			after = e.Next
		}
		if rule, err := parseCron(e.Cron, zone); err == nil {
			next = rule.next(after)
		} else {
			s.config.Log.Error().Err(err).Str("conversation", e.Conversation).Str("schedule", e.ID).Msg("a damaged schedule will not fire again")
		}
	}
	if next.IsZero() {
		tx.DeleteSchedule(e)
		return
	}
	e.Started = false
	tx.SaveSchedule(withNext(e, next))
}
