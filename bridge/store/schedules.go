package store

import (
	"database/sql"
	"time"
)

// A Schedule sends Text, or the agent's reply to Prompt, at Next. With Cron it does so again and again.
type Schedule struct {
	ID           string    `json:"id"`
	Conversation string    `json:"conversation_id"`
	Subject      string    `json:"subject"`
	Next         time.Time `json:"next"`
	Timezone     string    `json:"timezone"`
	Cron         string    `json:"cron,omitempty"`
	Text         string    `json:"text,omitempty"`
	Prompt       string    `json:"prompt,omitempty"`

	// schema.sql explains these.
	Due              int64 `json:"-"`
	Started, Removed bool  `json:"-"`

	row int64
}

// rfc3339 scans a time that keeps its offset.
type rfc3339 time.Time

func (t *rfc3339) Scan(value any) error {
	text, _ := value.(string)
	return (*time.Time)(t).UnmarshalText([]byte(text))
}

const selectSchedules = "SELECT id, conversation, subject, next, timezone, cron, text, prompt, due_at, started, removed, rowid FROM schedules "

func (e *Schedule) fields() []any {
	return []any{&e.ID, &e.Conversation, &e.Subject, (*rfc3339)(&e.Next), &e.Timezone, &e.Cron, &e.Text, &e.Prompt, &e.Due, &e.Started, &e.Removed, &e.row}
}

func (tx *Tx) schedule(condition string, args ...any) *Schedule {
	if e := new(Schedule); tx.row(selectSchedules+condition, args, e.fields()...) {
		return e
	}
	return nil
}

// Schedule returns one schedule, or nil.
func (tx *Tx) Schedule(conversation, id string) *Schedule {
	return tx.schedule("WHERE conversation = ? AND id = ?", conversation, id)
}

// NextSchedule returns the schedule that the timer looks at after another, or first after the zero Schedule, or nil.
func (tx *Tx) NextSchedule(after *Schedule) *Schedule {
	return tx.schedule("WHERE (due_at, conversation, rowid) > (?, ?, ?) ORDER BY due_at, conversation, rowid", max(1, after.Due), after.Conversation, after.row)
}

// DuePrompt returns the prompt whose time came first, or nil.
func (tx *Tx) DuePrompt(conversation string) *Schedule {
	return tx.schedule("WHERE due_at = 0 AND conversation = ? ORDER BY unixepoch(next)", conversation)
}

// PlannedAfter returns the conversation and id of each recurring schedule whose next time was worked out when the clock showed a later time than this.
func (tx *Tx) PlannedAfter(t time.Time) []Schedule {
	return list(tx, func(e *Schedule) []any { return []any{&e.Conversation, &e.ID} },
		"SELECT conversation, id FROM schedules INDEXED BY recurring WHERE cron != '' AND planned_at > ? AND due_at > 0", t.UnixMicro())
}

// Schedules returns a conversation's schedules, the soonest first.
func (tx *Tx) Schedules(conversation string) []Schedule {
	return list(tx, (*Schedule).fields, selectSchedules+"WHERE conversation = ? AND NOT removed ORDER BY unixepoch(next), id", conversation)
}

// AllSchedules returns the schedules behind one, by conversation and id, and whether there are more.
// Past maxBytes of text, it returns fewer than asked.
func (tx *Tx) AllSchedules(conversation, id string, most, maxBytes int) (page []Schedule, more bool) {
	var e Schedule
	tx.each(selectSchedules+"WHERE (conversation, id) > (?, ?) AND NOT removed ORDER BY conversation, id", []any{conversation, id}, e.fields(), func() bool {
		maxBytes -= len(e.Text) + len(e.Prompt)
		if more = len(page) > 0 && (len(page) >= most || maxBytes < 0); !more {
			page = append(page, e)
		}
		return !more
	})
	return page, more
}

// CountSchedules counts those of a conversation, and the recurring prompts of all.
func (tx *Tx) CountSchedules(conversation string) (schedules, recurringPrompts int) {
	return int(tx.number("SELECT count(*) FROM schedules WHERE conversation = ?", conversation)),
		int(tx.number("SELECT count(*) FROM schedules INDEXED BY recurring_prompts WHERE cron != '' AND prompt != ''"))
}

// SaveSchedule adds a schedule, or moves it on.
func (tx *Tx) SaveSchedule(e *Schedule) {
	tx.Create(e.Conversation)
	tx.exec(`INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
		(next, due_at, planned_at, started, removed) = (excluded.next, excluded.due_at, excluded.planned_at, excluded.started, excluded.removed)`,
		e.Conversation, e.ID, e.Subject, e.Next.Format(time.RFC3339), e.Due, now(), e.Started, e.Removed, e.Timezone, e.Cron, e.Text, e.Prompt)
}

// DeleteSchedule deletes a schedule.
func (tx *Tx) DeleteSchedule(e *Schedule) {
	tx.exec("DELETE FROM schedules WHERE conversation = ? AND id = ?", e.Conversation, e.ID)
}

// Bookmark returns how far one of the agent's cron jobs has been followed, or "".
func (tx *Tx) Bookmark(job string) string {
	var bookmark sql.NullString
	tx.row("SELECT bookmark FROM cron_jobs WHERE job = ?", []any{job}, &bookmark)
	return bookmark.String
}

// SetBookmark stores a job's bookmark.
func (tx *Tx) SetBookmark(job, bookmark string) {
	tx.exec("REPLACE INTO cron_jobs VALUES (?, ?)", job, bookmark)
}
