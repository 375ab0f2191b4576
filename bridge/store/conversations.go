package store

import (
	"cmp"
	"encoding/json"
	"math"
	"time"
)

// A Conversation is what a list shows of one.
type Conversation struct {
	ID, Title, Owner string
	Created, Updated time.Time
	Turns, Owed      int
	Usage            Usage
}

func (c *Conversation) fields() []any {
	return append([]any{&c.ID, (*micros)(&c.Created), (*micros)(&c.Updated), &c.Title, &c.Owner, &c.Turns, &c.Owed}, c.Usage.fields()...)
}

// A Filter picks conversations. Its zero value picks all, from the latest on.
type Filter struct {
	Owner   string
	Subject string // owns it, or spoke there
	// Among, unless it is nil, has the only ones to pick, each with a time that stands in if it has nothing stored yet.
	Among map[string]time.Time

	// The last one of the page before.
	Before   int64
	BeforeID string
}

// Conversations returns the most recently updated that pass a filter.
func (tx *Tx) Conversations(f Filter, most int) []Conversation {
	const (
		page  = " ORDER BY 2 DESC, 1 DESC LIMIT ?5"
		spoke = "(?2 = '' OR owner = ?2 OR EXISTS (SELECT 1 FROM speakers WHERE conversation = id AND subject = ?2))"
	)
	among := map[string]int64{}
	for id, since := range f.Among {
		among[id] = since.UnixMicro()
	}
	live, _ := json.Marshal(among) // strings and numbers always encode

	// Each case walks one index, and stops at the end of the page.
	var picked string
	switch {
	case f.Among != nil:
		picked = `SELECT live.id, coalesce(updated_at, since) AS at FROM (SELECT key AS id, value AS since FROM json_each(?6)) live
			LEFT JOIN conversations USING (id) WHERE (at, id) < (?3, ?4) AND (?1 = '' OR owner = ?1) AND ` + spoke
	case f.Owner != "":
		picked = "SELECT id, updated_at AS at FROM conversations WHERE owner = ?1 AND (updated_at, id) < (?3, ?4) AND " + spoke
	case f.Subject != "":
		picked = `SELECT id, updated_at AS at FROM conversations WHERE owner = ?2 AND (updated_at, id) < (?3, ?4)
			UNION SELECT conversation, updated_at FROM speakers WHERE subject = ?2 AND (updated_at, conversation) < (?3, ?4)`
	default:
		picked = "SELECT id, updated_at AS at FROM conversations WHERE updated_at NOT NULL AND (updated_at, id) < (?3, ?4)"
	}
	return list(tx, (*Conversation).fields, `SELECT id, coalesce(created_at, at), at, coalesce(title, first_input, ''), coalesce(owner, ''), coalesce(turns, 0),
			(SELECT count(*) FROM entries INDEXED BY owed WHERE conversation = picked.id AND owed AND last_seq > 0),
			coalesce(tokens_in, 0), coalesce(tokens_out, 0), coalesce(cache_read, 0), coalesce(cache_creation, 0), coalesce(cost_usd, 0)
		FROM (`+picked+page+`) picked LEFT JOIN conversations USING (id) WHERE ?6 NOT NULL ORDER BY at DESC, id DESC`,
		f.Owner, f.Subject, cmp.Or(f.Before, math.MaxInt64), f.BeforeID, most, string(live))
}

// Exists reports whether anything is stored of a conversation.
func (tx *Tx) Exists(conversation string) bool {
	return tx.number("SELECT created_at NOT NULL FROM conversations WHERE id = ?", conversation) == 1
}

// FirstGeneration is the oldest that a deletion has not erased.
func (tx *Tx) FirstGeneration(conversation string) int {
	return int(tx.number("SELECT first_generation FROM conversations WHERE id = ?", conversation))
}

// Owner returns a conversation's owner, or "".
func (tx *Tx) Owner(conversation string) (owner string) {
	tx.row("SELECT owner FROM conversations WHERE id = ? AND owner NOT NULL", []any{conversation}, &owner)
	return owner
}

// CountOwned counts a subject's conversations.
func (tx *Tx) CountOwned(subject string) int {
	return int(tx.number("SELECT count(*) FROM conversations WHERE owner = ?", subject))
}

// Create makes a conversation exist.
func (tx *Tx) Create(conversation string) {
	tx.exec(`INSERT INTO conversations (id, epoch, created_at, updated_at) VALUES (?1, ?2, ?3, ?3)
		ON CONFLICT DO UPDATE SET created_at = ?3, updated_at = ?3 WHERE created_at IS NULL`, conversation, tx.Head(conversation).Epoch, now())
}

// Label sets a conversation's title and owner, unless they are nil. The empty string is none.
func (tx *Tx) Label(conversation string, title, owner *string) {
	tx.exec("UPDATE conversations SET title = nullif(coalesce(?, title), ''), owner = nullif(coalesce(?, owner), '') WHERE id = ?", title, owner, conversation)
}
