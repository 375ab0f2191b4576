package bridge

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/metrics"
)

const (
	// MaxSpoolBytes bounds all large messages together, unless a holder's quarter of it could not hold the largest twice.
	MaxSpoolBytes = 512 << 20
	// A tiny message always stays in memory, and a small one while there are not too many.
	tinyMessage   = 2 << 10
	smallMessage  = 32 << 10
	maxSmallBytes = 4 << 20

	// When the spool is full, an upload that has paused or dragged on this long gives way.
	stalledAfter  = time.Second
	draggingAfter = 30 * time.Second
)

var errDisplaced = limit.Refuse(http.StatusServiceUnavailable, "a large message arrived too slowly while others needed the room: send it again")

// A Spool keeps large messages on disk, so that memory does not grow with their number.
// Its files have no names, so a crash leaves none behind. Every error of its own is a *limit.Refusal.
type Spool struct {
	dir          string
	bytes, files *limit.Limiter
	giveWay      func() bool  // frees some disk, if it can
	viewing      sync.Mutex   // one large message is in memory at a time
	small        atomic.Int64 // memory set aside for small messages

	mu      sync.Mutex // also guards what Spooled says it does
	uploads []*Spooled // on disk and still arriving, oldest first
}

// NewSpool returns a spool in an existing folder.
func NewSpool(dir string, maxBytes int64, maxFiles int, giveWay func() bool, m *metrics.Metrics) *Spool {
	s := &Spool{
		dir: dir, giveWay: giveWay,
		bytes: limit.New("spool", fmt.Sprintf("the %d MiB for large messages on their way to the agent", maxBytes>>20), maxBytes, m),
		files: limit.New("spool", fmt.Sprintf("the %d large messages that may be on their way to the agent", maxFiles), int64(maxFiles), m),
	}
	m.SpoolBytes.From(func() float64 { return float64(s.bytes.Used()) })
	return s
}

// New returns an empty message of a holder's, which the caller closes.
func (s *Spool) New(holder string) *Spooled { return &Spooled{spool: s, holder: holder} }

// A Spooled is one message, for one goroutine at a time. It is written, then read.
type Spooled struct {
	spool  *Spool
	holder string
	small  []byte
	roomy  bool // counted in the spool's small
	file   *os.File
	size   int64

	// Under the spool's lock.
	hasFile      bool
	reserved     int64
	began, wrote time.Time
	displaced    bool
}

// Reserve makes room for a message of a known size, and reports whether the spool had that to spare.
func (m *Spooled) Reserve(size int64) bool {
	return !m.spool.files.Short(m.holder) && !m.spool.bytes.Short(m.holder) && m.spool.reserve(m, size) == nil
}

func (m *Spooled) Write(p []byte) (int, error) {
	if m.file == nil && m.fitsInMemory(len(m.small)+len(p)) {
		m.small = append(m.small, p...)
		m.size += int64(len(p))
		return len(p), nil
	}
	if err := m.spool.reserve(m, m.size+int64(len(p))); err != nil {
		return 0, err
	}
	if m.file == nil {
		if err := m.moveToDisk(); err != nil {
			return 0, err
		}
	}
	if err := m.writeAt(p, m.size); err != nil {
		return 0, err
	}
	m.size += int64(len(p))
	return len(p), nil
}

func (m *Spooled) writeAt(p []byte, offset int64) error {
	for {
		if _, err := m.file.WriteAt(p, offset); !errors.Is(err, syscall.ENOSPC) || !m.spool.giveWay() {
			return diskError(err)
		}
	}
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

func (m *Spooled) moveToDisk() error {
	file, err := os.CreateTemp(m.spool.dir, "spool-")
	if err != nil {
		return diskError(err)
	}
	m.spool.mu.Lock()
	m.file, m.began = file, time.Now()
	m.spool.uploads = append(m.spool.uploads, m)
	m.spool.mu.Unlock()
	defer m.freeMemory()
	return cmp.Or(diskError(os.Remove(file.Name())), m.writeAt(m.small, 0))
}

func diskError(err error) error {
	if err == nil {
		return nil
	}
	if path, ok := errors.AsType[*os.PathError](err); ok {
		err = path.Err // the path is not the client's business
	}
	return limit.Refuse(http.StatusServiceUnavailable, "the gateway could not keep a large message in its data folder: %v", err)
}

// reserve makes room for m to grow to size, if need be at the cost of other uploads that are not finishing.
func (s *Spool) reserve(m *Spooled, size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size = max(size, m.reserved)
	for m.wrote = time.Now(); !m.displaced; {
		var err error
		if !m.hasFile {
			err = s.files.Take(m.holder, 1)
			m.hasFile = err == nil
		}
		if err == nil {
			if err = s.bytes.Take(m.holder, size-m.reserved); err == nil {
				m.reserved = size
				return nil
			}
		}
		i := slices.IndexFunc(s.uploads, func(other *Spooled) bool {
			slow := m.wrote.Sub(other.wrote) >= stalledAfter || m.wrote.Sub(other.began) >= draggingAfter && (m.file == nil || other.began.Before(m.began))
			return other != m && slow && (other.holder == m.holder || !limit.IsOverShare(err))
		})
		if i < 0 {
			return err
		}
		s.uploads[i].displaced = true
		s.releaseLocked(s.uploads[i])
	}
	return errDisplaced
}

func (s *Spool) releaseLocked(m *Spooled) {
	s.completeLocked(m)
	if s.bytes.Give(m.holder, m.reserved); m.hasFile {
		s.files.Give(m.holder, 1)
	}
	m.reserved, m.hasFile = 0, false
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
// A large one is mapped rather than copied. Release frees the memory of what has been read, which stays readable.
func (m *Spooled) View(read func(text []byte, release func()) error) error {
	if m.file == nil {
		return read(m.small, func() {})
	}
	if err := m.Complete(); err != nil {
		return err
	}
	m.spool.viewing.Lock()
	defer m.spool.viewing.Unlock()
	mapped, err := unix.Mmap(int(m.file.Fd()), 0, int(m.size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return diskError(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()                                   // fails only for an address that is not mapped
	return read(mapped, func() { _ = unix.Madvise(mapped, unix.MADV_DONTNEED) }) // only advice
}

// Reader reads a completed message from its start.
func (m *Spooled) Reader() *io.SectionReader {
	if m.file == nil {
		return io.NewSectionReader(bytes.NewReader(m.small), 0, m.size)
	}
	return io.NewSectionReader(m.file, 0, m.size)
}

// Close frees the message. It may be called again, and on nil.
func (m *Spooled) Close() {
	if m == nil {
		return
	}
	if m.freeMemory(); !m.wrote.IsZero() { // only its own goroutine sets that
		m.file.Close() // outside the lock, as the kernel has many pages to free
		m.spool.mu.Lock()
		defer m.spool.mu.Unlock()
		m.spool.releaseLocked(m)
	}
}
