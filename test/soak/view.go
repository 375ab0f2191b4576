package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/ttygate/ttygate/test/harness"
)

// backlogClears is how long after the agent's trouble the turns that piled up may still get others rejected.
const backlogClears = 3 * time.Second

// A view is what one client has seen of its conversation, over all its sockets. It checks each frame, and does no I/O.
type view struct {
	conversation string
	full         bool
	books        *ledger
	faults       *excuses
	room         *room

	greeted bool
	pending *input
	ended   map[string]bool      // ids of inputs whose result has come
	read    map[string]time.Time // when each reply came as a result
	cutOff  spell                // a socket ended so that the gateway may not know what it had read

	dialed    time.Time // the socket, or attempt, in hand
	epochSeen time.Time // when the last socket to get a hello was dialed
	caughtUp  time.Time // when the last input to get its result was sent: no earlier flood or stall excuses anything

	epoch   string
	seq     int
	gapDue  bool // the epoch has changed, so a gap must come next
	skipped bool // a gap has come, so the next seq may jump
}

// An input is one that awaits its result. Its text is also its id.
type input struct {
	text      string
	sent      time.Time
	begun     bool // the log has it, so its result is owed after a resume too
	abortable bool
}

func newView(conversation string, full bool, books *ledger, faults *excuses, r *room) *view {
	return &view{
		conversation: conversation, full: full, books: books, faults: faults, room: r,
		ended: map[string]bool{}, read: map[string]time.Time{}, caughtUp: time.Now(),
	}
}

func (v *view) query() string {
	query := "conversation_id=" + v.conversation
	if v.full {
		query += fmt.Sprint("&stream=full&after=", v.seq)
	}
	if v.epoch != "" {
		query += "&epoch=" + v.epoch
	}
	return query
}

func (v *view) expect(text string, cancelled bool) {
	v.pending = &input{text: text, sent: time.Now(), abortable: cancelled}
	v.books.inputs.Add(1)
}

func (v *view) forget() {
	if v.pending != nil {
		v.pending = nil
		v.books.inputs.Add(-1)
	}
}

// disconnected must follow the socket's close.
func (v *view) disconnected() {
	v.greeted = false
	if in := v.pending; in != nil {
		v.books.orphans.Store(replyTo(in.text), func() bool { return v.faults.gatewayDown.since(in.sent) || v.room.gap.since(in.sent) })
	}
	if v.pending != nil && v.pending.begun && !v.gapDue {
		v.pending.abortable = true // another socket's cancel may stop a turn whose own has gone
	} else {
		v.forget()
	}
	v.gapDue = false
}

// see checks a frame, and returns its type.
func (v *view) see(data []byte) (string, error) {
	var f harness.Frame
	if err := json.Unmarshal(data, &f); err != nil { // it refuses bad UTF-8 too
		return "", err
	}
	if (f.Type == "hello") == v.greeted {
		return "", errors.New("hello must come first, and once")
	}
	if err := v.order(f); err != nil {
		return "", err
	}
	switch f.Type {
	case "error":
		return "", errors.New("a good frame was refused")
	case "input":
		if v.pending != nil && f.ID == v.pending.text {
			v.pending.begun = true
		}
	case "message":
		switch {
		case !strings.HasPrefix(f.ID, messagePrefix):
			return f.Type, v.heldReply(f.Text)
		case f.Text != messageText(v.conversation, f.ID):
			return "", errors.New("a message was changed, or is another conversation's")
		default:
			v.books.receive(f.ID)
		}
	case "result":
		return f.Type, v.result(f)
	}
	return f.Type, nil
}

// order follows the log's epoch and seq.
func (v *view) order(f harness.Frame) error {
	switch {
	case f.Type == "hello":
		v.greeted = true
		if f.Epoch != v.epoch {
			if v.epoch != "" && !v.faults.gatewayDown.since(v.epochSeen) && !v.faults.pressure.since(v.caughtUp) {
				return errors.New("a new epoch with no kill or eviction")
			}
			v.epoch, v.seq, v.gapDue = f.Epoch, 0, v.epoch != ""
		} else if v.full {
			v.books.count("resumes in the same epoch")
		}
		v.epochSeen = v.dialed
	case f.Type == "gap" && v.full:
		// A log need not start at 1, and a gap is repeated until a frame has followed it.
		if v.seq > 0 && !v.skipped && !v.room.flood.since(v.caughtUp) && !v.faults.pressure.since(v.caughtUp) {
			return errors.New("a gap with no kill, flood or eviction")
		}
		v.room.gap.end()
		v.gapDue, v.skipped = false, true
		v.books.count("gaps")
		if v.pending != nil && v.pending.begun {
			v.forget()
		}
	case v.gapDue:
		return errors.New("a new epoch began with no gap")
	case !v.full || f.Type == "auth" || f.Type == "error":
	case f.Seq == v.seq+1, v.skipped && f.Seq > v.seq:
		v.seq, v.skipped = f.Seq, false
	default:
		return fmt.Errorf("seq %d came after %d", f.Seq, v.seq)
	}
	return nil
}

func (v *view) heldReply(reply string) error {
	v.books.count("held replies received")
	v.books.settle(reply)
	if at, ok := v.read[reply]; ok && !v.cutOff.since(at) && !v.faults.gatewayDown.since(at) {
		return errors.New("a held reply repeats a result")
	}
	return nil
}

func (v *view) result(f harness.Frame) error {
	if f.Status == "ok" {
		v.read[f.Reply] = time.Now()
		v.books.settle(f.Reply)
	}
	if v.full {
		if v.ended[f.ID] {
			return errors.New("a second result for one input")
		}
		v.ended[f.ID] = true
		if v.pending == nil || f.ID != v.pending.text {
			return nil // another socket's
		}
	}
	in := v.pending
	if in == nil {
		return errors.New("a result with no input")
	}
	v.forget()
	v.books.count("results " + f.Status)
	v.caughtUp = in.sent
	troubled := v.faults.agentTrouble.since(in.sent)
	if !map[string]bool{
		"ok":             f.Reply == replyTo(in.text),
		"aborted":        in.abortable || troubled,
		"error_agent":    troubled,
		"error_provider": strings.HasPrefix(in.text, floodPrefix),
		"rejected":       v.faults.agentTrouble.since(in.sent.Add(-backlogClears)),
	}[f.Status] {
		return fmt.Errorf("nothing explains this result for %q", in.text)
	}
	return nil
}
