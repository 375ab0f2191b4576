package main

import (
	"fmt"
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
		hello   = `{"type":"hello","epoch":"e"}`
		step1   = `{"type":"step","seq":1}`
		step3   = `{"type":"step","seq":3}`
		gap     = `{"type":"gap"}`
		input   = "the client sends an input"
		resume  = "the client reconnects"
		reset   = "the client resets its socket"
		kill    = "the gateway is killed"
		flood   = "the conversation is flooded"
		trouble = "the agent has trouble"
		finish  = "the agent replies to a closed socket"
		epoch2  = `{"type":"hello","epoch":"f"}`
		refusal = `{"type":"result","status":"rejected"}`
	)
	result := fmt.Sprintf(`{"type":"result","id":"hi","seq":1,"status":"ok","reply":%q}`, replyTo("hi"))
	held := fmt.Sprintf(`{"type":"message","id":"x","text":%q}`, replyTo("hi"))
	for name, c := range map[string]struct {
		full   bool
		events []string
		want   string
	}{
		"a jump after a gap":     {true, []string{hello, step1, flood, resume, hello, gap, step3}, ""},
		"a lost frame":           {true, []string{hello, step1, resume, hello, step3}, "seq 3 came after 1"},
		"a repeated frame":       {true, []string{hello, step1, flood, resume, hello, gap, step1}, "seq 1 came after 1"},
		"a silent new epoch":     {true, []string{hello, kill, resume, epoch2, step1}, "no gap"},
		"a needless epoch":       {true, []string{hello, resume, epoch2}, "a new epoch with no kill"},
		"a needless gap":         {true, []string{hello, step1, resume, hello, gap}, "a gap with no"},
		"a flood long past":      {true, []string{hello, flood, input, result, resume, hello, gap}, "a gap with no"},
		"a needless rejection":   {false, []string{hello, input, refusal}, "nothing explains"},
		"a backlog's rejection":  {false, []string{hello, trouble, input, refusal}, ""},
		"a held reply":           {false, []string{hello, input, resume, finish, hello, held}, ""},
		"a lost reply":           {false, []string{hello, input, resume, finish, hello}, "the reply <"},
		"a reply lost in a kill": {false, []string{hello, input, resume, finish, kill, hello}, ""},
		"a repeated reply":       {false, []string{hello, input, result, resume, hello, held}, "repeats a result"},
		"a repeat after a reset": {false, []string{hello, input, result, reset, resume, hello, held}, ""},
		"two results":            {true, []string{hello, `{"type":"result","id":"a","seq":1}`, `{"type":"result","id":"a","seq":2}`}, "a second result"},
		"an old socket's turn":   {false, []string{hello, input, resume, hello, `{"type":"result"}`}, "no input"},
		"a wrong reply":          {false, []string{hello, input, `{"type":"result","status":"ok","reply":"no"}`}, "nothing explains"},
		"a needless failure":     {false, []string{hello, input, `{"type":"result","status":"error_agent"}`}, "nothing explains"},
		"no result":              {false, []string{hello, input}, "1 inputs have no result"},
		"a strayed message":      {false, []string{hello, `{"type":"message","id":"message-1","text":"message-1 for b ⏰"}`}, "another conversation's"},
	} {
		v := newView("a", c.full, new(ledger), new(excuses), new(room))
		spells := map[string]*spell{reset: &v.cutOff, kill: &v.faults.gatewayDown, flood: &v.room.flood, trouble: &v.faults.agentTrouble}
		v.dialed = time.Now()
		var err error
		for _, event := range c.events {
			time.Sleep(time.Microsecond) // the order of events is told by the clock
			switch {
			case spells[event] != nil:
				spells[event].end()
			case event == finish:
				lost, _ := v.books.orphans.Load(replyTo("hi"))
				v.books.owe(replyTo("hi"), lost.(func() bool))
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
		"90 MiB of memory":  {memory: 90, buffers: 20},
		"70 MiB of buffers": {buffers: 70},
	} {
		if err := after.within(before.allowance(after.buffers, 64)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
