package main

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	messagePrefix = "message-" // tells the soak's messages from owed replies

	// backlogClears is how long after the agent's trouble the turns that piled up may still get others rejected.
	backlogClears = 3 * time.Second
)

// A frame has the fields that the soak checks. So has an entry of the history.
type frame struct {
	Type   string    `json:"type"`
	ID     string    `json:"id"`
	Seq    int       `json:"seq"`
	At     time.Time `json:"at"`
	Text   string    `json:"text"`
	Status string    `json:"status"`
	Reply  string    `json:"reply"`
	Epoch  string    `json:"epoch"`
	From   int       `json:"from"`
	Cause  string    `json:"cause"`
	Frames []frame   `json:"frames"`
}

// An input is the start of a turn. Its text is unique, and is its id too unless a plain socket sends it.
type input struct {
	text     string
	room     *room
	sent     time.Time
	bySocket bool
	ran      atomic.Bool // the agent has had it
}

// A room is a conversation, and all that its clients and the agent have seen of it. It is safe for concurrent use.
type room struct {
	*excuses
	id      string
	subject string // of its clients' tickets; "" if they use the token
	ticket  atomic.Pointer[credential]

	flooded, cancelled, deleted, revoked spell

	mu       sync.Mutex
	inputs   map[string]*input   // by text
	facts    map[string]sighting // what the history must say
	received map[string]bool     // the ids of results and messages that have reached a client
	erased   map[string]bool     // entries that a deletion has taken
}

// A sighting was made at one time, on a connection that was made at an earlier one.
type sighting struct{ connected, at time.Time }

func newRoom(id, subject string, faults *excuses) *room {
	return &room{
		excuses: faults, id: id, subject: subject,
		inputs: map[string]*input{}, facts: map[string]sighting{}, received: map[string]bool{}, erased: map[string]bool{},
	}
}

// The facts, worded alike for what is seen and for what the history says.
func inputFact(text string) string       { return fmt.Sprintf("the input %q", text) }
func messageFact(id, text string) string { return fmt.Sprintf("the message %q: %q", id, text) }
func interruptionFact(n int) string      { return fmt.Sprintf("%d interrupted turns, as the epochs say", n) }
func resultFact(id, status, reply string) string {
	return fmt.Sprintf("the result of %q: %s, %q", id, status, reply)
}

func (r *room) newInput(text string, bySocket bool) *input {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inputs[text] = &input{text: text, room: r, sent: time.Now(), bySocket: bySocket}
	return r.inputs[text]
}

func (r *room) input(text string) *input {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inputs[text]
}

// saw notes a fact. Only a deletion after the time of its connection may take it out of the history.
func (r *room) saw(fact string, connected time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if connected.After(r.facts[fact].connected) {
		r.facts[fact] = sighting{connected, time.Now()}
	}
}

// receive notes a result or a message that has reached a client.
func (r *room) receive(f frame, connected time.Time) {
	switch {
	case f.Status == "rejected": // which is not kept
		return
	case f.Type == "result":
		r.saw(resultFact(f.ID, f.Status, f.Reply), connected)
	case strings.HasPrefix(f.ID, messagePrefix):
		r.saw(messageFact(f.ID, f.Text), connected)
	default:
		r.saw(resultFact(f.ID, f.Status, f.Text), connected)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received[f.ID] = true
}

// explain checks that a turn has the right reply, or that a fault before its end accounts for its status.
func (in *input) explain(result frame, ended time.Time, cancellable bool) error {
	r := in.room
	under := func(spells ...*spell) (held bool) {
		for _, s := range spells {
			held = held || s.during(in.sent, ended)
		}
		return held
	}
	if !map[string]bool{
		"ok":             result.Reply == replyTo(in.text),
		"aborted":        cancellable && under(&r.cancelled) || under(&r.killed, &r.stopped, &r.deleted, &r.revoked),
		"error_agent":    under(&r.agentTrouble),
		"error_provider": strings.HasPrefix(in.text, floodPrefix),
		"rejected":       under(&r.stopped, &r.deleted, &r.revoked, &r.withdrawing) || r.agentTrouble.during(in.sent.Add(-backlogClears), ended),
	}[result.Status] {
		return fmt.Errorf("nothing explains the result of %q: %s, %q", in.text, result.Status, result.Reply)
	}
	return nil
}

func (e frame) identity() string { return e.ID + " at " + e.At.String() }

// erase notes entries that must never be in the history again.
func (r *room) erase(history []frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range history {
		r.erased[e.identity()] = true
	}
}

// checkKept checks that a history holds all that was seen before it was asked for, once, and nothing that was deleted.
func (r *room) checkKept(history []frame, asked time.Time) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept, interruptions := map[string]bool{}, 0
	for _, e := range history {
		fact := messageFact(e.ID, e.Text)
		if e.Type == "turn" {
			fact, kept[resultFact(e.ID, e.Status, e.Reply)] = inputFact(e.Text), true
		}
		if e.Cause == "interrupted" {
			interruptions++
			kept[interruptionFact(interruptions)] = true
		}
		if kept[fact] || r.erased[e.identity()] {
			err = errors.Join(err, fmt.Errorf("the history repeats %s, or has it though it was deleted", fact))
		}
		kept[fact] = true
	}
	for fact, seen := range r.facts {
		if !kept[fact] && seen.at.Before(asked) && !r.deleted.since(seen.connected) {
			err = errors.Join(err, fmt.Errorf("the history lacks %s", fact))
		}
	}
	return err
}

// checkDelivered checks that every turn of a history has ended for a reason, and that what is owed has reached a client.
func (r *room) checkDelivered(history []frame) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range history {
		owed := true
		if e.Type == "turn" {
			in := r.inputs[e.Text]
			if in == nil || len(e.Frames) == 0 || e.Frames[len(e.Frames)-1].Type != "result" {
				return fmt.Errorf("the turn %q is %s: it has no result, or was never sent", e.Text, e.Status)
			}
			ended := e.Frames[len(e.Frames)-1].At.Add(time.Millisecond) // it is rounded down
			err = errors.Join(err, in.explain(e, ended, in.bySocket))
			owed = in.bySocket && !r.cancelled.during(in.sent, ended)
		}
		if owed && !r.received[e.ID] {
			err = errors.Join(err, fmt.Errorf("no client got the %s %q (seq %d) %s", e.Type, e.Text, e.Seq, e.Status))
		}
	}
	return err
}
