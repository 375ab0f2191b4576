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
	return tty.Ended(tty.OK, "command", fmt.Sprintf(format, args...))
}

// commandLocked runs a command. Only one that changes something is kept in the transcript, so that they cannot fill it.
func (s *Session) commandLocked(t *turn) {
	c := s.conversation
	s.awaitLocked(t)
	switch {
	case t.command == "/help":
		t.answerLocked(said("%s", help))
	case t.command == "/status":
		t.answerLocked(said("%s", c.statusLocked()))
	case c.deleted:
		t.answerLocked(refusedDeleted)
	case t.command == "/compact":
		c.compactLocked(t)
	default:
		stopped := c.stopSomeLocked(cancelled, s, func(other *turn) bool { return other.stopped == nil })
		changed, reply := len(stopped) > 0, said("Stopped %s.", plural(len(stopped), "turn"))
		if t.command == "/reset" {
			changed, reply = c.transcript.Reset() || changed, said("The next turn begins a fresh conversation with the agent.")
		} else if !changed {
			reply = said("Nothing is running.")
		}
		if !changed {
			t.answerLocked(reply)
			return
		}
		c.finishCommandLocked(t, func() *tty.Ending {
			awaitResults(stopped)
			return reply
		})
	}
}

// finishCommandLocked gives a command its result once its work is done. The next turn waits for that.
func (c *conversation) finishCommandLocked(t *turn, work func() *tty.Ending) {
	c.commands = append(c.commands, t)
	c.callLocked(func() {
		ending := work()
		c.update(func() {
			c.commands = slices.DeleteFunc(c.commands, func(other *turn) bool { return other == t })
			c.endLocked(t, ending)
		})
	})
}

func (c *conversation) compactingLocked() bool {
	return slices.ContainsFunc(c.commands, func(t *turn) bool { return t.command == "/compact" })
}

func (c *conversation) compactLocked(t *turn) {
	agent := c.hub.config.Agent
	busy := said("The agent is busy with this conversation. Compact it when it is idle.")
	if info := agent.Info(); info != nil && !info.Has("manualCompaction") {
		t.answerLocked(said("This agent cannot compact on request. It does so by itself when its context is full."))
	} else if c.slot != nil {
		t.answerLocked(busy)
	} else if refused := c.admitLocked(t); refused != nil { // it calls the model
		t.answerLocked(refused)
	} else {
		agentID := c.agentID()
		c.finishCommandLocked(t, func() *tty.Ending {
			ctx, cancel := context.WithTimeout(c.hub.overdue, compactTimeout)
			defer cancel()
			done, err := agent.Compact(ctx, agentID)
			switch refusal, _ := errors.AsType[*operator.StatusError](err); {
			case refusal != nil && refusal.Status == http.StatusConflict:
				return busy
			case err != nil:
				return tty.Ended(tty.ErrorAgent, "command", "Could not compact: "+operator.Public(err).Error())
			case done.Status == "failed":
				return tty.Ended(tty.ErrorAgent, "command", "The agent failed to compact the conversation.")
			case done.Status == "skipped":
				return said("There was nothing to compact.")
			case done.TokensAfter > 0:
				return said("Compacted from %d to %d tokens.", done.TokensBefore, done.TokensAfter)
			}
			return said("Compacted.")
		})
	}
}

func (c *conversation) statusLocked() string {
	agent, activity := "The agent is down.", "Nothing is running."
	if info := c.hub.config.Agent.Info(); c.hub.config.Agent.Up() {
		agent = strings.TrimSuffix("The agent is up, on "+info.Model, ", on ") + "."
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
