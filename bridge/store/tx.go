package store

import (
	"cmp"
	"context"
	"database/sql"
	"net/http"
	"syscall"
	"time"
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
	return found, s.report(http.StatusServiceUnavailable, "cannot read the store", err)
}

// Update commits a change, unless that returns an error. It may call change again, after making room on a full disk.
// Every error is a *limit.Refusal.
func (s *Store) Update(change func(*Tx) error) error {
	return s.write(0, func() error { return s.transactLocked(change) })
}

// Later makes a change within a second, and before any other. A crash may undo it.
func (s *Store) Later(change func(*Tx)) {
	s.laterMu.Lock()
	defer s.laterMu.Unlock()
	if len(s.later) < maxLater {
		s.later = append(s.later, change)
	}
}

// write commits about so many new bytes. Where they might fill the disk, it makes room first, for one write at a time.
func (s *Store) write(bytes int, attemptLocked func() error) error {
	defer s.unsynced.Store(true)
	if s.tight.Load() || bytes > largeBytes {
		s.admitting.Lock()
		defer s.admitting.Unlock()
		if !s.makeRoom(int64(bytes)) {
			return s.refusal(syscall.ENOSPC)
		}
	}
	return s.commit(attemptLocked)
}

// commit makes a second attempt on a full disk.
func (s *Store) commit(attemptLocked func() error) error {
	attempt := func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return attemptLocked()
	}
	err := attempt()
	if isFull(err) {
		s.spendReserve()
		err = attempt()
	}
	return s.refusal(err)
}

// transactLocked first brings the tables up to date with the journal and the deferred changes.
func (s *Store) transactLocked(work func(*Tx) error) error {
	s.laterMu.Lock()
	later := s.later
	s.laterMu.Unlock()

	caughtUp := false
	err := s.atomicallyLocked(func(tx *Tx) error {
		if s.journaled > 0 {
			tx.exec("INSERT INTO changes SELECT * FROM journal")
			tx.exec("DELETE FROM journal WHERE rowid > 0") // with no condition, it would write even when there are none
		}
		for _, change := range later {
			change(tx)
		}
		if caughtUp = tx.err == nil; !caughtUp {
			return nil
		}
		return work(tx)
	})
	if !caughtUp && isDamage(err) {
		if err = s.catchUpSinglyLocked(later); err == nil {
			s.caughtUpLocked(later)
			return s.atomicallyLocked(work)
		}
	}
	if err == nil {
		s.caughtUpLocked(later)
	}
	return err
}

func (s *Store) caughtUpLocked(done []func(*Tx)) {
	s.journaled = 0
	s.laterMu.Lock()
	defer s.laterMu.Unlock()
	if s.later = s.later[len(done):]; len(s.later) == 0 {
		s.later = nil
	}
}

// catchUpSinglyLocked leaves out the changes that meet damage, which would block all those behind them for ever.
// Each needs its own transaction, as SQLite commits none that has met any.
func (s *Store) catchUpSinglyLocked(later []func(*Tx)) error {
	var changes []func(*Tx)
	for _, row := range column[int64](&Tx{store: s}, "SELECT rowid FROM journal") {
		forget := func(tx *Tx) { tx.exec("DELETE FROM journal WHERE rowid = ?", row) }
		changes = append(changes, func(tx *Tx) {
			tx.exec("INSERT INTO changes SELECT * FROM journal WHERE rowid = ?", row)
			forget(tx)
		}, forget)
	}
	for _, change := range append(changes, later...) {
		err := s.atomicallyLocked(func(tx *Tx) error {
			change(tx)
			return nil
		})
		if err != nil && !isDamage(err) {
			return err
		}
		_ = s.refusal(err) // logs and counts it
	}
	return nil
}

func (s *Store) atomicallyLocked(work func(*Tx) error) error {
	tx := &Tx{store: s}
	tx.exec("BEGIN")
	refused := work(tx)
	if refused == nil {
		tx.exec("COMMIT")
	}
	err := cmp.Or(tx.err, refused) // the refusal may rest on a query that failed
	if err != nil {
		(&Tx{store: s}).exec("ROLLBACK") // SQLite may have done so itself
	}
	return err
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
			tx.skipRow()
		} else if !visit() {
			break
		}
	}
	tx.err = cmp.Or(tx.err, rows.Err())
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
