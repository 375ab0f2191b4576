package world

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
)

type request = schedule.Request

func (w *world) listed() []schedule.Schedule {
	list, err := w.Messages.List(room)
	w.must(err)
	return list
}

// firings returns the id of each message in the room.
func (w *world) firings() (ids []string) {
	for _, e := range w.entries(room) {
		if e.Type == store.Message {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

func TestTextFiresOnceOnTime(t *testing.T) {
	inWorld(t, func(w *world) {
		later := w.add(request{Text: "later", At: "2000-01-01T10:00", Timezone: "Asia/Tokyo"})
		soon := w.add(request{Text: "soon", In: "90s"})
		never := w.add(request{Text: "never", In: "1m"})
		w.refused(w.Messages.Remove("other", never.ID), http.StatusNotFound, "no schedule")
		w.must(w.Messages.Remove(room, " "+strings.ToUpper(never.ID)))
		w.refused(w.Messages.Remove(room, never.ID), http.StatusNotFound, "no schedule")
		w.crash()
		w.wantMetric(2, "schedules")
		list := w.listed()
		w.equal("list", []string{list[0].ID, list[1].ID, list[1].Next.Format(time.RFC3339)}, []string{soon.ID, later.ID, "2000-01-01T10:00:00+09:00"})
		list, _ = w.Messages.List(room[:2])
		w.equal("another conversation's schedules", len(list), 0)

		c := w.attach()
		w.pass(90*time.Second - time.Microsecond)
		c.wantMessages()
		w.pass(time.Microsecond)
		c.wantMessages("soon")
		w.restartAfter(day)
		w.attach().wantMessages("later")
		w.equal("ids", w.firings(), []string{soon.ID, later.ID})
		w.wantNothingLeft()
	})
}

func TestCronMakesUpOneMissedFiring(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.add(request{Text: "tick", Cron: "*/2 * * * *"}).ID
		w.pass(4 * time.Minute)
		w.restartAfter(5*time.Hour + time.Minute)
		w.equal("ids", w.firings(), []string{id + "-946684920", id + "-946685040", id + "-946685160"})
		w.equal("next", w.listed()[0].Next.Format(time.TimeOnly), "05:06:00")
	})
}

// A fake clock cannot go back, but each new one begins at the same time.
func TestClockThatJumpsAheadAndBack(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	onFolder(t, dir, func(w *world) {
		w.add(request{Text: "tick", Cron: "* * * * *"})
		w.add(request{Prompt: "work 1m report", Cron: "*/5 * * * *"})
		w.restartAfter(30 * day)
		w.pass(4 * time.Minute)
		w.setAgent(false)
		w.pass(time.Minute) // the prompt is due again, at a time that is yet to come
		w.attach()
	})
	onFolder(t, dir, func(w *world) {
		c := w.attach()
		w.pass(6*time.Minute + time.Second)
		got := strings.Join(c.messages(), " ")
		w.equal("ticks and reports", []int{strings.Count(got, "tick"), strings.Count(got, "report")}, []int{6, 2})
	})
}

func TestClockThatGoesBackALittleRepeatsNoFiring(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	onFolder(t, dir, func(w *world) {
		w.add(request{Text: "tick", Cron: "2 0 * * *"})
		w.pass(3 * time.Minute)
	})
	onFolder(t, dir, func(w *world) {
		w.pass(3 * time.Minute)
		w.equal("firings", len(w.firings()), 1)
	})
}

func TestStoredCronThatIsNowRefusedKeepsFiring(t *testing.T) {
	inWorld(t, func(w *world) {
		const misleading = "*/90 * * * *"
		_, err := w.Messages.Add(room, request{Text: "tick", Cron: misleading}, false)
		w.refused(err, http.StatusBadRequest, "step of 90")
		w.add(request{Text: "tick", Cron: "@hourly"})
		w.editStore("UPDATE schedules SET cron = '" + misleading + "'")
		for range 3 {
			w.restartAfter(time.Hour)
		}
		w.equal("firings", len(w.firings()), 3)
	})
}

// The damage is to the file, so the schedule's row and its indexes come to disagree.
func TestDamagedScheduleStopsNoOther(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	for name, place := range map[string]func(*schedule.Schedule) (row string, offset int){
		"id":           func(e *schedule.Schedule) (string, int) { return e.ID + e.Subject, 0 },
		"conversation": func(e *schedule.Schedule) (string, int) { return room + e.ID + e.Subject, 0 },
		"next":         func(*schedule.Schedule) (string, int) { return "2000-01-01T00:01:00Z", 10 },
		"due":          func(*schedule.Schedule) (string, int) { return "2000-01-01T00:01:00Z", 22 },
		"planned":      func(*schedule.Schedule) (string, int) { return "2000-01-01T00:01:00Z", 29 },
		"zone":         func(e *schedule.Schedule) (string, int) { return "UTC" + e.Cron, 0 },
		"cron":         func(e *schedule.Schedule) (string, int) { return e.Cron, 0 },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				row, offset := place(w.add(request{Text: "damaged", Cron: "1 * * * *"}))
				w.add(request{Text: "tick", Cron: "*/2 * * * *"})
				w.add(request{Prompt: "work 0s report", In: "3m"})
				w.stop()
				file := w.files()[store.File]
				w.equal("copies of "+row, bytes.Count(file, []byte(row)), 1)
				file[bytes.Index(file, []byte(row))+offset] ^= 0x10
				w.must(os.WriteFile(filepath.Join(w.dir, store.File), file, 0o600))
				w.start()
				c := w.attach()
				w.pass(4 * time.Minute)
				w.equal("the others", strings.TrimPrefix(strings.Join(c.messages(), " "), "damaged "), "tick report tick")
				if len(c.messages()) == 3 && !w.logged("schedule") && !w.logged("damaged") {
					w.Error("one did not fire, and the log does not say so")
				}
			})
		})
	}
}

func TestBadSchedulesAreRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		for bad, cause := range map[request]string{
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
			_, err := w.Messages.Add(room, bad, false)
			w.refused(err, http.StatusBadRequest, cause)
		}
		w.wantNothingLeft()
	})
}

func TestScheduleLimitsHoldUnderARush(t *testing.T) {
	inWorld(t, func(w *world) {
		once, recurring := request{Text: "a", In: "1h"}, request{Prompt: "a", Cron: "@every 1h"}
		together(120, func(i int) {
			_, _ = w.Messages.Add(room, once, false)
			_, _ = w.Messages.Add(fmt.Sprint(i%3), recurring, false)
		})
		w.wantMetric(200, "schedules")
		_, err := w.Messages.Add(room, once, false)
		w.refused(err, http.StatusTooManyRequests, "100 schedules")
		_, err = w.Messages.Add("new", recurring, false)
		w.refused(err, http.StatusTooManyRequests, "100 recurring prompts")
	})
}
