package store

import (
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

// upgradeFolder imports a store of format 1, and leaves a marker in its place that earlier releases refuse.
// The import is built under another name, and putting the marker in place commits it, so a kill at any point loses nothing.
func upgradeFolder(config Config, folder *os.File) error {
	old, current := filepath.Join(config.Dir, format1File), filepath.Join(config.Dir, File)
	imported := current + "-import"
	marked, err := importFormat1(config, old, imported)
	if err == nil && !marked {
		err = errors.Join(writeMarker(old), folder.Sync())
	}
	if err == nil && exists(imported) {
		err = errors.Join(os.Rename(imported, current), folder.Sync())
	}
	return err
}

func exists(path string) bool {
	info, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() > 0)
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
	discard := func() { _, _ = os.Remove(imported), os.Remove(imported+"-wal") }
	if !exists(old) {
		discard()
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
		switch info, err := os.Stat(old); {
		case meta == nil: // the release was killed as it made the file
			return nil
		case meta.Sequence() >= format:
			marked = true
			return nil
		case err != nil || info.Size() < from.Size():
			return damaged("it has been cut short")
		case exists(filepath.Join(config.Dir, File)):
			return fmt.Errorf("%s has both %s and an earlier release's %s: move one of them away", config.Dir, File, format1File)
		}
		discard()
		s, err := openFile(config, imported)
		if err != nil {
			return err
		}
		defer s.disconnect()
		if err := errors.Join(s.copyFormat1(from), s.checkpoint("TRUNCATE")); err != nil {
			return fmt.Errorf("import %s, which is unchanged: %w", old, err)
		}
		config.Log.Info().Str("from", format1File).Str("to", File).Msg("imported the store")
		return nil
	})
	return marked, err
}

func (s *Store) copyFormat1(from *bolt.Tx) (err error) {
	// copyBucket commits a few rows at a time, to keep the log small. A row that cannot be read harms no other.
	copyBucket := func(name string, bucket *bolt.Bucket, copyRow func(tx *Tx, key, value []byte) (ok bool)) {
		cursor := bucket.Cursor()
		for next, _ := cursor.First(); next != nil && err == nil; s.checkpointIfDue() {
			start := next
			err = s.Update(func(tx *Tx) error {
				key, value := cursor.Seek(start)
				for rows := 0; key != nil && rows < 64; rows++ {
					if !copyRow(tx, key, value) {
						s.config.Log.Error().Str("file", format1File).Str("bucket", name).Hex("key", key).Msg("leaving out a damaged row")
					}
					key, value = cursor.Next()
				}
				next = key
				return nil
			})
		}
	}
	texts, seen := from.Bucket([]byte("texts")), from.Bucket([]byte("seen"))
	for name, copyRow := range map[string]func(tx *Tx, key, value []byte) bool{
		"envelopes": func(tx *Tx, key, envelope []byte) bool { return s.copyMessage(tx, key, envelope, texts.Get(key)) },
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
