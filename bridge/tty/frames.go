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
	Epoch    string              `json:"epoch"`
	Seq      uint64              `json:"seq"`
	From     uint64              `json:"from"`
	Running  bool                `json:"running"`
	Agent    string              `json:"agent"`
	Scope    string              `json:"scope"`
	Features []string            `json:"features"`
	Models   []string            `json:"models"`
	Efforts  map[string][]string `json:"efforts"`
	Limits   Limits              `json:"limits"`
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

// Pong answers a ping frame, and says whether the agent is up or down.
func Pong(agent string) []byte { return line(quoted(begin(nil, "pong"), "agent", agent)) }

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

// Message is a scheduled message, or a question for a plain socket.
func Message(id, text string, at time.Time) []byte {
	return line(timed(quoted(quoted(begin(make([]byte, 0, 96+len(id)+len(text)), "message"), "text", text), "id", id), at))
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

// An Input is the frame that opens a turn on the full stream.
type Input struct {
	ID, Text, Subject, Source string
	At                        time.Time
	Files                     []File
	Truncated                 bool
}

// A File is what an Input says of an attachment.
type File struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Size int    `json:"size"`
}

// Cut shortens the text to at most limit bytes, and lets go of the rest.
func (in *Input) Cut(limit int) {
	if len(in.Text) <= limit {
		return
	}
	for limit > 0 && !utf8.RuneStart(in.Text[limit]) {
		limit--
	}
	in.Text, in.Truncated = strings.Clone(in.Text[:limit]), true
}

// Line encodes the frame.
func (in *Input) Line() []byte {
	b := quoted(quoted(begin(make([]byte, 0, 192+len(in.Text)), "input"), "id", in.ID), "text", in.Text)
	b = optional(number(timed(quoted(b, "subject", in.Subject), in.At), "attachments", int64(len(in.Files))), "source", in.Source)
	if len(in.Files) > 0 {
		b = raw(b, "files", bytes.TrimSpace(marshal(in.Files)))
	}
	return line(marked(b, "truncated", in.Truncated))
}

// TimeLayout is that of every time that clients are given.
const TimeLayout = "2006-01-02T15:04:05.000Z"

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

func timed(b []byte, at time.Time) []byte {
	return append(at.UTC().AppendFormat(append(key(b, "at"), '"'), TimeLayout), '"')
}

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
