package tty

import (
	"cmp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/ttygate/ttygate/bridge/operator"
)

// addUsage counts a usage_update, which holds the totals of one attempt.
func (t *Translator) addUsage(event operator.Raw) {
	update := decode[struct {
		Model         string  `json:"model"`
		CumulativeUSD float64 `json:"cumulativeUsd"`
		Tokens        struct {
			Input         int64 `json:"input"`
			Output        int64 `json:"output"`
			CacheRead     int64 `json:"cacheRead"`
			CacheCreation int64 `json:"cacheCreation"`
		} `json:"tokens"`
	}](event)
	tokens := update.Tokens
	t.count(Usage{tokens.Input, tokens.Output, tokens.CacheRead, tokens.CacheCreation, update.CumulativeUSD})
	t.model = cmp.Or(update.Model, t.model)
}

// readMetadata takes the few things that may leave the gateway. The rest names paths on the agent's disk.
func (t *Translator) readMetadata(f *operator.Frame) {
	t.RunID, t.model = f.RunID.Text(), cmp.Or(f.Model.Text(), t.model)
	if !t.hasUsage && !isAbsent(f.Usage) {
		t.count(Usage(decode[struct {
			Input         int64   `json:"input_tokens"`
			Output        int64   `json:"output_tokens"`
			CacheRead     int64   `json:"cache_read_tokens"`
			CacheCreation int64   `json:"cache_creation_tokens"`
			CostUSD       float64 `json:"cost_usd"`
		}](f.Usage)))
	}
}

// count adds to the turn's usage. The figures feed counters, which must never fall or overflow.
func (t *Translator) count(more Usage) {
	u := &t.Usage
	u.Input += plausible(more.Input)
	u.Output += plausible(more.Output)
	u.CacheRead += plausible(more.CacheRead)
	u.CacheCreation += plausible(more.CacheCreation)
	u.CostUSD += plausible(more.CostUSD)
	t.hasUsage = true
}

func plausible[N int64 | float64](n N) N {
	if n < 0 || n > 1e10 {
		return 0
	}
	return n
}

var tolerant = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsonv1.ReportErrorsWithLegacySemantics(true))

// decode reads what it can of a value: a field of an unexpected type stays zero.
func decode[T any](value operator.Raw) (decoded T) {
	if len(value) > 0 && value[0] == '{' {
		into := new(T)
		_ = json.Unmarshal(value, into, tolerant)
		return *into
	}
	return decoded
}
