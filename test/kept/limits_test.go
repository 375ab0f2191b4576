package kept

import (
	"bytes"
	"database/sql"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/ttygate/ttygate/test/harness"
)

func TestLimitsSpareWhatIsOwedAndUsage(t *testing.T) {
	for name, value := range map[string]string{"TTY_KEEP": "1s", "TTY_MAX_HISTORY": "64KiB"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, map[string]string{name: value})
			r.leave(r.Target(plain("a")))
			r.resume()
			r.awaitMetric("ttygate_held_messages", 1)
			r.post("a", "held")
			r.turn("a", "tools 1 100000")
			r.awaitMetric("ttygate_history_bytes", 0)
			r.restart()

			frames := r.visit(full("a") + "&after=0")
			r.equal("frames", frames.Types()+" "+frames.Text(), "gap message message waitedheld")
			r.awaitMetric("ttygate_held_messages", 0)
			r.equal("history once it is settled", r.ok(http.MethodGet, "/v1/conversations/a/history", nil).Get("entries"), "[]")
			r.equal("usage", r.ok(http.MethodGet, "/v1/usage?by=subject", nil).Get("usage.0.turns"), 2)
		})
	}
}

func TestDeletedConversationIsInNoFile(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	secret := noise(24)
	copies := func() (n int) {
		files, _ := filepath.Glob(filepath.Join(r.DataDir, "*"))
		for _, file := range files {
			data, _ := os.ReadFile(file) // some are folders
			n += bytes.Count(data, []byte(secret))
		}
		return n
	}
	r.turn("a", "echo "+secret)
	r.post("a", secret)
	r.ok(http.MethodPost, "/v1/conversations/a/schedules", object{"text": secret, "in": "1h"})
	r.turn("b", "echo stays")
	r.equal("stored", copies() > 0, true)
	r.ok(http.MethodDelete, "/v1/conversations/a", nil)
	r.equal("copies", copies(), 0)
	r.Restart()
	r.equal("transcripts", append(replies(r.visit(full("a")+"&after=0")), replies(r.visit(full("b")+"&after=0"))...), "[stays]")
}

func (r *rig) backup() []byte {
	r.t.Helper()
	backup, err := r.Command(r.t.Context(), "backup").Output()
	if err != nil {
		r.t.Fatal(err)
	}
	return backup
}

func (r *rig) storeFile() string { return filepath.Join(r.DataDir, "ttygate.db") }

func TestBackupUnderLoadCanBeRestored(t *testing.T) {
	t.Parallel()
	r, l := start(t, nil), &load{seen: map[string]harness.Frames{}}
	r.turn("large", "tools 10 200000")
	hello := r.Open(full("a")).Hello
	stop := l.start(r, "a", "b", "c")
	l.mu.Lock()
	before := maps.Clone(l.seen)
	l.mu.Unlock()
	backup := r.backup()
	r.turn("later", "echo lost")
	r.Kill()
	stop()

	write(t, r.storeFile(), backup)
	r.Restart()
	for id, results := range before {
		r.expectKept(id, results)
	}
	r.equal("large", replies(r.visit(full("large")+"&after=0")), "[done]")
	r.equal("later", r.visit(full("later")+"&after=0"), "[]")
	r.equal("a resume from before the restore", r.visit(resume(hello, 1))[0].Type, "gap")
}

func TestBackupNeedsTheToken(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.Env["TTY_TOKEN"] = "another-token-0123456789"
	output, err := r.Command(t.Context(), "backup").Output()
	r.equal("failed, with no output", []any{err != nil, len(output)}, "[true 0]")
}

func TestBackupCanBeQueried(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.turn("a", "echo hi")
	copied := filepath.Join(t.TempDir(), "backup.db")
	write(t, copied, r.backup())
	db, err := sql.Open("sqlite", copied)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var subject, text, reply string
	err = db.QueryRow("SELECT subject, text, reply FROM entries WHERE conversation = 'a' ORDER BY seq").Scan(&subject, &text, &reply)
	r.equal("row", []any{subject, text, reply, err}, "[token echo hi hi <nil>]")
}

// failsToStart returns what a gateway on the same folder says before it exits.
func (r *rig) failsToStart(binary string) string {
	r.t.Helper()
	p, err := harness.Launch(r.t.Context(), harness.Config{Binary: binary, Unready: true, Env: map[string]string{"TTY_DATA_DIR": r.DataDir}})
	if err == nil {
		p.Close()
		r.t.Fatal("it started")
	}
	r.mentions(err, "exit status 1")
	return err.Error()
}

func TestCutStoreIsNamed(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.turn("a", "tools 1 100000")
	r.equal("exit code", r.Stop(), 0)
	for _, name := range []string{"ttygate.db", "messages.db"} {
		file := filepath.Join(r.DataDir, name)
		if err := os.Truncate(file, 9000); err != nil {
			t.Fatal(err)
		}
		r.mentions(r.failsToStart(""), file, "is damaged", "restore it")
		_ = os.Remove(file)
	}
	r.Restart()
}

func TestDamagedFramesAreAGap(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	socket := r.Open(full("a"))
	marker := socket.Turn("tools 1 100").Of("tool_result")[0].Content
	socket.Turn("echo next")
	socket.Close()
	r.equal("exit code", r.Stop(), 0)
	data, _ := os.ReadFile(r.storeFile())
	write(t, r.storeFile(), bytes.ReplaceAll(data, []byte(marker[10:20]), []byte("0123456789")))
	r.Restart()

	frames := r.visit(full("a") + "&after=0")
	r.inOrder(frames, 1)
	r.equal("gaps", len(frames.Of("gap")), 1)
	r.equal("last reply", frames.Last().Reply, "next")
	r.equal("counted", r.Metric("ttygate_frames_lost_total") > 0, true)
	r.mentions(r.Logs(), r.storeFile(), "is damaged")
}
