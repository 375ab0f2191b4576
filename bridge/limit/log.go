package limit

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	sumEvery = 10 * time.Second
	burst    = 10 // lines of one kind in that time
	// Kinds beyond these are summed by their message alone. Addresses cost nothing, so strangers get few.
	mostKinds, mostStrangers = 1000, 20
)

// A Line is an event that a client can cause at will.
type Line struct {
	Message string
	Subject string // "" if it has shown no credential
	Holder  string // tells apart the tickets that name no subject; may be ""
	Address string // the client's host
	Reason  string // from a fixed set
}

// A Log writes such lines, and sums their repeats so that no client can flood it. It is safe for concurrent use.
type Log struct {
	Out zerolog.Logger

	mu        sync.Mutex
	counts    map[Line]int
	strangers int // kinds with no subject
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
	if l.counts[kind] == 0 {
		if kind.Subject == "" {
			l.strangers++
		}
		if len(l.counts) >= mostKinds || kind.Subject == "" && l.strangers > mostStrangers {
			kind = Line{Message: line.Message}
		}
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
	for running := true; running; {
		select {
		case <-ctx.Done():
			running = false
		case <-time.After(sumEvery):
		}
		l.mu.Lock()
		counts := l.counts
		l.counts, l.strangers = nil, 0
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
	for _, field := range [][2]string{{"subject", line.Subject}, {"holder", line.Holder}, {"address", line.Address}, {"reason", line.Reason}} {
		if field[1] != "" {
			e.Str(field[0], field[1])
		}
	}
	if details != nil {
		details(e)
	}
	e.Msg(line.Message)
}
