package bridge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

const (
	maxWaiting = 8
	// An input is echoed for viewers to read. A pasted file need not fill the log, or memory while it waits.
	maxEchoBytes        = 256 << 10
	maxWaitingEchoBytes = 8 << 10

	// A cancelled turn has 2 s to end. The agent gets most of that to end it itself.
	cancelGrace   = 1500 * time.Millisecond
	cancelTimeout = 10 * time.Second
)

// A turn is one accepted input, from then until its result.
type turn struct {
	id, subject string
	opening     tty.Opening
	body        *Spooled
	prompt      *prompt       // nil for a client's turn
	requeued    bool          // it began as steering
	done        chan struct{} // closed once it has its result

	// Under the conversation's lock.
	translator tty.Translator
	plain      *Session // the plain socket that awaits it
	excess     int      // of the translator's, as the budget has counted it
	stopped    *cause
	ending     *tty.Ending

	// Set when it begins.
	began    time.Time
	firstSeq uint64
	live     context.Context    // ends when its connection must close
	hangUp   context.CancelFunc // ends live
	sent     bool               // the agent may have it
	accepted chan struct{}      // closed when the agent has
	deadline *time.Timer        // hangs up after a cancel

	question  *question
	answering *answering
	steering  int // unsettled
	lastSteer *steering

	asking sync.WaitGroup // calls that its result waits for
	calls  sync.WaitGroup // calls that the next turn waits for, lest they hit it
}

func (h *Hub) newTurn(id, subject string, p *prompt, request *operator.Request) (*turn, error) {
	if id == "" {
		id = newID()
	}
	source := ""
	if p != nil {
		source = "schedule"
	}
	t := &turn{
		id: id, subject: subject, prompt: p, done: make(chan struct{}),
		opening: tty.Opening{ID: id, Text: request.Text, Attachments: len(request.Attachments), Source: source},
		body:    h.config.Spool.New(),
	}
	t.opening.Cut(maxEchoBytes)
	if err := cmp.Or(request.Encode(t.body), t.body.Complete()); err != nil {
		t.body.Close()
		return nil, err
	}
	return t, nil
}

// submitLocked runs a turn, now or after those before it, or rejects it.
func (c *conversation) submitLocked(t *turn) {
	if refused := c.enqueueLocked(t); refused != nil {
		c.endLocked(t, refused.ending(), refused.name)
	}
}

func (c *conversation) enqueueLocked(t *turn) *cause {
	refused := refusedQueue
	if len(c.waiting) < maxWaiting {
		refused = c.hub.admit(c, !c.busy)
	}
	switch {
	case refused != nil:
		if refused.limit != "" {
			c.hub.config.Metrics.Refusals[refused.limit].Inc()
		}
	case c.busy:
		t.opening.Cut(maxWaitingEchoBytes)
		c.waiting = append(c.waiting, t)
	default:
		c.busy = true
		c.beginLocked(t)
		go c.runTurns(t) // Hub.runners has counted it
	}
	return refused
}

func (c *conversation) beginLocked(t *turn) {
	c.running, t.began, t.accepted = t, time.Now(), make(chan struct{})
	t.live, t.hangUp = context.WithCancel(context.Background())
	t.firstSeq = c.publishLocked(t.opening.Line()).first
	t.opening = tty.Opening{}
	c.hub.began(c, t.began)
	c.hub.config.Metrics.RunningTurns.Inc()
}

// runTurns runs t, and then each waiting turn.
func (c *conversation) runTurns(t *turn) {
	defer c.hub.runners.Done()
	growStack(0)
	for t != nil {
		c.run(t)
		t.calls.Wait()

		c.mu.Lock()
		t = nil
		if len(c.waiting) > 0 {
			t = c.waiting[0]
			c.waiting = slices.Delete(c.waiting, 0, 1)
			c.beginLocked(t)
		} else {
			c.busy, c.waiting = false, nil
			c.hub.release(c)
		}
		c.unlock()
	}
}

// growStack takes a new goroutine's stack to a turn's size in one step, while there is nothing on it to move.
//
//go:noinline
func growStack(i int) byte {
	var room [6 << 10]byte
	return room[i]
}

// stopLocked aborts a turn. One that is running ends within 2 s, whatever the agent does.
func (c *conversation) stopLocked(t *turn, why *cause) {
	if t.stopped != nil || t.ending != nil {
		return
	}
	t.stopped = why
	if i := slices.Index(c.waiting, t); i >= 0 {
		c.waiting = slices.Delete(c.waiting, i, i+1)
		c.endLocked(t, why.ending(), why.name)
		return
	}
	if t.answering != nil {
		t.answering.abort()
	}
	// The agent forgets a /cancel that comes before it has registered the turn, but not a hang-up.
	if isClosed(t.accepted) {
		t.deadline = time.AfterFunc(cancelGrace, t.hangUp)
	} else {
		t.hangUp()
	}
	if t.sent {
		t.calls.Go(func() {
			ctx, cancel := context.WithTimeout(c.hub.calls, cancelTimeout)
			defer cancel()
			if c.hub.config.Agent.Cancel(ctx, c.id) != nil {
				t.hangUp()
			}
		})
	}
}

// endLocked gives a turn its one result. It returns the reply if no socket is there to receive it.
func (c *conversation) endLocked(t *turn, ending *tty.Ending, causeName string) *reply {
	t.ending = ending
	t.body.Close()
	out := batches.Get().(*tty.Batch)
	defer recycle(out)
	t.translator.Result(out, t.id, ending)
	result := c.publishLocked(out.Full)
	c.log.markEnd(result, t.id)
	out.Full = out.Full[:0]
	c.emitLocked(t, out)

	for _, s := range c.sessions {
		if s.turn == t {
			s.turn = nil
		}
	}
	if c.running == t {
		c.running = nil
		t.translator.Shrink()
		c.countExcessLocked(t)
		c.hub.config.Metrics.RunningTurns.Dec()
		if len(c.waiting) == 0 {
			c.hub.release(c) // before the result is out, so that whoever sees it finds the place free
		}
	}
	c.hub.count(t)
	c.audits = append(c.audits, audit{t, causeName})
	close(t.done)
	return c.placeReplyLocked(t, result.first)
}

func isClosed(ch chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// A prompt is what a scheduled turn has in place of a socket.
type prompt struct{ starting func() error }

// Prompt runs a scheduled turn, and returns its reply. It calls starting just before the agent is sent it.
func (h *Hub) Prompt(ctx context.Context, conversation, text string, starting func() error) (string, error) {
	t, err := h.newTurn("", "schedule", &prompt{starting}, &operator.Request{Conversation: conversation, Text: text, NoQuestions: true})
	if err != nil {
		return "", err
	}
	c := h.lock(conversation)
	refused := c.enqueueLocked(t)
	c.unlock()
	if refused != nil {
		t.body.Close()
		return "", errors.New(refused.reply)
	}

	select {
	case <-t.done:
	case <-ctx.Done():
		c.mu.Lock()
		c.stopLocked(t, drained)
		c.unlock()
		<-t.done
	}
	if t.ending.Status != tty.OK {
		return "", errors.New(t.ending.Reply())
	}
	return t.ending.Reply(), nil
}
