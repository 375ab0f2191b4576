package messages

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestSchedulesOutliveAKill(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, map[string]string{"TTY_TIMEZONE": "Asia/Kolkata"})
	far := r.schedule(object{"text": "far", "at": "2999-01-31T17:00"})
	mentions(t, far.Text("next"), "2999-01-31T17:00:00+05:30")
	r.schedule(object{"text": "near", "in": "1s"})
	r.Restart()
	r.expect(r.Open(inRoom), "near")

	path := harness.ConversationPath(room, "schedules")
	if list := r.Do(http.MethodGet, path, nil); list.Text("schedules.0.id") != far.Text("id") || list.Get("schedules.1") != nil {
		t.Errorf("list = %s", list)
	}
	for _, want := range []int{http.StatusNoContent, http.StatusNotFound} {
		if got := r.Do(http.MethodDelete, path+"/"+far.Text("id"), nil); got.Status != want {
			t.Errorf("delete = %s, want %d", got, want)
		}
	}
	mentions(t, string(r.Do(http.MethodGet, path, nil).Body), `"schedules":[]`)
	r.expectRecorded("near")
}

func TestPromptsRepliesBecomeMessages(t *testing.T) {
	t.Parallel()
	r := start(t, demo.Options{}, nil)
	socket := r.Open(inRoom)
	for _, prompt := range []string{"echo NOTHING_TO_REPORT", "echo all is well", "ask", "fail"} {
		r.schedule(object{"prompt": prompt, "in": "1ms"})
	}
	r.expect(socket, "all is well")
	mentions(t, socket.Expect("message").Text, "Nobody is there")
	failure := socket.Expect("message").Text
	mentions(t, failure, "“fail” failed", "provider")
	r.expectRecorded(failure)
}

func TestPromptNeverRunsTwice(t *testing.T) {
	t.Parallel()
	turn := newGate()
	r := start(t, demo.Options{Script: turn.script}, nil)
	r.schedule(object{"prompt": "wait", "in": "1ms"})
	turn.await(t)
	r.Restart()

	mentions(t, r.Open(inRoom).Expect("message").Text, "“wait” failed")
	r.awaitMetric("ttygate_schedules", 0)
	if runs := len(turn.reached); runs != 1 {
		t.Errorf("the prompt ran %d times", runs)
	}
}

func TestScheduleThatTheAgentSetsGoesWithItsSubject(t *testing.T) {
	t.Parallel()
	turn := newGate()
	r := start(t, demo.Options{Script: turn.script}, map[string]string{"TTY_NOTIFY_TOKEN": notifyToken})
	asAda := r.Target(inRoom)
	asAda.Credential = r.Do(http.MethodPost, "/v1/tickets", object{"conversation_id": room, "subject": "ada"}).Text("ticket")
	ada := harness.Open(t, asAda)
	ada.Send(harness.Input("wait"))
	turn.await(t)
	path := harness.ConversationPath(room, "schedules")
	byAgent := r.DoAs(notifyToken, http.MethodPost, r.AdminURL(path), object{"prompt": "wait", "in": "1ms"})
	byPlatform := r.schedule(object{"text": "later", "in": "1h"})
	if byAgent.Text("subject") != "ada" || byPlatform.Text("subject") != "schedule" {
		t.Errorf("the agent set %s, and the platform %s", byAgent, byPlatform)
	}
	ada.Send(object{"type": "cancel"})
	harness.Eventually(t, "the prompt to start", func() bool { return len(turn.reached) == 2 })

	if revoked := r.Do(http.MethodPost, "/v1/subjects/ada/revoke", nil); revoked.Status != http.StatusOK {
		t.Fatalf("revoke = %s", revoked)
	}
	if list := r.Do(http.MethodGet, path, nil); list.Text("schedules.0.id") != byPlatform.Text("id") || list.Get("schedules.1") != nil {
		t.Errorf("list = %s", list)
	}
	r.expectNoMore(r.Open(inRoom))
}

func TestAgentsCronJobsAreFollowedAcrossRestarts(t *testing.T) {
	t.Parallel()
	var reachedLast atomic.Bool
	agent := harness.StartAgent(t, demo.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if strings.HasSuffix(request.URL.Path, "/the-last/runs") {
				reachedLast.Store(true)
			}
			next.ServeHTTP(w, request)
		})
	}})
	agent.AddJob("the-last", operator.AgentID(room, 0))
	agent.AddJob("own", operator.AgentID(room, 0))
	agent.PutRun("routed", demo.Run{Text: "before the gateway knew of the job"})
	slow := agent.PutRun("routed", demo.Run{Status: "running"})
	r := &rig{harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_CRON_ROUTES": "routed=" + room}}), t, agent}
	harness.Eventually(t, "the other jobs to be bookmarked", reachedLast.Load)

	r.Kill()
	long := strings.Repeat("long é ", 1000)
	agent.PutRun("private", demo.Run{Text: "private"})
	agent.PutRun("own", demo.Run{Text: "own"})
	agent.PutRun("routed", demo.Run{Text: long})
	for range 120 { // more than a page
		agent.PutRun("routed", demo.Run{Text: "NOTHING_TO_REPORT"})
	}
	agent.PutRun("routed", demo.Run{Text: "newest"})
	r.Restart()
	r.awaitMetric("ttygate_held_messages", 3)

	r.Kill()
	agent.PutRun("routed", demo.Run{Sequence: slow.Sequence, At: slow.At, Text: "slow"})
	r.Restart()
	socket := r.Open(inRoom)
	r.expect(socket, "own", long, "newest", "slow")
	r.expectNoMore(socket)
	r.expectRecorded(long, "newest", "slow", "the end")
}

func TestDemoSetsAReminder(t *testing.T) {
	t.Parallel()
	socket := harness.Start(t, harness.Config{Args: []string{"demo"}}).Open(inRoom)
	socket.Send(harness.Input("remind me in 1s to stretch"))
	mentions(t, socket.Until("message").Last().Text, "stretch")
}
