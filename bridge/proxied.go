package bridge

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A Proxied is a turn that runs past the hub, through the operator proxy. It has no transcript, but counts like any other.
type Proxied struct {
	hub          *Hub
	conversation string // the agent's name for it
	turn         turn
	stopped      context.Context
	release      func()
	out          tty.Batch
	partial      []byte // the start of a line
	err          error
}

// Proxy admits such a turn, whose stream the caller must Write before it calls End. A drain or TTY_TURN_TIMEOUT may call abort.
func (h *Hub) Proxy(subject, conversation string, abort func()) (*Proxied, error) {
	p := &Proxied{hub: h, conversation: conversation, turn: turn{Caller: Caller{Subject: subject}, input: tty.Input{ID: uuid.NewString()}}}
	if refused := h.admit(p.turn.Caller, true); refused != nil {
		return nil, Outcome{Status: string(refused.Status), Cause: refused.Cause}.refusal(refused.Reply())
	}
	p.turn.run = h.newRun(conversation)
	stopped, cancel := h.overdue, func() {}
	if h.config.TurnTimeout > 0 {
		stopped, cancel = context.WithTimeout(stopped, h.config.TurnTimeout)
	}
	unwatch := context.AfterFunc(stopped, abort)
	p.stopped, p.release = stopped, func() {
		unwatch()
		cancel()
	}
	h.workers.Add(1)
	h.logTurn(conversation, &p.turn).Msg("turn started")
	return p, nil
}

// Write takes the next bytes of the agent's stream.
func (p *Proxied) Write(data []byte) (int, error) {
	if p.err != nil || p.turn.run.translator.Ending != nil {
		return len(data), nil
	}
	p.partial = append(p.partial, data...)
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 {
		end += len(p.partial) - len(data) + 1
		p.err = p.hub.translate(&p.turn, &p.out, p.partial[:end])
		p.partial = p.partial[:copy(p.partial, p.partial[end:])]
		p.out.Reset()
	} else if len(p.partial) > operator.MaxLineBytes {
		p.err = operator.ErrLineTooLong
	}
	return len(data), nil
}

// End counts the turn. Failure is why the agent did not take it, or nil.
func (p *Proxied) End(failure error, callerLeft bool) {
	h, t, r := p.hub, &p.turn, p.turn.run
	defer h.workers.Done()
	if failure == nil {
		_, _ = p.Write([]byte{'\n'}) // the last line may lack it
		r.translator.Steps = max(1, r.translator.Steps)
	}
	var stopped *tty.Ending
	switch said := r.translator.Ending; {
	case h.overdue.Err() != nil:
		stopped = drained
	case p.stopped.Err() != nil:
		stopped = timedOut
	case callerLeft && said == nil, said != nil && said.Cause == "agent_cancelled": // its caller has its own way to cancel
		stopped = cancelled
	}
	p.release()
	t.progress, t.ending, t.input.At = r.translator.Progress, conclude(r.translator.Ending, stopped, cmp.Or(failure, p.err)), time.Now()
	change := &store.Change{Entry: t.entry(string(t.ending.Status)), Event: h.event("turn.ended", p.conversation, t, !callerLeft)}
	change.Entry.Cause = t.ending.Cause
	_ = h.config.Store.Write(change) // logged
	r.hangUp()
	h.config.Buffer.Give("", r.excess)
	h.endRun(r)
	h.count(t)
	h.audit(p.conversation, t)
	h.freeSlot("")
}
