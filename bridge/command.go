package bridge

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	compactTimeout = 10 * time.Minute
	help           = "/stop ends this conversation's running and waiting turns.\n" +
		"/reset does that, and has the agent begin afresh. The transcript stays.\n" +
		"/compact has the agent summarise the conversation so far, to free its context.\n" +
		"/status says what is going on.\n" +
		"/help lists these commands."
)

// commandIn returns the command that is an input's whole text, or "".
func commandIn(text string) string {
	for _, command := range []string{"/stop", "/reset", "/compact", "/status", "/help"} {
		if strings.EqualFold(strings.TrimSpace(text), command) {
			return command
		}
	}
	return ""
}

func said(format string, args ...any) *tty.Ending {
	return tty.Ended(tty.OK, commandCause, fmt.Sprintf(format, args...))
}

var busy = said("The agent is busy with this conversation. Compact it when it is idle.")

// commandLocked runs a command. Only one that changes something is kept in the transcript, so that they cannot fill it.
func (s *Session) commandLocked(t *turn) {
	c := s.conversation
	s.awaitLocked(t)
	switch info := c.hub.config.Agent.Info(); {
	case t.command == "/help":
		t.endUnstoredLocked(said("%s", help))
	case t.command == "/status":
		t.endUnstoredLocked(said("%s", c.statusLocked()))
	case c.deleted:
		t.endUnstoredLocked(refusedDeleted)
	case t.command != "/compact":
		s.stopAllLocked(t)
	case info != nil && !info.Has("manualCompaction"):
		t.endUnstoredLocked(said("This agent cannot compact on request. It does so by itself when its context is full."))
	case c.slot != nil:
		t.endUnstoredLocked(busy)
	default: // it calls the model, so it is admitted, stopped and timed like any turn
		if refused := c.submitLocked(t); refused != nil {
			t.endUnstoredLocked(refused)
		}
	}
}

// stopAllLocked runs /stop or /reset. Its result comes after those of the turns, and the next turn waits for it.
func (s *Session) stopAllLocked(t *turn) {
	c := s.conversation
	stopped := c.stopSomeLocked(cancelled, s, func(other *turn) bool { return other.stopped == nil })
	changed, reply := len(stopped) > 0, said("Stopped %s.", plural(len(stopped), "turn"))
	if t.command == "/reset" {
		changed, reply = c.transcript.Reset() || changed, said("The next turn begins a fresh conversation with the agent.")
	} else if !changed {
		reply = said("Nothing is running.")
	}
	if !changed {
		t.endUnstoredLocked(reply)
		return
	}
	c.commands = append(c.commands, t)
	c.callLocked(func() {
		awaitResults(stopped)
		c.update(func() {
			c.commands = slices.DeleteFunc(c.commands, func(other *turn) bool { return other == t })
			c.endLocked(t, reply)
		})
	})
}

// compact runs /compact.
func (c *conversation) compact(t *turn) {
	defer t.run.hangUp()
	ctx, cancel := context.WithTimeout(t.run.live, compactTimeout)
	defer cancel()
	done, err := c.hub.config.Agent.Compact(ctx, t.run.agentID)
	ending := said("Compacted.")
	switch refusal, _ := errors.AsType[*operator.StatusError](err); {
	case refusal != nil && refusal.Status == http.StatusConflict:
		ending = busy
	case err != nil:
		ending = tty.Ended(tty.ErrorAgent, commandCause, "Could not compact: "+operator.Public(err).Error())
	case done.Status == "failed":
		ending = tty.Ended(tty.ErrorAgent, commandCause, "The agent failed to compact the conversation.")
	case done.Status == "skipped":
		ending = said("There was nothing to compact.")
	case done.TokensAfter > 0:
		ending = said("Compacted from %d to %d tokens.", done.TokensBefore, done.TokensAfter)
	}
	c.update(func() { c.endLocked(t, conclude(ending, t.stopped, nil)) })
}

func (c *conversation) statusLocked() string {
	agent, activity := "The agent is down.", "Nothing is running."
	if c.hub.config.Agent.Up() {
		agent = strings.TrimSuffix("The agent is up, on "+c.hub.config.Agent.Info().Model, ", on ") + "."
	}
	if t := c.running; t != nil {
		activity = fmt.Sprintf("A turn has been running for %s, and is at step %d.", t.run.age().Round(time.Second), t.progress.Steps)
	}
	if c.openQuestionLocked() != nil {
		activity += " It awaits the answer to a question."
	}
	return fmt.Sprintf("%s\n%s\n%s waiting, %s attached.", agent, activity, plural(len(c.waiting), "turn"), plural(c.attached, "socket"))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
