package bridge

// startJob runs a job at once, on a goroutine that Run waits for. That goroutine then stays
// for another, as growing a new one's stack for SQLite and JSON takes a tenth of a short turn.
func (h *Hub) startJob(job func()) {
	select {
	case h.jobs <- job:
		return
	default:
	}
	h.workers.Go(func() {
		for job != nil {
			job()
			select {
			case job = <-h.jobs:
			case <-h.calls.Done():
				return
			}
		}
	})
}

// endIdleWorkers ends the goroutines that wait for a job.
func (h *Hub) endIdleWorkers() {
	for {
		select {
		case h.jobs <- nil:
		default:
			return
		}
	}
}
