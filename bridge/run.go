package bridge

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A run is a turn's time with the agent.
type run struct {
	agentID string
	began   time.Time
	live    context.Context    // ends when its connection must close
	hangUp  context.CancelFunc // ends live
	started chan struct{}      // closed when the agent takes live input
	asking  sync.WaitGroup     // calls about questions, which its result waits for
	heardAt atomic.Int64       // its age at the agent's last output, or inTool

	// Its goroutine's, until the result.
	translator tty.Translator
	excess     int64 // what the translator holds of the buffer

	// Under the conversation's lock.
	sent      bool // the agent may have it
	timers    []*time.Timer
	question  *question
	steers    []*steer
	unsettled int // of the steers
}

const inTool = -1

// newRun returns a run, which counts as running until endRun.
func (h *Hub) newRun(agentID string) *run {
	r := &run{agentID: agentID, began: time.Now(), started: make(chan struct{})}
	r.live, r.hangUp = context.WithCancel(context.Background())
	h.config.Metrics.RunningTurns.Inc()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runs[r] = struct{}{}
	return r
}

func (h *Hub) endRun(r *run) {
	for _, timer := range r.timers {
		timer.Stop()
	}
	h.config.Metrics.RunningTurns.Dec()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.runs, r)
}

// after sets a timer that ends with the run.
func (r *run) after(d time.Duration, f func()) { r.timers = append(r.timers, time.AfterFunc(d, f)) }

func (r *run) age() time.Duration { return time.Since(r.began) }

// silence is how long the run has now waited for the model.
func (r *run) silence() time.Duration {
	if heardAt := r.heardAt.Load(); heardAt != inTool {
		return r.age() - time.Duration(heardAt)
	}
	return 0
}

// runTurn takes the running turn from its request to its result.
func (c *conversation) runTurn(t *turn, unwritten bool) {
	h, r := c.hub, t.run
	defer r.hangUp()
	if unwritten && !h.config.BeforeTurn(r.live, c.id, t.seq) {
		c.update(func() { c.unwritten = true })
	}
	logStart := sync.OnceFunc(func() { h.logTurn(c.id, t).Msg("turn started") }) // while the agent works, if it gets that far
	request := operator.Request{Conversation: r.agentID, Model: t.model, Effort: t.effort, NoQuestions: t.source != fromSocket, Input: t.body.Reader()}
	stream, err := h.config.Agent.OpenTurn(r.live, &request, func() error { return c.clearToSend(t) }, logStart)
	logStart()
	t.body.Close()
	if err == nil {
		err = c.relay(t, stream)
		stream.Close(err == nil)
	}
	h.config.Buffer.Give(t.Holder, r.excess)

	// Frames about a question or a steer belong before the result.
	if r.question != nil { // only this goroutine sets it
		c.update(func() {
			r.question.cutOff = r.translator.Asking != 0
			r.question.close()
		})
		r.asking.Wait()
	}
	c.update(func() {
		t.progress = r.translator.Progress
		for _, s := range r.steers {
			c.reportUnreadLocked(t, s)
		}
		c.endLocked(t, conclude(r.translator.Ending, t.stopped, err))
	})
	h.audit(c.id, t)
}

// clearToSend is the last moment at which a turn can be held back.
func (c *conversation) clearToSend(t *turn) error {
	c.mu.Lock()
	t.run.sent = t.stopped == nil
	c.mu.Unlock()
	if t.run.sent && t.starting != nil && t.starting() != nil { // its schedule has gone, or cannot be marked
		c.update(func() { t.run.sent, t.stopped = false, cancelled })
	}
	if !t.run.sent {
		return context.Canceled
	}
	return nil
}

var batches = sync.Pool{New: func() any { return new(tty.Batch) }}

// relay translates the stream into the transcript, until its terminal frame.
// It leaves the last frames unflushed, so that they share a write with the result.
func (c *conversation) relay(t *turn, stream *operator.Stream) error {
	out, translator := batches.Get().(*tty.Batch), &t.run.translator
	defer func() {
		out.Reset()
		if cap(out.Lines) <= 1<<20 { // one huge line should not stay in memory
			batches.Put(out)
		}
	}()
	var noted tty.Progress
	publish := func() {
		c.transcript.Append(out.Lines)
		out.Reset()
		if noted == translator.Progress {
			c.transcript.Flush()
		} else {
			noted = translator.Progress
			c.update(func() { c.noteProgressLocked(t, noted) })
		}
	}
	translator.Accept(out)
	if !stream.Buffered() { // else step 1 can share a write with what is here already
		publish()
	}
	for {
		lines, readErr := stream.Lines()
		err := c.hub.translate(t, out, lines)
		cutShort := readErr != nil && !bytes.HasSuffix(lines, []byte("\n"))
		switch {
		case translator.Ending != nil:
			err = nil
		case errors.Is(readErr, operator.ErrLineTooLong), cutShort, err == nil && readErr != nil:
			err = readErr
		case err == nil:
			publish()
			continue
		}
		c.transcript.Append(out.Lines)
		return err
	}
}

// translate feeds a turn's translator, and measures what comes of it.
func (h *Hub) translate(t *turn, out *tty.Batch, lines []byte) error {
	r, m := t.run, h.config.Metrics
	spoke := r.translator.Spoke
	err := r.translator.Feed(out, lines)
	if r.translator.AwaitsModel() {
		r.heardAt.Store(int64(r.age()))
	} else {
		r.heardAt.Store(inTool)
	}
	if r.translator.Spoke != spoke {
		m.FirstOutput.Observe(r.age().Seconds())
	}
	for _, seconds := range out.ToolSeconds {
		m.ToolDuration.Observe(seconds)
	}
	if more := int64(r.translator.Excess()) - r.excess; more < 0 {
		h.config.Buffer.Give(t.Holder, -more)
	} else if more > 0 && (h.config.Buffer.Used()+more > h.config.Buffer.Total()/2 || h.config.Buffer.Take(t.Holder, more) != nil) {
		// A very long round may take half of the buffer, which leaves room for requests.
		r.translator.Shrink()
		h.config.Buffer.Give(t.Holder, r.excess)
	}
	r.excess = int64(r.translator.Excess())
	return err
}

func (c *conversation) noteProgressLocked(t *turn, progress tty.Progress) {
	before := t.progress
	t.progress = progress
	if progress.Started && !before.Started {
		close(t.run.started)
	}
	if progress.Usage != before.Usage || progress.Steps != before.Steps {
		c.transcript.Note(t.entry("running"))
	}
	if progress.Asking != before.Asking {
		c.followQuestionLocked(t)
	}
}
