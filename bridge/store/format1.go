package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Format 1 is a bbolt file. format1_test.go lays one out byte by byte.
const format1File = "messages.db"

// prepareFolder leaves a store in the folder, and in the place of format 1 a marker that earlier releases refuse.
// A store is built under another name, and the marker commits an import, so a kill at any point loses nothing.
func prepareFolder(config Config, folder *os.File) error {
	old, current := filepath.Join(config.Dir, format1File), filepath.Join(config.Dir, File)
	draft := current + "-import"
	marked, err := importFormat1(config, old, draft)
	if err == nil && !marked {
		err = errors.Join(writeMarker(old), folder.Sync())
	}
	if err != nil || exists(current) {
		return err
	}
	if !exists(draft) {
		draft = current + "-new"
		if err := build(config, draft, func(*Store) error { return nil }); err != nil {
			return err
		}
	}
	discard(current) // the log of one that was moved away
	return errors.Join(os.Rename(draft, current), folder.Sync())
}

// build makes a whole store in one file, or leaves nothing.
func build(config Config, path string, fill func(*Store) error) (err error) {
	discard(path)
	whole := false
	defer func() {
		if !whole {
			discard(path)
		}
	}()
	s, err := openFile(config, path)
	if err != nil {
		return err
	}
	defer s.disconnect()
	err = cmp.Or(fill(s), s.emptyLog())
	whole = err == nil
	return err
}

func discard(path string) { _, _ = os.Remove(path), os.Remove(path+"-wal") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func writeMarker(path string) error {
	_ = os.Remove(path + "-new") // from a start that was killed
	db, err := bolt.Open(path+"-new", 0o600, nil)
	if err == nil {
		err = errors.Join(db.Update(func(tx *bolt.Tx) error {
			meta, _ := tx.CreateBucket([]byte("meta")) // the file is new
			return meta.SetSequence(format)
		}), db.Close())
	}
	if err != nil {
		return fmt.Errorf("write to the data folder (TTY_DATA_DIR): %w", err)
	}
	return os.Rename(path+"-new", path)
}

// importFormat1 copies the old file, if there is one, into a new store. It reports whether it was only the marker.
func importFormat1(config Config, old, imported string) (marked bool, err error) {
	if sizeOf(old) == 0 {
		discard(imported)
		return false, nil
	}
	damaged := func(cause any) error {
		return fmt.Errorf("%s is damaged (%v): restore it from a backup, or move it away to start without its messages and schedules", old, cause)
	}
	// bbolt maps the file and trusts it, so damage shows as a fault or a panic.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(cause)
		}
	}()
	db, err := bolt.Open(old, 0, &bolt.Options{ReadOnly: true, Timeout: 100 * time.Millisecond})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return false, errInUse(config.Dir)
	case errors.Is(err, fs.ErrPermission):
		return false, err
	case err != nil:
		return false, damaged(err)
	}
	defer db.Close()
	err = db.View(func(from *bolt.Tx) error {
		meta := from.Bucket([]byte("meta"))
		switch {
		case meta == nil: // the release was killed as it made the file
			discard(imported)
			return nil
		case meta.Sequence() >= format:
			marked = true
			return nil
		case sizeOf(old) < from.Size():
			return damaged("it has been cut short")
		case exists(filepath.Join(config.Dir, File)):
			return fmt.Errorf("%s has both %s and an earlier release's %s: move one of them away", config.Dir, File, format1File)
		}
		if err := build(config, imported, func(s *Store) error { return s.copyFormat1(from) }); err != nil {
			return fmt.Errorf("import %s, which is unchanged: %w", old, err)
		}
		config.Log.Info().Str("from", format1File).Str("to", File).Msg("imported the store")
		return nil
	})
	return marked, err
}

func (s *Store) copyFormat1(from *bolt.Tx) (err error) {
	texts, seen := sound(from.Bucket([]byte("texts"))), sound(from.Bucket([]byte("seen")))
	// copyBucket commits a few rows at a time, to keep the log small. A row that cannot be read harms no other.
	copyBucket := func(name string, bucket *bolt.Bucket, copyRow func(tx *Tx, key, value []byte) (ok bool)) {
		cursor := sound(bucket).Cursor()
		for key, value := cursor.First(); key != nil && err == nil; s.checkpointIfDue() {
			var rows [][2][]byte
			for size := 0; key != nil && size < stepBytes; key, value = cursor.Next() {
				rows, size = append(rows, [2][]byte{unmapped(key), unmapped(value)}), size+pageBytes+len(value)+len(texts.Get(key))
			}
			err = s.Update(func(tx *Tx) error {
				for _, row := range rows {
					if row[0] == nil || row[1] == nil || !copyRow(tx, row[0], row[1]) {
						s.config.Log.Error().Str("file", format1File).Str("bucket", name).Msg("leaving out a damaged row")
					}
				}
				return nil
			})
		}
	}
	for name, copyRow := range map[string]func(tx *Tx, key, value []byte) bool{
		"envelopes": func(tx *Tx, key, envelope []byte) bool {
			return s.copyMessage(tx, key, envelope, unmapped(texts.Get(key)))
		},
		"schedules": copySchedule,
		"cron": func(tx *Tx, job, bookmark []byte) bool {
			tx.SetBookmark(string(job), string(bookmark))
			return true
		},
	} {
		copyBucket(name, from.Bucket([]byte(name)), copyRow)
	}
	_ = seen.ForEachBucket(func(day []byte) error {
		copyBucket("seen", seen.Bucket(day), func(tx *Tx, key, value []byte) bool {
			if len(value) > 8 {
				tx.RememberPost(key, value[8:], time.Unix(int64(binary.BigEndian.Uint64(value)), 0))
			}
			return len(value) > 8
		})
		return nil
	})
	return err
}

// unmapped copies bytes from the file, so that a fault comes here and not inside SQLite. For a size that no row had, it returns nil.
func unmapped(mapped []byte) []byte {
	if len(mapped) > 64<<20 {
		return nil
	}
	return bytes.Clone(mapped)
}

// sound panics, as bbolt does, if a bucket is missing, or is so damaged that a cursor would descend in it for ever.
func sound(bucket *bolt.Bucket) *bolt.Bucket {
	if bucket == nil || bucket.Root() == 0 && bucket.Stats().InlineBucketInuse == 0 {
		panic("a bucket cannot be read")
	}
	return bucket
}

// An envelope is duties (1 byte), Unix nanoseconds (8), the conversation's length (2), the conversation and the id.
func (s *Store) copyMessage(tx *Tx, key, envelope, text []byte) bool {
	const header, toSocket, toFallback, toHistory = 11, 1, 2, 4
	if len(key) != 8 || len(envelope) < header || text == nil {
		return false
	}
	duties, nanos, split := envelope[0], int64(binary.BigEndian.Uint64(envelope[1:])), header+int(binary.BigEndian.Uint16(envelope[9:]))
	if split == header || split > len(envelope) {
		return false
	}
	head := tx.Head(string(envelope[header:split]))
	head.Seq++
	e := Entry{
		Type: Message, ID: string(envelope[split:]), Seq: head.Seq, LastSeq: head.Seq, At: time.Unix(0, nanos), Text: string(text),
		Owed: duties&toSocket != 0, Undecided: duties&toFallback != 0,
		Key: fmt.Sprintf("ttygate:%d:%d", nanos, binary.BigEndian.Uint64(key)), // under another key, a retry would write it twice
	}
	if duties&toHistory != 0 {
		e.History = tx.NextHistory(head.Conversation)
	}
	tx.Write(&Change{Head: head, Entry: e, Chunk: Chunk{head.Seq, head.Seq, s.config.Frame(&e)}})
	return true
}

func copySchedule(tx *Tx, _, value []byte) bool {
	var old struct {
		Schedule
		Conversation string `json:"conversation"`
		DueMillis    int64  `json:"due"`
		Started      bool   `json:"started"`
	}
	if json.Unmarshal(value, &old) != nil || old.Conversation == "" || old.ID == "" || old.Text+old.Prompt == "" {
		return false
	}
	e := old.Schedule
	e.Conversation, e.Due, e.Started, e.Subject = old.Conversation, old.DueMillis*1000, old.Started, "schedule"
	tx.SaveSchedule(&e)
	return true
}
