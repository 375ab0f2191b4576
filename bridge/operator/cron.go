package operator

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// A CronJob is one of the jobs in the agent's configuration.
type CronJob struct {
	JobID          string
	ConversationID string // the agent's name for the conversation that it runs in
	LastRun        *CronRun
}

// A CronRun is one run of a job.
type CronRun struct {
	RunID           string
	Sequence        int64 // rises with each run of the job, from its admission
	OrderedAt       time.Time
	Status          string
	Text            string
	TurnDisposition string // "silent" or "visible"; older agents omit it
	FieldsTruncated []string
}

// InFlight reports whether the run has yet to end.
func (r *CronRun) InFlight() bool {
	return r.Status == "admitted" || r.Status == "queued" || r.Status == "running"
}

// CronJobs lists the agent's jobs.
func (c *Client) CronJobs(ctx context.Context) ([]CronJob, error) {
	var overview struct{ Jobs []CronJob }
	err := c.call(ctx, http.MethodGet, "/v1/cron", nil, &overview)
	return overview.Jobs, err
}

// CronRuns returns a page of a job's runs, newest first, and the cursor of the older ones, if any.
// The empty cursor gives the first page.
func (c *Client) CronRuns(ctx context.Context, job, cursor string) (runs []CronRun, older string, err error) {
	path := cronRunsPath(job)
	if cursor != "" {
		path += "?before=" + url.QueryEscape(cursor)
	}
	var page struct {
		Runs       []CronRun
		NextCursor string
	}
	err = c.call(ctx, http.MethodGet, path, nil, &page)
	return page.Runs, page.NextCursor, err
}

// CronText returns all of a run's text. A list of runs has only its first 2 KiB.
func (c *Client) CronText(ctx context.Context, job string, run *CronRun) (string, error) {
	if !slices.Contains(run.FieldsTruncated, "text") {
		return run.Text, nil
	}
	var detail struct{ Run CronRun }
	err := c.call(ctx, http.MethodGet, cronRunsPath(job)+"/"+url.PathEscape(run.RunID), nil, &detail)
	return detail.Run.Text, err
}

func cronRunsPath(job string) string { return "/v1/cron/jobs/" + url.PathEscape(job) + "/runs" }
