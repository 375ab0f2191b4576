package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// receiptLag is how long a kill may still undo a receipt. The gateway takes a second, if the machine lets it run.
const receiptLag = 10 * time.Second

// A view is what one client has seen of its conversation, over all its sockets. It checks each frame, and does no I/O.
type view struct {
	room  *room
	books *ledger
	full  bool

	dialed  time.Time // the socket, or attempt, in hand
	greeted bool

	pending     *input // the one whose result it awaits
	begun       bool   // the transcript has that, so a resume must bring its result
	resendDue   bool   // unless it has, once the replay is over
	cancellable bool

	lastReply string               // the id of this socket's latest result
	proven    map[string]time.Time // replies that the gateway knows to have arrived, and since when

	epoch         string
	epochSeen     time.Time // when the last socket to get a hello was dialed
	interruptions int       // new epochs since the last deletion
	seq, head     int       // the latest that it has, and that hello named
	gapDue        bool
	ended         map[string]bool // ids that have had a result in this epoch
}

func newView(r *room, full bool, books *ledger) *view {
	return &view{room: r, full: full, books: books, proven: map[string]time.Time{}}
}

func (v *view) query() string {
	query := "conversation_id=" + v.room.id
	if v.full {
		query += fmt.Sprint("&stream=full&after=", v.seq)
	}
	if v.epoch != "" {
		query += "&epoch=" + v.epoch
	}
	return query
}

func (v *view) expect(text string, cancels bool) {
	v.pending, v.begun, v.resendDue, v.cancellable = v.room.newInput(text, true), false, false, cancels
	v.books.awaited.Add(1)
}

func (v *view) forget() {
	if v.pending != nil {
		v.pending = nil
		v.books.awaited.Add(-1)
	}
}

// disconnected must follow the socket's close. Only the history can tell whether a plain socket's input is then owed a reply.
func (v *view) disconnected() {
	v.greeted, v.gapDue, v.lastReply = false, false, ""
	v.resendDue, v.cancellable = true, true // another socket's cancel may stop a turn whose own has gone
	if !v.full {
		v.forget()
	}
}

// mustResend reports, once for a socket, that its replay has shown nothing of the pending input.
func (v *view) mustResend() bool {
	due := v.pending != nil && v.resendDue && !v.begun && v.seq >= v.head
	v.resendDue = v.resendDue && !due
	return due
}

// see checks a frame, and returns its type.
func (v *view) see(data []byte) (string, error) {
	var f frame
	if err := json.Unmarshal(data, &f); err != nil { // it refuses bad UTF-8 too
		return "", err
	}
	if (f.Type == "hello") == v.greeted {
		return "", errors.New("hello must come first, and once")
	}
	v.greeted = true
	if err := v.order(f); err != nil {
		return "", err
	}
	switch f.Type {
	case "error":
		return "", errors.New("a good frame was refused")
	case "input":
		v.room.saw(inputFact(f.Text), v.dialed)
		v.begun = v.begun || v.pending != nil && f.ID == v.pending.text
	case "message":
		return f.Type, v.message(f)
	case "result":
		return f.Type, v.result(f)
	}
	return f.Type, nil
}

// order follows the transcript's epoch and seq.
func (v *view) order(f frame) error {
	switch {
	case (f.Type == "gap") != v.gapDue:
		return errors.New("a gap must follow a hello with a new epoch or a shortened replay, and come nowhere else")
	case f.Type == "gap":
		v.gapDue = false
		v.books.count("gaps")
	case !v.full:
	case f.Type == "hello":
		return v.hello(f)
	case f.Seq == v.seq+1:
		v.seq++
	case f.Seq != 0 || !slices.Contains([]string{"auth", "error", "message", "pong", "result"}, f.Type): // these may be for this socket alone
		return fmt.Errorf("seq %d came after %d", f.Seq, v.seq)
	}
	return nil
}

func (v *view) hello(f frame) error {
	r, epochSeen := v.room, v.epochSeen
	v.epochSeen, v.head = v.dialed, f.Seq
	if v.pending != nil && r.deleted.since(v.pending.sent) {
		v.forget()
	}
	switch {
	case f.Epoch == v.epoch && (f.From != v.seq+1 || f.Seq < v.seq):
		return fmt.Errorf("a resume after %d is not exact", v.seq)
	case f.Epoch == v.epoch:
		v.books.count("resumes in the same epoch")
		return nil
	case f.From != 1 && !r.flooded.since(time.Time{}):
		return errors.New("a replay leaves out the start of a short conversation")
	case v.epoch == "":
	case r.deleted.since(epochSeen):
		v.interruptions = 0
	case r.killed.since(epochSeen):
		v.interruptions++
		r.saw(interruptionFact(v.interruptions), epochSeen)
	default:
		return errors.New("a new epoch with no kill or deletion")
	}
	v.gapDue, v.begun = v.epoch != "" || f.From > 1, false
	v.epoch, v.seq, v.ended = f.Epoch, f.From-1, map[string]bool{}
	return nil
}

func (v *view) message(f frame) error {
	v.room.receive(f, v.dialed)
	if strings.HasPrefix(f.ID, messagePrefix) {
		if f.Text != messageText(v.room.id, f.ID) {
			return errors.New("a message was changed, or is another conversation's")
		}
		return nil
	}
	v.books.count("owed replies received as messages")
	if at, ok := v.proven[f.ID]; ok && !v.room.killed.during(at.Add(-receiptLag), at.Add(receiptLag)) {
		return errors.New("a reply came again, though the socket that got it had gone on to another turn")
	}
	return nil
}

func (v *view) result(f frame) error {
	v.room.receive(f, v.dialed)
	if f.Seq > 0 && v.ended[f.ID] {
		return errors.New("a second result for one input")
	} else if f.Seq > 0 {
		v.ended[f.ID] = true
	}
	in := v.pending
	switch {
	case v.full && (in == nil || f.ID != in.text): // another's, or a replay
		return nil
	case in == nil:
		return errors.New("a result with no input")
	case v.lastReply != "" && f.Status != "rejected":
		v.proven[v.lastReply] = time.Now()
	}
	if !v.full || f.Seq > 0 {
		v.lastReply = f.ID
	}
	v.forget()
	v.books.count("results " + f.Status)
	return in.explain(f, time.Now(), v.cancellable)
}
