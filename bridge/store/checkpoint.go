package store

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"
)

// The log is copied into the file when it has this many pages.
const checkpointPages = 1024

// Backup writes a consistent copy of the store. Commits go on meanwhile: they stay in the log, as checkpoints wait.
// It calls begin with the size before the first byte.
func (s *Store) Backup(w io.Writer, begin func(size int64)) error {
	if err := s.checkpoint("PASSIVE"); err != nil {
		return err
	}
	s.copying.RLock()
	defer s.copying.RUnlock()
	info, err := s.file.Stat()
	if err != nil {
		return s.refusal(err)
	}
	begin(info.Size())
	_, err = io.Copy(w, io.NewSectionReader(s.file, 0, info.Size()))
	return err
}

// Purge returns once what has been deleted is in none of the files. It waits for any backup.
func (s *Store) Purge() error {
	if err := s.checkpoint("TRUNCATE"); err != nil {
		return err
	}
	return s.Sync()
}

// checkpoint leaves every commit so far in the file itself.
func (s *Store) checkpoint(mode string) error {
	s.copying.Lock()
	defer s.copying.Unlock()
	return s.write(func() error {
		if err := s.transactLocked(func(*Tx) error { return nil }); err != nil {
			return err
		}
		return s.checkpointLocked(mode)
	})
}

func (s *Store) checkpointIfDue() {
	s.mu.Lock()
	due := s.loggedPagesLocked() >= checkpointPages
	s.mu.Unlock()
	if due {
		_ = s.wal.Sync() // now, rather than under the lock
		if isFull(s.tryCheckpoint()) {
			s.makeRoom()
		}
	}
}

// tryCheckpoint does nothing during a backup.
func (s *Store) tryCheckpoint() error {
	if !s.copying.TryLock() {
		return nil
	}
	defer s.copying.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkpointLocked("PASSIVE")
}

func (s *Store) loggedPagesLocked() int {
	var busy, logged, copied int
	if (&Tx{store: s}).row("PRAGMA wal_checkpoint(NOOP)", nil, &busy, &logged, &copied); copied == logged {
		return 0
	}
	return logged
}

func (s *Store) checkpointLocked(mode string) error {
	s.scrubLocked()
	tx := Tx{store: s}
	tx.exec("PRAGMA wal_checkpoint(" + mode + ")")
	return tx.err
}

// scrubLocked clears the unused middle of each page of rows that the log holds. secure_delete
// misses that: when SQLite rearranges a page, it leaves old copies of rows there, which outlive their deletion.
// The layouts are those of https://sqlite.org/fileformat2.html.
func (s *Store) scrubLocked() {
	const logHeader, frameHeader = 32, 24
	frame := make([]byte, frameHeader+pageBytes)
	log := bufio.NewReaderSize(io.NewSectionReader(s.wal, logHeader, int64(s.loggedPagesLocked()*len(frame))), 64<<10)
	dirty := map[uint32]bool{}
	for {
		if _, err := io.ReadFull(log, frame); err != nil {
			break
		}
		dirty[binary.BigEndian.Uint32(frame)] = slices.ContainsFunc(unused(frame[frameHeader:]), func(b byte) bool { return b != 0 })
	}
	tx := Tx{store: s}
	tx.exec("BEGIN")
	for number, isDirty := range dirty {
		var page []byte
		if isDirty && tx.row("SELECT data FROM sqlite_dbpage WHERE pgno = ?", []any{number}, &page) {
			clear(unused(page))
			tx.exec("UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?", page, number)
		}
	}
	if tx.exec("COMMIT"); tx.err != nil { // the checkpoint must go on, as it may be what makes room
		(&Tx{store: s}).exec("ROLLBACK")
	}
}

// unused returns the space between a table leaf's pointers and its rows, or nil for any other page.
// No other page begins with its byte, short of a file of 800 GiB.
func unused(page []byte) []byte {
	const tableLeaf, header = 13, 8
	start, end := header+2*int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
	if page[0] != tableLeaf || start > end || end > len(page) {
		return nil
	}
	return page[start:end]
}
