package schedule

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	followEvery   = 5 * time.Second // as the agent's own console does
	followTimeout = time.Minute
	maxRunsBehind = 1000 // twice what the agent keeps
)

// A bookmark is how far one of the agent's jobs has been followed.
type bookmark struct {
	// The newest run seen.
	RunID     string    `json:"runId"`
	Sequence  int64     `json:"sequence"`
	OrderedAt time.Time `json:"orderedAt"`
	// Runs up to that one which had not ended. They may end in any order.
	InFlight []string `json:"inFlight"`
}

// covers reports whether a run has been seen. The time tells when an agent that lost its state counts from 1 again.
func (b *bookmark) covers(run *operator.CronRun) bool {
	return run.RunID == b.RunID || run.Sequence <= b.Sequence && !run.OrderedAt.After(b.OrderedAt)
}

// note moves the bookmark past a run, and reports whether that changed it.
func (b *bookmark) note(run *operator.CronRun) (changed bool) {
	switch i := slices.Index(b.InFlight, run.RunID); {
	case i >= 0 && run.InFlight():
		return false
	case i >= 0:
		b.InFlight = slices.Delete(b.InFlight, i, i+1)
		return true
	case run.InFlight():
		b.InFlight = append(b.InFlight, run.RunID)
	}
	b.RunID, b.Sequence, b.OrderedAt = run.RunID, run.Sequence, run.OrderedAt
	return true
}

// save stores the bookmark. A nil one stands for none.
func (b *bookmark) save(job string) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		value, err := json.Marshal(b)
		tx.SetBookmark(job, string(value))
		return err
	}
}

// followLoop turns the results of the agent's own cron jobs into messages.
func (s *Service) followLoop(ctx context.Context) {
	log, hourly := sampled(s.config.Log, 1, time.Minute), sampled(s.config.Log, 1, time.Hour)
	for ctx.Err() == nil {
		if !s.config.Agent.Up() {
			sleep(ctx, firstRetry)
			continue
		}
		missing := maps.Clone(s.config.CronRoutes)
		if !s.config.Agent.Info().Has("cron") {
			if len(missing) > 0 {
				hourly.Warn().Msg("TTY_CRON_ROUTES is set, but the agent has no cron routes: it has no jobs, or is too old to list them")
			}
		} else if err := s.followJobs(ctx, missing); err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("cannot follow the agent's cron jobs; will try again")
		} else if err == nil && len(missing) > 0 {
			hourly.Warn().Strs("jobs", slices.Sorted(maps.Keys(missing))).Msg("TTY_CRON_ROUTES names jobs that the agent lacks")
		}
		sleep(ctx, followEvery)
	}
}

// followJobs deletes from missing the jobs that the agent has.
func (s *Service) followJobs(ctx context.Context, missing map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	jobs, err := s.config.Agent.CronJobs(ctx)
	for _, job := range jobs {
		delete(missing, job.JobID)
		err = errors.Join(err, s.follow(ctx, job))
	}
	return err
}

func (s *Service) follow(ctx context.Context, job operator.CronJob) error {
	saved, err := store.Read(s.store, func(tx *store.Tx) string { return tx.Bookmark(job.JobID) })
	var mark *bookmark
	if json.Unmarshal([]byte(saved), &mark) != nil { // none, or damaged
		mark = nil
	}
	routed := s.route(job) != ""
	switch {
	case err != nil || !routed && mark == nil:
		return err
	case !routed: // what it says while it is private must stay so, even if it gets a route again
		return s.store.Update((*bookmark)(nil).save(job.JobID))
	case mark == nil:
		return s.startFollowing(ctx, job.JobID)
	case len(mark.InFlight) == 0 && (job.LastRun == nil || mark.covers(job.LastRun)):
		return nil
	}
	runs, err := s.runsSince(ctx, job.JobID, mark)
	if err != nil {
		return err
	}
	for _, run := range slices.Backward(runs) {
		if mark.note(run) {
			if err := s.relay(ctx, job, run, mark); err != nil {
				return err
			}
		}
	}
	return nil
}

// route returns the conversation that gets a job's messages, or "" if the job is private.
func (s *Service) route(job operator.CronJob) string {
	own, _ := operator.ClientID(job.ConversationID)
	return cmp.Or(s.config.CronRoutes[job.JobID], own)
}

// startFollowing passes over the runs that ended before a job was first seen.
func (s *Service) startFollowing(ctx context.Context, job string) error {
	runs, _, err := s.config.Agent.CronRuns(ctx, job, "")
	if err != nil {
		return err
	}
	var mark bookmark
	for _, run := range slices.Backward(runs) {
		mark.note(&run)
	}
	return s.store.Update(mark.save(job))
}

// runsSince lists, newest first, the runs that are past a bookmark or in flight in it.
// It takes out of the bookmark any that the agent no longer has.
func (s *Service) runsSince(ctx context.Context, job string, mark *bookmark) (runs []*operator.CronRun, err error) {
	var found []string
	caughtUp := false
	for cursor, read := "", 0; read < maxRunsBehind; {
		page, older, err := s.config.Agent.CronRuns(ctx, job, cursor)
		if err != nil {
			return nil, err
		}
		for _, run := range page {
			caughtUp = caughtUp || mark.covers(&run)
			if slices.Contains(mark.InFlight, run.RunID) {
				found = append(found, run.RunID)
			} else if caughtUp {
				continue
			}
			runs = append(runs, &run)
		}
		if older == "" || caughtUp && len(found) == len(mark.InFlight) {
			break
		}
		cursor, read = older, read+max(len(page), 1)
	}
	mark.InFlight = found
	return runs, nil
}

// relay stores a run's message, if it has one, in the same commit as the bookmark that is past it.
func (s *Service) relay(ctx context.Context, job operator.CronJob, run *operator.CronRun, mark *bookmark) (err error) {
	m, save := &store.Entry{Conversation: s.route(job), ID: run.RunID}, mark.save(job.JobID)
	if run.Status == "succeeded" && run.TurnDisposition != "silent" {
		if m.Text, err = s.config.Agent.CronText(ctx, job.JobID, run); err != nil {
			return err
		}
	}
	if isBlank(m.Text) || run.TurnDisposition == "" && isSilent(m.Text) {
		return s.store.Update(save)
	}
	box, err := s.hub.Mailbox(m.Conversation)
	if err != nil {
		return err
	}
	defer box.Close()
	if agentID, _ := box.AgentID(); agentID != job.ConversationID { // else it ran there, and is in that history
		m.History = store.Due
	}
	return s.send(box, m, nil, func(tx *store.Tx) error { return cmp.Or(admit(tx, m), save(tx)) })
}
