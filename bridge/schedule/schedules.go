package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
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

// A Schedule is one as it is stored.
type Schedule = store.Schedule

func withNext(e *Schedule, t time.Time) *Schedule {
	e.Next, e.Due = t.Truncate(time.Second), t.Add(time.Microsecond-1).UnixMicro() // never early
	return e
}

// Add stores a schedule. One that the agent sets belongs to the subject of the turn that is running.
func (s *Service) Add(conversation string, request Request, byAgent bool) (*Schedule, error) {
	e, err := s.plan(conversation, request)
	if err != nil {
		return nil, err
	}
	box, err := s.hub.Mailbox(conversation)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	err = box.Update(func(tx *store.Tx, running string) error {
		switch schedules, recurringPrompts := tx.CountSchedules(conversation); {
		case schedules >= maxSchedules:
			return limit.Refuse(http.StatusTooManyRequests, "this conversation already has %d schedules, which is the limit: delete one first", maxSchedules)
		case e.Cron != "" && e.Prompt != "" && recurringPrompts >= maxRecurringPrompts:
			return limit.Refuse(http.StatusTooManyRequests, "the gateway already has %d recurring prompts, which is the limit: delete one first", maxRecurringPrompts)
		case byAgent && running != "":
			e.Subject = running
		}
		tx.SaveSchedule(e)
		return tx.Reserve(0)
	})
	if err != nil {
		return nil, err
	}
	signal(s.rescheduled)
	return e, s.store.Sync()
}

// plan checks a request.
func (s *Service) plan(conversation string, r Request) (*Schedule, error) {
	e := &Schedule{Conversation: conversation, ID: newID(), Subject: "schedule"}
	var err error
	switch {
	case isBlank(r.Text) && isBlank(r.Prompt):
		err = limit.Invalid("text is missing or blank: give text or prompt")
	case isBlank(r.Prompt):
		e.Text, err = r.Text, checkText("text", r.Text)
	case isBlank(r.Text):
		e.Prompt, err = r.Prompt, checkText("prompt", r.Prompt)
	default:
		err = limit.Invalid("give text or prompt, not both")
	}
	if err != nil {
		return nil, err
	}
	next, err := s.firstTime(e, r)
	if err != nil {
		return nil, limit.Invalid("%v", err)
	}
	return withNext(e, next), nil
}

// firstTime returns when a request first fires, and gives e its zone and cron expression.
func (s *Service) firstTime(e *Schedule, r Request) (next time.Time, err error) {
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
		next, err = firstFiring(e, zone, now)
	}
	return next.In(zone), err
}

func firstFiring(e *Schedule, zone *time.Location, now time.Time) (next time.Time, err error) {
	rule, err := parseCron(e.Cron, zone)
	if err = cmp.Or(err, checkCron(e.Cron)); err != nil {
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
	return store.Read(s.store, func(tx *store.Tx) []Schedule { return tx.Schedules(conversation) })
}

var errNoSchedule = limit.Refuse(http.StatusNotFound, "this conversation has no schedule with that id")

// Remove deletes a schedule. A run of its prompt that has begun still delivers its reply.
func (s *Service) Remove(conversation, id string) error {
	err := s.store.Update(func(tx *store.Tx) error {
		switch e := tx.Schedule(conversation, strings.ToLower(strings.TrimSpace(id))); {
		case e == nil || e.Removed:
			return errNoSchedule
		case e.Started:
			e.Removed = true
			tx.SaveSchedule(e)
		default:
			tx.DeleteSchedule(e)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.store.Sync()
}
