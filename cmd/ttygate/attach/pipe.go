package attach

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxLineBytes  = 64 << 20
	pipePatience  = time.Minute     // for an outage, or a question to someone else
	answerTimeout = 5 * time.Second // for the next line to arrive, when the agent has asked something
	cancelTimeout = 3 * time.Second // the gateway promises 2 s
)

var errInterrupted = errors.New("interrupted")

// A pipe runs lines as turns, one at a time. Only replies go to out.
type pipe struct {
	conversation
	to       target
	out, log io.Writer
	patient  bool // a person types the lines, so a question can wait
	watching bool // there are no lines, and every turn's reply goes to out

	eof         bool
	lineNumber  int
	next        string // a line that has been read but not used
	turnLine    int
	asked       time.Time // when the open question appeared
	interrupted time.Time
	mayBeOwed   bool // the running turn is a socket's
	turns       int
	failures    int
	err         error // ends the run
}

func runPipe(ctx context.Context, gateway *link, first request, interrupts <-chan os.Signal) error {
	p := &pipe{to: gateway.to, out: os.Stdout, log: os.Stderr, patient: isTerminal(os.Stdin), watching: gateway.watch}
	p.conversation = conversation{show: p.show, draft: first}
	gateway.patience = pipePatience
	defer gateway.start(ctx)()
	defer p.hangUp(gateway.events)
	return p.run(ctx, gateway, interrupts)
}

// lineScanner reads lines that end in LF, CRLF or CR, as UTF-16 if a byte order mark says so.
func lineScanner(r io.Reader) *bufio.Scanner {
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxLineBytes)
	searched, afterCR := 0, false
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		searched = max(searched, start)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end := searched + i
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		if searched = len(data); atEOF && len(data) > start {
			return len(data), data[start:], bufio.ErrFinalToken
		}
		return 0, nil, nil
	})
	return scanner
}

func (p *pipe) run(ctx context.Context, gateway *link, interrupts <-chan os.Signal) error {
	scanner := lineScanner(os.Stdin)
	var input <-chan string
	if !p.watching {
		input = scan(scanner)
	}
	ticks := time.NewTicker(time.Second / 4)
	defer ticks.Stop()

	for p.advance(); p.err == nil && !p.finished(); p.advance() {
		var lines <-chan string
		if !p.eof && p.next == "" {
			lines = input
		}
		select {
		case e := <-gateway.events:
			if err := p.handle(&e); err != nil {
				return err
			}
		case line, ok := <-lines:
			p.read(line, ok)
		case <-ticks.C:
			p.tick()
		case <-interrupts:
			if p.own == nil || !p.interrupted.IsZero() {
				return errInterrupted
			}
			p.interrupted = time.Now()
			p.cancel()
		case <-ctx.Done():
			return errInterrupted
		}
	}
	switch {
	case p.err != nil:
		return p.err
	case errors.Is(scanner.Err(), bufio.ErrTooLong):
		return fmt.Errorf("line %d is over %s; it and the rest were not sent", p.lineNumber+1, byteSize(maxLineBytes))
	case scanner.Err() != nil:
		return scanner.Err()
	case p.failures > 0:
		return fmt.Errorf("%d of %d turns failed", p.failures, p.turns)
	}
	return nil
}

// finished waits for hello even with no input, so that an empty pipe tests the connection.
func (p *pipe) finished() bool { return p.eof && p.own == nil && p.hello.Epoch != "" }

func (p *pipe) read(line string, ok bool) {
	if p.eof = !ok; p.eof {
		return
	}
	p.lineNumber++
	line = strings.TrimPrefix(line, "\ufeff") // joined files each have one
	if strings.TrimSpace(line) != "" {
		p.next = line
	}
}

// advance does whatever the last event has made possible.
func (p *pipe) advance() {
	if !p.interrupted.IsZero() {
		if p.own == nil || time.Since(p.interrupted) > cancelTimeout {
			p.err = errInterrupted
		}
		return
	}
	switch {
	case p.patient && p.own != nil && p.ready && isCommand(p.next): // a script's commands wait their turn
		p.command(p.next)
		p.next = ""
	case p.ask.Active() == nil || p.reply != nil || p.own == nil || p.own.cancelled:
	case p.ownRuns():
		p.settleQuestion()
	case time.Since(p.asked) > pipePatience:
		p.note("cancelling the turn: nobody has answered the question that it waits behind")
		p.cancel()
	}
	if p.own == nil && (p.next != "" || p.eof && p.draft.attached() > 0) {
		text := p.next
		p.next, p.turnLine = "", p.lineNumber
		p.turns++
		p.start(text)
	}
}

// ownRuns gives us the benefit of the doubt, as a gap may have hidden whose turn is running.
func (p *pipe) ownRuns() bool {
	return p.own != nil && (p.own.begun || p.own.doubtful && p.current == "")
}

// settleQuestion answers with the next line if that picks from the options. Any
// other line was written as a turn, by someone who had not seen the question.
func (p *pipe) settleQuestion() {
	if p.next == "" && !p.eof && (p.patient || time.Since(p.asked) < answerTimeout) {
		return
	}
	if answer := tty.ParseAnswer(p.ask.Active(), p.next); p.next != "" && (answer.CustomReply == "" || p.patient) {
		p.next = ""
		p.answer(answer)
		return
	}
	p.note("cancelling the turn: to answer a question from a pipe, put an option's number or label on the next line")
	p.cancel()
}

func (p *pipe) show(f *frame, own bool) {
	switch f.Type {
	case "input":
		p.mayBeOwed = f.Source == ""
	case "message":
		if f.Status != "" && f.Status != "ok" {
			f.Text = f.Status + ": " + f.Text
		}
		p.note("message: " + f.Text)
		p.noteParts(f)
	case "warning":
		p.note("warning: " + f.Text)
	case "error":
		p.note("refused: " + f.Error)
		if p.own != nil && !p.own.cancelled { // it was our answer, so the question would stay open
			p.cancel()
		}
	case "ask":
		p.showQuestion(f)
	case "result", unbegun:
		switch {
		case own || p.watching && f.Type == "result":
			p.showResult(f)
		case f.Command != "":
			p.note(f.Command + ": " + f.Reply)
		case f.Type == "result" && p.mayBeOwed: // its sender may have gone, and the gateway counts it as delivered here
			p.note(fmt.Sprintf("another client's turn: %s: %s", f.Status, f.Reply))
			p.noteParts(f)
		}
	}
}

func (p *pipe) showQuestion(f *frame) {
	p.asked = time.Now()
	switch {
	case f.Ask.Active() == nil:
	case p.ownRuns() || p.watching:
		p.note(tty.QuestionText(f.Ask))
	default:
		p.note("another client's turn has asked a question, and runs first")
	}
}

func (p *pipe) showResult(f *frame) {
	p.remember(f.ID)
	if f.Status != "ok" && p.watching {
		p.note(f.Status + ": " + f.Reply)
		return
	}
	if f.Status != "ok" {
		p.failures++
		p.note(fmt.Sprintf("line %d: %s: %s", p.turnLine, f.Status, f.Reply))
		return
	}
	if _, err := fmt.Fprintln(p.out, strings.TrimSuffix(inert(f.Reply), "\n")); err != nil {
		p.err = err
	}
	p.noteParts(f)
}

func (p *pipe) noteParts(f *frame) {
	for _, line := range describeParts(f.Parts, p.to, p.hello.Conversation) {
		p.note(line)
	}
}

func (p *pipe) note(text string) { fmt.Fprintln(p.log, inert(text)) }
