package store

import (
	"io"
	"strings"
)

// A backup differs from the file in one field of its header, SQLite's application id.
const (
	backupMark   = "copy"
	backupMarkAt = 68
)

// Backup writes a consistent copy of the store. Commits go on meanwhile: they stay in the log, as checkpoints wait.
// It calls begin with the size before the first byte.
func (s *Store) Backup(w io.Writer, begin func(size int64)) error {
	s.copying.Lock()
	defer s.copying.Unlock()
	err := s.commit(func() error {
		err := s.flushLocked("PASSIVE")
		s.frozen = err == nil
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.frozen = false
	}()
	size, rest := sizeOf(s.path), int64(backupMarkAt+len(backupMark))
	begin(size)
	_, err = io.Copy(w, io.MultiReader(io.NewSectionReader(s.file, 0, backupMarkAt), strings.NewReader(backupMark), io.NewSectionReader(s.file, rest, size-rest)))
	return err
}

func (s *Store) isBackup() bool {
	mark := make([]byte, len(backupMark))
	_, _ = s.file.ReadAt(mark, backupMarkAt) // a new file has no header
	return string(mark) == backupMark
}

// adoptBackup gives every conversation a new epoch, as clients may hold seqs from after the backup, which will be used again.
func (s *Store) adoptBackup() error {
	err := s.transactLocked(func(tx *Tx) error {
		tx.exec("UPDATE store SET epoch = hex(randomblob(8))")
		tx.exec("UPDATE conversations SET epoch = hex(randomblob(12))")
		tx.exec("PRAGMA application_id = 0")
		return nil
	})
	if err != nil {
		return err
	}
	return s.checkpointLocked("TRUNCATE") // the mark must go before the log holds anything else
}
