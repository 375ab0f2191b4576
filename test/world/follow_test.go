package world

import (
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
)

const followEvery = 5 * time.Second

type run = demo.Run

func TestOnlyRoutedJobsAreDelivered(t *testing.T) {
	inWorld(t, func(w *world) {
		w.agent.AddJob("ours", operator.AgentID(room, 0))
		w.agent.AddJob("private", "telegram:1")
		runAll := func(when string) {
			for _, job := range []string{"a/b", "ours", "private"} {
				w.agent.PutRun(job, run{Text: job + when})
			}
			w.pass(followEvery)
		}
		routes := map[string]string{"a/b": room}
		w.config.Schedules.CronRoutes = routes
		w.stop()
		runAll(" before")
		w.start()
		runAll(" 1")
		w.config.Schedules.CronRoutes = nil
		w.restartAfter(0)
		runAll(" 2")
		w.config.Schedules.CronRoutes = routes
		w.restartAfter(0)
		c := w.attach()
		c.wantMessages("a/b 1", "ours 1", "ours 2")
		c.say("hello")
		w.wantHistory("a/b 1")

		c.say("/reset") // the job still runs in the old conversation
		w.agent.PutRun("ours", run{Text: "ours 3"})
		w.pass(followEvery)
		c.say("hello")
		w.equal("the fresh history", w.agent.written(room, 1), []string{"ours 3"})
	})
}

func TestNoRunIsMissedOrRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		w.agent.AddJob("job", operator.AgentID(room, 0))
		slow := w.agent.PutRun("job", run{Status: "running"})
		w.pass(followEvery)

		w.stop()
		long := strings.Repeat("long ", 1000)
		w.agent.PutRun("job", run{Text: long})
		w.agent.PutRun("job", run{Text: long + "\nNOTHING_TO_REPORT"})
		for range 20 { // more than a page
			for _, status := range []string{"skipped_overlap", "failed", "cancelled"} {
				w.agent.PutRun("job", run{Status: status, Text: status})
			}
		}
		w.agent.PutRun("job", run{Text: "hidden", TurnDisposition: "silent"})
		shown := w.agent.PutRun("job", run{Text: "shown\nNOTHING_TO_REPORT", TurnDisposition: "visible"})
		w.start()
		w.pass(2 * followEvery)

		w.crash()
		c := w.attach()
		w.agent.PutRun("job", run{Sequence: slow.Sequence, At: slow.At, Text: "slow"})
		w.pass(2 * followEvery)

		w.setAgent(false)
		w.agent.ForgetRuns("job")
		w.agent.PutRun("job", run{Text: "fresh"})
		w.setAgent(true)
		w.pass(2 * followEvery)
		c.wantMessages(long, shown.Text, "slow", "fresh")
	})
}

func TestRoutesThatCannotWorkAreLogged(t *testing.T) {
	inWorld(t, func(w *world) {
		w.agent.noCron.Store(true)
		w.restartAfter(0)
		w.equal("logged with no routes", w.logged("TTY_CRON_ROUTES"), false)
		w.config.Schedules.CronRoutes = map[string]string{"standup": room, "misspelt": room}
		w.restartAfter(0)
		w.pass(time.Minute)
		w.equal("lines", strings.Count(strings.Join(w.log.all(), ""), "the agent has no cron routes"), 1)

		w.agent.noCron.Store(false)
		w.agent.AddJob("standup", "")
		w.restartAfter(0)
		w.equal("the missing job is logged", w.logged(`"jobs":["misspelt"]`), true)
	})
}
