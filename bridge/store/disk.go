package store

import (
	"cmp"
	"math"
	"os"
	"syscall"
)

// Deleting takes disk too, as it goes through the log. So the store never fills the disk itself: history gives way
// before the last of it is used. For when something else does, a file of zeros holds some in reserve.
const (
	// What history leaves free, or a third of a small disk. The largest frames fit in it, in the log and in the file.
	headroomBytes = 32 << 20
	tightBytes    = 4 * headroomBytes
	// The reserve covers the log, and the copying of it into the file.
	reserveBytes = 2 * checkpointPages * pageBytes
	// Turns wait in memory for this long before history pays for a disk that something else keeps full.
	momentSeconds = 30
)

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func (s *Store) freeDisk() int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(s.config.Dir, &disk) != nil || disk.Blocks == 0 { // it has no size
		return math.MaxInt64 / 2
	}
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), math.MaxInt64/2))
}

// fileBytes returns the file's size once the log is in it, and how much of that is in use.
func (tx *Tx) fileBytes() (size, used int64) {
	size = tx.number("PRAGMA page_count") * pageBytes
	return size, size - tx.number("PRAGMA freelist_count")*pageBytes
}

// overCeiling returns how much more is stored than the disk has room for. When something else takes that room,
// the ceiling falls only to a little above the file: history pays for what is added, not for the other's bytes.
func (tx *Tx) overCeiling() int64 {
	s, free := tx.store, tx.store.freeDisk()
	size, used := tx.fileBytes()
	room := free + sizeOf(s.path)
	s.ceiling = max(room-min(headroomBytes, room/3), min(s.ceiling, size+reserveBytes/4))
	s.tight.Store(free < tightBytes)
	return used - s.ceiling
}

func (s *Store) reservePath() string { return s.path + "-reserve" }

// spendReserve answers a full disk. The checkpoint lets the log be written from its start again.
func (s *Store) spendReserve() {
	_ = os.Remove(s.reservePath())
	_ = s.tryCheckpoint("PASSIVE") // the write that follows says whether it helped
	signal(s.busy)
}

// restoreReserve sets the reserve aside, once the disk has room to spare.
func (s *Store) restoreReserve() {
	if sizeOf(s.reservePath()) >= reserveBytes || s.freeDisk() < 2*reserveBytes {
		return
	}
	reserve, err := os.OpenFile(s.reservePath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer reserve.Close()
	zeros := make([]byte, 64<<10)
	for written := 0; written < reserveBytes && err == nil; written += len(zeros) {
		_, err = reserve.Write(zeros)
	}
}

// GiveWay hands some disk back, and reports whether it could: first half of the reserve, and then history.
func (s *Store) GiveWay() (freed bool) {
	if sizeOf(s.reservePath()) > reserveBytes/2 {
		return os.Truncate(s.reservePath(), reserveBytes/2) == nil
	}
	if !s.copying.TryLock() { // the file cannot shrink during a backup
		return false
	}
	defer s.copying.Unlock()
	return s.commit(func() error {
		if err := s.checkpointLocked("PASSIVE"); err != nil {
			return err
		}
		return cmp.Or(s.transactLocked(func(tx *Tx) error {
			if freed = tx.shrink(stepBytes / pageBytes); !freed && tx.trimLargest(stepBytes) {
				freed = true
				tx.shrink(0)
			}
			return nil
		}), s.checkpointLocked("PASSIVE"))
	}) == nil && freed
}
