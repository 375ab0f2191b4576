package schedule

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestTextFiresOnceOnTime(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setSocket(live)
		later := w.add(Request{Text: "later", At: "2000-01-01T10:00", Timezone: "Asia/Tokyo"})
		soon := w.add(Request{Text: "soon", In: "90s"})
		never := w.add(Request{Text: "never", In: "1m"})
		w.refused(w.Remove("other", never.ID), http.StatusNotFound, "no schedule")
		w.must(w.Remove(room, never.ID))
		w.refused(w.Remove(room, never.ID), http.StatusNotFound, "no schedule")
		w.crash()
		w.wantMetric(w.config.Metrics.Schedules, 2)
		list, err := w.List(room)
		w.must(err)
		w.equal("list", []string{list[0].ID, list[1].ID, list[1].Next.Format(time.RFC3339)}, []string{soon.ID, later.ID, "2000-01-01T10:00:00+09:00"})
		list, _ = w.List(room[:2])
		w.equal("another conversation's list", list, []Schedule{})

		w.pass(90*time.Second - time.Millisecond)
		w.wantReceived()
		w.pass(2 * time.Millisecond)
		w.wantReceived("soon")
		w.restartAfter(day)
		w.equal("received", snapshot(w, &w.received), []Message{{soon.ID, "soon"}, {later.ID, "later"}})
		w.wantHistory("soon", "later")
		w.wantNothingLeft()
	})
}

func TestCronMakesUpOneMissedFiring(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setSocket(live)
		made := w.add(Request{Text: "tick", Cron: "*/10 * * * *"})
		w.pass(20 * time.Minute)
		w.restartAfter(5*time.Hour + time.Minute)
		w.equal("received", snapshot(w, &w.received), []Message{{made.ID + "-946685400", "tick"}, {made.ID + "-946686000", "tick"}, {made.ID + "-946686600", "tick"}})
		list, _ := w.List(room)
		w.equal("next", list[0].Next.Format(time.TimeOnly), "05:30:00")
	})
}

func TestTextWaitsForRoomInItsMailbox(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fillMailbox()
		w.add(Request{Text: "reminder", In: "1s"})
		w.pass(time.Minute)
		w.wantMetric(w.config.Metrics.Schedules, 1)
		w.setSocket(live)
		w.pass(postponeBy)
		w.equal("last", w.receivedTexts()[maxHeld:], []string{"reminder"})
	})
}

func TestPromptOutcomes(t *testing.T) {
	const failure = "The scheduled prompt “check” failed: no model"
	for name, c := range map[string]struct {
		reply             string
		err               error
		received, history []string
	}{
		"reply":   {reply: "all is well", received: []string{"all is well"}},
		"empty":   {reply: " \n"},
		"silent":  {reply: "I looked.\r\n nothing_to_report\r\n"},
		"mention": {reply: "NOTHING_TO_REPORT was wrong", received: []string{"NOTHING_TO_REPORT was wrong"}},
		"failure": {err: errors.New("no model"), received: []string{failure}, history: []string{failure}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.setSocket(live)
				w.setTurn(time.Second, c.reply, c.err)
				w.add(Request{Prompt: "check", In: "1s"})
				w.wantNothingLeft()
				w.equal("prompts", snapshot(w, &w.prompts), []string{"check"})
				w.wantReceived(c.received...)
				w.wantHistory(c.history...)
			})
		})
	}
}

func TestPromptStaysDueUntilItCanRun(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAgent(false)
		w.setTurn(0, "done", nil)
		w.add(Request{Prompt: "second", In: "2s"})
		w.add(Request{Prompt: "first", In: "1s"})
		w.pass(time.Minute)
		w.crash()
		w.with(func() {
			w.turn = func(context.Context, func() error) (string, error) { return "", errors.New("busy") }
		})
		w.setAgent(true)
		w.pass(time.Minute)
		w.equal("runs", len(snapshot(w, &w.prompts)), 0)
		w.setSocket(live)
		w.setTurn(0, "done", nil)
		w.wantNothingLeft()
		w.equal("prompts", snapshot(w, &w.prompts), []string{"first", "second"})
		w.wantReceived("done", "done")
	})
}

func TestPromptIsNotRunAgainAfterACrash(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTurn(time.Minute, "done", nil)
		w.add(Request{Prompt: "deploy", Cron: "@hourly"})
		w.pass(time.Hour + time.Second)
		w.setAgent(false)
		w.crash()
		w.setSocket(live)
		const failure = "The scheduled prompt “deploy” failed: the gateway stopped while it ran"
		w.wantReceived(failure)
		w.setAgent(true)
		w.pass(time.Hour + time.Minute)
		w.wantReceived(failure, "done")
		w.equal("runs", len(snapshot(w, &w.prompts)), 2)
	})
}

func TestSlowPromptNeverOverlapsAndCanBeRemovedAsItRuns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setSocket(live)
		w.setTurn(12*time.Minute, "done", nil)
		made := w.add(Request{Prompt: "slow", Cron: "*/5 * * * *"})
		w.pass(19 * time.Minute)
		w.equal("runs", len(snapshot(w, &w.prompts)), 1)
		w.pass(2 * time.Minute)
		w.must(w.Remove(room, made.ID))
		w.pass(time.Hour)
		w.wantReceived("done", "done")
		w.wantNothingLeft()
	})
}

func TestBadSchedulesAreRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		for request, cause := range map[Request]string{
			{In: "1m"}:                                       "blank",
			{Text: "a", Prompt: "b", In: "1m"}:               "not both",
			{Text: "a"}:                                      "exactly one",
			{Text: "a", In: "1m", At: "17:00"}:               "exactly one",
			{Text: "a", At: "tomorrow"}:                      "not a time",
			{Text: "a", At: "2030-02-30T10:00"}:              "not a time",
			{Text: "a", At: "1999-12-31T23:59:00Z"}:          "it is now 2000-01-01T00:00:00Z",
			{Text: "a", At: "9999-12-31T23:59:00-12:00"}:     "year",
			{Text: "a", In: "90"}:                            "duration",
			{Text: "a", In: "0s"}:                            "positive",
			{Text: "a", In: "1d-1h"}:                         "positive",
			{Text: "a", In: "1m", Timezone: "Mars/Olympus"}:  "time zone",
			{Text: "a", In: "1m", Timezone: "local"}:         "time zone",
			{Text: "a", In: "1m", Timezone: "../etc/passwd"}: "time zone",
			{Text: "a", Cron: "* * * * * *"}:                 "5 fields",
			{Text: "a", Cron: "61 * * * *"}:                  "59",
			{Text: "a", Cron: ", * * * *"}:                   "empty",
			{Text: "a", Cron: "TZ=UTC"}:                      "not valid",
			{Text: "a", Cron: "@every 1s"}:                   "a minute",
			{Text: "a", Cron: "0 0 30 2 *"}:                  "never fires",
			{Text: "a", Cron: strings.Repeat("1,", 200)}:     "256 bytes",
			{Prompt: "a", Cron: "*/4 * * * *"}:               "5 minutes",
			{Prompt: "a", Cron: "*/7 * * * *"}:               "5 minutes",
			{Prompt: "a", Cron: "0,58 0,23 1,31 * *"}:        "5 minutes",
		} {
			_, err := w.Add(room, request)
			w.refused(err, http.StatusBadRequest, cause)
		}
		w.wantNothingLeft()
	})
}

func TestScheduleLimitsHoldUnderARush(t *testing.T) {
	inWorld(t, func(w *world) {
		recurring := Request{Prompt: "a", Cron: "@every 1h"}
		together(2*maxSchedules, func(i int) {
			_, _ = w.Add(room, Request{Text: "a", In: "1h"})
			_, _ = w.Add(strconv.Itoa(i%3), recurring)
		})
		w.wantMetric(w.config.Metrics.Schedules, maxSchedules+maxRecurringPrompts)
		_, err := w.Add(room, Request{Text: "a", In: "1h"})
		w.refused(err, http.StatusTooManyRequests, "100 schedules")
		_, err = w.Add("new", recurring)
		w.refused(err, http.StatusTooManyRequests, "100 recurring prompts")
	})
}

func TestPromptWaitsForRoomInItsMailbox(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fillMailbox()
		w.setTurn(0, "report", nil)
		w.add(Request{Prompt: "check", Cron: "*/5 * * * *"})
		w.pass(11 * time.Minute)
		w.wantMetric(w.config.Metrics.HeldMessages, maxHeld)
		w.equal("runs", len(snapshot(w, &w.prompts)), 0)
		w.setSocket(live)
		w.pass(postponeBy)
		w.equal("last", w.receivedTexts()[maxHeld:], []string{"report"})
	})
}
