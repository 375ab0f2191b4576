package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/ttygate/ttygate/bridge/limit"
)

// On a failing disk, changes past this many are forgotten. That can only repeat a message.
const maxLater = 10_000

// A Tx is one transaction. After a query has failed, the rest do nothing and return zero values.
type Tx struct {
	store *Store
	err   error
}

// Read returns what a query finds. It works on a disk that takes no writes.
func Read[T any](s *Store, query func(*Tx) T) (found T, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	read := false
	err = s.transactLocked(func(tx *Tx) error {
		found = query(tx)
		read = tx.err == nil
		return nil
	})
	if read {
		return found, nil // only the journal's copying can have failed, and that is tried again
	}
	s.log.Error().Err(s.explain(err)).Msg("cannot read the store")
	return found, limit.Refuse(http.StatusServiceUnavailable, "cannot read the store in TTY_DATA_DIR: %v", err)
}

// Update commits a change, unless that returns an error. It may call change again, after making room on a full disk.
// Every error is a *limit.Refusal.
func (s *Store) Update(change func(*Tx) error) error {
	defer s.unsynced.Store(true)
	return s.write(func() error { return s.transactLocked(change) })
}

// Later makes a change within a second, and before any other. A crash may undo it.
func (s *Store) Later(change func(*Tx)) {
	s.laterMu.Lock()
	defer s.laterMu.Unlock()
	if len(s.later) < maxLater {
		s.later = append(s.later, change)
	}
}

func (s *Store) write(commitLocked func() error) error {
	attempt := func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return commitLocked()
	}
	err := attempt()
	for tries := 0; isFull(err) && tries < 3; tries++ {
		s.makeRoom()
		err = attempt()
	}
	return s.refusal(err)
}

// transactLocked first brings the tables up to date with the journal and the deferred changes.
func (s *Store) transactLocked(work func(*Tx) error) error {
	s.laterMu.Lock()
	later := s.later
	s.laterMu.Unlock()

	tx := &Tx{store: s}
	tx.exec("BEGIN")
	if s.journaled > 0 {
		tx.applyJournal()
	}
	for _, change := range later {
		tx.skipIfDamaged(change)
	}
	refused := work(tx)
	if refused == nil {
		tx.exec("COMMIT")
	}
	if tx.err != nil || refused != nil {
		(&Tx{store: s}).exec("ROLLBACK") // SQLite may have done so itself
		if tx.err != nil {
			return tx.err // the refusal may rest on a query that failed
		}
		return refused
	}
	s.journaled = 0
	s.laterMu.Lock()
	defer s.laterMu.Unlock()
	if s.later = s.later[len(later):]; len(s.later) == 0 {
		s.later = nil
	}
	return nil
}

func (tx *Tx) applyJournal() {
	if !tx.skipIfDamaged(func(tx *Tx) { tx.exec("INSERT INTO changes SELECT * FROM journal") }) {
		for _, row := range column[int64](tx, "SELECT rowid FROM journal") {
			tx.skipIfDamaged(func(tx *Tx) { tx.exec("INSERT INTO changes SELECT * FROM journal WHERE rowid = ?", row) })
		}
	}
	tx.exec("DELETE FROM journal WHERE rowid > 0") // with no condition, it would write even when there are none
}

// skipIfDamaged keeps a change that meets a damaged row from blocking all those behind it for ever.
func (tx *Tx) skipIfDamaged(change func(*Tx)) (done bool) {
	if change(tx); !hasCode(tx.err, codes.SQLITE_CORRUPT) && !hasCode(tx.err, codes.SQLITE_CONSTRAINT) {
		return true
	}
	_ = tx.store.refusal(tx.err) // logs and counts it
	tx.err = nil
	return false
}

func (tx *Tx) prepare(query string) *sql.Stmt {
	s := tx.store
	if tx.err == nil && s.statements[query] == nil {
		var statement *sql.Stmt
		if statement, tx.err = s.conn.PrepareContext(context.Background(), query); tx.err == nil {
			s.statements[query] = statement
		}
	}
	return s.statements[query]
}

// exec reports whether the statement changed a row.
func (tx *Tx) exec(query string, args ...any) bool {
	statement := tx.prepare(query)
	if tx.err != nil {
		return false
	}
	var result sql.Result
	if result, tx.err = statement.Exec(args...); tx.err != nil {
		return false
	}
	rows, _ := result.RowsAffected() // the driver always knows
	return rows > 0
}

// each scans row after row into the same places, until visit returns false. It skips a row that cannot be read.
func (tx *Tx) each(query string, args, into []any, visit func() bool) {
	statement := tx.prepare(query)
	if tx.err != nil {
		return
	}
	var rows *sql.Rows
	if rows, tx.err = statement.Query(args...); tx.err != nil {
		return
	}
	defer rows.Close()
	for rows.Next() {
		if rows.Scan(into...) != nil { // its error would quote the row
			tx.store.log.Error().Str("file", tx.store.path).Str("query", query).Msg("skipping a damaged row of the store")
		} else if !visit() {
			break
		}
	}
	tx.err = rows.Err()
}

// row scans the first row, and reports whether there was one.
func (tx *Tx) row(query string, args []any, into ...any) (found bool) {
	tx.each(query, args, into, func() bool {
		found = true
		return false
	})
	return found
}

// number is 0 if there is no row, or NULL.
func (tx *Tx) number(query string, args ...any) int64 {
	var n sql.NullInt64
	tx.row(query, args, &n)
	return n.Int64
}

// list returns every row, scanned into the fields of a T.
func list[T any](tx *Tx, fields func(*T) []any, query string, args ...any) (rows []T) {
	var row T
	tx.each(query, args, fields(&row), func() bool {
		rows = append(rows, row)
		return true
	})
	return rows
}

func column[T any](tx *Tx, query string, args ...any) []T {
	return list(tx, func(value *T) []any { return []any{value} }, query, args...)
}

// micros scans a stored time.
type micros time.Time

func (m *micros) Scan(value any) error {
	var n sql.NullInt64
	err := n.Scan(value)
	*m = micros(time.UnixMicro(n.Int64).UTC())
	return err
}

func now() int64 { return time.Now().UnixMicro() }

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == code
}

func isFull(err error) bool { return hasCode(err, codes.SQLITE_FULL) }

// explain adds what the operator should do.
func (s *Store) explain(err error) error {
	switch {
	case hasCode(err, codes.SQLITE_CORRUPT), hasCode(err, codes.SQLITE_NOTADB):
		return fmt.Errorf("%s is damaged: restore it from a backup, salvage it with sqlite3's .recover, or move it away to start empty: %w", s.path, err)
	case hasCode(err, codes.SQLITE_BUSY):
		return fmt.Errorf("another program has it open: %w", err)
	}
	return err
}

// refusal logs and counts a failed write, and words it for the client.
func (s *Store) refusal(err error) error {
	if _, refused := errors.AsType[*limit.Refusal](err); refused || err == nil {
		return err
	}
	s.config.Metrics.StoreErrors.Inc()
	s.log.Error().Err(s.explain(err)).Msg("cannot write to the store")
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return limit.Refuse(http.StatusInsufficientStorage, "cannot write to the store in TTY_DATA_DIR: %v", err)
}
