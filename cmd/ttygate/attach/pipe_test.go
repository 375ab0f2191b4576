package attach

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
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

func TestPipeRunsCommandsInOrderAndKeepsItsFilesForATurn(t *testing.T) {
	s, out := newScript(t), new(strings.Builder)
	p := &pipe{out: out, log: io.Discard}
	p.conversation, s.client = conversation{show: p.show, draft: request{Files: []file{{}}}}, p
	s.greet("one", 0, false)
	p.read("/status", true)
	p.advance()
	s.expectSent("input /status")
	kept := p.draft.attached()
	p.read("go", true)
	s.play(`{"type":"result","id":"$ID","status":"ok","reply":"Idle.","command":"/status"}`)
	s.expectSent("input go")
	p.read("/reset", true)
	s.play(begins)
	s.expectSent()
	s.play(ends)
	s.expectSent("input /reset")
	if out.String() != "Idle.\ndone\n" || kept != 1 {
		t.Errorf("got %q, with %d files kept", out, kept)
	}
}

func FuzzLines(f *testing.F) {
	f.Add("one\rtwo\r\n\r\n\nthree\r")
	f.Add("one\r\ntwo")
	f.Fuzz(func(t *testing.T, text string) {
		text = "x" + text // no byte order mark
		want := strings.Split(strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n"), "\n")
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			var got []string
			for scanner := lineScanner(r); scanner.Scan(); {
				got = append(got, scanner.Text())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}
