package store

import "time"

// A Sum is the usage of one subject, day or model.
type Sum struct {
	Key   string
	Turns int
	Usage Usage
}

// Sums adds up the usage of the UTC days from one to another, by "subject", "day" or "model", for the keys behind after.
// With a subject, it counts only that one's.
func (tx *Tx) Sums(by, subject string, from, to time.Time, after *string, most int) []Sum {
	key, days := "subject", "+day" // the plus keeps the walk in order of subject, so that it stops at the end of the page
	if by == "day" || by == "model" {
		key, days = by, "day"
	}
	only, behind := "?1 = ''", key+" >= coalesce(?4, '')"
	if subject != "" {
		only = "subject = ?1"
	}
	if after != nil {
		behind = key + " > ?4"
	}
	return list(tx, func(s *Sum) []any { return append([]any{&s.Key, &s.Turns}, s.Usage.fields()...) },
		"SELECT "+key+`, sum(turns), sum(tokens_in), sum(tokens_out), sum(cache_read), sum(cache_creation), round(sum(cost_usd), 9) FROM usage
		WHERE `+only+" AND "+days+" BETWEEN ?2 AND ?3 AND "+behind+" GROUP BY 1 ORDER BY 1 LIMIT ?5",
		subject, from.UTC().Format(time.DateOnly), to.UTC().Format(time.DateOnly), after, most)
}

// Spent is what a subject's turns have cost in this UTC month. It is rounded, or ten times 0.10 would stay below a cap of 1.
func (tx *Tx) Spent(subject string) (usd float64) {
	month := time.Now().UTC().Format("2006-01")
	tx.row("SELECT round(total(cost_usd), 9) FROM usage WHERE subject = ? AND day BETWEEN ? AND ?", []any{subject, month, month + "-31"}, &usd)
	return usd
}

// Caps returns the subjects that have a monthly cap of their own.
func (tx *Tx) Caps() map[string]float64 {
	return bySubject[float64](tx, "SELECT subject, monthly_usd FROM subjects WHERE monthly_usd NOT NULL")
}

// SetCap sets a subject's monthly cap, or removes it if that is nil.
func (tx *Tx) SetCap(subject string, usd *float64) {
	tx.exec("INSERT INTO subjects (subject, monthly_usd) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET monthly_usd = ?2", subject, usd)
}

// Revocations returns when each revoked subject was last revoked, in microseconds.
func (tx *Tx) Revocations() map[string]int64 {
	return bySubject[int64](tx, "SELECT subject, revoked_at FROM subjects WHERE revoked_at NOT NULL")
}

// Revoke notes a revocation, and deletes the subject's schedules.
func (tx *Tx) Revoke(subject string, at int64) {
	tx.exec("INSERT INTO subjects (subject, revoked_at) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET revoked_at = max(?2, coalesce(revoked_at, 0))", subject, at)
	tx.exec("DELETE FROM schedules WHERE subject = ?", subject)
}

func bySubject[T any](tx *Tx, query string) map[string]T {
	values := map[string]T{}
	var subject string
	var value T
	tx.each(query, nil, []any{&subject, &value}, func() bool {
		values[subject] = value
		return true
	})
	return values
}
