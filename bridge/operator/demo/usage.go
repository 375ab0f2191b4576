package demo

import (
	"cmp"
	"time"
)

// Invented figures, so that usage and cost have something to show.
const (
	promptTokens   = 100
	bytesPerToken  = 4
	inputTokenUSD  = 3e-6
	outputTokenUSD = 15e-6
)

// usage is the sum of an attempt's rounds.
type usage struct {
	rounds, input, output int
	usd                   float64
}

// ReportUsage writes a usage_update with the attempt's totals so far, which
// replace any earlier ones. The end of an attempt does so too, but a cancel does not.
func (t *Turn) ReportUsage() {
	t.begin()
	sum := t.run.attempt
	update := object{"type": "usage_update", "model": t.Model, "cumulativeUsd": sum.usd, "tokens": tokens(sum.input, sum.output)}
	if t.CostUnknown {
		update["cumulativeUsd"], update["knownCostUsd"] = nil, sum.usd
	}
	t.Event(update)
}

// countRound writes a round's own usage, and adds it to the attempt's.
func (t *Turn) countRound() {
	sum := &t.run.attempt
	input, output := promptTokens+len(t.Text)/bytesPerToken+sum.output, t.run.roundOutput
	usd := cmp.Or(t.RoundUSD, float64(input)*inputTokenUSD+float64(output)*outputTokenUSD)
	data := object{"model": t.Model, "timestamp": time.Now().UnixMilli(), "contextWindow": contextWindow, "tokens": tokens(input, output)}
	if !t.agent.lacks("roundCost") {
		data["costUsd"] = usd
	}
	t.telemetry("context_usage", data)
	*sum = usage{sum.rounds + 1, sum.input + input, sum.output + output, sum.usd + usd}
}

func tokens(input, output int) object {
	return object{"input": input, "output": output, "cacheRead": 0, "cacheCreation": 0}
}
