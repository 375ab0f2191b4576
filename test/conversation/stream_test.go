package conversation

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func joined(frames harness.Frames) string {
	var all []byte
	for _, frame := range frames {
		all = append(append(all, frame.Raw...), '\n')
	}
	return string(all)
}

func TestViewersSeeEveryTurnAndPlainSocketsOnlyTheirOwn(t *testing.T) {
	c := parallel(t)
	owner, bystander, first, second := c.plain(), c.plain(), c.full(), c.full()
	want(t, "plain frames", owner.Turn("tools").Types(),
		"step assistant tool_call tool_result step assistant tool_call tool_result step result")
	seen := first.await("result")
	wantRising(t, seen, 1)
	want(t, "the second viewer's frames", joined(second.await("result")), joined(seen))
	want(t, "the input", seen[0].Type+" "+seen[0].Text, "input tools")
	wantWords(t, seen.Types(), "thought", "delta", "tool_progress")

	result := seen.Last()
	if seen[0].ID == "" || result.ID != seen[0].ID || result.Get("usage.tokens.output") == nil || result.Get("metadata") != nil {
		t.Errorf("%s ended as %s, want its id and usage, and no metadata", seen[0], result)
	}
	bystander.quiet()
}

func TestTurnsRunOneAtATimeInOrder(t *testing.T) {
	c := parallel(t)
	first, second, third := c.plain(), c.plain(), c.full()
	first.begin("hold")
	first.refuses(harness.Input("echo during my own turn"))
	second.say("echo 2")
	second.quiet()
	third.say("echo 3")
	third.sync()
	want(t, "requests to the agent", c.called("turns"), 1)
	c.release()
	first.ends("ok", "Released.")
	second.ends("ok", "2")
	for _, reply := range []string{"Released.", "2", "3"} {
		third.ends("ok", reply)
	}
	c.wantPlayed("hold", "echo 2", "echo 3")
}

func TestLateViewerStartsAtTheRunningTurn(t *testing.T) {
	c := parallel(t)
	owner := c.plain()
	owner.ask("echo earlier")
	owner.begin("hold")
	viewer := c.full()
	want(t, "running", viewer.Hello.Get("running"), true)
	c.release()
	frames := viewer.await("result")
	wantRising(t, frames, frames[0].Seq)
	want(t, "the first frame", frames[0].Type+" "+frames[0].Text, "input hold")
	want(t, "text", frames.Of("delta").Text(), "Wait. Released.")
	owner.ends("ok", "Released.")
	owner.Close() // or the result may still be owed to the next socket

	idle := c.full()
	want(t, "running", idle.Hello.Get("running"), false)
	want(t, "seq", idle.Hello.Seq, frames.Last().Seq)
	idle.quiet()
}

func TestResumeGivesExactlyTheFramesAfterN(t *testing.T) {
	c := parallel(t)
	s := c.full()
	all := s.Turn("echo one")
	want(t, "outcome", c.request(http.MethodPost, "messages", object{"text": "Between turns"}).Text("outcome"), "delivered")
	all = append(all, s.Expect("message"))
	all = append(all, s.Turn("echo two")...)
	wantRising(t, all, 1)
	s.Close()

	replays := func(query string, frames harness.Frames) {
		resumed := c.full(query)
		want(t, "epoch", resumed.Hello.Epoch, s.Hello.Epoch)
		for _, frame := range frames {
			want(t, query, resumed.Next().String(), frame.String())
		}
		resumed.quiet()
	}
	for n := range len(all) + 1 {
		replays(s.after(n), all[n:])
	}
	replays("after=0", all)

	gap := harness.Frames{{Raw: []byte(`{"type":"gap"}`)}}
	replays("epoch=other&after=3", append(gap, all...))
	replays("after=3", append(gap, all...))
	c.full(s.after(len(all) + 1)).Expect("gap")
}

func TestResumeIsExactAcrossARestart(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	before := c.full()
	frames := before.Turn("echo one")
	want(t, "exit code", g.Stop(), 0)
	g.Restart()
	after := c.full(before.after(1))
	want(t, "epoch", after.Hello.Epoch, before.Hello.Epoch)
	want(t, "the replay", joined(after.await("result")), joined(frames[1:]))
	after.carriesOn()
}

func TestInputIDStartsOneTurn(t *testing.T) {
	c := parallel(t)
	first := c.full()
	first.Send(input("once", "hold"))
	seen := first.await("delta").Last().Seq
	first.Send(input("once", "hold")) // unconfirmed, for all the gateway knows
	first.Drop()

	second := c.full(first.after(seen))
	second.Send(input("once", "hold"))
	second.sync()
	c.release()
	result := second.ends("ok", "Released.")
	want(t, "id", result.ID, "once")
	second.quiet()

	second.Send(input("once", "hold"))
	again := second.Expect("result")
	if again.ID != "once" || again.Reply != result.Reply || again.Get("seq") != nil {
		t.Errorf("got %s, want %s without seq", again, result)
	}
	second.refuses(input("once", "echo other words"), "another input")
	second.carriesOn()
	c.wantPlayed("hold", "echo next")
}

func TestClientCutOff100TimesGetsExactlyTheText(t *testing.T) {
	c := parallel(t)
	const cuts, wordsPerCut = 100, 8
	var text strings.Builder
	passages := make(chan string, cuts+1)
	c.on("recite", func(turn *demo.Turn) {
		for passage := range passages {
			turn.Say(passage)
		}
		turn.Finish("The end.")
	})
	s := c.full()
	s.say("recite")

	var frames harness.Frames
	random := rand.New(rand.NewPCG(1, 2))
	func() {
		defer close(passages)
		for cut := range cuts {
			passage := strings.Repeat(fmt.Sprintf("%d:\"é💬\" ", cut), wordsPerCut)
			text.WriteString(passage)
			passages <- passage // these words race the cut and the next handshake
			for range 1 + random.IntN(wordsPerCut) {
				frames = append(frames, s.await("delta")...)
			}
			s.Drop()
			s = c.full(s.after(frames.Last().Seq))
		}
	}()
	frames = append(frames, s.await("result")...)
	wantRising(t, frames, 1)
	want(t, "text", frames.Of("delta").Text(), text.String())
	want(t, "reply", frames.Last().Reply, "The end.")
	s.carriesOn()
}

func TestReplyThatNobodyHeardArrivesOnce(t *testing.T) {
	t.Parallel()
	for _, resumes := range []bool{false, true} {
		t.Run(fmt.Sprint("resumes=", resumes), func(t *testing.T) {
			t.Parallel()
			g, c := start(t, demo.Options{}, nil)
			held := func(n float64) {
				harness.Eventually(t, fmt.Sprint(n, " held messages"), func() bool { return g.Metric("ttygate_held_messages") == n })
			}
			gone := c.full()
			seen := gone.begin("hold").Last().Seq
			gone.Drop()
			c.awaitSockets(0)
			c.release()
			held(1)

			var s *socket
			if resumes {
				s = c.full(gone.after(seen))
				frames := s.await("result")
				want(t, "reply", frames.Last().Reply, "Released.")
				want(t, "messages", len(frames.Of("message")), 0)
			} else {
				s = c.plain()
				want(t, "message", s.Expect("message").Text, "Released.")
			}
			held(0)
			s.quiet()
			c.plain().carriesOn()
			want(t, "calls to /verbatim", c.called("verbatim"), 0)
		})
	}
}
