package conversation

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

var (
	cancelFrame = object{"type": "cancel"}
	pingFrame   = object{"type": "ping"}
)

func input(id, text string) object { return object{"type": "input", "id": id, "text": text} }

// A socket adds the checks that most tests make.
type socket struct {
	*harness.Socket
	t *testing.T
}

func open(t *testing.T, target harness.Target) *socket {
	t.Helper()
	return &socket{harness.Open(t, target), t}
}

func (s *socket) say(text string) {
	s.t.Helper()
	s.Send(harness.Input(text))
}

// begin starts a turn, and returns once the agent has accepted it.
func (s *socket) begin(text string) harness.Frames {
	s.t.Helper()
	s.say(text)
	return s.await("step")
}

// await reads up to a frame of this type, with no result or error on the way.
func (s *socket) await(frameType string) harness.Frames {
	s.t.Helper()
	frames := s.Until(frameType, "result", "error")
	if frames.Last().Type != frameType {
		s.t.Fatalf("got %s, want a %s frame", frames.Last(), frameType)
	}
	return frames
}

// ends reads up to a result, which must have this status and a reply with all these words.
func (s *socket) ends(status string, words ...string) harness.Frame {
	s.t.Helper()
	result := s.await("result").Last()
	if result.Status != status || result.Reply == "" {
		s.t.Fatalf("got %s, want status %s and a reply", result, status)
	}
	wantWords(s.t, result.Reply, words...)
	return result
}

// ask sends an input whose result must be ok, with all these words.
func (s *socket) ask(text string, words ...string) harness.Frame {
	s.t.Helper()
	s.say(text)
	return s.ends("ok", words...)
}

// refuses sends a frame that must get an error with all these words.
func (s *socket) refuses(frame any, words ...string) {
	s.t.Helper()
	s.Send(frame)
	wantWords(s.t, s.await("error").Last().Error, words...)
}

// quiet checks that nothing has come since the last frame read. When it
// returns, the gateway has handled all that this socket sent before.
func (s *socket) quiet() {
	s.t.Helper()
	s.Send(pingFrame)
	s.Expect("pong")
}

// sync is quiet for a socket that may be sent anything but a result or an error meanwhile.
func (s *socket) sync() {
	s.t.Helper()
	s.Send(pingFrame)
	s.await("pong")
}

// carriesOn checks that the socket takes another turn, and that nothing of an earlier one trails in.
func (s *socket) carriesOn() {
	s.t.Helper()
	if frames := s.Turn("echo next"); len(frames.Of("step")) != 1 || frames.Last().Reply != "next" {
		s.t.Fatalf("the next turn gave %v", frames)
	}
	s.quiet()
}

// after is the query that resumes this socket's log after seq.
func (s *socket) after(seq int) string { return fmt.Sprintf("epoch=%s&after=%d", s.Hello.Epoch, seq) }

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(strings.ToLower(text), strings.ToLower(word)) {
			t.Errorf("%.500q lacks %q", text, word)
		}
	}
}

func want[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s = %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(expected))
	}
}

// wantRising checks that the frames' seq rises by one from first.
func wantRising(t *testing.T, frames harness.Frames, first int) {
	t.Helper()
	for i, frame := range frames {
		if frame.Seq != first+i {
			t.Fatalf("got %s, want seq %d", frame, first+i)
		}
	}
}
