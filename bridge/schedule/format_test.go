package schedule

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ttygate/ttygate/bridge/operator"
)

// writeFormat1 lays out a store byte by byte, as docs/messages.md describes it. Such stores
// are on users' disks, so never change this function: add one for the next format.
func writeFormat1(tx *bolt.Tx) error {
	const (
		zero, one, two, three = "\x00\x00\x00\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00\x00\x02", "\x00\x00\x00\x00\x00\x00\x00\x03"

		seconds    = "\x00\x00\x00\x00\x38\x6d\x43\x80" // 2000-01-01T00:00:00Z
		nanos      = "\x0d\x23\x4c\xcf\x52\x43\x00\x00" // the same
		hourMillis = "\x00\x00\x00\xdc\x6b\x06\x9a\x80" // an hour later
	)
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return string(sum[:16])
	}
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
	fill(tx.CreateBucket, "envelopes", 3,
		one, "\x01"+nanos+"\x00\x04room"+"a",
		two, "\x04"+nanos+"\x00\x04room"+"b",
		three, "\x03"+nanos+"\x00\x05other"+"c")
	fill(tx.CreateBucket, "texts", 0, one, "held", two, "unrecorded", three, "unforwarded")
	fill(fill(tx.CreateBucket, "seen", 0).CreateBucket, seconds, 0, hash("room\x00a"), seconds+hash("held"))
	fill(tx.CreateBucket, "schedules", 0,
		"room\x00s", `{"id":"s","next":"2000-01-01T10:00:00+09:00","timezone":"Asia/Tokyo","cron":"0 10 * * *","text":"daily","conversation":"room","due":946688400000}`,
		"room\x00p", `{"id":"p","next":"2000-01-01T00:00:00Z","timezone":"UTC","cron":"@yearly","prompt":"check","conversation":"room","due":0,"started":true}`)
	fill(tx.CreateBucket, "due", 0, hourMillis+"room\x00s", "", zero+"room\x00p", "")
	fill(tx.CreateBucket, "recurring", 0, "room\x00p", "")
	fill(tx.CreateBucket, "cron", 0, "job", `{"runId":"r2","sequence":2,"orderedAt":"2000-01-01T00:00:00Z","inFlight":["r1"]}`)
	return err
}

func TestStoreOfFormat1IsUnderstood(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stop()
		w.config.DataDir, w.config.FallbackURL = w.TempDir(), w.server+"/hook/secret"
		db, err := bolt.Open(filepath.Join(w.config.DataDir, "messages.db"), 0o600, nil)
		w.must(err)
		w.must(errors.Join(db.Update(writeFormat1), db.Close()))
		w.start()

		const failure = "The scheduled prompt “check” failed: the gateway stopped while it ran"
		w.equal("forwarded", len(snapshot(w, &w.forwardedPosts)), 2)
		w.with(func() { w.equal("the history has the same key", w.keys["ttygate:946684800000000000:2"], true) })
		w.post(Post{Text: "held", ID: "a"}, duplicate)
		_, err = w.Post(w.Context(), room, Post{Text: "another", ID: "a"})
		w.refused(err, http.StatusConflict, "another text")

		w.setSocket(live)
		job := w.addJob("job", operator.AgentID(room))
		w.with(func() {
			for i, id := range []string{"r0", "r1", "r2", "r3"} {
				job.runs = append(job.runs, &operator.CronRun{RunID: id, Sequence: int64(i), OrderedAt: time.Now(), Status: "succeeded", Text: id})
			}
		})
		w.pass(followEvery)
		w.with(func() { w.jobs = nil })
		w.setAgent(true)
		w.pass(time.Hour)
		w.equal("received", snapshot(w, &w.received), []Message{{"a", "held"}, {"r1", "r1"}, {"r3", "r3"}, {"s-946688400", "daily"}})
		w.wantHistory("unrecorded", failure, "daily")
		list, err := w.List(room)
		w.must(err)
		w.equal("next", []string{list[0].Next.Format(time.RFC3339), list[1].Next.Format(time.RFC3339)}, []string{"2000-01-02T10:00:00+09:00", "2001-01-01T00:00:00Z"})
	})
}
