// Package store owns ttygate.db: its schema, its migrations and every query.
//
// There is one connection, behind one lock, so every transaction is kept short.
// A commit survives the end of the process. Only Sync makes it survive a power cut.
package store

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	_ "modernc.org/sqlite" // the driver

	"github.com/ttygate/ttygate/metrics"
)

// File is the store's name in the data folder.
const File = "ttygate.db"

const (
	format    = 2
	pageBytes = 8192 // of a new file: with 4096, the ends of pages waste a fifth of the file
)

var (
	//go:embed schema.sql
	schema string
	//go:embed triggers.sql
	triggers string
)

// The totals are not stored, as one flipped bit in them could have all history trimmed.
const countTotals = `UPDATE totals SET history_bytes = (SELECT coalesce(sum(bytes), 0) FROM conversations WHERE bytes > 0), held_bytes =
	(SELECT coalesce(sum(octet_length(text) + 256), 0) FROM entries INDEXED BY owed WHERE owed AND type = 'message') +
	(SELECT coalesce(sum(octet_length(text) + octet_length(prompt) + 256), 0) FROM schedules)`

// Config holds a Store's settings.
type Config struct {
	Dir        string
	Keep       time.Duration // 0 is for ever
	MaxHistory int64
	MaxHeld    int64 // bounds the texts of schedules and owed messages; 0 is MaxHeldBytes
	// Frame encodes a message that is imported from format 1.
	Frame   func(*Entry) []byte
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// A Store is one data folder's database. Its methods are safe for concurrent use.
type Store struct {
	config Config
	path   string
	log    zerolog.Logger // says a thing once a minute
	folder *os.File       // holds the folder's lock
	// Closing any descriptor of a file drops SQLite's locks on it, so these last as long as the connection.
	file, wal *os.File
	pageSize  int64 // a file that sqlite3 has rebuilt may have its own

	// Events is signalled when an event has been stored. It is never closed.
	Events   chan struct{}
	busy     chan struct{} // wakes Run; never closed
	unsynced atomic.Bool
	tight    atomic.Bool // the disk is nearly full

	copying   sync.Mutex // held for a backup; taken before mu
	admitting sync.Mutex // see write; taken before mu

	mu         sync.Mutex // guards the fields below, and is held for each transaction
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	journaled  int             // rows that wait in the journal
	untended   int             // about the bytes logged since Run was last woken
	ceiling    int64           // history gives way rather than let the file grow past this
	unscrubbed map[uint32]bool // pages
	frozen     bool            // a backup reads the file, so no checkpoint may write it
	scratch    []byte

	laterMu sync.Mutex // guards later; taken after mu
	later   []func(*Tx)
}

// Open opens the store, and makes or migrates it if need be.
func Open(config Config) (_ *Store, err error) {
	folder, err := os.Open(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("open the data folder (TTY_DATA_DIR): %w", err)
	}
	defer func() {
		if err != nil {
			folder.Close()
		}
	}()
	if errors.Is(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return nil, errInUse(config.Dir)
	}
	if err := prepareFolder(config, folder); err != nil {
		return nil, err
	}
	s, err := openFile(config, filepath.Join(config.Dir, File))
	if err != nil {
		return nil, err
	}
	s.folder = folder
	s.restoreReserve()
	s.publishMetrics()
	return s, nil
}

func errInUse(dir string) error {
	return fmt.Errorf("another gateway is using %s: give each its own TTY_DATA_DIR", dir)
}

func openFile(config Config, path string) (*Store, error) {
	s := &Store{
		config: config, path: path, log: config.Log.With().Str("file", path).Logger().Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		Events: make(chan struct{}, 1), busy: make(chan struct{}, 1),
		statements: map[string]*sql.Stmt{}, unscrubbed: map[uint32]bool{}, journaled: 1,
	}
	if err := s.connect(); err != nil {
		s.disconnect()
		return nil, fmt.Errorf("open the store %s (in TTY_DATA_DIR): %w", path, explain(err))
	}
	return s, nil
}

func (s *Store) connect() (err error) {
	ctx := context.Background()
	if exists(s.path) && sizeOf(s.path) < pageBytes { // SQLite would take it for a new one
		return errCut
	}
	if s.file, err = os.OpenFile(s.path, os.O_RDWR|os.O_CREATE, 0o600); err != nil { // the log takes this mode too
		return err
	}
	restored := s.isBackup()
	if restored {
		_ = os.Remove(s.path + "-wal") // any that is there belongs to the file that the backup replaced
	}
	if s.db, err = sql.Open("sqlite", "file:"+url.PathEscape(s.path)); err != nil {
		return err
	}
	if s.conn, err = s.db.Conn(ctx); err != nil {
		return err
	}
	var found int
	if err := s.conn.QueryRowContext(ctx, "PRAGMA locking_mode = exclusive; PRAGMA user_version").Scan(&found); err != nil {
		return err
	}
	// Checkpoints are ours to time: see checkpointLocked. The cache is small, as its memory is never given back,
	// and the kernel caches the same pages.
	script := `PRAGMA journal_mode = wal; PRAGMA synchronous = normal; PRAGMA wal_autocheckpoint = 0;
		PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = on; PRAGMA temp_store = memory; PRAGMA cache_size = -512;`
	switch {
	case found > format:
		return fmt.Errorf("it has format %d, from a newer ttygate, and this one reads format %d: upgrade ttygate", found, format)
	case found == 0:
		script = fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = incremental; %s BEGIN; %s COMMIT;", pageBytes, script, schema)
	}
	if err := s.conn.QueryRowContext(ctx, script+triggers+countTotals+"; PRAGMA page_size").Scan(&s.pageSize); err != nil {
		return err
	}
	if s.wal, err = os.Open(s.path + "-wal"); err != nil {
		return err
	}
	if _, s.ceiling = (&Tx{store: s}).fileBytes(); s.freeDisk() < largeBytes { // something else has filled it
		s.ceiling += graceBytes
	}
	if restored {
		return s.adoptBackup()
	}
	return nil
}

func (s *Store) disconnect() {
	for _, statement := range s.statements {
		statement.Close()
	}
	if s.conn != nil {
		s.conn.Close()
	}
	if s.db != nil {
		s.db.Close()
	}
	s.file.Close()
	s.wal.Close()
}

// Close writes what is outstanding and releases the store. Call it after Run has returned.
func (s *Store) Close() error {
	err := s.emptyLog()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disconnect()
	s.folder.Close()
	return err
}

// Sync returns once all commits so far are on the disk itself. It holds up no other call.
func (s *Store) Sync() error {
	s.unsynced.Store(false)
	return s.refusal(s.wal.Sync())
}

// Run does the housekeeping until ctx ends.
func (s *Store) Run(ctx context.Context) {
	seconds, minutes := time.NewTicker(time.Second), time.NewTicker(time.Minute)
	defer seconds.Stop()
	defer minutes.Stop()
	for ctx.Err() == nil {
		for s.tend() && ctx.Err() == nil {
			runtime.Gosched() // or the lock would be taken again before a waiting turn has woken
		}
		select {
		case <-ctx.Done():
		case <-s.busy:
		case <-seconds.C:
			if s.unsynced.Load() {
				_ = s.Sync() // logged
			}
			s.restoreReserve()
		case <-minutes.C:
			if s.config.Keep > 0 && !s.tight.Load() { // what has expired must leave an idle log too
				_ = s.checkpoint("TRUNCATE") // the next write reports a failing disk
			}
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *Store) publishMetrics() {
	m := s.config.Metrics
	m.HistoryLimit.Set(float64(s.config.MaxHistory))
	for reading, query := range map[*metrics.Reading]string{
		m.HistoryBytes:    "SELECT history_bytes FROM totals",
		m.StoreBytes:      "SELECT held_bytes FROM totals",
		m.HeldMessages:    "SELECT count(*) FROM entries INDEXED BY owed WHERE owed AND last_seq > 0",
		m.VerbatimBacklog: "SELECT count(*) FROM entries INDEXED BY unwritten WHERE history IN ('due', 'waiting') AND history = 'due'",
		m.Schedules:       "SELECT count(*) FROM schedules",
		m.EventsBacklog:   "SELECT count(*) FROM events",
	} {
		reading.From(func() float64 {
			n, _ := Read(s, func(tx *Tx) int64 { return tx.number(query) }) // logged
			return float64(n)
		})
	}
}
