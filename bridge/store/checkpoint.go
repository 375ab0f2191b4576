package store

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
)

// The log is copied into the file when it has this many pages, or a quarter as many on a disk that is nearly full.
const checkpointPages = 512

// Purge returns once what has been deleted is in none of the files. It waits for any backup.
func (s *Store) Purge() error {
	if err := s.emptyLog(); err != nil {
		return err
	}
	return s.Sync()
}

// emptyLog leaves every change so far in the file itself.
func (s *Store) emptyLog() error {
	s.copying.Lock()
	defer s.copying.Unlock()
	return s.commit(func() error { return s.flushLocked("TRUNCATE") })
}

// flushLocked checkpoints even if catching up fails: on a full disk, that makes room for the next attempt.
func (s *Store) flushLocked(mode string) error {
	caughtUp := s.transactLocked(func(*Tx) error { return nil })
	return cmp.Or(s.checkpointLocked(mode), caughtUp)
}

// checkpointIfDue returns how many pages are left in the log.
func (s *Store) checkpointIfDue() (logged int) {
	s.mu.Lock()
	logged, frozen := s.loggedPagesLocked(), s.frozen
	s.mu.Unlock()
	if frozen || logged < checkpointPages/4 || logged < checkpointPages && !s.tight.Load() {
		return logged
	}
	_ = s.wal.Sync() // now, rather than under the lock
	if isFull(s.checkpoint("PASSIVE")) {
		s.spendReserve()
	}
	return 0
}

func (s *Store) checkpoint(mode string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkpointLocked(mode)
}

func (s *Store) loggedPagesLocked() int {
	var busy, logged, copied int
	if (&Tx{store: s}).row("PRAGMA wal_checkpoint(NOOP)", nil, &busy, &logged, &copied); copied == logged {
		return 0
	}
	return logged
}

// checkpointLocked does nothing during a backup. It goes on after a failed scrub, as it may be what makes room for the next.
func (s *Store) checkpointLocked(mode string) error {
	if s.frozen {
		return nil
	}
	tx, scrubbed := Tx{store: s}, s.scrubLocked()
	tx.exec("PRAGMA wal_checkpoint(" + mode + ")")
	return cmp.Or(tx.err, scrubbed)
}

// scrubLocked clears the unused middle of each page of rows that the log holds. secure_delete
// misses that: when SQLite rearranges a page, it leaves old copies of rows there, which outlive their deletion.
// The layouts are those of https://sqlite.org/fileformat2.html.
func (s *Store) scrubLocked() error {
	const logHeader, frameHeader = 32, 24
	frame := make([]byte, frameHeader+s.pageSize)
	log := bufio.NewReaderSize(io.NewSectionReader(s.wal, logHeader, int64(s.loggedPagesLocked()*len(frame))), 64<<10)
	for _, err := io.ReadFull(log, frame); err == nil; _, err = io.ReadFull(log, frame) {
		gap := unused(frame[frameHeader:])
		if number := binary.BigEndian.Uint32(frame); bytes.Count(gap, []byte{0}) < len(gap) {
			s.unscrubbed[number] = true
		} else {
			delete(s.unscrubbed, number)
		}
	}
	err := s.atomicallyLocked(func(tx *Tx) error {
		for number := range s.unscrubbed {
			var page []byte
			if tx.row("SELECT data FROM sqlite_dbpage WHERE pgno = ?", []any{number}, &page) {
				clear(unused(page))
				tx.exec("UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?", page, number)
			}
		}
		return nil
	})
	if err == nil {
		clear(s.unscrubbed)
	}
	return err
}

// unused returns the space between a table leaf's pointers and its rows, or nil for any other page.
// No other page begins with its byte, short of a file of 1.6 TiB.
func unused(page []byte) []byte {
	const tableLeaf, header = 13, 8
	start, end := header+2*int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
	if page[0] != tableLeaf || start > end || end > len(page) {
		return nil
	}
	return page[start:end]
}
