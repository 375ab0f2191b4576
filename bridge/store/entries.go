package store

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The types of an Entry.
const (
	Turn    = "turn"
	Message = "message"
)

// How a message reaches the agent's history.
const (
	Due     = "due"     // at once
	Waiting = "waiting" // before the next turn
)

// Usage is what turns cost.
type Usage struct {
	Input, Output, CacheRead, CacheCreation int64
	CostUSD                                 float64
}

const usageColumns = "tokens_in, tokens_out, cache_read, cache_creation, cost_usd"

func (u *Usage) fields() []any {
	return []any{&u.Input, &u.Output, &u.CacheRead, &u.CacheCreation, &u.CostUSD}
}

// An Entry is a turn or a message. schema.sql explains the fields.
type Entry struct {
	Conversation, Type, ID string
	Seq, LastSeq           uint64
	At                     time.Time
	Owed, Undecided        bool
	History, Key           string

	Subject, Status, Cause, Model string
	Steps                         int
	Usage                         Usage
	Truncated                     bool
	Parts, Text, Reply            string
}

const selectEntries = `SELECT conversation, type, id, seq, last_seq, at, owed > 0, undecided, history, key, subject, status, cause, model,
	steps, truncated, parts, text, reply, ` + usageColumns + " FROM entries "

func (e *Entry) fields() []any {
	return append([]any{
		&e.Conversation, &e.Type, &e.ID, &e.Seq, &e.LastSeq, (*micros)(&e.At), &e.Owed, &e.Undecided, &e.History, &e.Key,
		&e.Subject, &e.Status, &e.Cause, &e.Model, &e.Steps, &e.Truncated, &e.Parts, &e.Text, &e.Reply,
	}, e.Usage.fields()...)
}

func (tx *Tx) entry(condition string, args ...any) *Entry {
	if e := new(Entry); tx.row(selectEntries+condition+" LIMIT 1", args, e.fields()...) {
		return e
	}
	return nil
}

// Turn returns the turn with an id, or nil.
func (tx *Tx) Turn(conversation, id string) *Entry {
	return tx.entry("WHERE conversation = ? AND type = 'turn' AND id = ?", conversation, id)
}

// Unfinished returns the conversation and id of each turn that has not ended, the running ones first.
func (tx *Tx) Unfinished() []Entry {
	return list(tx, func(e *Entry) []any { return []any{&e.Conversation, &e.ID} },
		"SELECT conversation, id FROM entries INDEXED BY unfinished WHERE last_seq = 0 ORDER BY seq = 0, rowid")
}

// History returns the latest entries before a seq, oldest first, and whether there are more.
// With a seq of 0 the waiting turns end the page. Past maxBytes of text, a page has fewer entries than asked.
func (tx *Tx) History(conversation string, before uint64, most, maxBytes int) (page []Entry, more bool) {
	var e Entry
	if before == 0 {
		page = list(tx, (*Entry).fields, selectEntries+"WHERE conversation = ? AND seq = 0 ORDER BY rowid DESC", conversation)
	}
	waiting := len(page)
	tx.each(selectEntries+"WHERE conversation = ? AND seq > 0 AND seq < ? ORDER BY seq DESC", []any{conversation, cmp.Or(before, math.MaxInt64)}, e.fields(), func() bool {
		maxBytes -= len(e.Text) + len(e.Reply) + len(e.Parts)
		if more = len(page) > waiting && (len(page) >= most || maxBytes < 0); !more {
			page = append(page, e)
		}
		return !more
	})
	slices.Reverse(page)
	return page, more
}

// A Debt is a result or a message that no client has shown that it has.
type Debt struct {
	Seq     uint64
	Subject string // whose reply it is; "" for a message
	// Skipped says that a full-stream socket began past it, so that a resume past it proves nothing.
	Skipped bool
}

// Debts returns what a conversation is owed, in order.
func (tx *Tx) Debts(conversation string) []Debt {
	return list(tx, func(d *Debt) []any { return []any{&d.Seq, &d.Subject, &d.Skipped} },
		"SELECT last_seq, subject, owed > 1 FROM entries INDEXED BY owed WHERE conversation = ? AND owed AND last_seq > 0 ORDER BY last_seq", conversation)
}

// Skip marks a debt as Skipped.
func (tx *Tx) Skip(conversation string, seq uint64) {
	tx.exec("UPDATE entries INDEXED BY owed SET owed = 2 WHERE conversation = ? AND owed AND last_seq = ?", conversation, seq)
}

// Settle ends a debt.
func (tx *Tx) Settle(conversation string, seq uint64) {
	tx.exec("UPDATE entries INDEXED BY owed SET owed = 0 WHERE conversation = ? AND owed AND last_seq = ?", conversation, seq)
}

// Overdue returns some entries from before a time that are still owed to a client or to the agent's history, without their texts.
func (tx *Tx) Overdue(before time.Time, most int) []Entry {
	return list(tx, func(e *Entry) []any { return []any{&e.Conversation, &e.Seq, &e.LastSeq} }, `SELECT conversation, seq, last_seq FROM entries INDEXED BY pending
		WHERE (owed OR history IN ('due', 'waiting')) AND at < ? AND last_seq > 0 LIMIT ?`, before.UnixMicro(), most)
}
