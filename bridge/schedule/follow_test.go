package schedule

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
)

type fakeJob struct {
	id, conversation string
	runs             []*operator.CronRun
}

// cronRoutes serves the agent's cron routes, with three runs to a page.
func (w *world) cronRoutes(mux *http.ServeMux) {
	runsOf := func(r *http.Request) []*operator.CronRun {
		return w.jobs[slices.IndexFunc(w.jobs, func(job *fakeJob) bool { return job.id == r.PathValue("job") })].runs
	}
	mux.HandleFunc("/v1/cron", func(rw http.ResponseWriter, _ *http.Request) {
		jobs := make([]operator.CronJob, len(w.jobs))
		for i, job := range w.jobs {
			if jobs[i] = (operator.CronJob{JobID: job.id, ConversationID: job.conversation}); len(job.runs) > 0 {
				jobs[i].LastRun = job.runs[len(job.runs)-1]
			}
		}
		_ = json.NewEncoder(rw).Encode(map[string]any{"jobs": jobs})
	})
	mux.HandleFunc("/v1/cron/jobs/{job}/runs", func(rw http.ResponseWriter, r *http.Request) {
		runs, cursor := runsOf(r), ""
		if before, ok := strings.CutPrefix(r.FormValue("before"), "a+b="); ok {
			n, _ := strconv.Atoi(before)
			runs = runs[:n]
		}
		if older := len(runs) - 3; older > 0 {
			runs, cursor = runs[older:], fmt.Sprint("a+b=", older)
		}
		var page []operator.CronRun
		for _, run := range slices.Backward(runs) {
			summary := *run
			if len(run.Text) > 2048 {
				summary.Text, summary.FieldsTruncated = run.Text[:2048], []string{"text"}
			}
			page = append(page, summary)
		}
		_ = json.NewEncoder(rw).Encode(map[string]any{"runs": page, "nextCursor": cursor})
	})
	mux.HandleFunc("/v1/cron/jobs/{job}/runs/{run}", func(rw http.ResponseWriter, r *http.Request) {
		runs := runsOf(r)
		i := slices.IndexFunc(runs, func(run *operator.CronRun) bool { return run.RunID == r.PathValue("run") })
		_ = json.NewEncoder(rw).Encode(map[string]any{"run": runs[i]})
	})
}

func (w *world) addJob(id, conversation string) *fakeJob {
	job := &fakeJob{id: id, conversation: conversation}
	w.with(func() { w.jobs = append(w.jobs, job) })
	w.setAgent(true)
	return job
}

func (w *world) addRun(job *fakeJob, status, text string) *operator.CronRun {
	time.Sleep(time.Millisecond)
	run := &operator.CronRun{RunID: fmt.Sprintf("cron:%s:%%3A%d", job.id, time.Now().UnixNano()), OrderedAt: time.Now(), Status: status, Text: text}
	w.with(func() {
		run.Sequence = int64(len(job.runs) + 1)
		job.runs = append(job.runs, run)
	})
	return run
}

func TestOnlyRoutedJobsAreDelivered(t *testing.T) {
	inWorld(t, func(w *world) {
		jobs := []*fakeJob{w.addJob("ours", operator.AgentID(room)), w.addJob("a/b", "cron:a/b"), w.addJob("private", "telegram:1")}
		runAll := func(when string) {
			for _, job := range jobs {
				w.addRun(job, "succeeded", job.id+when)
			}
			w.pass(followEvery)
		}
		routes := map[string]string{"a/b": room}
		w.config.CronRoutes = routes
		w.stop()
		runAll(" before")
		w.start()
		w.setSocket(live)
		runAll(" 1")
		w.config.CronRoutes = nil
		w.restartAfter(0)
		runAll(" 2")
		w.config.CronRoutes = routes
		w.restartAfter(0)
		w.wantReceived("ours 1", "a/b 1", "ours 2")
		w.wantHistory("a/b 1")
	})
}

func TestNoRunIsMissedOrRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		job := w.addJob("job", operator.AgentID(room))
		slow := w.addRun(job, "running", "")
		w.setSocket(live)
		w.pass(followEvery)

		w.stop()
		long := strings.Repeat("long ", 1000)
		w.addRun(job, "succeeded", long)
		w.addRun(job, "succeeded", long+"\nNOTHING_TO_REPORT")
		for _, status := range []string{"skipped_overlap", "failed", "cancelled"} {
			w.addRun(job, status, status)
		}
		hidden, shown := w.addRun(job, "succeeded", "hidden"), w.addRun(job, "succeeded", "shown\nNOTHING_TO_REPORT")
		w.with(func() { hidden.TurnDisposition, shown.TurnDisposition = "silent", "visible" })
		w.start()
		w.pass(2 * followEvery)
		w.wantReceived(long, shown.Text)

		w.crash()
		w.with(func() { slow.Status, slow.Text = "succeeded", "slow" })
		w.pass(2 * followEvery)
		w.wantReceived(long, shown.Text, "slow")

		w.setAgent(false)
		w.with(func() { job.runs = nil }) // it has lost its state, and counts from 1 again
		w.addRun(job, "succeeded", "fresh")
		w.pass(followEvery)
		w.setAgent(true)
		w.pass(2 * followEvery)
		w.wantReceived(long, shown.Text, "slow", "fresh")
	})
}

func TestRunsWaitForRoomInTheMailbox(t *testing.T) {
	inWorld(t, func(w *world) {
		job := w.addJob("job", operator.AgentID(room))
		w.pass(followEvery)
		w.fillMailbox()
		w.addRun(job, "succeeded", "one")
		w.addRun(job, "succeeded", "two")
		w.pass(2 * followEvery)
		w.setSocket(live)
		w.pass(followEvery)
		w.equal("last", w.receivedTexts()[maxHeld:], []string{"one", "two"})
	})
}
