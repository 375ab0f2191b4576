// Package tty is the vocabulary of the socket protocol: it reads clients'
// frames, writes the server's, and translates the agent's. It does no I/O.
//
// Server frames travel as lines: JSON objects, each followed by a newline.
package tty

import (
	"bytes"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Hello opens every socket.
type Hello struct {
	Type         string    `json:"type"`
	Handle       string    `json:"handle"`
	Name         string    `json:"name"`
	Description  string    `json:"description,omitzero"`
	Conversation string    `json:"conversation_id"`
	ExpiresAt    time.Time `json:"expires_at,omitzero"`
	*FullHello
}

// FullHello is what Hello adds on the full stream.
type FullHello struct {
	Epoch    string   `json:"epoch"`
	Seq      uint64   `json:"seq"`
	Running  bool     `json:"running"`
	Scope    string   `json:"scope"`
	Features []string `json:"features"`
	Models   []string `json:"models"`
	Limits   Limits   `json:"limits"`
}

// Limits tells a client what it may send.
type Limits struct {
	MessageBytes int64 `json:"messageBytes"`
	Images       int   `json:"images"`
	ImageBytes   int   `json:"imageBytes"`
	Files        int   `json:"files"`
	FileBytes    int   `json:"fileBytes"`
	SteerChars   int   `json:"steerChars"`
	WaitingTurns int   `json:"waitingTurns"`
}

// Line encodes the frame.
func (h Hello) Line() []byte {
	h.Type, h.ExpiresAt = "hello", h.ExpiresAt.UTC()
	return marshal(&h)
}

// Gap tells a resuming socket that some frames are gone.
func Gap() []byte { return line(begin(nil, "gap")) }

// Error refuses the client's frame that had this id, or none.
func Error(id string, cause error) []byte {
	return line(optional(quoted(begin(nil, "error"), "error", cause.Error()), "id", id))
}

// Renewed confirms a new credential.
func Renewed(expires time.Time) []byte {
	b := begin(nil, "auth")
	if !expires.IsZero() {
		b = quoted(b, "expires_at", expires.UTC().Format(time.RFC3339))
	}
	return line(b)
}

// Message is a scheduled message, a held reply, or a question for a plain socket.
func Message(id, text string) []byte {
	return line(quoted(quoted(begin(make([]byte, 0, 48+len(id)+len(text)), "message"), "text", text), "id", id))
}

// Steered reports what became of a steer frame, and the id of the turn if it has become one.
func Steered(id, text, status, reason, turn string) []byte {
	b := optional(quoted(begin(nil, "steered"), "status", status), "reason", reason)
	return line(optional(optional(quoted(b, "text", text), "id", id), "turn", turn))
}

// Asked carries a snapshot of the agent's question.
func Asked(snapshot map[string]any) []byte {
	return marshal(struct {
		Type string         `json:"type"`
		Ask  map[string]any `json:"ask"`
	}{"ask", snapshot})
}

// An Opening is the input frame that opens a turn on the full stream.
type Opening struct {
	ID, Text, Source string
	Attachments      int
	truncated        bool
}

// Cut shortens the text to at most limit bytes, and lets go of the rest.
func (o *Opening) Cut(limit int) {
	if len(o.Text) <= limit {
		return
	}
	for !utf8.RuneStart(o.Text[limit]) {
		limit--
	}
	o.Text, o.truncated = strings.Clone(o.Text[:limit]), true
}

// Line encodes the frame.
func (o *Opening) Line() []byte {
	b := quoted(quoted(begin(make([]byte, 0, 96+len(o.Text)), "input"), "id", o.ID), "text", o.Text)
	b = optional(number(b, "attachments", int64(o.Attachments)), "source", o.Source)
	return line(marked(b, "truncated", o.truncated))
}

// Stamp appends lines to dst with seq numbers from first on, and returns the next number.
func Stamp(dst, lines []byte, first uint64) ([]byte, uint64) {
	seq := first
	for frame := range bytes.Lines(lines) {
		dst = append(append(dst, frame[:len(frame)-len("}\n")]...), seqKey...)
		dst = line(strconv.AppendUint(dst, seq, 10))
		seq++
	}
	return dst, seq
}

// StampedSize is the most room that Stamp needs for lines.
func StampedSize(lines []byte, first uint64) int {
	frames, digits := bytes.Count(lines, []byte{'\n'}), 0
	for last := first + uint64(frames); last > 0; last /= 10 {
		digits++
	}
	return len(lines) + frames*(len(seqKey)+digits)
}

// Unstamp returns a copy of a stamped frame without its seq.
func Unstamp(frame []byte) []byte {
	return line(bytes.Clone(frame[:bytes.LastIndex(frame, []byte(seqKey))]))
}

const seqKey = `,"seq":`

// The functions below build a frame in place: begin, its fields, then line.

func begin(b []byte, frameType string) []byte {
	return append(append(append(b, `{"type":"`...), frameType...), '"')
}

func line(b []byte) []byte { return append(b, "}\n"...) }

func key(b []byte, name string) []byte {
	return append(append(append(b, `,"`...), name...), `":`...)
}

// raw adds a value that is JSON already.
func raw(b []byte, name string, value []byte) []byte { return append(key(b, name), value...) }

// chars adds a string whose characters are escaped already.
func chars(b []byte, name string, escaped []byte) []byte {
	return append(append(append(key(b, name), '"'), escaped...), '"')
}

func quoted[Text ~string | ~[]byte](b []byte, name string, text Text) []byte {
	b, _ = jsontext.AppendQuote(key(b, name), text) // its one error reports bad UTF-8, which it has replaced
	return b
}

func optional(b []byte, name, text string) []byte {
	if text == "" {
		return b
	}
	return quoted(b, name, text)
}

func number(b []byte, name string, n int64) []byte { return strconv.AppendInt(key(b, name), n, 10) }

func marked(b []byte, name string, set bool) []byte {
	if !set {
		return b
	}
	return append(key(b, name), "true"...)
}

func marshal(frame any) []byte {
	b, err := json.Marshal(frame, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		panic("tty: a frame of plain values did not encode: " + err.Error())
	}
	return append(b, '\n')
}
