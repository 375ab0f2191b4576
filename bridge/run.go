package bridge

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

var batches = sync.Pool{New: func() any { return new(tty.Batch) }}

func recycle(out *tty.Batch) {
	if cap(out.Full)+cap(out.Plain) <= 1<<20 { // one huge line should not stay in memory
		out.Reset()
		batches.Put(out)
	}
}

var errBrokenStream = errors.New("the agent's stream ended before the turn did")

// run takes the running turn from its request to its result.
func (c *conversation) run(t *turn) {
	config := &c.hub.config
	config.Mailbox.AwaitHistory(t.live, c.id)

	logStart := sync.OnceFunc(func() { c.hub.logTurn(c.id, t).Msg("turn started") })
	stream, err := config.Agent.OpenTurn(t.live, t.body.Reader(), func() error { return c.sending(t) }, logStart)
	logStart()
	t.body.Close()
	if err == nil {
		err = c.relay(t, stream) // returns locked
	} else {
		c.mu.Lock()
	}

	// Frames about a question belong before the result.
	c.closeQuestionLocked(t)
	if t.question != nil {
		c.unlock()
		t.asking.Wait()
		c.mu.Lock()
	}
	ending, causeName := conclude(t, err)
	unreceived := c.endLocked(t, ending, causeName)
	if t.deadline != nil {
		t.deadline.Stop()
	}
	c.unlock()

	if stream != nil {
		stream.Close(err == nil)
	}
	t.hangUp()
	c.hold(unreceived)
}

// sending is the last moment at which a turn can be held back.
func (c *conversation) sending(t *turn) error {
	c.mu.Lock()
	t.sent = t.stopped == nil
	c.mu.Unlock()
	if !t.sent {
		return t.live.Err()
	}
	if t.prompt != nil {
		return t.prompt.starting()
	}
	return nil
}

// relay translates the stream until its terminal frame. It returns with the
// conversation locked, so that the last frames and the result share a write.
func (c *conversation) relay(t *turn, stream *operator.Stream) error {
	out := batches.Get().(*tty.Batch)
	defer recycle(out)

	c.mu.Lock()
	close(t.accepted)
	t.translator.Accept(out)
	c.emitLocked(t, out)
	if stream.Buffered() {
		c.mu.Unlock() // step 1 can share a write with what is here already
	} else {
		c.unlock()
	}
	for {
		lines, readErr := stream.Lines()
		c.hub.reclaim() // first, or every running turn would add a line to memory that is full
		c.mu.Lock()
		spoke := t.translator.Spoke
		err := t.translator.Feed(out, lines)
		c.emitLocked(t, out)
		c.countExcessLocked(t)
		c.followQuestionLocked(t)
		if t.translator.Spoke != spoke {
			c.hub.config.Metrics.FirstOutput.Observe(time.Since(t.began).Seconds())
		}

		cutShort := readErr != nil && !bytes.HasSuffix(lines, []byte("\n"))
		switch {
		case t.translator.Ending != nil:
			return nil
		case errors.Is(readErr, operator.ErrLineTooLong):
			return readErr
		case err != nil && !cutShort:
			return err
		case readErr != nil:
			return errBrokenStream
		}
		c.unlock()
	}
}
