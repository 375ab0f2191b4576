package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestShortSoak(t *testing.T) {
	harness.Need(t, "nginx")
	if err := run(t.Context(), options{duration: time.Second, seed: 1, sockets: 48}, t.Output()); err != nil {
		t.Fatal(err)
	}
}

func expectComplaint(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

// What a story may hold besides frames.
const (
	sends     = "the client sends an input"
	resumes   = "the client reconnects"
	kill      = "the gateway is killed"
	restart   = "the gateway is stopped"
	trouble   = "the agent has trouble"
	cancels   = "a socket cancels"
	deletes   = "the conversation is deleted"
	timeGoes  = "a minute passes"
	turnEnds  = "the turn ends"
	hello     = `{"type":"hello","epoch":"e","from":1}`
	newEpoch  = `{"type":"hello","epoch":"f","from":1}`
	gap       = `{"type":"gap"}`
	step1     = `{"type":"step","seq":1}`
	resumed   = `{"type":"hello","epoch":"e","seq":1,"from":2}`
	rejection = `{"type":"result","status":"rejected"}`
)

func result(id string) string {
	return fmt.Sprintf(`{"type":"result","id":%q,"status":"ok","reply":%q}`, id, replyTo("hi"))
}

var owedReply = fmt.Sprintf(`{"type":"message","id":"hi","status":"ok","text":%q}`, replyTo("hi"))

// tell plays a story to a client, and returns the history that a good gateway would have of its input.
func tell(t *testing.T, full bool, story []string) (r *room, history []frame, err error) {
	synctest.Test(t, func(*testing.T) {
		r = newRoom("a", "", new(excuses))
		v := newView(r, full, new(ledger))
		spells := map[string]*spell{kill: &r.killed, restart: &r.stopped, trouble: &r.agentTrouble, cancels: &r.cancelled, deletes: &r.deleted}
		v.dialed = time.Now()
		for _, event := range story {
			time.Sleep(time.Second)
			switch {
			case spells[event] != nil:
				spells[event].begin()()
			case event == timeGoes:
				time.Sleep(time.Minute)
			case event == sends:
				v.expect("hi", false)
			case event == turnEnds:
				history = []frame{{Type: "turn", ID: "hi", Text: "hi", Status: "ok", Reply: replyTo("hi"), Frames: []frame{{Type: "result", At: time.Now()}}}}
			case event == resumes:
				v.disconnected()
				v.dialed = time.Now()
			case err == nil:
				_, err = v.see([]byte(event))
			}
		}
	})
	return r, history, err
}

func TestBrokenPromisesAreNoticed(t *testing.T) {
	twoTurns := []string{hello, sends, turnEnds, result("hi"), sends, result("hi")}
	for name, c := range map[string]struct {
		full  bool
		story []string
		want  string
	}{
		"an exact resume":            {true, []string{hello, step1, restart, resumes, resumed, `{"type":"step","seq":2}`}, ""},
		"a lost frame":               {true, []string{hello, step1, `{"type":"step","seq":3}`}, "seq 3 came after 1"},
		"a frame with no seq":        {true, []string{hello, `{"type":"delta"}`}, "seq 0 came after 0"},
		"an inexact resume":          {true, []string{hello, step1, resumes, hello}, "not exact"},
		"a needless gap":             {true, []string{hello, step1, kill, resumes, resumed, gap}, "nowhere else"},
		"a silent new epoch":         {true, []string{hello, kill, resumes, newEpoch, step1}, "a gap must follow"},
		"a new epoch in a restart":   {true, []string{hello, restart, resumes, newEpoch}, "no kill or deletion"},
		"an idle one's new epoch":    {true, []string{hello, kill, resumes, newEpoch, gap}, "lacks 1 interrupted"},
		"a deleted one's new epoch":  {true, []string{hello, deletes, resumes, newEpoch, gap}, ""},
		"a shortened replay":         {true, []string{`{"type":"hello","epoch":"e","from":5}`}, "leaves out"},
		"two results":                {true, []string{hello, `{"type":"result","id":"a","seq":1}`, `{"type":"result","id":"a","seq":2}`}, "a second result"},
		"a needless rejection":       {false, []string{hello, trouble, timeGoes, sends, rejection}, "nothing explains"},
		"a backlog's rejection":      {false, []string{hello, trouble, sends, rejection}, ""},
		"a wrong reply":              {false, []string{hello, sends, `{"type":"result","status":"ok","reply":"no"}`}, "nothing explains"},
		"a needless failure":         {false, []string{hello, sends, `{"type":"result","status":"error_agent"}`}, "nothing explains"},
		"another socket's cancel":    {false, []string{hello, sends, cancels, `{"type":"result","status":"aborted"}`}, "nothing explains"},
		"an old socket's turn":       {false, []string{hello, sends, resumes, hello, result("hi")}, "no input"},
		"an owed reply":              {false, []string{hello, sends, resumes, turnEnds, hello, owedReply}, ""},
		"a lost reply":               {false, []string{hello, sends, resumes, turnEnds, hello}, "no client got"},
		"a reply lost in a kill":     {false, []string{hello, sends, resumes, turnEnds, kill, hello}, "no client got"},
		"a cancelled reply":          {false, []string{hello, sends, cancels, resumes, turnEnds, hello}, ""},
		"a cancel after the reply":   {false, []string{hello, sends, resumes, turnEnds, hello, cancels}, "no client got"},
		"an unproven reply again":    {false, []string{hello, sends, turnEnds, result("hi"), resumes, hello, owedReply}, ""},
		"a proven reply again":       {false, append(twoTurns[:6:6], timeGoes, kill, resumes, hello, owedReply), "came again"},
		"a receipt lost in a kill":   {false, append(twoTurns[:6:6], kill, resumes, hello, owedReply), ""},
		"a result that is not kept":  {false, []string{hello, sends, result("hi"), kill}, "lacks the result"},
		"a result kept as another's": {false, []string{hello, sends, turnEnds, result("other")}, "lacks the result"},
		"a result that was deleted":  {false, []string{hello, sends, result("hi"), deletes}, ""},
		"a result after a deletion":  {false, []string{hello, deletes, resumes, hello, sends, result("hi")}, "lacks the result"},
		"a strayed message":          {false, []string{hello, `{"type":"message","id":"message-1","text":"message-1 for b ⏰"}`}, "another conversation's"},
	} {
		r, history, err := tell(t, c.full, c.story)
		if err == nil {
			err = errors.Join(r.checkKept(history, time.Now()), r.checkDelivered(history))
		}
		expectComplaint(t, name, err, c.want)
	}
}

func TestWrongHistoriesAreNoticed(t *testing.T) {
	r, turn, _ := tell(t, false, []string{hello, sends, turnEnds, result("hi")})
	expectComplaint(t, "a turn twice", r.checkKept(append(turn, turn...), time.Now()), "repeats")
	expectComplaint(t, "an endless turn", r.checkDelivered([]frame{{Type: "turn", Text: "hi", Status: "running"}}), "no result")
	expectComplaint(t, "a lost message", r.checkDelivered([]frame{{Type: "message", ID: "message-1"}}), "no client got the message")
	r.erase(turn)
	expectComplaint(t, "a deleted turn", r.checkKept(turn, time.Now()), "was deleted")
}

func TestLeaksAreNoticed(t *testing.T) {
	before := usage{goroutines: 30, files: 14, heap: 1, memory: 7, resident: 5}
	for want, after := range map[string]usage{
		"34 goroutines":    {goroutines: 34},
		"16 files":         {files: 16},
		"10 MiB of heap":   {heap: 10},
		"24 MiB of memory": {memory: 24},
		"22 MiB resident":  {resident: 22},
	} {
		expectComplaint(t, want, after.within(before.allowance(64)), want)
	}
}
