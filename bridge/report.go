package bridge

import (
	"encoding/json"
	"time"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// This file tells operators of turns: in metrics, the log and events.

// longest returns a gauge of the longest time that any running turn has.
func (h *Hub) longest(measure func(*run) time.Duration) func() float64 {
	return func() float64 {
		h.mu.Lock()
		defer h.mu.Unlock()
		var most time.Duration
		for r := range h.runs {
			most = max(most, measure(r))
		}
		return most.Seconds()
	}
}

func (h *Hub) count(t *turn) {
	m, usage := h.config.Metrics, t.progress.Usage
	if t.run != nil {
		m.TurnDuration.Observe(t.run.age().Seconds())
	}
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

func (h *Hub) audit(conversation string, t *turn) {
	t.describeEnd(h.logTurn(conversation, t)).Msg("turn ended")
}

// rejectLocked answers a turn that was not taken. A client can cause that at will, so it is not stored, and its audit lines are summed.
func (c *conversation) rejectLocked(t *turn, why *tty.Ending) {
	t.endUnstoredLocked(why)
	c.hub.count(t)
	c.hub.config.Access.Print(limit.Line{Message: "turn ended", Subject: t.Subject, Holder: t.Holder, Reason: why.Cause}, func(e *zerolog.Event) {
		t.describeEnd(e.Str("turn", t.id()).Str("conversation", c.id))
	})
}

func (t *turn) describeEnd(e *zerolog.Event) *zerolog.Event {
	var took time.Duration
	var runID string
	if t.run != nil {
		took, runID = t.run.age(), t.run.translator.RunID
	}
	usage := t.progress.Usage
	return e.Str("status", string(t.ending.Status)).Str("cause", t.ending.Cause).Str("run", runID).Int("steps", t.progress.Steps).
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
