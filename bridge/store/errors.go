package store

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/ttygate/ttygate/bridge/limit"
)

// Damage that SQLite does not see.
var (
	errCut    = errors.New("it has been cut short")
	errBadRow = errors.New("a row cannot be read, and is left out")
)

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == code
}

func isFull(err error) bool { return hasCode(err, codes.SQLITE_FULL) }

// isDamage counts on our statements being right, so that only a damaged schema or row can fail one.
func isDamage(err error) bool {
	return errors.Is(err, errCut) || errors.Is(err, errBadRow) || hasCode(err, codes.SQLITE_CORRUPT) ||
		hasCode(err, codes.SQLITE_NOTADB) || hasCode(err, codes.SQLITE_CONSTRAINT) || hasCode(err, codes.SQLITE_ERROR)
}

// explain adds what the operator should do. It names no path, as clients may see it.
func explain(err error) error {
	switch failed, hasPath := errors.AsType[*fs.PathError](err); {
	case hasPath:
		return failed.Err
	case isDamage(err):
		return fmt.Errorf("%s is damaged (%w): restore it from a backup, or move it away to start empty", File, err)
	case hasCode(err, codes.SQLITE_IOERR): // SQLite does not pass the system's error on
		return fmt.Errorf("%w: the volume is failing, read-only or over a quota", err)
	case hasCode(err, codes.SQLITE_BUSY):
		return fmt.Errorf("another program has it open: %w", err)
	}
	return err
}

func (tx *Tx) skipRow() { _ = tx.store.report(0, "cannot read the store", errBadRow) }

// refusal reports a failed write, unless that is a refusal already.
func (s *Store) refusal(err error) error {
	if _, refused := errors.AsType[*limit.Refusal](err); refused || err == nil {
		return err
	}
	return s.report(http.StatusInsufficientStorage, "cannot write to the store", err)
}

// report logs and counts a failure, and words it for the client.
func (s *Store) report(status int, what string, err error) error {
	s.config.Metrics.StoreErrors.Inc()
	s.log.Error().Err(explain(err)).Msg(what)
	return limit.Refuse(status, "%s in TTY_DATA_DIR: %v", what, explain(err))
}
