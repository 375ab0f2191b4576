package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// messagePrefix tells the soak's messages from held replies.
const messagePrefix = "message-"

func messageText(conversation, id string) string { return id + " for " + conversation + " ⏰" }

// A ledger keeps what the gateway owes, and counts what happened. It is safe for concurrent use.
type ledger struct {
	inputs atomic.Int64 // those that await a result

	mu       sync.Mutex
	tally    map[string]int
	accepted sync.Map // message id → outcome
	received sync.Map // message id → nil; it may come before the answer to its POST

	// By a reply's text. Each func() bool reports whether a fault may have lost that reply.
	orphans sync.Map // → func; the socket that asked has closed
	owed    sync.Map // → func; and then the agent gave the reply
	settled sync.Map // → nil; a client has it, or its turn was cancelled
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

func (l *ledger) accept(id, outcome string) {
	l.accepted.Store(id, outcome)
	l.count("messages " + outcome)
}

func (l *ledger) receive(id string) {
	if _, again := l.received.LoadOrStore(id, nil); again {
		l.count("messages received again, or by a second socket")
	}
}

func (l *ledger) owe(reply string, lost func() bool) {
	l.owed.Store(reply, lost)
	l.count("replies owed after their socket closed")
}

func (l *ledger) settle(reply string) { l.settled.Store(reply, nil) }

// outstanding is an error while a result, an owed reply or an accepted message has not arrived.
func (l *ledger) outstanding() error {
	var missing []string
	for id, outcome := range l.accepted.Range {
		if _, ok := l.received.Load(id); !ok {
			missing = append(missing, fmt.Sprintf("%s (%s)", id, outcome))
		}
	}
	for reply, lost := range l.owed.Range {
		if _, ok := l.settled.Load(reply); !ok && !lost.(func() bool)() {
			missing = append(missing, fmt.Sprintf("the reply <%s>", reply))
		}
	}
	if inputs := l.inputs.Load(); inputs > 0 || missing != nil {
		return fmt.Errorf("%d inputs have no result, and %d messages or replies have not arrived %v", inputs, len(missing), missing[:min(len(missing), 10)])
	}
	return nil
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
