package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ttygate/ttygate/metrics"
)

const (
	// MaxSpoolBytes bounds all large messages together.
	MaxSpoolBytes = 512 << 20
	// A tiny message always stays in memory, and a small one while there are not too many.
	tinyMessage   = 2 << 10
	smallMessage  = 32 << 10
	maxSmallBytes = 4 << 20

	// When the spool is full, an upload that has paused or dragged on this long gives way.
	stalledAfter  = time.Second
	draggingAfter = 30 * time.Second
)

// ErrSpool is in every error of a Spool's.
var ErrSpool = errors.New("the gateway could not keep a large message")

var (
	errSpoolFull = fmt.Errorf("%w: too many are waiting for the agent (512 MiB in all); try again shortly", ErrSpool)
	errDisplaced = fmt.Errorf("%w: it arrived too slowly while others needed the room; send it again", ErrSpool)
)

// A Spool keeps large messages on disk, so that memory does not grow with their number.
// Its files have no names, so a crash leaves none behind.
type Spool struct {
	dir     string
	limit   int64
	metrics *metrics.Metrics
	viewing sync.Mutex   // one large message is in memory at a time
	small   atomic.Int64 // memory set aside for small messages

	mu      sync.Mutex // also guards what Spooled says it does
	used    int64
	uploads []*Spooled // on disk and still arriving, oldest first
}

// NewSpool returns a spool of at most limit bytes in an existing folder.
func NewSpool(dir string, limit int64, m *metrics.Metrics) *Spool {
	return &Spool{dir: dir, limit: limit, metrics: m}
}

// Used is the number of bytes on disk.
func (s *Spool) Used() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// New returns an empty message, which the caller closes.
func (s *Spool) New() *Spooled { return &Spooled{spool: s} }

// A Spooled is one message, for one goroutine at a time. It is written, then read.
type Spooled struct {
	spool *Spool
	small []byte
	roomy bool // counted in the spool's small
	file  *os.File
	size  int64

	// Under the spool's lock.
	reserved     int64
	began, wrote time.Time
	displaced    bool
}

func (m *Spooled) Write(p []byte) (int, error) {
	if m.file == nil && m.fitsInMemory(len(m.small)+len(p)) {
		m.small = append(m.small, p...)
		m.size += int64(len(p))
		return len(p), nil
	}
	if m.file == nil {
		if err := m.moveToDisk(); err != nil {
			return 0, err
		}
	}
	if err := m.spool.reserve(m, m.size+int64(len(p))); err != nil {
		return 0, err
	}
	n, err := m.file.Write(p)
	m.size += int64(n)
	return n, diskError(err)
}

func (m *Spooled) fitsInMemory(size int) bool {
	if size > tinyMessage && size <= smallMessage && !m.roomy {
		m.roomy = true
		return m.spool.small.Add(smallMessage) <= maxSmallBytes
	}
	return size <= smallMessage
}

func (m *Spooled) freeMemory() {
	if m.roomy {
		m.spool.small.Add(-smallMessage)
	}
	m.small, m.roomy = nil, false
}

func (m *Spooled) moveToDisk() (err error) {
	if m.file, err = os.CreateTemp(m.spool.dir, "spool-"); err != nil {
		return diskError(err)
	}
	if err = os.Remove(m.file.Name()); err == nil {
		_, err = m.file.Write(m.small)
	}
	m.freeMemory()
	m.spool.mu.Lock()
	defer m.spool.mu.Unlock()
	m.began = time.Now()
	m.spool.uploads = append(m.spool.uploads, m)
	return diskError(err)
}

func diskError(err error) error {
	if err == nil {
		return nil
	}
	if path, ok := errors.AsType[*os.PathError](err); ok {
		err = path.Err // the path is not the client's business
	}
	return fmt.Errorf("%w in its data folder: %w", ErrSpool, err)
}

// reserve makes room for m to grow to size, if need be at the cost of other uploads that are not finishing.
func (s *Spool) reserve(m *Spooled, size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.displaced {
		return errDisplaced
	}
	m.wrote = time.Now()
	for s.used+size-m.reserved > s.limit {
		i := slices.IndexFunc(s.uploads, func(other *Spooled) bool {
			return other != m && (m.wrote.Sub(other.wrote) >= stalledAfter || m.wrote.Sub(other.began) >= draggingAfter && other.began.Before(m.began))
		})
		s.metrics.Refusals["spool"].Inc()
		if i < 0 {
			return errSpoolFull
		}
		s.uploads[i].displaced = true
		s.releaseLocked(s.uploads[i])
	}
	s.used += size - m.reserved
	m.reserved = size
	return nil
}

func (s *Spool) releaseLocked(m *Spooled) {
	s.completeLocked(m)
	s.used -= m.reserved
	m.reserved = 0
	m.file.Close()
}

func (s *Spool) completeLocked(m *Spooled) {
	s.uploads = slices.DeleteFunc(s.uploads, func(other *Spooled) bool { return other == m })
}

// Complete marks the end of the writing. From here on the message keeps its room.
func (m *Spooled) Complete() error {
	if m.file == nil {
		return nil
	}
	m.spool.mu.Lock()
	defer m.spool.mu.Unlock()
	if m.spool.completeLocked(m); m.displaced {
		return errDisplaced
	}
	return nil
}

// View completes the message and shows it whole to read, which must not keep it.
// A large one is mapped rather than copied, so that its memory is free again at once.
func (m *Spooled) View(read func([]byte) error) error {
	if m.file == nil {
		return read(m.small)
	}
	if err := m.Complete(); err != nil {
		return err
	}
	m.spool.viewing.Lock()
	defer m.spool.viewing.Unlock()
	mapped, err := syscall.Mmap(int(m.file.Fd()), 0, int(m.size), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return diskError(err)
	}
	defer func() { _ = syscall.Munmap(mapped) }() // fails only for an address that is not mapped
	return read(mapped)
}

// Reader reads a completed message from its start.
func (m *Spooled) Reader() *io.SectionReader {
	if m.file == nil {
		return io.NewSectionReader(bytes.NewReader(m.small), 0, m.size)
	}
	return io.NewSectionReader(m.file, 0, m.size)
}

// Close frees the message. It may be called again.
func (m *Spooled) Close() {
	m.freeMemory()
	if m.file != nil {
		m.file.Close() // outside the lock, as the kernel has many pages to free
		m.spool.mu.Lock()
		defer m.spool.mu.Unlock()
		m.spool.releaseLocked(m)
	}
}
