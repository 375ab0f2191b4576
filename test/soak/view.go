package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/ttygate/ttygate/test/harness"
)

// A view is what one client has seen of its conversation, over all its sockets. It checks each frame, and does no I/O.
type view struct {
	conversation string
	full         bool
	books        *ledger
	trouble      *spell // the agent's

	greeted bool
	pending *input
	ended   map[string]bool // ids of inputs whose result has come

	epoch   string
	seq     int
	gapDue  bool // the epoch has changed, so a gap must come next
	skipped bool // a gap has come, so the next seq may jump
}

// An input is one that awaits its result. Its text is also its id.
type input struct {
	text      string
	mark      int64 // of the agent's trouble
	begun     bool  // the log has it, so its result is owed after a resume too
	abortable bool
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
	v.pending = &input{text: text, mark: v.trouble.mark(), abortable: cancelled}
	v.books.inputs.Add(1)
}

func (v *view) forget() {
	if v.pending != nil {
		v.pending = nil
		v.books.inputs.Add(-1)
	}
}

func (v *view) disconnected() {
	v.greeted = false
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
			v.books.count("held replies received")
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
			v.epoch, v.seq, v.gapDue = f.Epoch, 0, v.epoch != ""
		} else if v.full {
			v.books.count("resumes in the same epoch")
		}
	case f.Type == "gap" && v.full:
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

func (v *view) result(f harness.Frame) error {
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
	troubled := v.trouble.since(in.mark)
	if !map[string]bool{
		"ok":             f.Reply == replyTo(in.text),
		"aborted":        in.abortable || troubled,
		"error_agent":    troubled,
		"error_provider": strings.HasPrefix(in.text, floodPrefix),
		"rejected":       true, // turns pile up in a stall, and take a while to clear
	}[f.Status] {
		return fmt.Errorf("nothing explains this result for %q", in.text)
	}
	return nil
}
