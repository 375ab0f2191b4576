package store

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge/limit"
)

const (
	// MaxHeldBytes bounds the texts of all schedules and owed messages.
	MaxHeldBytes = 256 << 20
	rememberFor  = 24 * time.Hour
)

// Reserve refuses a text that the store has no room to hold.
func (tx *Tx) Reserve(bytes int) error {
	if most := cmp.Or(tx.store.config.MaxHeld, MaxHeldBytes); tx.number("SELECT held_bytes FROM totals")+int64(bytes) > most {
		return limit.Refuse(http.StatusInsufficientStorage, "the store is full: held messages and schedules may take %d MiB in all", most>>20)
	}
	return nil
}

// Held counts a conversation's owed messages.
func (tx *Tx) Held(conversation string) int {
	return int(tx.number("SELECT count(*) FROM entries INDEXED BY owed WHERE conversation = ? AND owed AND type = 'message'", conversation))
}

// Posted returns the digest of the text that was posted under a key in the last day, or nil.
func (tx *Tx) Posted(key []byte) (digest []byte) {
	tx.row("SELECT digest FROM posts WHERE key = ? AND at > ?", []any{key, now() - rememberFor.Microseconds()}, &digest)
	return digest
}

// RememberPost notes a post.
func (tx *Tx) RememberPost(key, digest []byte, at time.Time) {
	tx.exec("REPLACE INTO posts VALUES (?, ?, ?)", key, digest, at.UnixMicro())
}

// ForgetPost frees a post's id.
func (tx *Tx) ForgetPost(key []byte) { tx.exec("DELETE FROM posts WHERE key = ?", key) }

// Undecided returns a conversation's oldest message after a seq that may yet go to the fallback, without its text, or nil.
func (tx *Tx) Undecided(conversation string, after uint64) *Entry {
	e := &Entry{Conversation: conversation}
	if !tx.row("SELECT id, seq, at FROM entries INDEXED BY undecided WHERE conversation = ? AND undecided AND seq > ? ORDER BY seq",
		[]any{conversation, after}, &e.ID, &e.Seq, (*micros)(&e.At)) {
		return nil
	}
	return e
}

// Message returns the message at a seq, or nil.
func (tx *Tx) Message(conversation string, seq uint64) *Entry {
	return tx.entry("WHERE conversation = ? AND seq = ?", conversation, seq)
}

// Decide notes that a message will not go to the fallback, or has gone.
func (tx *Tx) Decide(conversation string, seq uint64) {
	tx.exec("UPDATE entries SET undecided = 0 WHERE conversation = ? AND seq = ?", conversation, seq)
}

// Drop gives up on all that is still to be done for an entry. It stays in the transcript.
func (tx *Tx) Drop(conversation string, seq uint64) {
	tx.exec("UPDATE entries SET owed = 0, undecided = 0, history = '' WHERE conversation = ? AND seq = ?", conversation, seq)
}

// NextHistory says how a new message should reach the agent's history: only the first after a turn is Due.
func (tx *Tx) NextHistory(conversation string) string {
	if tx.number("SELECT type = 'message' FROM entries WHERE conversation = ? AND (history != '' OR "+began+") ORDER BY seq DESC LIMIT 1", conversation) == 1 {
		return Waiting
	}
	return Due
}

const unwritten = "INDEXED BY unwritten WHERE history IN ('due', 'waiting') AND conversation = ?"

// Unwritten returns the oldest message that the agent's history lacks, or nil.
func (tx *Tx) Unwritten(conversation string) *Entry {
	return tx.entry(unwritten+" ORDER BY seq", conversation)
}

// MarkDue makes Due the newest message before a seq that the agent's history lacks.
func (tx *Tx) MarkDue(conversation string, before uint64) {
	tx.exec("UPDATE entries SET history = 'due' WHERE rowid = (SELECT rowid FROM entries "+unwritten+" AND seq < ? ORDER BY seq DESC LIMIT 1)", conversation, before)
}

// NextWrite visits the first Due message after a seq, and then those that wait between the two, newest first, until visit returns false.
func (tx *Tx) NextWrite(conversation string, after uint64, visit func(*Entry) bool) {
	var e Entry
	due := tx.number("SELECT seq FROM entries "+unwritten+" AND seq > ? AND history = 'due' ORDER BY seq", conversation, after)
	tx.each(selectEntries+unwritten+" AND seq > ? AND seq <= ? ORDER BY seq DESC", []any{conversation, after, due}, e.fields(), func() bool { return visit(&e) })
}

// Written notes that the agent's history needs none of the messages up to a seq.
func (tx *Tx) Written(conversation string, through uint64) {
	tx.exec("UPDATE entries INDEXED BY unwritten SET history = 'written' WHERE history IN ('due', 'waiting') AND conversation = ? AND seq <= ?", conversation, through)
}

// Backlog lists the conversations that have undecided messages, messages that are Due, and prompts whose time has come.
func (tx *Tx) Backlog() (undecided, due, prompts []string) {
	return column[string](tx, "SELECT DISTINCT conversation FROM entries INDEXED BY undecided WHERE undecided"),
		column[string](tx, "SELECT DISTINCT conversation FROM entries INDEXED BY unwritten WHERE history IN ('due', 'waiting') AND history = 'due'"),
		column[string](tx, "SELECT DISTINCT conversation FROM schedules WHERE due_at = 0")
}

// A QueuedEvent is one that has yet to be taken.
type QueuedEvent struct {
	Event
	Due time.Time // for its next attempt
}

// NextEvents returns the events that are due first.
func (tx *Tx) NextEvents(most int) []QueuedEvent {
	return list(tx, func(e *QueuedEvent) []any { return []any{&e.ID, &e.Body, (*micros)(&e.At), (*micros)(&e.Due)} },
		"SELECT id, body, at, due_at FROM events ORDER BY due_at LIMIT ?", most)
}

// RetryEvent sets the time of an event's next attempt.
func (tx *Tx) RetryEvent(id string, due time.Time) {
	tx.exec("UPDATE events SET due_at = ? WHERE id = ?", due.UnixMicro(), id)
}

// DeleteEventsBefore forgets the events from up to a time, and counts them.
func (tx *Tx) DeleteEventsBefore(t time.Time) int {
	tx.exec("DELETE FROM events WHERE at <= ?", t.UnixMicro())
	return int(tx.number("SELECT changes()"))
}

// DeleteEvent forgets an event.
func (tx *Tx) DeleteEvent(id string) { tx.exec("DELETE FROM events WHERE id = ?", id) }
