package limit

import (
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/ttygate/ttygate/metrics"
)

// A Limiter bounds one resource, and gives each holder at most a quarter of it.
// The holder "" has no such share. It is safe for concurrent use.
type Limiter struct {
	name, what string
	total      int64
	metrics    *metrics.Metrics

	mu   sync.Mutex
	used int64
	held map[string]int64
}

// New returns a limiter. Its name is a label of the refusal metrics, and what words its total for clients.
func New(name, what string, total int64, m *metrics.Metrics) *Limiter {
	return &Limiter{name: name, what: what, total: total, metrics: m, held: map[string]int64{}}
}

// Take claims n for a holder, or refuses: with 429 past the holder's share, and 503 past the total.
func (l *Limiter) Take(holder string, n int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case holder != "" && l.held[holder]+n > max(1, l.total/4):
		l.metrics.OverShare[l.name].Inc()
		return &Refusal{http.StatusTooManyRequests, fmt.Sprintf("this credential's holder has its share, a quarter, of %s", l.what), l.name}
	case l.used+n > l.total:
		l.metrics.Refusals[l.name].Inc()
		return &Refusal{http.StatusServiceUnavailable, fmt.Sprintf("the gateway is at its limit of %s", l.what), l.name}
	}
	l.addLocked(holder, n)
	return nil
}

// IsOverShare reports whether an error of Take's is about the holder's share, not the total.
func IsOverShare(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Status == http.StatusTooManyRequests
}

// Give returns what a holder took.
func (l *Limiter) Give(holder string, n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(holder, -n)
}

// Move passes n from one holder to another, whatever the other's share.
func (l *Limiter) Move(from, to string, n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(from, -n)
	l.addLocked(to, n)
}

// Total is how much there is.
func (l *Limiter) Total() int64 { return l.total }

// Used is how much is taken.
func (l *Limiter) Used() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used
}

func (l *Limiter) addLocked(holder string, n int64) {
	if l.used += n; holder == "" {
		return
	}
	if l.held[holder] += n; l.held[holder] == 0 {
		delete(l.held, holder)
	}
}
