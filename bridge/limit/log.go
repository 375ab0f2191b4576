package limit

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	sumEvery  = 10 * time.Second
	burst     = 10   // lines of one kind in that time
	mostKinds = 1000 // in that time; the rest are summed by their message alone
)

// A Line is an event that a client can cause at will.
type Line struct {
	Message string
	Subject string // "" if it has shown no credential
	Address string // the client's host
	Reason  string // from a fixed set
}

// A Log writes such lines, and sums their repeats so that no client can flood it. It is safe for concurrent use.
type Log struct {
	Out zerolog.Logger

	mu     sync.Mutex
	counts map[Line]int
}

// Print logs a line, unless it is a repeat. Details adds what may differ between repeats, and may be nil.
func (l *Log) Print(line Line, details func(*zerolog.Event)) {
	kind := line
	if kind.Subject != "" {
		kind.Address = ""
	}
	l.mu.Lock()
	if l.counts == nil {
		l.counts = map[Line]int{}
	}
	if l.counts[kind] == 0 && len(l.counts) >= mostKinds {
		kind = Line{Message: line.Message}
	}
	l.counts[kind]++
	repeat := l.counts[kind] > burst
	l.mu.Unlock()
	if !repeat {
		l.Always(line, details)
	}
}

// Run logs the sums until ctx ends.
func (l *Log) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(sumEvery):
		}
		l.mu.Lock()
		counts := l.counts
		l.counts = nil
		l.mu.Unlock()
		for kind, n := range counts {
			if n > burst {
				of := kind.Message
				kind.Message = "repeats"
				l.Always(kind, func(e *zerolog.Event) { e.Str("of", of).Int("count", n-burst) })
			}
		}
	}
}

// Always logs a line that only an operator can cause.
func (l *Log) Always(line Line, details func(*zerolog.Event)) {
	e := l.Out.Info()
	for _, field := range [][2]string{{"subject", line.Subject}, {"address", line.Address}, {"reason", line.Reason}} {
		if field[1] != "" {
			e.Str(field[0], field[1])
		}
	}
	if details != nil {
		details(e)
	}
	e.Msg(line.Message)
}
