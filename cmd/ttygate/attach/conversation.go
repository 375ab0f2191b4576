package attach

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/bridge/operator"
)

const (
	// doubtTimeout is how long a conversation must be idle to show that a turn is not waiting in it.
	doubtTimeout = 3 * time.Second
	maxSeen      = 4096 // ids of messages and turns remembered
)

// unbegun stands in for the type of a result that has no input: of a command, or a turn that never began.
const unbegun = "unbegun"

// isCommand reports whether the gateway answers text itself, which it does during a turn too.
func isCommand(text string) bool {
	return stopsTurns(text) || isAnyOf(text, "/compact", "/status", "/help")
}

func stopsTurns(text string) bool { return isAnyOf(text, "/stop", "/reset") }

func isAnyOf(text string, commands ...string) bool {
	return slices.Contains(commands, strings.ToLower(strings.TrimSpace(text)))
}

// A turn is an input of ours that has no result yet.
type turn struct {
	id        string
	input     []byte
	sent      bool // on some socket, so it may have run
	begun     bool
	cancelled bool
	doubtful  bool // its frames may be gone, so it is never sent again
}

// A conversation follows the full stream, and sees that our turn runs at most
// once and always ends, whatever becomes of the connection.
type conversation struct {
	// show gets each frame that is news. own marks the input and the result of our
	// turn; a turn that is refused or lost gets a result too.
	show func(f *frame, own bool)

	draft   request // what the next input has besides its text; only the first has files
	hello   frame
	socket  *socket // nil while disconnected
	ready   bool    // connected, and past the replay
	heard   time.Time
	running bool
	current string        // the running turn's id, if its input was seen
	ask     *operator.Ask // the running turn's latest
	reply   *request      // our answer to ask, until the next snapshot
	own     *turn
	seen    []string // the messages and replies that have been shown
	position
}

// handle takes in an event. Its error is final.
func (c *conversation) handle(e *event) error {
	if e.err != nil {
		return c.disconnected(e.err)
	}
	c.heard = time.Now()
	news := false
	if e.socket != nil {
		c.connected(e)
	} else if news = c.advanceTo(&e.frame); news {
		c.receive(&e.frame)
	}
	// Only the replay can tell whether the last socket's input arrived.
	if !c.ready && (c.seq >= c.hello.Seq || news && e.Type == "gap") {
		c.ready = true
		c.transmit()
		if c.reply != nil { // the agent refuses an answer that it has had
			c.send(*c.reply)
		}
	}
	return nil
}

func (c *conversation) connected(e *event) {
	if c.own != nil && c.own.begun && c.hello.Epoch != e.Epoch { // its result should follow, unless it was deleted
		c.own.doubtful = true
	}
	c.resume(&e.frame, c.hello.Epoch)
	c.show(&e.frame, false)
	c.hello, c.socket, c.running = e.frame, e.socket, e.Running
}

// lostFrames leaves our turn to whatever result may still come.
func (c *conversation) lostFrames() {
	c.follow("")
	if c.own != nil && c.own.sent {
		c.own.doubtful = true
	}
}

func (c *conversation) disconnected(err error) error {
	c.socket, c.ready = nil, false
	if _, final := errors.AsType[finalError](err); final {
		return err
	}
	if closed, ok := errors.AsType[closeError](err); ok && closed.code == ws.StatusMessageTooBig && c.own != nil && !c.own.begun {
		c.fail("the input is over the size limit of the gateway or a proxy; send less")
	}
	return nil
}

func (c *conversation) receive(f *frame) {
	own, hidden := c.own != nil && c.own.id == f.ID, false
	switch f.Type {
	case "gap":
		c.lostFrames()
	case "input":
		c.running = true
		if c.follow(f.ID); own {
			c.own.begun = true
		}
	case "ask":
		c.ask, c.reply = f.Ask, nil
	case "result":
		hidden = !own && f.Seq == 0 && slices.Contains(c.seen, f.ID) // the answer to a resend that crossed its result
		c.end(f, own)
	case "error":
		if own {
			c.fail(f.Error)
			return
		}
		c.reply = nil
	case "message":
		if own { // our turn's reply, whose result we missed
			c.conclude(f)
			return
		}
		if hidden = slices.Contains(c.seen, f.ID); !hidden {
			c.remember(f.ID)
		}
	}
	if !hidden {
		c.show(f, own)
	}
}

// end takes in a result. That of a command, or of a turn that never began, may come in the middle of another turn.
func (c *conversation) end(result *frame, own bool) {
	if result.ID == c.current || c.current == "" && result.Seq != 0 && result.Status != "rejected" && result.Command == "" {
		c.running = false
		c.follow("")
	} else if result.Status != "ok" || result.Command != "" || c.current != "" {
		result.Type = unbegun
	}
	if own {
		c.own = nil
	}
}

func (c *conversation) follow(turnID string) {
	c.current, c.ask, c.reply = turnID, nil, nil
}

// remember notes that a message or a turn's reply has been shown, as either may come again.
func (c *conversation) remember(id string) {
	if id != "" {
		c.seen = append(c.seen[max(0, len(c.seen)-maxSeen):], id)
	}
}

// tick gives up on a doubtful turn once it is plain that no result will come.
func (c *conversation) tick() {
	if c.own != nil && c.own.doubtful && c.ready && !c.running && time.Since(c.heard) >= doubtTimeout {
		c.fail("the turn's outcome was lost with the connection; it may have run, and is not sent again")
	}
}

func (c *conversation) fail(why string) {
	c.conclude(&frame{ID: c.own.id, Status: "failed", Text: why})
}

// conclude ends our turn with a message in place of its result.
func (c *conversation) conclude(f *frame) {
	f.Type, f.Reply = "result", f.Text
	if c.current != "" && c.current != f.ID {
		f.Type = unbegun
	}
	c.own = nil
	c.show(f, true)
}

// start begins our turn, as soon as there is a socket. We must have no other.
func (c *conversation) start(text string) {
	c.own = &turn{id: rand.Text()} // the gateway remembers ids, so they must differ between runs too
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		c.fail("the text is not UTF-8, nor UTF-16 with a byte order mark; convert it, for example with iconv")
		return
	}
	var input request
	if !isCommand(text) {
		input, c.draft.Images, c.draft.Files = c.draft, nil, nil
	}
	input.Type, input.ID, input.Text = "input", c.own.id, text
	c.own.input = input.encode()
	c.transmit()
}

// command sends a command now, whatever is running. It is never sent again, when it might mean another turn.
func (c *conversation) command(text string) {
	c.send(request{Type: "input", ID: rand.Text(), Text: text})
}

// transmit tells the current socket what we want of our turn.
func (c *conversation) transmit() {
	own, limit := c.own, c.hello.Limits.MessageBytes
	switch {
	case own == nil || !c.ready:
	case own.cancelled:
		// If the input never arrived, nothing will answer the cancel.
		own.doubtful = true
		c.send(request{Type: "cancel", ID: own.id})
	case own.begun || own.doubtful:
	case limit > 0 && len(own.input) > limit:
		c.fail(fmt.Sprintf("the input is %s, over the gateway's limit of %s; send less, or raise its TTY_MAX_MESSAGE", byteSize(len(own.input)), byteSize(limit)))
	default:
		own.sent = true
		c.socket.send(ws.NewTextFrame(own.input))
	}
}

// cancel stops our turn, or else the running one.
func (c *conversation) cancel() {
	switch {
	case c.own == nil:
		c.send(request{Type: "cancel", ID: c.current})
	case c.own.sent:
		c.own.cancelled = true
		c.transmit()
	default:
		c.fail("cancelled before it was sent")
	}
}

// answer replies to the open question. The next snapshot opens the next one.
func (c *conversation) answer(answer operator.Answer) {
	c.reply = &request{Type: "answer", InteractionID: c.ask.InteractionID, Answers: []operator.Answer{answer}}
	c.send(*c.reply)
}

// send drops the request if there is no socket.
func (c *conversation) send(r request) {
	if c.ready {
		c.socket.send(ws.NewTextFrame(r.encode()))
	}
}

// hangUp closes the socket, and shows what is still on its way.
func (c *conversation) hangUp(events <-chan event) {
	if c.socket != nil {
		c.socket.close()
	}
	for timeout := time.After(closeTimeout); c.socket != nil; {
		select {
		case e := <-events:
			_ = c.handle(&e) // any error ends the socket, as was asked
		case <-timeout:
			return
		}
	}
}
