package attach

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/tty"
)

const maxQueued = 100 // lines waiting to be turns

// A chat is the interactive mode: what each key does, and what each frame shows.
type chat struct {
	conversation
	to         target
	screen     *screen
	transcript transcript
	editor     *editor

	queue    []string          // typed lines that wait for our turn to end
	steers   map[string]string // unsettled ones: the text, by id
	requeued map[string]string // our steering that is to be a turn: the text, by that turn's id
	question string            // the open question as shown, so that it is shown once
	earlier  bool              // the line was begun before the question came, so it is no answer
	since    time.Time         // when the running turn began, as far as we saw
	outage   error             // the latest
	hint     string            // for the status row, until the next key
	watching bool              // there is no input line
	done     bool
}

func newChat(to target, first request, display *screen) *chat {
	c := &chat{to: to, screen: display, transcript: transcript{screen: display}, editor: newEditor(), steers: map[string]string{}, requeued: map[string]string{}}
	c.conversation = conversation{show: c.show, draft: first}
	return c
}

func (c *chat) busy() bool { return c.running || c.own != nil }

func (c *chat) canSteer() bool {
	return c.ready && c.running && slices.Contains(c.hello.Features, "steer") &&
		(c.own == nil || c.own.begun && !c.own.cancelled) && !c.transcript.muted && len(c.queue) == 0 && c.draft.attached() == 0
}

func (c *chat) handle(e *event) error {
	if e.err != nil {
		if c.outage = e.err; len(c.steers) > 0 {
			c.screen.line(yellow, "! the connection dropped, so your steering may not have arrived")
			clear(c.steers)
		}
	}
	return c.conversation.handle(e)
}

func (c *chat) press(key string) {
	c.hint = ""
	switch {
	case c.watching:
		c.done = key == ctrlC || key == ctrlD
	case key == "\r" || key == "\n":
		c.enter()
	case key == ctrlC:
		c.interrupt()
	case key == ctrlD && c.editor.text() == "":
		c.done = true
	default:
		c.editor.press(key)
	}
	c.earlier = c.earlier && c.editor.text() != ""
}

// enter sends the line as a command, an answer, steering or a turn. A line that cannot go yet stays.
func (c *chat) enter() {
	text, question := c.editor.text(), c.ask.Active()
	if c.earlier {
		question = nil
	}
	switch {
	case strings.TrimSpace(text) == "" && (c.draft.attached() == 0 || question != nil):
	case isCommand(text) && !c.ready:
		return
	case isCommand(text):
		c.screen.line(bold, prompt+text)
		if stopsTurns(text) {
			c.dropQueue()
		}
		c.command(text)
	case question != nil && c.reply != nil:
		return
	case question != nil:
		c.answer(tty.ParseAnswer(question, text))
		c.screen.line(bold, prompt+text)
	case len(c.queue) >= maxQueued:
		c.hint = "too many lines are waiting; Ctrl-C drops them"
		return
	case c.canSteer() && len(c.steers) < maxQueued:
		id := rand.Text()
		c.steers[id] = text
		c.send(request{Type: "steer", ID: id, Text: text})
	default:
		c.queue = append(c.queue, text)
	}
	c.editor.take()
}

func (c *chat) dropQueue() {
	if len(c.queue) > 0 {
		c.screen.line(dim, fmt.Sprintf("(%d waiting not sent; Up brings them back)", len(c.queue)))
		c.queue = nil
	}
}

func (c *chat) interrupt() {
	c.dropQueue()
	if c.busy() {
		c.cancel()
		return
	}
	c.editor.take()
	c.hint = "Ctrl-D leaves"
}

// advance starts the next waiting line as a turn.
func (c *chat) advance() {
	for c.own == nil && len(c.queue) > 0 {
		text := c.queue[0]
		c.queue = c.queue[1:]
		c.start(text)
	}
}

func (c *chat) show(f *frame, own bool) {
	switch f.Type {
	case "hello":
		c.showHello(f)
	case "gap":
		c.transcript.patchy, c.transcript.muted, c.transcript.calls = true, false, nil
		c.screen.line(yellow, "! some output was missed")
	case "input":
		c.showInput(f)
	case "ask":
		c.showQuestion(f)
	case "steered", "error":
		c.showSettlement(f)
	case "message":
		c.showMessage(f)
	case unbegun:
		c.showUnbegun(f, own)
	case "result":
		c.question, c.since = "", time.Now()
		if !c.transcript.muted {
			c.remember(f.ID)
		}
		c.transcript.result(f, describeParts(f.Parts, c.to, c.hello.Conversation))
	default:
		c.transcript.progress(f)
	}
}

func (c *chat) showHello(f *frame) {
	if c.hello.Epoch != "" {
		return
	}
	c.since = time.Now()
	c.screen.line(bold, oneLine(f.Name, 200))
	c.screen.line(plain, oneLine(f.Description, 1000))
	c.screen.line(dim, "Conversation "+oneLine(f.Conversation, 256))
	if c.watching = c.watching || f.Scope == "watch"; c.watching {
		c.screen.line(dim, "You are watching. Ctrl-D leaves.")
	} else {
		c.screen.line(dim, "Ctrl-C cancels a turn, /help lists commands, Ctrl-D leaves.")
	}
	if f.Agent == "down" {
		c.screen.line(yellow, "! the agent is down")
	}
	if f.From > 1 {
		c.screen.line(dim, "(earlier turns are not shown)")
	}
}

func (c *chat) showInput(f *frame) {
	c.since = time.Now()
	c.transcript.reset()
	delete(c.requeued, f.ID)
	if f.Source == "schedule" {
		c.transcript.muted, c.transcript.activity = true, "running a scheduled prompt"
		return
	}
	if f.Truncated {
		f.Text += " [shortened]"
	}
	for _, attached := range f.Files {
		f.Text = strings.TrimSpace(f.Text + " [" + oneLine(cmp.Or(attached.Name, attached.Type), 200) + "]")
	}
	c.transcript.said(prompt, f.Text)
}

// showMessage shows a scheduled message, or a reply that was owed, which has a status.
func (c *chat) showMessage(f *frame) {
	c.screen.paragraph()
	if f.Status != "" && f.Status != "ok" {
		f.Reply = f.Text
		c.transcript.failure(f)
		return
	}
	c.screen.line(cyan, strings.Join(append([]string{"● " + f.Text}, describeParts(f.Parts, c.to, c.hello.Conversation)...), "\n"))
}

// showUnbegun shows a result whose input was not shown, if it answers a command, our input or our steering.
func (c *chat) showUnbegun(f *frame, own bool) {
	text, requeued := c.requeued[f.ID]
	delete(c.requeued, f.ID)
	if requeued {
		c.screen.line(dim, "(not sent: "+text+")")
	}
	if own || requeued || f.Command != "" {
		c.remember(f.ID)
		f.Text = f.Reply
		c.showMessage(f)
	}
}

func (c *chat) showQuestion(f *frame) {
	if f.Ask.Active() == nil {
		if c.question != "" && f.Ask != nil && f.Ask.Status == "expired" {
			c.screen.line(yellow, "! the question expired")
		}
		c.question = ""
	} else if question := tty.QuestionText(f.Ask); question != c.question {
		c.earlier, c.question = c.earlier || c.question == "" && c.editor.text() != "", question
		c.screen.line(cyan, question)
	}
}

// showSettlement says what became of a steer, or why another frame was refused.
// Our steering is never lost to a turn that was just ending: it becomes the next.
func (c *chat) showSettlement(f *frame) {
	text, ours := c.steers[f.ID]
	delete(c.steers, f.ID)
	switch {
	case ours && (f.Type == "error" || f.Status == "unavailable"):
		c.queue = append(c.queue, text)
	case ours && f.Status == "requeue":
		c.requeued[f.Turn] = text
	case f.Type == "error":
		c.screen.line(red, "✗ "+f.Error)
	case f.Status == "applied":
		c.screen.line(bold, "» "+f.Text)
	case f.Status == "uncertain":
		c.screen.line(yellow, "! the agent may not have seen: "+f.Text)
	case f.Status == "unread":
		c.screen.line(yellow, "! the turn ended before the agent read: "+f.Text)
	case f.Status == "discarded":
		c.screen.line(dim, "(not sent: "+f.Text+")")
	}
}

func (c *chat) draw() error {
	if c.watching {
		return c.screen.draw(c.status(), nil)
	}
	return c.screen.draw(c.status(), c.editor)
}

// status words the row above the input.
func (c *chat) status() string {
	var waiting string
	n := len(c.queue) + len(c.steers)
	if c.own != nil && !c.own.begun {
		n++
	}
	if n > 0 {
		waiting = fmt.Sprintf("%d waiting · ", n)
	}
	switch {
	case c.socket == nil:
		return "reconnecting · " + waiting + c.outage.Error()
	case c.hint != "":
		return c.hint
	case c.watching && c.running:
		return "⋯ " + c.transcript.status()
	case c.own != nil && c.own.cancelled:
		return "cancelling"
	case c.ask.Active() != nil && c.earlier:
		return "send or clear this line, then answer"
	case c.ask.Active() != nil && c.reply == nil:
		return "waiting for your answer"
	case c.running:
		enter := "queues"
		if c.canSteer() {
			enter = "steers"
		}
		return fmt.Sprintf("⋯ %s · %v · %sEnter %s", oneLine(c.transcript.status(), c.screen.width/2), time.Since(c.since).Truncate(time.Second), waiting, enter)
	case c.own != nil:
		return "sending"
	case c.draft.attached() > 0:
		return fmt.Sprintf("%d attached for your first message", c.draft.attached())
	}
	return ""
}

// leave says how to come back, and takes the prompt off the screen.
func (c *chat) leave(why error) {
	c.screen.paragraph()
	if c.running && why == nil {
		c.screen.line(dim, "The turn goes on.")
	}
	if c.own != nil && !c.own.sent || len(c.queue) > 0 {
		c.screen.line(yellow, "! some of what you typed was not sent")
	}
	if !errors.Is(why, errDeleted) {
		c.screen.line(dim, "To come back, attach with -conversation "+shellWord(c.hello.Conversation))
	}
	_ = c.screen.draw("", nil) // fails only if the terminal has gone
}

// shellWord quotes text where a shell would need it.
func shellWord(text string) string {
	if strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-_.:") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
