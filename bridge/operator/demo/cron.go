package demo

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"
)

const (
	maxJobs         = 64 // in the overview
	maxRuns         = 500
	maxSummaryBytes = 2 << 10
	maxDetailBytes  = 128 << 10
)

// A Run is one run of a cron job.
type Run struct {
	Sequence        int    // default: the job's next
	Status          string // default: succeeded
	Text            string
	TurnDisposition string    // silent, visible, or empty to leave it out
	At              time.Time // default: now
}

type cronJob struct {
	id, conversationID string
	runs               []Run // newest first; replaced whole, never changed in place
}

type cron struct {
	mu   sync.Mutex
	jobs map[string]cronJob
}

// AddJob configures a cron job. It never runs by itself: see PutRun.
// An empty agentConversationID means the default, "cron:" and the job's id.
func (a *Agent) AddJob(id, agentConversationID string) {
	a.cron.mu.Lock()
	defer a.cron.mu.Unlock()
	put(&a.cron.jobs, id, cronJob{id, agentConversationID, a.cron.jobs[id].runs})
}

// PutRun records a run, adding its job if need be, and returns it with the
// defaults filled in. It replaces a run of the same Sequence, which is how
// one in flight comes to its end.
func (a *Agent) PutRun(jobID string, run Run) Run {
	a.cron.mu.Lock()
	defer a.cron.mu.Unlock()
	job := a.cron.jobs[jobID]
	latest := 0
	if len(job.runs) > 0 {
		latest = job.runs[0].Sequence
	}
	run.Sequence, run.Status, run.At = cmp.Or(run.Sequence, latest+1), cmp.Or(run.Status, "succeeded"), cmp.Or(run.At, time.Now())

	runs := slices.DeleteFunc(slices.Clone(job.runs), func(old Run) bool { return old.Sequence == run.Sequence })
	runs = append(runs, run)
	slices.SortFunc(runs, func(x, y Run) int { return y.Sequence - x.Sequence })
	put(&a.cron.jobs, jobID, cronJob{jobID, job.conversationID, runs[:min(len(runs), maxRuns)]})
	return run
}

// ForgetRuns does to a job what losing its state does: its runs are counted from 1 again.
func (a *Agent) ForgetRuns(jobID string) {
	a.cron.mu.Lock()
	defer a.cron.mu.Unlock()
	put(&a.cron.jobs, jobID, cronJob{jobID, a.cron.jobs[jobID].conversationID, nil})
}

func (r Run) inFlight() bool {
	return slices.Contains([]string{"admitted", "queued", "running"}, r.Status)
}

// runID holds a percent sign, as real ones can, to catch a caller that does not escape it.
func (j cronJob) runID(run Run) string {
	return "cron:" + url.QueryEscape(fmt.Sprintf("%s#%d", j.id, run.Sequence))
}

func (j cronJob) project(run Run, projection string, maxText int) object {
	at := timestamp(run.At)
	fields := object{
		"projection": projection, "runId": j.runID(run), "jobId": j.id, "sequence": run.Sequence,
		"scheduledAt": at, "orderedAt": at, "trigger": "scheduled", "status": run.Status, "eventCount": 0,
	}
	if !run.inFlight() {
		fields["completedAt"] = at
	}
	if run.Text != "" {
		fields["text"] = cut(run.Text, maxText)
	}
	if len(run.Text) > maxText {
		fields["fieldsTruncated"] = []string{"text"}
	}
	if run.TurnDisposition != "" {
		fields["turnDisposition"] = run.TurnDisposition
	}
	return fields
}

func (j cronJob) summary(run Run) object { return j.project(run, "summary", maxSummaryBytes) }

func (j cronJob) overview() object {
	fields := object{
		"jobId": j.id, "conversationId": cmp.Or(j.conversationID, "cron:"+j.id),
		"configured": true, "declaredEnabled": true, "effectiveEnabled": true, "health": "healthy",
	}
	if len(j.runs) > 0 {
		fields["lastRun"] = j.summary(j.runs[0])
	}
	if i := slices.IndexFunc(j.runs, Run.inFlight); i >= 0 {
		fields["activeRunId"] = j.runID(j.runs[i])
	}
	return fields
}

func (c *cron) getOverview(w http.ResponseWriter, _ *http.Request) error {
	c.mu.Lock()
	jobs := slices.SortedFunc(maps.Values(c.jobs), func(x, y cronJob) int { return cmp.Compare(x.id, y.id) })
	c.mu.Unlock()
	listed := []object{}
	for _, job := range jobs[:min(len(jobs), maxJobs)] {
		listed = append(listed, job.overview())
	}
	return respond(w, http.StatusOK, object{
		"generatedAt": timestamp(time.Now()), "actionsEnabled": false, "jobs": listed, "jobsTruncated": len(jobs) > maxJobs,
	})
}

func (c *cron) job(r *http.Request) (cronJob, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	job, found := c.jobs[r.PathValue("job")]
	if !found {
		return job, refuse(http.StatusNotFound, "not_found", "No such job.")
	}
	return job, nil
}

func (c *cron) getRuns(w http.ResponseWriter, r *http.Request) error {
	job, err := c.job(r)
	if err != nil {
		return err
	}
	limit, before, err := paging(r, "before", 50, 100)
	if err != nil {
		return err
	}
	runs := job.runs
	for before > 0 && len(runs) > 0 && runs[0].Sequence >= before {
		runs = runs[1:]
	}
	listed := []object{}
	for _, run := range runs[:min(len(runs), limit)] {
		listed = append(listed, job.summary(run))
	}
	page := object{"runs": listed}
	if len(runs) > limit {
		page["nextCursor"] = fmt.Sprintf(cursorFormat, runs[limit-1].Sequence)
	}
	return respond(w, http.StatusOK, page)
}

func (c *cron) getRun(w http.ResponseWriter, r *http.Request) error {
	job, err := c.job(r)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(job.runs, func(run Run) bool { return job.runID(run) == r.PathValue("run") })
	if i < 0 {
		return refuse(http.StatusNotFound, "not_found", "No such run.")
	}
	detail := job.project(job.runs[i], "detail", maxDetailBytes)
	detail["events"], detail["eventsIncluded"] = []object{}, 0
	return respond(w, http.StatusOK, object{"run": detail})
}
