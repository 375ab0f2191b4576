package store

import (
	"math"
	"os"
	"syscall"
)

// Deleting takes disk too, as it goes through the log. So the store never fills the disk itself: history gives way
// before the last of it is used. For when something else does, a file of zeros holds some in reserve.
const (
	// What history leaves free, or a third of a small disk. The largest frames fit in it, in the log and in the file.
	headroomBytes = 32 << 20
	// With less than tightBytes free, every write makes room first. A large one always does.
	tightBytes = 4 * headroomBytes
	largeBytes = 1 << 20
	// The reserve covers the log, and the copying of it into the file.
	reserveBytes = 2 * checkpointPages * pageBytes
	// What may be added to a disk that something else has filled, before history gives way to it.
	graceBytes = reserveBytes / 4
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
	size = tx.number("PRAGMA page_count") * tx.store.pageSize
	return size, size - tx.number("PRAGMA freelist_count")*tx.store.pageSize
}

// overCeiling returns how much more is stored than the disk has room for. When something else takes that room,
// the ceiling falls only to a little above the file: history pays for what is added, not for the other's bytes.
func (tx *Tx) overCeiling() int64 {
	s, free := tx.store, tx.store.freeDisk()
	size, used := tx.fileBytes()
	room := free + sizeOf(s.path)
	s.ceiling = max(room-min(headroomBytes, room/3), min(s.ceiling, size+graceBytes))
	s.tight.Store(free < tightBytes)
	return used - s.ceiling
}

// makeRoom has history give way until so many more bytes fit below the ceiling, unless the disk would still lack room
// for them in both the log and the file. A log that cannot be copied would stop all writes for good, deletions too.
func (s *Store) makeRoom(bytes int64) (fits bool) {
	for more := true; more; {
		logged := int64(s.checkpointIfDue()) * s.pageSize
		fits = true // if the disk fails, the write says how
		more = s.step(func(tx *Tx) bool {
			size, used := tx.fileBytes()
			excess := min(max(0, tx.overCeiling()+bytes), tx.historyBytes())
			growth, logGrowth := max(size, used+bytes-excess)-sizeOf(s.path), max(0, logged+bytes-sizeOf(s.path+"-wal"))
			fits = bytes <= largeBytes && growth <= graceBytes || growth+logGrowth+largeBytes <= s.freeDisk()+sizeOf(s.reservePath())
			return fits && tx.trimLargest(excess)
		})
	}
	return fits
}

func (s *Store) reservePath() string { return s.path + "-reserve" }

// spendReserve answers a full disk. The checkpoint lets the log be written from its start again.
func (s *Store) spendReserve() {
	_ = os.Remove(s.reservePath())
	_ = s.checkpoint("PASSIVE") // the write that follows says whether it helped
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

// GiveWay takes a step towards handing disk back, and reports whether it could: first half of the reserve, and then history.
func (s *Store) GiveWay() bool {
	if sizeOf(s.reservePath()) > reserveBytes/2 {
		return os.Truncate(s.reservePath(), reserveBytes/2) == nil
	}
	// The file shrinks only at a checkpoint, and so not during a backup.
	checkpoint := func() bool { return s.commit(func() error { return s.checkpointLocked("PASSIVE") }) == nil }
	return checkpoint() && s.step(func(tx *Tx) bool { return !s.frozen && (tx.shrink(0) || tx.trimLargest(stepBytes)) }) && checkpoint()
}
