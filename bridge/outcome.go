package bridge

import (
	"errors"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A cause is a reason of the gateway's own for ending a turn.
type cause struct {
	name   string // for the audit line
	status tty.Status
	reply  string // for the user
	limit  string // the label under which it counts as a refusal
}

var (
	cancelled  = &cause{"cancelled", tty.Aborted, "Cancelled.", ""}
	abandoned  = &cause{"abandoned", tty.Aborted, "Cancelled, as nobody was attached (TTY_ABANDON_AFTER).", ""}
	unanswered = &cause{"unanswerable", tty.Aborted, "Cancelled, as nobody was there to answer its question and another turn was waiting.", ""}
	drained    = &cause{"drained", tty.Aborted, "The gateway is shutting down.", ""}

	refusedDraining = &cause{"draining", tty.Rejected, "The gateway is shutting down, and takes no new turns.", ""}
	refusedBusy     = &cause{"too_many_turns", tty.Rejected, "Too many turns are running (TTY_MAX_TURNS). Try again shortly.", "turns"}
	refusedQueue    = &cause{"too_many_waiting", tty.Rejected, "8 turns are waiting on this conversation already. Try again shortly.", "waiting"}
)

func (c *cause) ending() *tty.Ending { return tty.Ended(c.status, c.reply) }

// conclude decides how a turn that ran has ended. The cause holds none of the agent's words, which may quote the conversation.
func conclude(t *turn, err error) (_ *tty.Ending, causeName string) {
	said := t.translator.Ending
	switch {
	case said != nil && said.Status == tty.OK:
		return said, "finished"
	case t.stopped != nil:
		return t.stopped.ending(), t.stopped.name
	case said != nil:
		return said, "agent_error"
	}

	causeName = "broken_stream"
	if refusal, ok := errors.AsType[*operator.StatusError](err); ok {
		causeName = "refused_" + strconv.Itoa(refusal.Status)
	} else if errors.Is(err, operator.ErrUnreachable) {
		causeName, err = "unreachable", operator.ErrUnreachable // the details, paths among them, are for /readyz
	} else if errors.Is(err, operator.ErrNotJSON) || errors.Is(err, operator.ErrLineTooLong) {
		causeName = "bad_line"
	}
	return tty.Ended(tty.ErrorAgent, err.Error()), causeName
}

func (h *Hub) count(t *turn) {
	m, usage := h.config.Metrics, t.translator.Usage
	m.Turns[string(t.ending.Status)].Inc()
	if !t.began.IsZero() {
		m.TurnDuration.Observe(time.Since(t.began).Seconds())
	}
	m.Tokens["input"].Add(float64(usage.Input))
	m.Tokens["output"].Add(float64(usage.Output))
	m.Tokens["cache_read"].Add(float64(usage.CacheRead))
	m.Tokens["cache_creation"].Add(float64(usage.CacheCreation))
	m.Cost.Add(usage.CostUSD)
}

// An audit is a turn that has ended, and why.
type audit struct {
	turn  *turn
	cause string
}

func (h *Hub) logTurn(conversation string, t *turn) *zerolog.Event {
	return h.config.Log.Info().Str("turn", t.id).Str("subject", t.subject).Str("conversation", conversation)
}

func (h *Hub) logEnd(conversation string, a audit) {
	t := a.turn
	var took time.Duration
	if !t.began.IsZero() {
		took = time.Since(t.began)
	}
	usage := t.translator.Usage
	h.logTurn(conversation, t).Str("status", string(t.ending.Status)).Str("cause", a.cause).
		Str("run", t.translator.RunID).Int("steps", t.translator.Steps()).
		Int64("tokens_in", usage.Input).Int64("tokens_out", usage.Output).Float64("cost_usd", usage.CostUSD).
		Int64("duration_ms", took.Milliseconds()).Msg("turn ended")
}
