package kept

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ttygate/ttygate/test/harness"
)

// The last commit with format 1.
const releaseCommit = "046f862"

var release = flag.String("release", "", "a binary built from "+releaseCommit+", for the test that upgrades from it")

// writeFormat1 holds a text for each of many conversations. bridge/store's tests have the whole layout.
func writeFormat1(t *testing.T, path string, texts []string) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{"meta", "envelopes", "texts", "seen", "schedules", "due", "recurring", "cron"} {
			_, _ = tx.CreateBucket([]byte(name)) // the file is new
		}
		err := tx.Bucket([]byte("meta")).SetSequence(1)
		for i, text := range texts {
			key, envelope := binary.BigEndian.AppendUint64(nil, uint64(i+1)), binary.BigEndian.AppendUint64([]byte{1}, uint64(time.Now().UnixNano()))
			err = errors.Join(err, tx.Bucket([]byte("texts")).Put(key, []byte(text)),
				tx.Bucket([]byte("envelopes")).Put(key, fmt.Appendf(envelope, "\x00\x03c%02dm%d", i%100, i)))
		}
		return err
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestLargeImportSurvivesKillsInBoundedMemory(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.Kill()
	_, _ = os.Remove(r.storeFile()), os.Remove(filepath.Join(r.DataDir, "messages.db"))
	texts := make([]string, scaled(400, 20))
	for i := range texts {
		texts[i] = noise(150_000)
	}
	writeFormat1(t, filepath.Join(r.DataDir, "messages.db"), texts)

	// Each run gets further than the one before, and the last is killed once it has the store's name.
	var peak int
	for runs, wait := 0, 10*time.Millisecond; ; runs, wait = runs+1, 3*wait {
		command := r.Command(t.Context())
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		_, err := os.Stat(r.storeFile())
		for end := time.Now().Add(wait + rand.N(wait)); err != nil && time.Now().Before(end); _, err = os.Stat(r.storeFile()) {
			peak = max(peak, mebibytes(command.Process.Pid, "RssAnon"))
			time.Sleep(time.Millisecond)
		}
		_, _ = command.Process.Kill(), command.Wait()
		if err == nil {
			t.Logf("%d kills, and at most %d MiB", runs, peak)
			break
		} else if wait > harness.Patience {
			t.Fatal("the import never ends")
		}
	}
	r.equal("memory is bounded", peak < 40 || harness.Race(), true)

	r.Restart()
	r.equal("held", r.Metric("ttygate_held_messages"), len(texts))
	var want string
	for i := 7; i < len(texts); i += 100 {
		want += texts[i]
	}
	r.equal("one conversation's", r.visit(plain("c07")).Text(), want)
	files, _ := filepath.Glob(filepath.Join(r.DataDir, "*.db*"))
	for _, file := range files {
		data, _ := os.ReadFile(file)
		r.equal(file+" has texts", bytes.Contains(data, []byte(texts[0][50_000:50_020])), file == r.storeFile())
	}
}

func TestUpgradeFromTheRelease(t *testing.T) {
	if *release == "" {
		t.Skip("this test needs -release")
	}
	old := startWith(t, harness.Config{Binary: *release})
	old.leave(old.Target(plain("a")))
	old.resume()
	old.awaitMetric("ttygate_held_messages", 1)
	post := func(r *rig) string {
		return r.ok(http.MethodPost, "/v1/conversations/a/messages", object{"id": "m", "text": " news"}).Text("outcome")
	}
	old.equal("post", post(old), "held")
	schedule := old.ok(http.MethodPost, "/v1/conversations/a/schedules", object{"prompt": "check", "cron": "@yearly", "timezone": "Asia/Tokyo"})
	old.Kill()

	r := start(t, map[string]string{"TTY_DATA_DIR": old.DataDir})
	r.equal("held", r.visit(plain("a")).Text(), "waited news")
	r.equal("the same post", post(r), "duplicate")
	list := r.ok(http.MethodGet, "/v1/conversations/a/schedules", nil)
	for _, field := range []string{"id", "next", "cron", "timezone", "prompt"} {
		r.equal(field, list.Text("schedules.0."+field), schedule.Text(field))
	}
	for _, r := range []*rig{r, start(t, nil)} {
		r.equal("exit code", r.Stop(), 0)
		r.mentions(r.failsToStart(*release), "format 2", "upgrade ttygate")
	}
}

func TestReleasedClientStillWorks(t *testing.T) {
	t.Parallel()
	client, err := exec.Command("git", "show", releaseCommit+":gateway/console/web/client.js").Output()
	if err != nil {
		t.Skip("this test needs the repository's history")
	}
	if exec.Command("node", "--eval", "WebSocket.OPEN").Run() != nil {
		harness.Lacks(t, "Node 22 or later")
	}
	r, dir := start(t, nil), t.TempDir()
	write(t, filepath.Join(dir, "client.mjs"), client)
	write(t, filepath.Join(dir, "main.mjs"), []byte(`import { Client } from "./client.mjs";
		const client = new Client(process.argv[2], () => process.argv[3], { conversationId: "a", async onFrame(frame) {
			if (["message", "gap"].includes(frame.type)) console.log(frame.type, frame.text);
			if (frame.type === "message") console.log("reply", (await client.input("echo " + frame.text)).reply);
			if (frame.text === "last" && frame.type === "message") client.close();
		}});`))
	r.post("a", "held")
	var output bytes.Buffer
	node := exec.CommandContext(t.Context(), "node", filepath.Join(dir, "main.mjs"), r.SocketURL(), r.Token)
	node.Env, node.Stdout, node.Stderr = []string{"NODE_EXTRA_CA_CERTS=" + r.CAFile()}, &output, &output
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(harness.Patience, func() { _ = node.Process.Kill() }).Stop()
	r.awaitMetric("ttygate_turns_total", 1)
	r.restart()
	r.post("a", "last")
	r.equal("exit", node.Wait(), nil)
	r.equal("output", output.String(), "message held\nreply held\nmessage last\nreply last\n")
}
