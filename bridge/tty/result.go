package tty

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge/operator"
)

// Status says how a turn ended.
type Status string

// The statuses of a result.
const (
	OK            Status = "ok"
	Aborted       Status = "aborted"
	Rejected      Status = "rejected"
	ErrorAgent    Status = "error_agent"
	ErrorProvider Status = "error_provider"
	ErrorMaxSteps Status = "error_max_steps"
)

// An Ending is how a turn ended, and its reply or the reason.
type Ending struct {
	Status Status
	Cause  string // for the audit line; it holds none of the agent's words, which may quote the conversation
	Parts  []byte // a JSON array, or empty
	reply  []byte // a JSON string
}

// Ended returns an ending that the gateway decided on.
func Ended(status Status, cause, reply string) *Ending {
	text, _ := jsontext.AppendQuote(nil, reply) // its one error reports bad UTF-8, which it has replaced
	return &Ending{Status: status, Cause: cause, reply: text}
}

// Reply decodes the reply.
func (e *Ending) Reply() string { return operator.Raw(e.reply).Text() }

// A Result is the frame that ends a turn.
type Result struct {
	*Ending
	ID, Command string
	At          time.Time
	Progress
}

// Line encodes the frame. The views count on the order of status, reply and steps.
func (r *Result) Line() []byte {
	b := raw(quoted(begin(make([]byte, 0, 320+len(r.reply)+len(r.Parts)), "result"), "status", r.Status), "reply", r.reply)
	b = optional(timed(quoted(b, "id", r.ID), r.At), "command", r.Command)
	if r.Usage != (Usage{}) {
		b = r.Usage.AppendJSON(key(b, "usage"))
	}
	if b = optional(b, "model", r.Model); len(r.Parts) > 0 {
		b = raw(b, "parts", r.Parts)
	}
	return line(number(b, "steps", int64(r.Steps)))
}
