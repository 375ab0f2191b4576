package bridge

import (
	"encoding/json"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// The gateway's own reasons for ending a turn, and for refusing one.
var (
	cancelled   = tty.Ended(tty.Aborted, "cancelled", "Cancelled.")
	abandoned   = tty.Ended(tty.Aborted, "abandoned", "Cancelled, as nobody was attached (TTY_ABANDON_AFTER).")
	unanswered  = tty.Ended(tty.Aborted, "unanswerable", "Cancelled, as nobody was there to answer its question and another turn was waiting.")
	timedOut    = tty.Ended(tty.Aborted, "timeout", "Cancelled, as it took longer than a turn may (TTY_TURN_TIMEOUT).")
	drained     = tty.Ended(tty.Aborted, "drained", "The gateway is shutting down.")
	interrupted = tty.Ended(tty.Aborted, "interrupted", "Interrupted: the gateway stopped before this turn had ended.")
	deleted     = tty.Ended(tty.Aborted, "deleted", "Cancelled, as the conversation was deleted.")
	revoked     = tty.Ended(tty.Aborted, "revoked", "Cancelled, as its sender's access was revoked.")

	refusedDraining  = tty.Ended(tty.Rejected, "draining", "The gateway is shutting down, and takes no new turns.")
	refusedBusy      = tty.Ended(tty.Rejected, "too_many_turns", "Too many turns are running (TTY_MAX_TURNS). Try again shortly.")
	refusedShare     = tty.Ended(tty.Rejected, "share", "You have your share, a quarter, of the running turns (TTY_MAX_TURNS). Try again when one has ended.")
	refusedQueue     = tty.Ended(tty.Rejected, "too_many_waiting", "8 turns are waiting on this conversation already. Try again shortly.")
	refusedDeleted   = tty.Ended(tty.Rejected, "deleted", "The conversation is being deleted.")
	refusedWithdrawn = tty.Ended(tty.Rejected, "revoked", "The credential has expired or been withdrawn.")
)

// conclude decides how a turn that ran has ended, from what the agent said, why it was stopped, and how its stream failed.
func conclude(said, stopped *tty.Ending, err error) *tty.Ending {
	switch {
	case stopped != nil && (said == nil || said.Status != tty.OK):
		return stopped
	case said != nil:
		return said
	}
	cause, err := "broken_stream", operator.Public(err)
	if refusal, ok := errors.AsType[*operator.StatusError](err); ok {
		cause = "refused_" + strconv.Itoa(refusal.Status)
	} else if errors.Is(err, operator.ErrUnreachable) {
		cause = "unreachable"
	} else if !errors.Is(err, operator.ErrBroken) {
		cause = "bad_line"
	}
	return tty.Ended(tty.ErrorAgent, cause, err.Error())
}

// A timing has the times of a running turn that the metrics report, in nanoseconds since processStart.
type timing struct {
	began       atomic.Int64
	silentSince atomic.Int64 // 0 while a tool runs
}

var processStart = time.Now().Add(-time.Second)

func (t *timing) age() time.Duration { return time.Since(processStart) - time.Duration(t.began.Load()) }

func (t *timing) heard(awaitsModel bool) {
	if t.silentSince.Store(0); awaitsModel {
		t.silentSince.Store(int64(time.Since(processStart)))
	}
}

func (h *Hub) startTiming() *timing {
	t := new(timing)
	t.heard(true)
	t.began.Store(t.silentSince.Load())
	h.config.Metrics.RunningTurns.Inc()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timings[t] = struct{}{}
	return t
}

func (h *Hub) stopTiming(t *timing) {
	h.config.Metrics.RunningTurns.Dec()
	h.config.Metrics.TurnDuration.Observe(t.age().Seconds())
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.timings, t)
}

func (h *Hub) longestSince(moment func(*timing) *atomic.Int64) func() float64 {
	return func() (seconds float64) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for t := range h.timings {
			if since := moment(t).Load(); since != 0 {
				seconds = max(seconds, (time.Since(processStart) - time.Duration(since)).Seconds())
			}
		}
		return seconds
	}
}

func (h *Hub) count(t *turn) {
	m, usage := h.config.Metrics, t.progress.Usage
	m.Turns[string(t.ending.Status)].Inc()
	m.Tokens["input"].Add(float64(usage.Input))
	m.Tokens["output"].Add(float64(usage.Output))
	m.Tokens["cache_read"].Add(float64(usage.CacheRead))
	m.Tokens["cache_creation"].Add(float64(usage.CacheCreation))
	m.Cost.Add(usage.CostUSD)
}

func (h *Hub) logTurn(conversation string, t *turn) *zerolog.Event {
	return h.config.Log.Info().Str("turn", t.id()).Str("subject", t.Subject).Str("conversation", conversation)
}

func (h *Hub) audit(conversation string, t *turn, ending *tty.Ending) {
	t.describeEnd(h.logTurn(conversation, t), ending).Msg("turn ended")
}

// rejectLocked answers a turn that was not taken. A client can cause that at will, so it is not stored, and its audit lines are summed.
func (c *conversation) rejectLocked(t *turn, why *tty.Ending) {
	t.answerLocked(why)
	c.hub.count(t)
	c.hub.config.Access.Print(limit.Line{Message: "turn ended", Subject: t.Subject, Reason: why.Cause}, func(e *zerolog.Event) {
		t.describeEnd(e.Str("turn", t.id()).Str("conversation", c.id), why)
	})
}

func (t *turn) describeEnd(e *zerolog.Event, ending *tty.Ending) *zerolog.Event {
	var took time.Duration
	var runID string
	if t.run != nil {
		took, runID = t.run.age(), t.run.translator.RunID
	}
	usage := t.progress.Usage
	return e.Str("status", string(ending.Status)).Str("cause", ending.Cause).Str("run", runID).Int("steps", t.progress.Steps).
		Int64("tokens_in", usage.Input).Int64("tokens_out", usage.Output).Float64("cost_usd", usage.CostUSD).Int64("duration_ms", took.Milliseconds())
}

// event returns a Standard Webhook about a turn, if events are on. It holds no text of the conversation.
func (h *Hub) event(kind, conversation string, t *turn, attended bool) store.Event {
	if !h.config.Events {
		return store.Event{}
	}
	data := map[string]any{"handle": h.config.Handle, "conversation_id": conversation, "turn": t.id(), "subject": t.Subject, "attended": attended}
	if t.ending != nil {
		data["status"], data["usage"] = t.ending.Status, json.RawMessage(t.progress.Usage.AppendJSON(nil))
	}
	body, _ := json.Marshal(map[string]any{"type": kind, "timestamp": time.Now().UTC().Format(tty.TimeLayout), "data": data}) // plain values always encode
	return store.Event{ID: "msg_" + uuid.NewString(), Body: string(body)}
}
