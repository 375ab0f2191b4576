package limit

import (
	"maps"
	"sync"
	"time"
)

const (
	rateBurst = 100
	rateEvery = time.Second
)

// A Rate bounds something that costs a client nothing and the gateway disk, such as a turn that is cancelled at once.
// Each holder may do it 100 times at once, and then once a second. The holder "" always may.
// The zero value is ready, and safe for concurrent use.
type Rate struct {
	mu      sync.Mutex
	paidOff map[string]time.Time // when each holder has its whole burst again
	swept   time.Time
}

// Count notes that a holder has done it, whether or not that was allowed.
func (r *Rate) Count(holder string) {
	if holder == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.paidOff == nil {
		r.paidOff = map[string]time.Time{}
	}
	if now.Sub(r.swept) > rateEvery {
		r.swept = now
		maps.DeleteFunc(r.paidOff, func(_ string, at time.Time) bool { return at.Before(now) })
	}
	r.paidOff[holder] = now.Add(max(0, r.paidOff[holder].Sub(now)) + rateEvery)
}

// Allows reports whether a holder may do it again now.
func (r *Rate) Allows(holder string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	at, counted := r.paidOff[holder]
	return !counted || time.Until(at) <= (rateBurst-1)*rateEvery
}
