package schedule

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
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
		"2027-06-01T17:00:00Z":   "2027-06-01T13:00:00-04:00",
		"2027-06-01t17:00+02:00": "2027-06-01T11:00:00-04:00",
		"2027-06-01 17:00":       "2027-06-01T17:00:00-04:00",
		"18:30":                  "2027-03-13T18:30:00-05:00",
		"9:15":                   "2027-03-14T09:15:00-04:00",
		"2027-03-14T02:30":       "2027-03-14T03:00:00-04:00",
		"2027-11-07T01:30:00":    "2027-11-07T01:30:00-04:00",
	} {
		if at, err := parseAt(text, zone, now); err != nil || at.In(zone).Format(time.RFC3339) != want {
			t.Errorf("at %q = %v, %v; want %s", text, at, err, want)
		}
	}
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "1H 30M": 90 * time.Minute, "2d": 2 * day, "1d12h": 36 * time.Hour} {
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
		e, err := s.plan(room, Request{Text: "a", At: at, In: in, Cron: cron, Timezone: zone})
		if err != nil {
			return
		}
		var read entry
		stored, err := json.Marshal(e)
		if err != nil || json.Unmarshal(stored, &read) != nil || !read.Next.Equal(e.Next) || e.Due < now.Add(-pastTolerance).UnixMilli() {
			t.Fatalf("planned %+v, stored as %s, %v", e, stored, err)
		}
	})
}
