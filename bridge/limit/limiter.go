package limit

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/ttygate/ttygate/metrics"
)

// A Limiter bounds one resource, and gives each holder at most a quarter of it.
// The holder "" has no such share. It is safe for concurrent use.
type Limiter struct {
	name, what string
	total      int64
	metrics    *metrics.Metrics
	memory     *Limiter // pays unitBytes for each unit; may be nil
	unitBytes  int64

	mu   sync.Mutex   // taken before memory's
	used atomic.Int64 // changed only under mu
	held map[string]int64
}

// New returns a limiter. Its name is a label of the refusal metrics, and what words its total for clients.
func New(name, what string, total int64, m *metrics.Metrics) *Limiter {
	return &Limiter{name: name, what: what, total: total, metrics: m, held: map[string]int64{}}
}

// Costs makes each unit of l take some memory too, unless that is nil. Call it before l is used.
// Units never take the last of the memory, so that someone can still connect to stop them.
func (l *Limiter) Costs(memory *Limiter, unitBytes int64) *Limiter {
	l.memory, l.unitBytes = memory, unitBytes
	return l
}

// Take claims n for a holder, or refuses: with 429 past the holder's share, and 503 past the total.
func (l *Limiter) Take(holder string, n int64) error { return l.take(holder, n, l.total) }

func (l *Limiter) take(holder string, n, total int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case holder != "" && l.held[holder]+n > l.share():
		l.metrics.OverShare[l.name].Inc()
		return &Refusal{http.StatusTooManyRequests, fmt.Sprintf("this credential's holder has its share, a quarter, of %s", l.what), l.name}
	case l.Used()+n > total:
		l.metrics.Refusals[l.name].Inc()
		return &Refusal{http.StatusServiceUnavailable, fmt.Sprintf("the gateway is at its limit of %s", l.what), l.name}
	case l.memory != nil:
		if err := l.memory.take(holder, n*l.unitBytes, l.memory.total-l.memory.total/32); err != nil {
			return err
		}
	}
	l.addLocked(holder, n)
	return nil
}

// IsOverShare reports whether an error of Take's is about the holder's share, not the total.
func IsOverShare(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Status == http.StatusTooManyRequests
}

// Add counts n for a holder whether or not it fits: for what is in use already.
func (l *Limiter) Add(holder string, n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.addLocked(holder, n); l.memory != nil {
		l.memory.Add(holder, n*l.unitBytes)
	}
}

// Give returns what a holder took.
func (l *Limiter) Give(holder string, n int64) { l.Add(holder, -n) }

// Move passes n from one holder to another, whatever the other's share.
func (l *Limiter) Move(from, to string, n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(from, -n)
	if l.addLocked(to, n); l.memory != nil {
		l.memory.Move(from, to, n*l.unitBytes)
	}
}

// Excess is how far a holder is into the last eighth of its share, and all holders into that of the total.
// That eighth is for what is needed: whatever is merely useful should stop short of it, or be given back.
func (l *Limiter) Excess(holder string) (own, all int64) {
	ample := l.share() - l.share()/8
	if l.Used() <= ample {
		return 0, 0 // without the lock, as every write to a client asks
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, l.held[holder]-ample), max(0, l.Used()-(l.total-l.total/8))
}

// Short reports whether there is any Excess.
func (l *Limiter) Short(holder string) bool {
	own, all := l.Excess(holder)
	return own+all > 0
}

// Total is how much there is.
func (l *Limiter) Total() int64 { return l.total }

// Used is how much is taken.
func (l *Limiter) Used() int64 { return l.used.Load() }

func (l *Limiter) share() int64 { return max(1, l.total/4) }

func (l *Limiter) addLocked(holder string, n int64) {
	if l.used.Add(n); holder == "" {
		return
	}
	if l.held[holder] += n; l.held[holder] == 0 {
		delete(l.held, holder)
	}
}
