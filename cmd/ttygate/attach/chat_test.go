package attach

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gobwas/ws"
)

// A script plays the gateway's side, and the user's, to a chat.
type script struct {
	*chat
	client interface { // gets the frames
		handle(*event) error
		advance()
	}
	t        testing.TB
	terminal *vt
	wire     *socket
	inputID  string // stands in for $ID
}

func newScript(t testing.TB) *script {
	s := &script{t: t, terminal: &vt{width: 120}, wire: &socket{outbox: make(chan ws.Frame, 100)}}
	display := &screen{out: s.terminal}
	display.resize(120, 24)
	s.chat = newChat(target{}, request{}, display)
	s.client = s.chat
	s.greet("one", 0, false)
	return s
}

// greet resumes exactly in the same epoch, and replays all in another.
func (s *script) greet(epoch string, seq int, running bool) {
	from := uint64(1)
	if epoch == s.hello.Epoch {
		from = s.seq + 1
	}
	s.play(fmt.Sprintf(`{"type":"hello","epoch":%q,"seq":%d,"from":%d,"running":%t,"features":["steer"],"limits":{"messageBytes":1000}}`, epoch, seq, from, running))
}

func (s *script) play(frames ...string) {
	for _, text := range frames {
		var e event
		if e.decode([]byte(strings.ReplaceAll(text, "$ID", s.inputID))); e.Type == "hello" {
			e.socket = s.wire
		}
		s.deliver(&e)
	}
}

func (s *script) deliver(e *event) {
	if err := s.client.handle(e); err != nil {
		s.t.Fatal(err)
	}
	s.client.advance()
}

func (s *script) drop() { s.deliver(&event{err: errors.New("connection lost")}) }

func (s *script) say(text string) {
	s.press(text)
	s.press("\r")
	s.advance()
}

// expectSent checks the type and text of what has been sent since the last call, and returns the last id.
func (s *script) expectSent(want ...string) (id string) {
	s.t.Helper()
	var got []string
	for len(s.wire.outbox) > 0 {
		var r request
		if err := json.Unmarshal((<-s.wire.outbox).Payload, &r); err != nil {
			s.t.Fatal(err)
		}
		if got, id = append(got, strings.TrimSpace(r.Type+" "+r.Text)), r.ID; r.Type == "input" {
			s.inputID = id
		}
	}
	if strings.Join(got, "|") != strings.Join(want, "|") {
		s.t.Fatalf("sent %q, want %q", got, want)
	}
	return id
}

func (s *script) expectShown(text string, times int) {
	s.t.Helper()
	if _ = s.draw(); strings.Count(s.terminal.String(), text) != times {
		s.t.Fatalf("want %q %d times in:\n%s", text, times, s.terminal)
	}
}

const (
	begins = `{"type":"input","id":"$ID","text":"go","seq":1}`
	ends   = `{"type":"result","id":"$ID","status":"ok","reply":"done","seq":9}`
	asks   = `{"type":"ask","seq":2,"ask":{"interactionId":"a","status":"pending","questions":[{"id":"q","question":"Which?","options":[{"id":"o","label":"Red"}]}]}}`
)

func sending(t testing.TB) *script {
	s := newScript(t)
	s.say("go")
	s.expectSent("input go")
	return s
}

func TestUnconfirmedInputIsResentUnderItsIDAfterTheReplay(t *testing.T) {
	s := sending(t)
	first := s.inputID
	s.drop()
	s.greet("one", 1, false)
	s.expectSent()
	s.play(`{"type":"message","id":"m","text":"hi","seq":1}`)
	if again := s.expectSent("input go"); again != first {
		t.Errorf("resent as %s, not %s", again, first)
	}
}

func TestInputThatTheReplayConfirmsIsNotResent(t *testing.T) {
	s := sending(t)
	s.drop()
	s.greet("one", 1, true)
	s.play(begins, ends)
	s.expectSent()
	s.expectShown("done", 1)
}

func TestNewEpochEndsOurTurnAndRepeatsNothing(t *testing.T) {
	s := newScript(t)
	earlier := []string{`{"type":"input","id":"old","text":"earlier","seq":1}`, `{"type":"delta","text":"yes","seq":2}`, `{"type":"result","id":"old","status":"ok","reply":"yes","seq":3}`}
	s.play(earlier...)
	s.say("go")
	s.expectSent("input go")
	s.drop()
	s.say("next")
	s.greet("two", 5, false)
	s.play(earlier...)
	s.play(`{"type":"input","id":"$ID","text":"go","seq":4}`, `{"type":"result","id":"$ID","status":"aborted","reply":"Interrupted.","seq":5}`)
	s.expectSent("input next")
	s.expectShown("> earlier\nyes", 1)
	s.expectShown("yes", 1)
	s.expectShown("■ Interrupted.", 1)
}

func TestReplyThatEndedBeforeACrashIsFinishedNotRepeated(t *testing.T) {
	s := sending(t)
	const half = `{"type":"delta","text":"do","seq":2}`
	s.play(begins, half)
	s.drop()
	s.greet("two", 9, false)
	s.play(`{"type":"gap"}`, begins, half, `{"type":"delta","text":"ne","seq":3}`, ends)
	s.expectShown("> go\ndone\n", 1)
	s.expectShown("do", 1)
	s.expectShown("!", 0)
}

func TestInputThatACrashCaughtOnItsWayIsResent(t *testing.T) {
	s := sending(t)
	s.drop()
	s.greet("two", 1, false)
	s.play(`{"type":"gap"}`)
	s.expectSent()
	s.play(`{"type":"result","id":"other","status":"aborted","seq":1}`)
	s.expectSent("input go")
}

func TestConversationDeletedInAnOutageHidesNothingAndRunsNothingAgain(t *testing.T) {
	s := sending(t)
	s.play(begins, ends)
	s.say("more")
	s.expectSent("input more")
	s.drop()
	s.greet("two", 1, false)
	s.play(`{"type":"gap"}`, `{"type":"message","id":"m","text":"afresh","seq":1}`)
	s.expectShown("afresh", 1)
	s.expectSent()
}

func TestCommandsGoAtOnceAndLeaveTheTurnRunning(t *testing.T) {
	s := sending(t)
	s.play(begins, asks)
	own := s.inputID
	s.say("/status")
	s.expectSent("input /status")
	s.play(`{"type":"result","id":"$ID","status":"ok","reply":"One turn runs.","steps":0,"command":"/status"}`)
	s.expectShown("> /status\n\n● One turn runs.", 1)
	s.say("1")
	s.expectSent("answer")
	s.play(`{"type":"ask","ask":{"status":"answered"},"seq":3}`)
	s.say("/etc is full")
	s.expectSent("steer /etc is full")

	s.queue = []string{"later"}
	s.say("/stop")
	s.expectSent("input /stop")
	s.inputID = own
	s.play(ends)
	s.expectSent()
}

func TestLineBegunBeforeAQuestionDoesNotAnswerIt(t *testing.T) {
	s := sending(t)
	s.play(begins)
	s.press("be ")
	s.play(asks)
	s.say("brief")
	s.expectSent("steer be brief")
	s.say("1")
	s.expectSent("answer")
}

func TestOwedRepliesShowOnce(t *testing.T) {
	s := sending(t)
	const owed = `{"type":"message","id":"$ID","status":"ok","text":"done","parts":[{"type":"attachment","name":"a.txt"}]}`
	s.say("next")
	s.play(owed, owed)
	s.expectShown("done\nfile: a.txt", 1)
	s.expectSent("input next")
	s.play(begins, ends, owed, `{"type":"message","id":"other","status":"error_provider","text":"No credit."}`)
	s.expectShown("done", 2)
	s.expectShown("✗ error_provider: No credit.", 1)
}

func TestUnreadSteeringIsReported(t *testing.T) {
	s := sending(t)
	s.play(begins)
	s.say("faster")
	steered := `{"type":"steered","text":"faster","id":"` + s.expectSent("steer faster") + `","status":%q}`
	s.play(fmt.Sprintf(steered, "applied"), fmt.Sprintf(steered, "unread"), ends)
	s.expectShown("ended before the agent read: faster", 1)
	s.expectSent()
}

func TestToolShowsItsMainArgument(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"command":"echo hi","workdir":"/agent","max_output_chars":64000,"timeout":120000}`: "echo hi",
		`{"content":"text","file_path":"a.txt"}`:                                             "a.txt",
		`{"workdir":"/agent","n":[1],"city":"Oslo","unit":"C"}`:                              "Oslo",
		`{"workdir":"/agent","timeout":1}`:                                                   "",
		`{"title":"Notes","body":"cut sh`:                                                    "Notes",
		`not JSON`:                                                                           "not JSON",
	} {
		if got := mainArgument(arguments); got != want {
			t.Errorf("%s: got %q, want %q", arguments, got, want)
		}
	}
}

func TestInputIsNeverResentAfterAGapButStillEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := sending(t)
		s.drop()
		s.greet("one", 500, true)
		s.play(`{"type":"gap"}`)
		time.Sleep(time.Hour)
		s.tick()
		s.expectShown("not sent again", 0) // the running turn may be ours

		s.play(`{"type":"result","id":"other","status":"ok","seq":501}`)
		time.Sleep(doubtTimeout)
		s.tick()
		s.expectShown("not sent again", 1)
		s.expectSent()
	})
}

func TestCancelOutlivesAnOutage(t *testing.T) {
	s := sending(t)
	s.drop()
	s.press(ctrlC)
	s.greet("one", 0, false)
	if id := s.expectSent("cancel"); id != s.inputID {
		t.Errorf("cancelled %q", id)
	}
}

func TestAnswerOutlivesAnOutage(t *testing.T) {
	s := sending(t)
	s.play(begins, asks)
	s.say("1")
	s.expectSent("answer")
	s.drop()
	s.greet("one", 2, true)
	s.expectSent("answer")
}

func TestOverlargeInputIsNotSentAgain(t *testing.T) {
	s := sending(t)
	s.deliver(&event{err: closeError{code: ws.StatusMessageTooBig}})
	s.greet("one", 0, false)
	s.say(strings.Repeat("x", 1000))
	s.expectSent()
	s.expectShown("send less", 2)
}

func TestSteeringThatIsNotTakenBecomesTheNextTurn(t *testing.T) {
	for _, refusal := range []string{`{"type":"error","id":%q}`, `{"type":"steered","status":"unavailable","id":%q}`} {
		s := sending(t)
		s.play(begins)
		s.say("faster")
		s.play(fmt.Sprintf(refusal, s.expectSent("steer faster")))
		s.expectSent()
		s.play(ends)
		s.expectSent("input faster")
	}
}

func TestRequeuedSteeringThatNeverRunsIsNotLostInSilence(t *testing.T) {
	s := sending(t)
	s.play(begins)
	s.say("faster")
	s.play(ends, fmt.Sprintf(`{"type":"steered","status":"requeue","id":%q,"text":"faster","turn":"next","seq":10}`, s.expectSent("steer faster")),
		`{"type":"result","id":"next","status":"rejected","reply":"Draining."}`)
	s.expectShown("(not sent: faster)\n\n✗ rejected: Draining.", 1)
}

func TestResendThatCrossesItsResultShowsOneReply(t *testing.T) {
	s := sending(t)
	s.drop()
	s.greet("one", 0, false)
	s.expectSent("input go")
	s.play(begins, ends, strings.Replace(ends, `,"seq":9`, "", 1))
	s.expectShown("done", 1)
}

func TestGapDoesNotHideAReplyAsAScheduledOne(t *testing.T) {
	s := sending(t)
	s.play(`{"type":"input","id":"s","source":"schedule","seq":1}`, `{"type":"gap"}`, ends)
	s.expectShown("done", 1)
}

func TestCutInputIsMarked(t *testing.T) {
	s := newScript(t)
	s.play(`{"type":"input","id":"other","text":"the start","truncated":true,"seq":1}`)
	s.expectShown("> the start [shortened]", 1)
}

func TestAnotherTurnsRejectionDoesNotEndOurs(t *testing.T) {
	s := sending(t)
	s.play(begins, `{"type":"result","id":"other","status":"rejected","reply":"too many"}`)
	s.say("faster")
	s.expectSent("steer faster")
	s.expectShown("too many", 0)
}

func TestMessagesAndScheduledRepliesShowOnce(t *testing.T) {
	s := newScript(t)
	const message = `{"type":"message","id":"m","text":"report"}`
	s.play(`{"type":"input","id":"s","source":"schedule"}`, `{"type":"delta","text":"report"}`,
		`{"type":"result","id":"s","status":"ok","reply":"report","seq":3}`, message, message)
	s.expectShown("report", 1)
}

func TestReplyIsShownWholeAndOnce(t *testing.T) {
	delta := func(text string) string { return fmt.Sprintf(`{"type":"delta","text":%q}`, text) }
	const step, gap = `{"type":"step"}`, `{"type":"gap"}`
	for name, c := range map[string]struct {
		frames      []string
		reply, want string
	}{
		"streamed":       {[]string{delta("one "), delta("two\n")}, "one two", "one two"},
		"not streamed":   {nil, "one", "one"},
		"extended":       {[]string{delta("one")}, "one\n\ntwo", "one\n\ntwo"},
		"last round":     {[]string{delta("one"), step, delta("one two")}, "one two", "one\none two"},
		"joined rounds":  {[]string{delta("hm"), step, delta("one"), step, delta("two")}, "one\n\ntwo", "hm\none\ntwo"},
		"cut short":      {[]string{delta("one two")}, "one t… [truncated]", "one two"},
		"replaced":       {[]string{delta("one"), `{"type":"replace","text":"two"}`}, "two", "one\n(revised)\ntwo"},
		"different":      {[]string{delta("one")}, "two", "one\n(the whole reply)\ntwo"},
		"a piece missed": {[]string{delta("a"), gap, delta("c")}, "abc", "a\n! some output was missed\nc\n(the whole reply)\nabc"},
	} {
		s := sending(t)
		s.play(begins)
		s.play(c.frames...)
		s.play(fmt.Sprintf(`{"type":"result","id":"$ID","status":"ok","reply":%q}`, c.reply))
		_ = s.screen.draw("", nil)
		if _, got, _ := strings.Cut(s.terminal.String(), "> go\n"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAStrangePartDoesNotLoseTheResult(t *testing.T) {
	s := sending(t)
	s.play(begins, `{"type":"result","parts":[{"type":"new","name":[1]},{"type":"attachment","name":"a.txt"}],"id":"$ID","status":"ok","reply":"done"}`)
	s.expectShown("done\nfile: a.txt", 1)
}

// everyField is a conversation with $X wherever the agent or the gateway chooses the text.
var everyField = []string{
	`{"type":"hello","epoch":"e","name":$X,"description":$X,"conversation_id":$X}`,
	`{"type":"input","id":"$ID","text":$X}`,
	`{"type":"delta","text":$X}`, `{"type":"thought","text":$X}`, `{"type":"replace","text":$X}`,
	`{"type":"status","text":$X}`, `{"type":"warning","text":$X}`, `{"type":"message","text":$X}`,
	`{"type":"tool_call","id":"1","name":$X,"arguments":$X}`, `{"type":"tool_call","id":"2","name":$X,"arguments":$ARGUMENTS}`,
	`{"type":"tool_result","id":"1","name":$X,"content":$X,"isError":true}`,
	`{"type":"steered","status":"applied","text":$X}`, `{"type":"steered","status":"uncertain","text":$X,"reason":$X}`,
	`{"type":"ask","ask":{"status":"pending","message":$X,"questions":[{"header":$X,"question":$X,"options":[{"label":$X,"description":$X}]}]}}`,
	`{"type":"error","error":$X}`, `{"type":"steered","status":"unread","text":$X}`,
	`{"type":"result","id":"c","command":$X,"status":"ok","reply":$X}`, `{"type":"message","status":$X,"text":$X}`,
	`{"type":"result","id":"$ID","status":"ok","reply":$X,"model":$X,"usage":{"tokens":{"input":1}},"parts":[
		{"type":"attachment","name":$X,"reference":{"id":$X}},{"type":"failure","message":$X}]}`,
	`{"type":"result","id":"$ID","status":$X,"reply":$X}`,
}

func FuzzAgentTextCannotControlTheTerminal(f *testing.F) {
	for _, seed := range []string{"\x1b]52;c;aGk=\a", "\x1b[2A\x1b[J", "a\rb\b\x7f\x0e\x00", "\u009b31m\u0090", "\u202eabc\u2066\u2028", "\xc2", "\x9b", "]0;x\a\x1b", `{"type":"gap"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var drawn, piped bytes.Buffer
		display := &screen{out: &drawn, monochrome: true}
		display.resize(40, 24)
		c := newChat(target{}, request{}, display)
		p := &pipe{out: &piped, log: &piped}
		p.conversation.show = p.show

		quoted, _ := jsontext.AppendQuote(nil, text)
		arguments, _ := jsontext.AppendQuote(nil, `{"a":`+string(quoted)+"}")
		fill := strings.NewReplacer("$X", string(quoted), "$ARGUMENTS", string(arguments), "$ID", "own")
		for _, message := range append(everyField, text) {
			for _, to := range []*conversation{&c.conversation, &p.conversation} {
				e := event{}
				if e.decode([]byte(fill.Replace(message))); e.Type == "hello" {
					e.socket = &socket{outbox: make(chan ws.Frame, 10)}
				}
				if to.own == nil {
					to.own = &turn{id: "own", begun: true, sent: true}
				}
				_ = to.handle(&e)
			}
			// The transcript has no sequences at all before it is drawn, so none can pass for the screen's own.
			requireInert(t, strings.ReplaceAll(display.fresh.String(), "\r\n", "\n"))
			_ = c.draw()
		}
		c.leave(nil)
		requireInert(t, strings.ReplaceAll(ownSequence.ReplaceAllString(drawn.String(), ""), "\r", ""))
		requireInert(t, piped.String())
		requireInert(t, closeError{reason: text}.Error()+target{}.explainRefusal(&http.Response{}, text).Error()+target{}.explainFailure(errors.New(text)).Error())
	})
}

func requireInert(t *testing.T, output string) {
	t.Helper()
	controls := func(r rune) bool { return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
	if !utf8.ValidString(output) || strings.ContainsFunc(output, controls) {
		t.Fatalf("a control got through: %q", output)
	}
}
