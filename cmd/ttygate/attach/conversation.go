package attach

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/bridge/operator"
)

const (
	// doubtTimeout is how long a conversation must be idle to show that a turn is not waiting in it.
	doubtTimeout = 3 * time.Second
	maxSeen      = 4096 // ids of messages remembered
)

// unbegun stands in for the type of a result whose turn never began.
const unbegun = "unbegun"

// A turn is an input of ours that has no result yet.
type turn struct {
	id        string
	input     []byte
	sent      bool // on some socket, so it may have run
	begun     bool
	cancelled bool
	doubtful  bool // its frames may be gone from the log, so it is never sent again
}

// A conversation follows the full stream, and sees that our turn runs at most
// once and always ends, whatever becomes of the connection.
type conversation struct {
	// show gets each frame that is news. own marks the input and the result of our
	// turn; a turn that is refused or lost gets a result too.
	show func(f *frame, own bool)

	images  []image // for the first turn
	hello   frame
	socket  *socket // nil while disconnected
	ready   bool    // connected, and past the replay
	seq     uint64
	heard   time.Time
	running bool
	current string        // the running turn's id, if its input was seen
	ask     *operator.Ask // the running turn's latest
	reply   *request      // our answer to ask, until the next snapshot
	own     *turn
	seen    []string
}

// handle takes in an event. Its error is final.
func (c *conversation) handle(e *event) error {
	if e.err != nil {
		return c.disconnected(e.err)
	}
	c.heard = time.Now()
	if e.socket != nil {
		c.connected(e)
	} else {
		c.receive(&e.frame)
	}
	// Only the replay can tell whether the last socket's input arrived.
	if !c.ready && (c.seq >= c.hello.Seq || e.Type == "gap") {
		c.ready = true
		c.transmit()
		if c.reply != nil { // the agent refuses an answer that it has had
			c.send(*c.reply)
		}
	}
	return nil
}

func (c *conversation) connected(e *event) {
	restarted := c.hello.Epoch != "" && c.hello.Epoch != e.Epoch
	c.show(&e.frame, false)
	c.hello, c.socket, c.running = e.frame, e.socket, e.Running
	if !restarted {
		return
	}
	c.seq = 0
	c.follow("")
	if c.own != nil && c.own.sent {
		c.fail("the gateway restarted or forgot the turn, which may have run and is not sent again")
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
	if f.Seq != 0 {
		c.seq = f.Seq
	}
	own := c.own != nil && c.own.id == f.ID
	switch f.Type {
	case "gap":
		c.follow("")
		if c.own != nil && c.own.sent {
			c.own.doubtful = true
		}
	case "input":
		c.running = true
		c.follow(f.ID)
		if own {
			c.own.begun = true
		}
	case "ask":
		c.ask, c.reply = f.Ask, nil
	case "result":
		if f.Seq == 0 && !own { // the answer to a resend that crossed the first result
			return
		}
		// A turn that never began may end in the middle of another.
		if f.ID == c.current || c.current == "" && f.Status != "rejected" {
			c.running = false
			c.follow("")
		} else {
			f.Type = unbegun
		}
		if own {
			c.own = nil
		}
	case "error":
		if own {
			c.fail(f.Error)
			return
		}
		c.reply = nil
	case "message":
		if f.ID != "" && slices.Contains(c.seen, f.ID) {
			return
		}
		c.seen = append(c.seen[max(0, len(c.seen)-maxSeen):], f.ID)
	}
	c.show(f, own)
}

func (c *conversation) follow(turnID string) { c.current, c.ask, c.reply = turnID, nil, nil }

// tick gives up on a doubtful turn once it is plain that no result will come.
func (c *conversation) tick() {
	if c.own != nil && c.own.doubtful && c.ready && !c.running && time.Since(c.heard) >= doubtTimeout {
		c.fail("the turn's outcome was lost with the connection; it may have run, and is not sent again")
	}
}

func (c *conversation) fail(why string) {
	failure := frame{Type: "result", ID: c.own.id, Status: "failed", Reply: why}
	if c.current != "" && c.current != failure.ID {
		failure.Type = unbegun
	}
	c.own = nil
	c.show(&failure, true)
}

// start begins our turn, as soon as there is a socket. We must have no other.
func (c *conversation) start(text string) {
	c.own = &turn{id: rand.Text()}
	if !utf8.ValidString(text) {
		c.fail("the text is not UTF-8; convert it, for example with iconv")
		return
	}
	c.own.input = request{Type: "input", ID: c.own.id, Text: text, Images: c.images}.encode()
	c.images = nil
	c.transmit()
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
