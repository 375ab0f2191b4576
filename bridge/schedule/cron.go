package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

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

// parseCron reads stored schedules too, so what it once took it must always take. New refusals go in checkCron.
func parseCron(text string, zone *time.Location) (rule, error) {
	fields := strings.Fields(strings.ToLower(text)) // also keeps the library from reading a TZ= prefix
	if len(fields) > 1 && fields[0] == "@every" {
		d, err := ParseDuration(strings.Join(fields[1:], " "))
		if err != nil || d < time.Minute {
			return rule{}, fmt.Errorf("cron %q is not valid: %w", text, cmp.Or(err, errors.New("@every needs a minute or more")))
		}
		return rule{cron.Every(d), zone}, nil
	}
	if len(fields) == 5 {
		fields[4] = sundayAsZero(fields[4])
	}
	schedule, err := cron.ParseStandard(strings.Join(fields, " "))
	if spec, ok := schedule.(*cron.SpecSchedule); ok && (spec.Minute == 0 || spec.Hour == 0) {
		err = errors.New("a field is empty") // the library would search five years minute by minute
	}
	if err != nil {
		return rule{}, fmt.Errorf("cron %q is not valid (%w): use minute, hour, day of month, month and day of week, as in \"30 9 * * mon-fri\"", text, err)
	}
	return rule{schedule, zone}, nil
}

// checkCron refuses a new schedule's expression if it is not valid, or would not fire as its writer expects.
func checkCron(text string) error {
	r, err := parseCron(text, time.UTC)
	spec, ok := r.schedule.(*cron.SpecSchedule)
	fields := strings.Fields(text)
	if !ok || len(fields) != 5 {
		return err
	}
	for i, span := range []int{60, 24, 31, 12, 7} {
		for item := range strings.SplitSeq(fields[i], ",") {
			_, step, _ := strings.Cut(item, "/")
			if n, _ := strconv.Atoi(step); n > span {
				return fmt.Errorf("cron %q has a step of %d in a field that starts again after %d: use an interval, such as \"@every 90m\"", text, n, span)
			}
		}
	}
	// Crontab needs both day fields to match if one begins with *. The library does only if one has a * with no step.
	const starBit = 1 << 63
	if strings.ContainsAny(fields[2][:1]+fields[4][:1], "*?") != ((spec.Dom|spec.Dow)&starBit != 0) {
		return fmt.Errorf("cron %q could mean either day field or both, as crons differ: make the day of month or the day of week a plain *", text)
	}
	return nil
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
