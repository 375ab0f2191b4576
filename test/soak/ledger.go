package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A ledger counts what happened. It is safe for concurrent use.
type ledger struct {
	awaited atomic.Int64 // inputs whose sender awaits a result

	mu    sync.Mutex
	tally map[string]int
}

func (l *ledger) count(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tally == nil {
		l.tally = map[string]int{}
	}
	l.tally[event]++
}

func (l *ledger) total(event string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally[event]
}

func (l *ledger) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var text strings.Builder
	for _, event := range slices.Sorted(maps.Keys(l.tally)) {
		fmt.Fprintf(&text, "%8d %s\n", l.tally[event], event)
	}
	return text.String()
}
