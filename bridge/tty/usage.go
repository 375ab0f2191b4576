package tty

import (
	"cmp"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/ttygate/ttygate/bridge/operator"
)

// Usage is what a turn cost.
type Usage struct {
	Input, Output, CacheRead, CacheCreation int64
	CostUSD                                 float64
}

// AppendJSON encodes it as clients get it.
func (u Usage) AppendJSON(b []byte) []byte {
	b = strconv.AppendInt(append(b, `{"tokens":{"input":`...), u.Input, 10)
	b = number(number(number(b, "output", u.Output), "cacheRead", u.CacheRead), "cacheCreation", u.CacheCreation)
	return append(strconv.AppendFloat(key(append(b, '}'), "costUsd"), u.CostUSD, 'f', -1, 64), '}')
}

// plus adds what the agent reports. The figures feed counters, which must never fall or overflow.
func (u Usage) plus(more Usage) Usage {
	return Usage{
		u.Input + plausible(more.Input), u.Output + plausible(more.Output), u.CacheRead + plausible(more.CacheRead),
		u.CacheCreation + plausible(more.CacheCreation), u.CostUSD + plausible(more.CostUSD),
	}
}

// A report is a usage_update, or the data of a context_usage.
type report struct {
	Model         string   `json:"model"`
	CumulativeUSD *float64 `json:"cumulativeUsd"`
	KnownUSD      *float64 `json:"knownCostUsd"`
	RoundUSD      *float64 `json:"costUsd"`
	Tokens        *struct {
		Input         int64 `json:"input"`
		Output        int64 `json:"output"`
		CacheRead     int64 `json:"cacheRead"`
		CacheCreation int64 `json:"cacheCreation"`
	} `json:"tokens"`
}

// count sets the turn's usage to a base plus a report. What the report leaves out stays as it is.
func (t *Translator) count(base Usage, value operator.Raw) {
	r, cost := decode[report](value), t.Usage.CostUSD
	if usd := cmp.Or(r.CumulativeUSD, r.KnownUSD, r.RoundUSD); usd != nil {
		cost = base.CostUSD + plausible(*usd)
	}
	if n := r.Tokens; n != nil {
		t.Usage = base.plus(Usage{n.Input, n.Output, n.CacheRead, n.CacheCreation, 0})
	}
	t.Usage.CostUSD, t.Model = cost, cmp.Or(r.Model, t.Model)
}

// Attempts add up. Within one, rounds add up until a usage_update, which has its totals, replaces them.

func (t *Translator) beginAttempt()                { t.earlierAttempts, t.hasTotals = t.Usage, false }
func (t *Translator) countRound(data operator.Raw) { t.count(t.Usage, data) }

func (t *Translator) countTotals(event operator.Raw) {
	t.count(t.earlierAttempts, event)
	t.hasTotals = true
}

// readMetadata takes the few things that may leave the gateway. The rest names paths on the agent's disk.
func (t *Translator) readMetadata(f *operator.Frame) {
	t.RunID, t.Model = f.RunID.Text(), cmp.Or(f.Model.Text(), t.Model)
	if t.hasTotals {
		return
	}
	totals := Usage(decode[struct {
		Input         int64   `json:"input_tokens"`
		Output        int64   `json:"output_tokens"`
		CacheRead     int64   `json:"cache_read_tokens"`
		CacheCreation int64   `json:"cache_creation_tokens"`
		CostUSD       float64 `json:"cost_usd"`
	}](f.Usage))
	if totals != (Usage{}) { // each count may be null
		t.Usage = t.earlierAttempts.plus(totals)
	}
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
