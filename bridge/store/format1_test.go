package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

// Stores of format 1 are on users' disks, so never change this layout.
//
// Numbers are big-endian, and a digest is the first 16 bytes of a SHA-256. The buckets due and recurring only index the schedules.
func writeFormat1(tx *bolt.Tx) error {
	const (
		seconds    = "\x00\x00\x00\x00\x38\x6d\x43\x80" // 2000-01-01T00:00:00Z
		nanos      = "\x0d\x23\x4c\xcf\x52\x43\x00\x00" // the same
		hourMillis = "\x00\x00\x00\xdc\x6b\x06\x9a\x80" // an hour later
	)
	var err error
	fill := func(create func([]byte) (*bolt.Bucket, error), name string, sequence uint64, pairs ...string) *bolt.Bucket {
		bucket, _ := create([]byte(name)) // the names are new
		err = errors.Join(err, bucket.SetSequence(sequence))
		for i := 0; i < len(pairs); i += 2 {
			err = errors.Join(err, bucket.Put([]byte(pairs[i]), []byte(pairs[i+1])))
		}
		return bucket
	}
	fill(tx.CreateBucket, "meta", 1)
	fill(tx.CreateBucket, "envelopes", 4,
		number(1), "\x01"+nanos+"\x00\x04room"+"a",
		number(2), "\x04"+nanos+"\x00\x04room"+"b",
		number(3), "\x03"+nanos+"\x00\x05other"+"c",
		number(4), "\x07"+nanos+"\x00\x04room"+"d")
	fill(tx.CreateBucket, "texts", 0, number(1), "HELD", number(2), "UNRECORDED", number(3), "UNFORWARDED", number(4), "NEW \"é\"\n")
	fill(fill(tx.CreateBucket, "seen", 0).CreateBucket, seconds, 0, digest("room\x00a"), seconds+digest("HELD"))
	fill(tx.CreateBucket, "schedules", 0,
		"room\x00s", `{"id":"s","next":"2000-01-01T10:00:00+09:00","timezone":"Asia/Tokyo","cron":"0 10 * * *","text":"DAILY","conversation":"room","due":946688400000}`,
		"room\x00p", `{"id":"p","next":"2000-01-01T00:00:00Z","timezone":"UTC","cron":"@yearly","prompt":"CHECK","conversation":"room","due":0,"started":true}`)
	fill(tx.CreateBucket, "due", 0, hourMillis+"room\x00s", "", number(0)+"room\x00p", "")
	fill(tx.CreateBucket, "recurring", 0, "room\x00p", "")
	fill(tx.CreateBucket, "cron", 0, "job", `{"runId":"r2","sequence":2,"orderedAt":"2000-01-01T00:00:00Z","inFlight":["r1"]}`)
	return err
}

func number(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return string(sum[:16])
}

func (r *rig) inBolt(use func(*bolt.Tx) error) {
	r.t.Helper()
	db, err := bolt.Open(r.file(format1File), 0o600, &bolt.Options{NoSync: true})
	r.must(err)
	r.must(errors.Join(db.Update(use), db.Close()))
}

func withFormat1(t *testing.T) *rig {
	r := newRig(t)
	r.inBolt(writeFormat1)
	return r
}

func (r *rig) expectImported() {
	r.t.Helper()
	r.must(r.open())
	rows := func(columns, table string) string {
		return r.query("SELECT '(' || concat_ws(' ', " + columns + ") || ')' FROM " + table + " ORDER BY 1")
	}
	r.equal("messages", rows("conversation, seq, id, at, owed, undecided, '[' || history || ']', key, text", "entries"),
		"(other 1 c 946684800000000 1 1 [] ttygate:946684800000000000:3 UNFORWARDED) "+
			"(room 1 a 946684800000000 1 0 [] ttygate:946684800000000000:1 HELD) "+
			"(room 2 b 946684800000000 0 0 [due] ttygate:946684800000000000:2 UNRECORDED) "+
			"(room 3 d 946684800000000 1 1 [waiting] ttygate:946684800000000000:4 NEW \"é\"\n)")
	r.equal("frames", r.lines("room", 1)+r.lines("other", 1), string(frame("HELD"))+string(frame("UNFORWARDED")))
	r.equal("schedules", rows("conversation, id, subject, next, timezone, cron, due_at, started, text || '/' || prompt", "schedules"),
		"(room p schedule 2000-01-01T00:00:00Z UTC @yearly 0 1 /CHECK) (room s schedule 2000-01-01T10:00:00+09:00 Asia/Tokyo 0 10 * * * 946688400000000 0 DAILY/)")
	r.equal("posts", rows("hex(key), hex(digest), at", "posts"), fmt.Sprintf("(%X %X 946684800000000)", digest("room\x00a"), digest("HELD")))
	r.equal("cron", rows("job, bookmark", "cron_jobs"), `(job {"runId":"r2","sequence":2,"orderedAt":"2000-01-01T00:00:00Z","inFlight":["r1"]})`)
	r.equal("conversations", rows("id, seq", "conversations WHERE created_at"), "(other 1) (room 3)")

	r.close()
	for name, data := range r.files() {
		r.equal(name+" has texts", bytes.Contains(data, []byte("UNFORWARDED")), name == File)
	}
	r.expectMarker()
}

// The release refuses a file whose meta bucket has a sequence above 1.
func (r *rig) expectMarker() {
	r.t.Helper()
	r.inBolt(func(tx *bolt.Tx) error {
		r.equal("the format that the release finds", tx.Bucket([]byte("meta")).Sequence(), 2)
		return nil
	})
}

func TestFormat1IsImportedOnce(t *testing.T) {
	r := withFormat1(t)
	r.expectImported()
	r.expectImported()
	r.equal("imports", strings.Count(r.logs.String(), "imported the store"), 1)
}

func TestNewFolderIsMarkedToo(t *testing.T) { start(t).expectMarker() }

func TestImportGoesOnFromWhereverItWasKilled(t *testing.T) {
	done := withFormat1(t)
	old := done.bytesOf(format1File)
	done.expectImported()
	imported, marker := done.bytesOf(File), done.bytesOf(format1File)
	for name, files := range map[string]map[string][]byte{
		"at once":           {format1File: old, File + "-import": {}},
		"as it copied":      {format1File: old, File + "-import": imported[:3*pageBytes], File + "-import-wal": imported},
		"as it marked":      {format1File: old, File + "-import": imported, format1File + "-new": marker[:100]},
		"before the rename": {format1File: marker, File + "-import": imported},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for name, data := range files {
				r.put(name, data)
			}
			r.expectImported()
			r.equal("files", len(r.files()), 2)
		})
	}
}

func TestDamagedRowsOfFormat1HarmNoOthers(t *testing.T) {
	r := withFormat1(t)
	r.inBolt(func(tx *bolt.Tx) (err error) {
		for _, row := range [][3]string{
			{"envelopes", number(0), "short"}, {"texts", number(0), "text"},
			{"envelopes", number(8), "\x01" + number(1) + "\xff\xffroom"}, {"texts", number(8), "text"},
			{"envelopes", number(9), "\x01" + number(1) + "\x00\x04room" + "no text"},
			{"schedules", "room\x00a", `{"id":"a","next":"2`},
		} {
			err = errors.Join(err, tx.Bucket([]byte(row[0])).Put([]byte(row[1]), []byte(row[2])))
		}
		return err
	})
	r.expectImported()
	r.equal("logged", strings.Count(r.logs.String(), "damaged row"), 4)
}

func TestDamagedFormat1IsNamedAndLeftAlone(t *testing.T) {
	eachSeed(t, func(r *rig) {
		r.inBolt(writeFormat1)
		whole, page := r.bytesOf(format1File), os.Getpagesize()
		for i := range 24 {
			data := bytes.Clone(whole)
			if cuts := []int{1, page, 2 * page, 3*page + 1}; i < len(cuts) {
				data = data[:cuts[i]]
			} else {
				for range 3 { // the pages' contents are at their starts
					data[r.random.IntN(6)*page+r.random.IntN(300)] ^= 1 << r.random.IntN(8)
				}
			}
			r.close()
			discard(r.file(File))
			r.put(format1File, data)
			if err := r.open(); err != nil || len(data) < len(whole) {
				r.mentions(err, r.file(format1File), "is damaged", "move it away")
				r.equal("files", r.files(), map[string][]byte{format1File: data})
			}
		}
	})
}

func TestImportWaitsForTheReleaseToStop(t *testing.T) {
	r := withFormat1(t)
	release, err := bolt.Open(r.file(format1File), 0o600, nil)
	r.must(err)
	r.mentions(r.open(), "another gateway")
	r.must(release.Close())
	r.expectImported()
}

func TestImportNeverReplacesAStore(t *testing.T) {
	r := start(t)
	r.close()
	r.put(format1File, withFormat1(t).bytesOf(format1File))
	r.mentions(r.open(), "has both", File, format1File)
}

// The release wrote this file, and was then killed.
func TestStoreOfTheReleaseIsImported(t *testing.T) {
	r := newRig(t)
	r.unpack("format1", format1File)
	r.must(r.open())
	r.equal("messages", r.query("SELECT concat_ws(':', conversation, id, text, owed) FROM entries"), "room:m1:held:1")
	r.equal("schedules", r.query("SELECT concat_ws(':', conversation, cron, timezone, prompt) FROM schedules"), "room:@yearly:Asia/Tokyo:check")
	r.equal("posts", r.query("SELECT hex(key) FROM posts"), fmt.Sprintf("%X", digest("room\x00m1")))
}
