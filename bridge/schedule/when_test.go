package schedule

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
)

func mustZone(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := LoadZone(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	zone := mustZone(t, " america/new york\n")
	now := time.Date(2027, 3, 13, 18, 0, 0, 0, zone) // the clocks go forward that night
	for text, want := range map[string]string{
		"2027-06-01T17:00:00Z":     "2027-06-01T13:00:00-04:00",
		"2027-06-01t17:00+02:00":   "2027-06-01T11:00:00-04:00",
		"2027-06-01 17:00":         "2027-06-01T17:00:00-04:00",
		"2027-06-01T17:00:00+0100": "2027-06-01T12:00:00-04:00",
		"2027-06-01  17:00:00 +01": "2027-06-01T12:00:00-04:00",
		"2027-06-01 5:30 PM":       "2027-06-01T17:30:00-04:00",
		"5pm":                      "2027-03-14T17:00:00-04:00",
		"7 PM":                     "2027-03-13T19:00:00-05:00",
		"12am":                     "2027-03-14T00:00:00-05:00",
		"00:30+0100":               "2027-03-13T18:30:00-05:00",
		"18:30":                    "2027-03-13T18:30:00-05:00",
		"9:15":                     "2027-03-14T09:15:00-04:00",
		"2027-03-14T02:30":         "2027-03-14T03:00:00-04:00",
		"2027-11-07T01:30:00":      "2027-11-07T01:30:00-04:00",
	} {
		if at, err := parseAt(text, zone, now); err != nil || at.In(zone).Format(time.RFC3339) != want {
			t.Errorf("at %q = %v, %v; want %s", text, at, err, want)
		}
	}
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1H 30M": 90 * time.Minute, "2d": 2 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "1w": 7 * day, "+60000ms": time.Minute,
		"30 minutes": 30 * time.Minute, " 1 Hour, and 5 mins\n": 65 * time.Minute, "2 weeks": 14 * day, "PT30M": 30 * time.Minute, "P1DT2H": 26 * time.Hour, "p2w": 14 * day,
	} {
		if r, err := parseCron("@every "+text, zone); err != nil || r.next(now).Sub(now) != want {
			t.Errorf("@every %q does not fire after %v: %v", text, want, err)
		}
		if at, err := parseIn(text, now); err != nil || at.Sub(now) != want {
			t.Errorf("in %q = %v, %v; want %v", text, at.Sub(now), err, want)
		}
	}
	for _, text := range []string{"0 9 * * 7", "0  9 * * SUN", "0 9 * * 5-7", "0 9 * * 7,2", "0 9 * * 2,6-7", "0 9 * * sat-sun", "0 9 * * 7,fri-7"} {
		r, err := parseCron(text, zone)
		if err != nil || r.next(now).Format(time.RFC3339) != "2027-03-14T09:00:00-04:00" {
			t.Errorf("cron %q does not fire on Sunday: %v", text, err)
		}
	}
}

func TestUnclearTimesAreRefused(t *testing.T) {
	for _, text := range []string{"", "5", "13pm", "1 7:00", "2999-01-31", "2999-01-31 17:00 CET"} {
		if at, err := parseAt(text, time.UTC, time.Now()); err == nil {
			t.Errorf("at %q = %v", text, at)
		}
	}
	for _, text := range []string{"", "30", "1 30m", "1,5h", "1h30", "-1h", "P", "PT", "P1M", "1 month", "1y", "1.2.3h", "16000w", "15000w 15000w"} {
		if d, err := ParseDuration(text); err == nil {
			t.Errorf("duration %q = %v", text, d)
		}
	}
}

func TestMisleadingCronIsRefusedButStillFiresIfStored(t *testing.T) {
	for text, cause := range map[string]string{
		"*/90 * * * *": "step of 90", "0 1,*/36 * * *": "step of 36", "0 0 */45 * *": "step of 45", "0 0 1 1/18 *": "step of 18", "0 0 * * */14": "step of 14",
		"0 9 */2 * 1": "crons differ", "0 9 1-7 * */2": "crons differ", "0 9 1,* * 1": "crons differ",
	} {
		if err := checkCron(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("cron %q: got %v, want %q", text, err, cause)
		}
		if r, err := parseCron(text, time.UTC); err != nil || r.next(time.Now()).IsZero() {
			t.Errorf("the stored cron %q does not fire: %v", text, err)
		}
	}
	for _, text := range []string{"*/60 */24 * * *", "0 9 */2 * *", "0 9 ? * 1", "0 9 1,15 * mon", "0 9 * * */2", "@daily", "@every 1 day 2 hours"} {
		if err := checkCron(text); err != nil {
			t.Error(err)
		}
	}
}

// Stored @every schedules hold Go's durations, so each must keep its value.
func FuzzParseDuration(f *testing.F) {
	for _, text := range []string{"0", "+1.5h.5m", "1.h", "3µs", "2562047h47m16s", "P1DT2H", "1 week and 2 days"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		if want, _ := time.ParseDuration(text); got < 0 || want > 0 && got != want {
			t.Errorf("%q = %v, %v; Go reads %v", text, got, err, want)
		}
	})
}

func TestRepeatedLocalTimeIsItsNextShowing(t *testing.T) {
	zone := mustZone(t, "America/New_York")
	for now, want := range map[string]string{
		"2027-11-07T01:10:00-04:00": "2027-11-07T01:30:00-04:00",
		"2027-11-07T01:50:00-04:00": "2027-11-07T01:30:00-05:00",
		"2027-11-07T01:10:00-05:00": "2027-11-07T01:30:00-05:00",
	} {
		clock, _ := time.Parse(time.RFC3339, now)
		for _, text := range []string{"01:30", "2027-11-07T01:30"} {
			if at, err := parseAt(text, zone, clock); err != nil || at.In(zone).Format(time.RFC3339) != want {
				t.Errorf("at %q, asked at %s = %v, %v; want %s", text, now, at, err, want)
			}
		}
	}
}

// Around real changes of the clocks, a rule must fire just as someone watching them minute by minute would.
func TestCronAcrossDaylightSaving(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham"} {
		zone := mustZone(t, name)
		change := time.Date(2024, 1, 15, 0, 0, 0, 0, zone)
		for range 2 {
			_, change = change.ZoneBounds()
			for _, text := range []string{"30 2 * * *", "0 0 * * *", "0,30 0-3,23 * * *", "45 1 * * 0", "*/15 * * * *", "10 * * * 0,1"} {
				r, _ := parseCron(text, zone)
				from, to := change.Add(-day), change.Add(day)
				want := watchTheClock(r, from, to)
				for range 50 { // from any moment, since the gateway may start at any
					after := change.Add(time.Duration(random.NormFloat64() * float64(2*time.Hour)))
					i := slices.IndexFunc(want, after.Before)
					if got := r.next(after); i >= 0 && !got.Equal(want[i]) || i < 0 && got.Before(to) {
						t.Fatalf("%q in %s after %v fires at %v, want the next of %v", text, name, after, got, want)
					}
				}
			}
		}
	}
}

func watchTheClock(r rule, from, to time.Time) (firings []time.Time) {
	spec := r.schedule.(*cron.SpecSchedule)
	matches := func(wall time.Time) bool {
		return spec.Minute>>wall.Minute()&(spec.Hour>>wall.Hour())&(spec.Dow>>wall.Weekday())&1 == 1
	}
	shown := wallTime(from, r.zone) // the latest so far
	for t := from; t.Before(to); t = t.Add(time.Minute) {
		wall, fires := wallTime(t, r.zone), false
		for shown.Before(wall) {
			shown = shown.Add(time.Minute)
			fires = fires || matches(shown)
		}
		if everyHour := uint32(spec.Hour) == 1<<24-1; everyHour && matches(wall) || !everyHour && fires {
			firings = append(firings, t)
		}
	}
	return firings
}

// Whatever is accepted must be storable, and must not be long past.
func FuzzPlan(f *testing.F) {
	f.Add("2999-01-31T17:00:00+01:00", "", "", "Europe/Berlin")
	f.Add("17:00", "", "", "asia/tokyo")
	f.Add("", "1d2h", "", "")
	f.Add("", "", "*/5 1-3 29 feb 5-7", "Australia/Lord_Howe")
	f.Add("", "", "@every 1h", "utc")
	s := &Service{config: Config{Zone: time.UTC}}
	f.Fuzz(func(t *testing.T, at, in, cron, zone string) {
		now := time.Now()
		e, err := s.plan("room", Request{Text: "a", At: at, In: in, Cron: cron, Timezone: zone})
		if err != nil {
			return
		}
		var read Schedule
		stored, err := json.Marshal(e)
		if err != nil || json.Unmarshal(stored, &read) != nil || !read.Next.Equal(e.Next) || e.Due < now.Add(-pastTolerance).UnixMicro() {
			t.Fatalf("planned %+v, stored as %s, %v", e, stored, err)
		}
	})
}
