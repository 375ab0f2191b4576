package main

import (
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestShortSoak(t *testing.T) {
	if err := run(t.Context(), options{duration: 5 * time.Second, seed: 1, sockets: 64}, t.Output()); err != nil {
		t.Fatal(err)
	}
}

func TestBrokenPromisesAreNoticed(t *testing.T) {
	const (
		hello  = `{"type":"hello","epoch":"e"}`
		step1  = `{"type":"step","seq":1}`
		step3  = `{"type":"step","seq":3}`
		gap    = `{"type":"gap"}`
		input  = "the client sends an input"
		resume = "the client reconnects"
	)
	for name, c := range map[string]struct {
		full   bool
		events []string
		want   string
	}{
		"a jump after a gap":   {true, []string{hello, step1, resume, hello, gap, step3}, ""},
		"a lost frame":         {true, []string{hello, step1, resume, hello, step3}, "seq 3 came after 1"},
		"a repeated frame":     {true, []string{hello, step1, resume, hello, gap, step1}, "seq 1 came after 1"},
		"a silent new epoch":   {true, []string{hello, resume, `{"type":"hello","epoch":"f"}`, step1}, "no gap"},
		"two results":          {true, []string{hello, `{"type":"result","id":"a","seq":1}`, `{"type":"result","id":"a","seq":2}`}, "a second result"},
		"an old socket's turn": {false, []string{hello, input, resume, hello, `{"type":"result"}`}, "no input"},
		"a wrong reply":        {false, []string{hello, input, `{"type":"result","status":"ok","reply":"no"}`}, "nothing explains"},
		"a needless failure":   {false, []string{hello, input, `{"type":"result","status":"error_agent"}`}, "nothing explains"},
		"no result":            {false, []string{hello, input}, "1 inputs have no result"},
		"a strayed message":    {false, []string{hello, `{"type":"message","id":"message-1","text":"message-1 for b ⏰"}`}, "another conversation's"},
	} {
		v := &view{conversation: "a", full: c.full, books: new(ledger), trouble: new(spell), ended: map[string]bool{}}
		var err error
		for _, event := range c.events {
			switch {
			case event == input:
				v.expect("hi", false)
			case event == resume:
				v.disconnected()
			case err == nil:
				_, err = v.see([]byte(event))
			}
		}
		if err == nil {
			err = v.books.outstanding()
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestLostMessageIsNoticed(t *testing.T) {
	var l ledger
	l.receive("early")
	l.accept("early", "delivered")
	l.accept("lost", "held")
	if err := l.outstanding(); err == nil || !strings.Contains(err.Error(), "[lost (held)]") {
		t.Errorf("got %v, want the lost message alone", err)
	}
}

func TestLeaksAreNoticed(t *testing.T) {
	before := usage{goroutines: 30, files: 14, heap: 1, memory: 7}
	for want, after := range map[string]usage{
		"40 goroutines":     {goroutines: 40},
		"20 files":          {files: 20},
		"60 MiB of heap":    {heap: 60, buffers: 30},
		"90 MiB of memory":  {memory: 90},
		"70 MiB of buffers": {buffers: 70},
	} {
		if err := after.within(before); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
