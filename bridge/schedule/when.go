package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files

	"github.com/robfig/cron/v3"
)

const (
	maxTimeBytes = 256 // of a time, duration, zone or cron expression
	lastYear     = 9000
	// A sender's "now" is a little past when it arrives.
	pastTolerance = 5 * time.Second
)

var word = regexp.MustCompile(`[a-z]+`)

// LoadZone returns the time zone with an IANA name, such as Europe/Berlin. The empty name is UTC.
func LoadZone(name string) (*time.Location, error) {
	name = strings.ReplaceAll(strings.TrimSpace(name), " ", "_")
	titled := word.ReplaceAllStringFunc(strings.ToLower(name), func(w string) string { return strings.ToUpper(w[:1]) + w[1:] })
	if titled != "Local" { // Go's name for the host's zone, which a schedule must not depend on
		for _, spelling := range []string{name, strings.ToUpper(name), titled} {
			if zone, err := time.LoadLocation(spelling); err == nil {
				return zone, nil
			}
		}
	}
	return nil, fmt.Errorf("unknown time zone %q: use an IANA name such as Europe/Berlin", name)
}

// A wall time is what a zone's clocks show. It is kept as a time in UTC, where none is skipped or repeated.
func wallTime(t time.Time, zone *time.Location) time.Time { return t.UTC().Add(offset(t, zone)) }

func offset(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// instant returns when a zone's clocks first show a wall time, or jump over it.
func instant(wall time.Time, zone *time.Location) time.Time {
	byOldOffset := wall.Add(-offset(wall.Add(-day), zone)).In(zone)
	byNewOffset := wall.Add(-offset(wall.Add(day), zone)).In(zone)
	for _, t := range []time.Time{byOldOffset, byNewOffset} {
		if wallTime(t, zone).Equal(wall) {
			return t
		}
	}
	jump, _ := byOldOffset.ZoneBounds()
	return jump
}

// instantAfter is instant, but takes a repeated wall time's second showing once the first is over.
func instantAfter(now, wall time.Time, zone *time.Location) time.Time {
	first, second := instant(wall, zone), wall.Add(-offset(wall.Add(day), zone))
	if first.After(now) || !wallTime(second, zone).Equal(wall) {
		return first
	}
	return second
}

// parseAt reads a time that has not passed: with an offset, local to zone, or the next such time of day.
func parseAt(text string, zone *time.Location, now time.Time) (time.Time, error) {
	at, ok := readTime(strings.Replace(strings.ToUpper(text), " ", "T", 1), zone, now)
	switch {
	case !ok:
		return at, fmt.Errorf("at %q is not a time: use 2030-01-31T17:00:00+01:00, or a local 2030-01-31T17:00 or 17:00", text)
	case at.Before(now.Add(-pastTolerance)):
		return at, fmt.Errorf("at %q is in the past: it is now %s", text, now.In(zone).Format(time.RFC3339))
	case at.Year() > lastYear:
		return at, fmt.Errorf("at %q is after the year %d", text, lastYear)
	}
	return at, nil
}

func readTime(text string, zone *time.Location, now time.Time) (time.Time, bool) {
	for _, clock := range []string{"15:04:05", "15:04"} {
		if at, err := time.Parse("2006-01-02T"+clock+"Z07:00", text); err == nil {
			return at, true
		}
		if wall, err := time.Parse("2006-01-02T"+clock, text); err == nil {
			return instantAfter(now.Add(-pastTolerance), wall, zone), true
		}
		if t, err := time.Parse(clock, text); err == nil {
			wall := wallTime(now, zone).Truncate(day).Add(t.Sub(t.Truncate(day)))
			if today := instantAfter(now, wall, zone); today.After(now) {
				return today, true
			}
			return instant(wall.Add(day), zone), true
		}
	}
	return time.Time{}, false
}

var leadingDays = regexp.MustCompile(`^(\d{1,5})d`)

// parseIn reads a Go duration, which may begin with a number of days.
func parseIn(text string, now time.Time) (time.Time, error) {
	rest, at := strings.ToLower(strings.ReplaceAll(text, " ", "")), now
	if days := leadingDays.FindStringSubmatch(rest); days != nil {
		hours, _ := time.ParseDuration(days[1] + "h") // it matched digits
		rest, at = cmp.Or(rest[len(days[0]):], "0"), now.Add(24*hours)
	}
	d, err := time.ParseDuration(rest)
	if at = at.Add(d); err != nil || d < 0 || !at.After(now) {
		return at, fmt.Errorf("in %q is not a positive duration: use 90s, 45m, 1h30m or 2d", text)
	}
	return at, nil
}

// A rule is a cron expression in a zone.
type rule struct {
	schedule cron.Schedule
	zone     *time.Location
}

// sundayAsZero respells a day-of-week field for the library, whose week only begins with Sunday.
// People also end it so, as in 7, 5-7 and sat-sun.
func sundayAsZero(field string) string {
	items := strings.Split(field, ",")
	for i, item := range items {
		switch first, last, _ := strings.Cut(item, "-"); {
		case item == "7":
			items[i] = "0"
		case last == "7", last == "sun" && first != "sun" && first != "0":
			items[i] = first + "-6,0"
		}
	}
	return strings.Join(items, ",")
}

func parseCron(text string, zone *time.Location) (rule, error) {
	fields := strings.Fields(strings.ToLower(text)) // also keeps the library from reading a TZ= prefix
	if len(fields) == 5 {
		fields[4] = sundayAsZero(fields[4])
	}
	schedule, err := cron.ParseStandard(strings.Join(fields, " "))
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok && every.Delay < time.Minute {
		err = errors.New("@every needs a minute or more")
	}
	if spec, ok := schedule.(*cron.SpecSchedule); ok && (spec.Minute == 0 || spec.Hour == 0) {
		err = errors.New("a field is empty") // the library would search five years minute by minute
	}
	if err != nil {
		return rule{}, fmt.Errorf("cron %q is not valid (%w): use minute, hour, day of month, month and day of week, as in \"30 9 * * mon-fri\"", text, err)
	}
	return rule{schedule, zone}, nil
}

// next returns the first firing after a time, or the zero time if there is none.
// Each matching wall time fires once, even if the clocks skip or repeat it. As in other
// crons, a rule for every hour is an interval instead, and keeps its pace through the change.
func (r rule) next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	spec, ok := r.schedule.(*cron.SpecSchedule)
	if !ok || spec.Hour&everyHour == everyHour {
		return r.schedule.Next(after.In(r.zone))
	}
	for wall := wallTime(after, r.zone); ; {
		if wall = spec.Next(wall); wall.IsZero() {
			return wall
		}
		if at := instant(wall, r.zone); at.After(after) {
			return at
		}
	}
}

// spaced reports whether the rule's firings are at least gap apart, by the wall clock.
func (r rule) spaced(gap time.Duration, now time.Time) bool {
	// Enough firings to cover two whole days at that pace, or, at a slower one, the turn of many months.
	t := r.schedule.Next(wallTime(now, r.zone))
	for range 2 * day / gap {
		next := r.schedule.Next(t)
		if next.IsZero() {
			break
		}
		if next.Sub(t) < gap {
			return false
		}
		t = next
	}
	return true
}
