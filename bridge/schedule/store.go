package schedule

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/ttygate/ttygate/metrics"
)

const (
	storeFile     = "messages.db"
	format        = 1
	maxStoreBytes = 256 << 20

	lockTimeout = 100 * time.Millisecond
	// Deferred changes ride on the next commit, or get one of their own after flushAfter.
	flushAfter = 20 * time.Millisecond
	storeRetry = time.Second
	maxBatch   = 1000 // records that housekeeping changes in one commit
)

// The buckets, which docs/messages.md describes. Numbers in keys are big-endian, so that they sort.
var (
	metaBucket      = []byte("meta")      // its sequence is the format
	envelopeBucket  = []byte("envelopes") // seq: a message without its text, so that start-up reads little
	textBucket      = []byte("texts")     // seq: text
	seenBucket      = []byte("seen")      // day: a bucket of the ids posted on it
	scheduleBucket  = []byte("schedules") // conversation, NUL, id: entry
	dueBucket       = []byte("due")       // Unix milliseconds, then a schedule's key
	recurringBucket = []byte("recurring") // the keys of recurring prompts
	cronBucket      = []byte("cron")      // the agent's job id: bookmark
)

// A store is a bbolt file whose concurrent writers share commits, and so syncs.
type store struct {
	db      *bolt.DB
	limit   int64
	log     zerolog.Logger
	metrics *metrics.Metrics
	flusher *time.Timer

	committing chan struct{} // a lock that can be waited for in a select
	used       int64         // bytes; under committing

	mu       sync.Mutex // guards the fields below; never held across I/O
	writes   []*write
	deferred []func(*txn) error
}

type write struct {
	change func(*txn) error
	err    error
	done   chan struct{}
}

// A txn is one transaction, shared by several writes.
type txn struct {
	*bolt.Tx
	room      int64          // bytes left below the store's limit
	held      map[string]int // messages added so far, by conversation
	committed []func()       // run in order, once the transaction is durable
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func openStore(config Config) (*store, error) {
	if err := os.MkdirAll(config.DataDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder (TTY_DATA_DIR): %w", err)
	}
	path := filepath.Join(config.DataDir, storeFile)
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockTimeout})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another gateway is using %s: give each its own TTY_DATA_DIR", config.DataDir)
	}
	if err == nil {
		if err = prepare(db); err != nil {
			_ = db.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the store %s (in TTY_DATA_DIR): %w", path, err)
	}
	st := &store{
		db:         db,
		limit:      maxStoreBytes,
		log:        config.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		metrics:    config.Metrics,
		flusher:    time.NewTimer(flushAfter),
		committing: make(chan struct{}, 1),
	}
	st.measure()
	return st, nil
}

// prepare lays out a new store. An old one is only checked, so that a gateway starts on a full disk.
func prepare(db *bolt.DB) error {
	tx, err := db.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if meta := tx.Bucket(metaBucket); meta != nil && meta.Sequence() > format {
		return fmt.Errorf("it has format %d, from a newer ttygate, and this one reads format %d: upgrade ttygate", meta.Sequence(), format)
	} else if meta != nil {
		return nil
	}
	for _, name := range [][]byte{metaBucket, envelopeBucket, textBucket, seenBucket, scheduleBucket, dueBucket, recurringBucket, cronBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	if err := tx.Bucket(metaBucket).SetSequence(format); err != nil {
		return err
	}
	return tx.Commit()
}

func (st *store) close() error { return errors.Join(st.flush(), st.db.Close()) }

// view reads the store. It does not see deferred changes.
func (st *store) view(read func(*txn) error) error {
	err := st.db.View(func(tx *bolt.Tx) error { return read(&txn{Tx: tx}) })
	if err != nil {
		st.log.Error().Err(err).Msg("cannot read the store")
		return refuse(http.StatusServiceUnavailable, "cannot read the store: %v", err)
	}
	return nil
}

// update returns once change is durable. To refuse, change returns an *Error before it
// has altered anything; any other error fails the whole transaction.
func (st *store) update(change func(*txn) error) error {
	w := &write{change: change, done: make(chan struct{})}
	st.mu.Lock()
	st.writes = append(st.writes, w)
	st.mu.Unlock()
	select {
	case <-w.done:
	case st.committing <- struct{}{}:
		_ = st.commit() // reaches each of its writes
		<-st.committing
	}
	return w.err
}

// later defers a change that a crash may undo, which spares its caller a sync.
func (st *store) later(change func(*txn) error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.deferred) == 0 {
		st.flusher.Reset(flushAfter)
	}
	st.deferred = append(st.deferred, change)
}

// flush commits the deferred changes.
func (st *store) flush() error {
	st.committing <- struct{}{}
	defer func() { <-st.committing }()
	return st.commit()
}

func (st *store) flushLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-st.flusher.C:
			_ = st.flush() // logged, and tried again
		}
	}
}

// commit writes everything that is waiting. The caller holds committing.
func (st *store) commit() error {
	st.mu.Lock()
	writes, deferred := st.writes, st.deferred
	st.writes, st.deferred = nil, nil
	st.mu.Unlock()
	if len(writes)+len(deferred) == 0 {
		return nil
	}

	err := st.transact(deferred, writes)
	if err != nil {
		st.metrics.StoreErrors.Inc()
		st.log.Error().Err(err).Msg("cannot write to the store")
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err // callers need the cause, not our paths
		}
		err = refuse(http.StatusInsufficientStorage, "cannot write to the store in TTY_DATA_DIR: %v", err)
		st.mu.Lock()
		st.deferred = append(deferred, st.deferred...)
		st.flusher.Reset(storeRetry)
		st.mu.Unlock()
	}
	for _, w := range writes {
		if err != nil {
			w.err = err // even a refusal may rest on a write that is now undone
		}
		close(w.done)
	}
	return err
}

func (st *store) transact(deferred []func(*txn) error, writes []*write) error {
	inner, err := st.db.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = inner.Rollback() }()
	tx := &txn{Tx: inner, room: st.limit - st.used, held: map[string]int{}}
	for _, change := range deferred {
		if err := change(tx); err != nil {
			return err
		}
	}
	changed := len(deferred) > 0
	for _, w := range writes {
		w.err = w.change(tx)
		if _, refused := errors.AsType[*Error](w.err); w.err != nil && !refused {
			return w.err
		}
		changed = changed || w.err == nil
	}
	if !changed {
		return nil
	}
	if err := inner.Commit(); err != nil {
		return err
	}
	st.measure()
	for _, f := range tx.committed {
		f()
	}
	return nil
}

// measure notes how much of the file is in use. The file never shrinks, but its free pages are used again.
func (st *store) measure() {
	_ = st.db.View(func(tx *bolt.Tx) error {
		st.used = tx.Size() - int64(st.db.Stats().FreeAlloc)
		return nil
	})
	st.metrics.StoreBytes.Set(float64(st.used))
}

// reserve claims room for a record, or refuses it.
func (tx *txn) reserve(size int) error {
	if int64(size) > tx.room {
		return refuse(http.StatusInsufficientStorage, "the store is full: messages and schedules may take %d MiB in all", maxStoreBytes>>20)
	}
	tx.room -= int64(size)
	return nil
}

func (tx *txn) onCommit(f func()) { tx.committed = append(tx.committed, f) }
