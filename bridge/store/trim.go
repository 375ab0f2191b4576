package store

import (
	"crypto/rand"
	"math"
	"time"
)

const (
	// One step of trimming holds the lock for about this much at most, and needs as much of the log.
	stepConversations, stepChunks, stepBytes = 64, 256, 256 << 10
	// Free pages beyond these go back to the file system.
	sparePages = 2048
)

// tend does a step of the housekeeping that is due, and reports whether there may be more.
func (s *Store) tend() (more bool) {
	defer s.checkpointIfDue()
	return s.step(func(tx *Tx) bool {
		excess := max(tx.historyBytes()-s.config.MaxHistory, tx.overCeiling())
		return tx.trimLargest(excess) || s.config.Keep > 0 && tx.trimOlder(s.config.Keep) ||
			tx.exec("DELETE FROM posts WHERE key IN (SELECT key FROM posts WHERE at < ? LIMIT 1000)", now()-rememberFor.Microseconds()) ||
			tx.shrink(sparePages)
	})
}

// step reports whether some deleting was done and committed. It logs a failure.
func (s *Store) step(work func(*Tx) (done bool)) (done bool) {
	err := s.commit(func() error {
		return s.transactLocked(func(tx *Tx) error {
			done = work(tx)
			return nil
		})
	})
	return done && err == nil
}

// shrink hands a step of free pages back to the file system, if there are more than so many.
func (tx *Tx) shrink(spare int64) (shrunk bool) {
	free := tx.number("PRAGMA freelist_count")
	if free > spare {
		tx.exec("PRAGMA incremental_vacuum(32)")
	}
	return free > spare && tx.number("PRAGMA freelist_count") < free
}

// trimLargest frees about excess, a step at most, from the largest conversations.
func (tx *Tx) trimLargest(excess int64) (trimmed bool) {
	before := tx.historyBytes()
	for i, excess := 0, min(excess, stepBytes); excess > 0 && i < stepConversations; i++ {
		var conversation string
		var lead int64 // over the second largest
		if !tx.row(`SELECT id, bytes - coalesce((SELECT bytes FROM conversations WHERE bytes > 0 ORDER BY bytes DESC LIMIT 1 OFFSET 1), 0)
			FROM conversations WHERE bytes > 0 ORDER BY bytes DESC LIMIT 1`, nil, &conversation, &lead) {
			break
		}
		excess -= max(entryOverhead, tx.dropOldest(conversation, min(excess, lead), math.MaxInt64))
	}
	return tx.historyBytes() < before
}

func (tx *Tx) historyBytes() int64 { return tx.number("SELECT history_bytes FROM totals") }

func (tx *Tx) trimOlder(age time.Duration) (trimmed bool) {
	var freed int64
	for _, e := range list(tx, func(e *Entry) []any { return []any{&e.Conversation, &e.LastSeq} }, `SELECT conversation, max(last_seq) FROM
		(SELECT conversation, last_seq FROM entries INDEXED BY by_age WHERE at < ? AND last_seq > 0 AND NOT owed LIMIT ?) GROUP BY 1`,
		now()-age.Microseconds(), stepConversations) {
		if freed += tx.dropOldest(e.Conversation, stepBytes, int64(e.LastSeq)); freed >= stepBytes {
			break
		}
	}
	return freed > 0
}

// dropOldest frees some bytes of a conversation, up to a seq, and in whole turns as far as one step allows. It spares what is owed.
func (tx *Tx) dropOldest(conversation string, bytes, through int64) (freed int64) {
	type chunk struct{ last, bytes int64 }
	first := int64(tx.FirstSeq(conversation))
	chunks := list(tx, func(k *chunk) []any { return []any{&k.last, &k.bytes} },
		"SELECT last_seq, bytes FROM frames WHERE conversation = ? AND last_seq BETWEEN ? AND ? ORDER BY last_seq LIMIT ?", conversation, first, through, stepChunks)
	cut, enough := first-1, int64(math.MaxInt64)
	for _, k := range chunks {
		if k.last > enough || freed >= 2*stepBytes {
			break
		}
		if cut, freed = k.last, freed+k.bytes; freed >= bytes && enough == math.MaxInt64 {
			enough = tx.endOfTurn(conversation, cut)
		}
	}
	if len(chunks) == 0 && through < math.MaxInt64 {
		cut = max(cut, through) // its frames were never stored
	}
	tx.exec(`DELETE FROM frames WHERE conversation = ?1 AND last_seq <= ?2
		AND last_seq NOT IN (SELECT last_seq FROM entries INDEXED BY owed WHERE conversation = ?1 AND owed)`, conversation, cut)
	tx.exec("DELETE FROM entries INDEXED BY in_order WHERE conversation = ?1 AND seq <= ?2 AND last_seq BETWEEN 1 AND ?2 AND NOT owed", conversation, cut)
	tx.exec(`UPDATE conversations SET first_seq = ?2 + 1, first_input = iif(seq > ?2, first_input, NULL), bytes = iif(?4, 0, max(0, bytes - ?3))
		WHERE id = ?1`, conversation, cut, freed, len(chunks) == 0 && through == math.MaxInt64)
	return freed
}

// Erase deletes all of a conversation but what keeps its id from being taken for the old one. Purge then clears the files.
func (s *Store) Erase(conversation string) error {
	for more := true; more; s.checkpointIfDue() {
		err := s.Update(func(tx *Tx) error {
			tx.exec("DELETE FROM schedules WHERE conversation = ?", conversation)
			more = tx.exec("UPDATE entries SET owed = 0 WHERE rowid IN (SELECT rowid FROM entries INDEXED BY owed WHERE conversation = ? AND owed LIMIT 64)", conversation)
			if more = more || tx.dropOldest(conversation, stepBytes, math.MaxInt64) > 0; more {
				return nil
			}
			for _, table := range []string{"frames", "entries", "speakers"} {
				tx.exec("DELETE FROM "+table+" WHERE conversation = ?", conversation)
			}
			tx.exec("REPLACE INTO conversations (id, epoch, generation, first_generation, reset) VALUES (?1, ?2, ?3, ?3 + 1, 1)",
				conversation, rand.Text(), tx.Head(conversation).Generation)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
