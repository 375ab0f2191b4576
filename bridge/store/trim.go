package store

import (
	"crypto/rand"
	"math"
	"os"
	"syscall"
	"time"
)

const (
	// One step of trimming holds the lock for this much at most.
	stepChunks, stepBytes = 256, 1 << 20
	// Deleting takes disk too, so a file keeps some aside. It covers what the log holds between checkpoints.
	reserveBytes = 2 * checkpointPages * pageBytes
	// Free pages beyond these go back to the file system.
	sparePages = 4096
)

// trim does a step of what is due, and reports whether there may be more.
func (s *Store) trim() (more bool) {
	err := s.write(func() error {
		return s.transactLocked(func(tx *Tx) error {
			excess := tx.number("SELECT history_bytes FROM totals") - s.config.MaxHistory
			if s.ceiling > 0 {
				excess = max(excess, tx.usedBytes()-s.ceiling)
			}
			more = excess > 0 && tx.trimLargest(excess) || s.config.Keep > 0 && tx.trimOlder(s.config.Keep) ||
				tx.exec("DELETE FROM posts WHERE key IN (SELECT key FROM posts WHERE at < ? LIMIT 1000)", now()-rememberFor.Microseconds())
			if !more && tx.number("PRAGMA freelist_count") > sparePages {
				tx.exec("PRAGMA incremental_vacuum(256)")
				more = true
			}
			return nil
		})
	})
	return more && err == nil
}

func (tx *Tx) usedBytes() int64 {
	return (tx.number("PRAGMA page_count") - tx.number("PRAGMA freelist_count")) * pageBytes
}

// trimLargest frees about excess, a step at most, from the largest conversations.
func (tx *Tx) trimLargest(excess int64) (trimmed bool) {
	for excess = min(excess, stepBytes); excess > 0; trimmed = true {
		var conversation string
		var lead int64 // over the second largest
		if !tx.row(`SELECT id, bytes - coalesce((SELECT bytes FROM conversations WHERE bytes > 0 ORDER BY bytes DESC LIMIT 1 OFFSET 1), 0)
			FROM conversations WHERE bytes > 0 ORDER BY bytes DESC LIMIT 1`, nil, &conversation, &lead) {
			break
		}
		excess -= max(entryOverhead, tx.dropOldest(conversation, min(excess, lead), math.MaxInt64))
	}
	return trimmed
}

func (tx *Tx) trimOlder(age time.Duration) (trimmed bool) {
	old := list(tx, func(e *Entry) []any { return []any{&e.Conversation, &e.LastSeq} }, `SELECT conversation, max(last_seq) FROM
		(SELECT conversation, last_seq FROM entries INDEXED BY by_age WHERE at < ? AND last_seq > 0 AND NOT owed LIMIT 64) GROUP BY 1`, now()-age.Microseconds())
	for _, e := range old {
		// A turn that ran across the limit keeps what came in its course.
		through := int64(e.LastSeq)
		if tx.number("SELECT 1 FROM entries INDEXED BY unfinished WHERE conversation = ? AND last_seq = 0 AND seq BETWEEN 1 AND ?", e.Conversation, through) == 0 {
			trimmed = tx.dropOldest(e.Conversation, stepBytes, through) > 0 || trimmed
		}
	}
	return trimmed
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

func (s *Store) reservePath() string { return s.path + "-reserve" }

// makeRoom answers a full disk. The reserve goes first, and from then on history gives way rather than let the file grow.
// So a disk that something else fills for a moment costs no history.
func (s *Store) makeRoom() {
	hadReserve := os.Remove(s.reservePath()) == nil
	_ = s.tryCheckpoint() // the write that follows says whether it helped
	s.mu.Lock()
	used := (&Tx{store: s}).usedBytes()
	if s.ceiling = used + reserveBytes/8; !hadReserve {
		s.ceiling = max(1, used-stepBytes)
	}
	s.mu.Unlock()
	if !hadReserve {
		s.giveWay(0)
	}
}

// GiveWay trims history to hand some disk back, and reports whether it could.
func (s *Store) GiveWay() bool { return s.giveWay(stepBytes) }

func (s *Store) giveWay(handBack int64) (freed bool) {
	_ = s.tryCheckpoint() // the write that follows says whether it helped
	s.mu.Lock()
	err := s.transactLocked(func(tx *Tx) error {
		if freed = handBack > 0 && tx.number("PRAGMA freelist_count")*pageBytes >= handBack || tx.trimLargest(stepBytes); handBack > 0 {
			tx.exec("PRAGMA incremental_vacuum(512)")
		}
		return nil
	})
	s.mu.Unlock()
	_ = s.tryCheckpoint() // the write that follows says whether it helped
	return freed && err == nil
}

// restoreReserve sets the reserve aside, once the disk has room to spare.
func (s *Store) restoreReserve() {
	var disk syscall.Statfs_t
	if _, err := os.Stat(s.reservePath()); err == nil || syscall.Statfs(s.config.Dir, &disk) != nil || disk.Bavail*uint64(disk.Bsize) < 2*reserveBytes {
		return
	}
	reserve, err := os.OpenFile(s.reservePath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer reserve.Close()
	zeros := make([]byte, 64<<10)
	for range reserveBytes / len(zeros) {
		if _, err := reserve.Write(zeros); err != nil {
			_ = os.Remove(reserve.Name())
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ceiling = 0
}
