package attach

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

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

	eof         bool
	lineNumber  int
	next        string // a line that has been read but not used
	turnLine    int
	asked       time.Time // when the open question appeared
	interrupted time.Time
	turns       int
	failures    int
	err         error // ends the run
}

func runPipe(ctx context.Context, to target, images []image, interrupts <-chan os.Signal) error {
	gateway := &link{to: to, patience: pipePatience}
	defer gateway.start(ctx)()
	p := &pipe{to: to, out: os.Stdout, log: os.Stderr, patient: isTerminal(os.Stdin)}
	p.conversation = conversation{show: p.show, images: images}
	return p.run(ctx, gateway, interrupts)
}

func (p *pipe) run(ctx context.Context, gateway *link, interrupts <-chan os.Signal) error {
	scanner := bufio.NewScanner(os.Stdin)
	scanner.Buffer(nil, maxLineBytes)
	input := scan(scanner)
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
	if p.lineNumber++; p.lineNumber == 1 {
		line = strings.TrimPrefix(line, "\ufeff")
	}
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
	case p.ask.Active() == nil || p.reply != nil || p.own == nil || p.own.cancelled:
	case p.ownRuns():
		p.settleQuestion()
	case time.Since(p.asked) > pipePatience:
		p.note("cancelling the turn: nobody has answered the question that it waits behind")
		p.cancel()
	}
	if p.own == nil && (p.next != "" || p.eof && p.images != nil) {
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
	case "hello":
		if p.hello.Epoch == "" {
			p.seq = f.Seq // nothing of ours is in the replay
		}
	case "message":
		p.note("message: " + f.Text)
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
		if own {
			p.showResult(f)
		}
	}
}

func (p *pipe) showQuestion(f *frame) {
	p.asked = time.Now()
	switch {
	case f.Ask.Active() == nil:
	case p.ownRuns():
		p.note(tty.QuestionText(f.Ask))
	default:
		p.note("another client's turn has asked a question, and runs first")
	}
}

func (p *pipe) showResult(f *frame) {
	if f.Status != "ok" {
		p.failures++
		p.note(fmt.Sprintf("line %d: %s: %s", p.turnLine, f.Status, f.Reply))
		return
	}
	if _, err := fmt.Fprintln(p.out, strings.TrimSuffix(inert(f.Reply), "\n")); err != nil {
		p.err = err
	}
	for _, line := range describeParts(f.Parts, &p.to, p.hello.Conversation) {
		p.note(line)
	}
}

func (p *pipe) note(text string) { fmt.Fprintln(p.log, inert(text)) }
