package tty

import (
	"strconv"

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
	reply  []byte // a JSON string
	parts  []byte // a JSON array, or empty
}

// Ended returns an ending that the gateway decided on.
func Ended(status Status, reply string) *Ending {
	text, _ := jsontext.AppendQuote(nil, reply) // its one error reports bad UTF-8, which it has replaced
	return &Ending{Status: status, reply: text}
}

// Reply decodes the reply.
func (e *Ending) Reply() string { return operator.Raw(e.reply).Text() }

// Usage is what a turn cost, over all its attempts.
type Usage struct {
	Input, Output, CacheRead, CacheCreation int64
	CostUSD                                 float64
}

// Result writes the frame that ends the turn.
func (t *Translator) Result(out *Batch, id string, e *Ending) {
	t.PlainResult(out, e)

	b := quoted(resultStart(out.Full, e, t.Steps()), "id", id)
	if u := t.Usage; t.hasUsage {
		b = strconv.AppendInt(append(b, `,"usage":{"tokens":{"input":`...), u.Input, 10)
		b = number(number(number(b, "output", u.Output), "cacheRead", u.CacheRead), "cacheCreation", u.CacheCreation)
		b = append(strconv.AppendFloat(key(append(b, '}'), "costUsd"), u.CostUSD, 'f', -1, 64), '}')
	}
	b = optional(b, "model", t.model)
	if len(e.parts) > 0 {
		b = raw(b, "parts", e.parts)
	}
	out.Full = line(b)
}

// PlainResult ends the plain socket's turn only. A question does that, while the run goes on.
func (t *Translator) PlainResult(out *Batch, e *Ending) {
	steps := t.Steps()
	if t.plainBase > 0 {
		steps = max(1, steps-t.plainBase)
	}
	out.Plain = line(resultStart(out.Plain, e, steps))
}

func resultStart(b []byte, e *Ending, steps int) []byte {
	return number(raw(quoted(begin(b, "result"), "status", e.Status), "reply", e.reply), "steps", int64(steps))
}
