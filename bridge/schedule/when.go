package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files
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
	at, ok := readTime(text, zone, now)
	switch {
	case !ok:
		return at, fmt.Errorf("at %q is not a time: use 2030-01-31T17:00:00+01:00, or a local 2030-01-31T17:00, 17:00 or 5pm", text)
	case at.Before(now.Add(-pastTolerance)):
		return at, fmt.Errorf("at %q is in the past: it is now %s", text, now.In(zone).Format(time.RFC3339))
	case at.Year() > lastYear:
		return at, fmt.Errorf("at %q is after the year %d", text, lastYear)
	}
	return at, nil
}

var blanksBeforeSuffix = regexp.MustCompile(`\s+([^\d\s])`) // as in "5 pm" and "17:00 +0100"

func readTime(text string, zone *time.Location, now time.Time) (time.Time, bool) {
	text = strings.Join(strings.Fields(blanksBeforeSuffix.ReplaceAllString(strings.ToUpper(text), "$1")), "T")
	for _, clock := range []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"} {
		for _, utcOffset := range []string{"", "Z07:00", "Z0700", "Z07"} {
			for _, date := range []string{"", "2006-01-02T"} {
				t, err := time.ParseInLocation(date+clock+utcOffset, text, time.UTC)
				if err != nil {
					continue
				}
				if utcOffset != "" {
					zone = t.Location()
				}
				wall := wallTime(t, t.Location())
				if date == "" {
					return nextShowing(wall, zone, now), true
				}
				return instantAfter(now.Add(-pastTolerance), wall, zone), true
			}
		}
	}
	return time.Time{}, false
}

// nextShowing returns when a zone's clocks next show a wall time's time of day.
func nextShowing(clock time.Time, zone *time.Location, now time.Time) time.Time {
	wall := wallTime(now, zone).Truncate(day).Add(clock.Sub(clock.Truncate(day)))
	if today := instantAfter(now, wall, zone); today.After(now) {
		return today
	}
	return instant(wall.Add(day), zone)
}

var (
	isoDuration  = regexp.MustCompile(`^p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?$`)
	durationTerm = regexp.MustCompile(`([\d.]+)\s*(\pL+)[\s,]*(?:and\s+)?`)
	unitWords    = map[string]string{"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d", "wk": "w", "week": "w"}
	unitHours    = map[string]int{"d": 24, "w": 7 * 24}
)

// ParseDuration reads 0, or a length of time as Go, ISO 8601 or people write it: 1h30m, 2d, 1w, PT30M, 30 minutes.
// A day is 24 hours. Months and years, whose length varies, are refused.
func ParseDuration(text string) (total time.Duration, _ error) {
	terms := isoDuration.ReplaceAllString(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "+"), "$1$2")
	valid := terms == "0" || terms != "" && durationTerm.ReplaceAllString(terms, "") == ""
	for _, term := range durationTerm.FindAllStringSubmatch(terms, -1) {
		unit, times := cmp.Or(unitWords[strings.TrimSuffix(term[2], "s")], term[2]), 1
		if hours, ok := unitHours[unit]; ok {
			unit, times = "h", hours
		}
		d, err := time.ParseDuration(term[1] + unit)
		valid = valid && err == nil && d <= (math.MaxInt64-total)/time.Duration(times)
		total += d * time.Duration(times)
	}
	if !valid {
		return 0, fmt.Errorf("%q is not a positive duration: use 90s, 45 minutes, 1h30m, 2d or 1w", text)
	}
	return total, nil
}

// parseIn returns the time that is a duration from now.
func parseIn(text string, now time.Time) (time.Time, error) {
	d, err := ParseDuration(text)
	if err != nil || d == 0 {
		return now, fmt.Errorf("in %w", cmp.Or(err, errors.New("must be positive")))
	}
	return now.Add(d), nil
}
