package operator

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrNotJSON ends a stream with a line that is not one JSON object.
var ErrNotJSON = errors.New("the agent sent a line that is not a JSON object")

// Raw is a valid JSON value in UTF-8, as the agent wrote it. It is empty if the field was missing.
type Raw []byte

// IsString reports whether the value is a string.
func (r Raw) IsString() bool { return len(r) > 0 && r[0] == '"' }

// Text decodes a string. It is empty for any other value.
func (r Raw) Text() string {
	if !r.IsString() {
		return ""
	}
	text, _ := jsontext.AppendUnquote(nil, r) // validated when it was read
	return string(text)
}

// Chars returns what stands between a string's quotes, still escaped. It is empty for any other value.
func (r Raw) Chars() []byte {
	if !r.IsString() {
		return nil
	}
	return r[1 : len(r)-1]
}

// A Frame is one line of a turn's stream. Nothing in it is decoded, since most
// of it is only copied on, and one key has different types under different kinds.
type Frame struct {
	Kind, Delta, Text, FinalText, Message, Cancelled, Parts Raw

	Metadata, Runtime   Raw // whole; the few of their fields that may leave the gateway follow
	RunID, Model, Usage Raw

	Event                                                  Raw // whole; its fields follow
	Type, EventKind, EventText, EventMessage, EventMeta    Raw
	ID, Name, Arguments, Content, Partial, IsError, Millis Raw
	Data                                                   Raw
}

// A Parser validates and splits the lines of one stream. The zero value is ready.
type Parser struct {
	decoder jsontext.Decoder
	source  bytes.Buffer
	line    []byte
	frame   Frame

	// The agent cuts text by UTF-16 unit, so a delta or a thought can end in the first half of an emoji.
	deltaHalf, thoughtHalf []byte
}

var (
	strict  = jsontext.AllowDuplicateNames(true)
	lenient = jsontext.AllowInvalidUTF8(true)
)

// Parse returns a frame that is valid until the next call, and as long as line is.
func (p *Parser) Parse(line []byte) (*Frame, error) {
	f := &p.frame
	if p.split(line, strict) == nil {
		p.join(false)
		return f, nil
	}
	line = bytes.ToValidUTF8(line, []byte("\uFFFD"))
	if p.split(line, strict, lenient) != nil {
		return nil, ErrNotJSON
	}
	p.join(true)
	replaceLoneSurrogates(line)
	return f, nil
}

func (p *Parser) split(line []byte, options ...jsontext.Options) error {
	p.line, p.frame, p.source = line, Frame{}, *bytes.NewBuffer(line)
	p.decoder.Reset(&p.source, options...)
	if err := p.object((*Frame).field); err != nil {
		return err
	}
	if len(bytes.TrimSpace(line[p.decoder.InputOffset():])) > 0 {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// object reads an object, and stores each member where field says.
func (p *Parser) object(field func(*Frame, []byte) *Raw) error {
	d := &p.decoder
	if token, err := d.ReadToken(); err != nil || token.Kind() != '{' {
		return ErrNotJSON
	}
	for d.PeekKind() != '}' {
		name, err := d.ReadValue()
		if err != nil {
			return err
		}
		into, start := field(&p.frame, name), d.InputOffset()
		if inner := p.frame.fieldsOf(into); inner != nil && d.PeekKind() == '{' {
			err = p.object(inner)
		} else {
			_, err = d.ReadValue()
		}
		if err != nil {
			return err
		}
		if into != nil {
			value := p.line[start:d.InputOffset()]
			for value[0] == ':' || value[0] <= ' ' {
				value = value[1:]
			}
			*into = value
		}
	}
	_, err := d.ReadToken()
	return err
}

// fieldsOf says how to split a value that is split further.
func (f *Frame) fieldsOf(value *Raw) func(*Frame, []byte) *Raw {
	switch value {
	case &f.Event:
		return (*Frame).eventField
	case &f.Metadata, &f.Runtime:
		return (*Frame).metadataField
	}
	return nil
}

func (f *Frame) metadataField(name []byte) *Raw {
	switch string(name) {
	case `"runId"`:
		return &f.RunID
	case `"runtime"`:
		return &f.Runtime
	case `"model"`:
		return &f.Model
	case `"usage"`:
		return &f.Usage
	}
	return nil
}

func (f *Frame) field(name []byte) *Raw {
	switch string(name) {
	case `"kind"`:
		return &f.Kind
	case `"delta"`:
		return &f.Delta
	case `"event"`:
		return &f.Event
	case `"text"`:
		return &f.Text
	case `"finalText"`:
		return &f.FinalText
	case `"message"`:
		return &f.Message
	case `"cancelled"`:
		return &f.Cancelled
	case `"metadata"`:
		return &f.Metadata
	case `"parts"`:
		return &f.Parts
	}
	return nil
}

func (f *Frame) eventField(name []byte) *Raw {
	switch string(name) {
	case `"type"`:
		return &f.Type
	case `"kind"`:
		return &f.EventKind
	case `"text"`:
		return &f.EventText
	case `"message"`:
		return &f.EventMessage
	case `"metadata"`:
		return &f.EventMeta
	case `"id"`:
		return &f.ID
	case `"name"`:
		return &f.Name
	case `"arguments"`:
		return &f.Arguments
	case `"content"`:
		return &f.Content
	case `"partialResult"`:
		return &f.Partial
	case `"isError"`:
		return &f.IsError
	case `"executionMs"`:
		return &f.Millis
	case `"data"`:
		return &f.Data
	case `"model"`:
		return &f.Model
	}
	return nil
}

const escapeBytes = len(`\ud83d`)

// join puts the half character that the last piece of text ended in before
// this piece, and keeps back the half that this one ends in.
func (p *Parser) join(hasHalves bool) {
	text, half := &p.frame.Delta, &p.deltaHalf
	if string(p.frame.Type) == `"assistant_thought"` {
		text, half = &p.frame.EventText, &p.thoughtHalf
	}
	if !hasHalves && len(*half) == 0 || len(text.Chars()) == 0 {
		return
	}
	joined := append(append([]byte{'"'}, *half...), text.Chars()...)
	*half = replaceLoneSurrogates(joined)
	*text = append(joined[:len(joined)-len(*half)], '"')
}

// replaceLoneSurrogates overwrites each unpaired \uD800 to \uDFFF in valid JSON
// text, as strict parsers refuse them. If the text ended in a first half, it returns that.
func replaceLoneSurrogates(text []byte) (lastHalf []byte) {
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 {
			return nil
		}
		text = text[i:]
		first := escapedUnit(text)
		switch {
		case !utf16.IsSurrogate(first):
			text = text[2:]
		case utf16.DecodeRune(first, escapedUnit(text[escapeBytes:])) != '\uFFFD':
			text = text[2*escapeBytes:]
		default:
			if len(text) == escapeBytes && first < 0xDC00 {
				lastHalf = bytes.Clone(text)
			}
			if text = text[copy(text, `\ufffd`):]; lastHalf != nil {
				return lastHalf
			}
		}
	}
}

// escapedUnit returns the UTF-16 unit of the \u escape that text starts with, or 0.
func escapedUnit(text []byte) rune {
	if len(text) < escapeBytes || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16)
	return rune(unit)
}
