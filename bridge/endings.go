package bridge

import (
	"errors"
	"strconv"

	"github.com/ttygate/ttygate/bridge/operator"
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
	refusedFailures  = tty.Ended(tty.Rejected, "too_many_failures", "Too many of your turns have been cancelled or have failed. Try again shortly.")
	refusedQueue     = tty.Ended(tty.Rejected, "too_many_waiting", "8 turns are waiting on this conversation already. Try again shortly.")
	refusedDeleted   = tty.Ended(tty.Rejected, "deleted", "The conversation is being deleted.")
	refusedWithdrawn = tty.Ended(tty.Rejected, "revoked", "The credential has expired or been withdrawn.")
)

// The causes of endings that are worded when they happen.
const (
	busyCause    = "too_many_turns"
	overCapCause = "monthly_cap"
	commandCause = "command" // the store counts no usage for it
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
