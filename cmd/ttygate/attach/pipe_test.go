package attach

import (
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestPipeDoesNotAnswerOrWaitForEverOnAnothersQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t)
		p := &pipe{out: io.Discard, log: io.Discard}
		p.conversation.show, s.client = p.show, p
		s.greet("one", 0, true)
		s.play(`{"type":"input","id":"other","seq":1}`, asks)
		p.read("go", true)
		p.advance()
		p.read("1", true)
		time.Sleep(pipePatience)
		p.advance()
		s.expectSent("input go")

		time.Sleep(time.Second)
		p.advance()
		if id := s.expectSent("cancel"); id != s.inputID {
			t.Errorf("cancelled %q", id)
		}
	})
}
