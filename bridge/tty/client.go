package tty

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge/operator"
)

// Limits on what a client sends. All but the first two are the agent's or the tty protocol's.
const (
	MaxTextBytes   = 4 << 20 // a million tokens
	maxIDBytes     = 128
	MaxImages      = 4
	MaxImageBytes  = 8 << 20 // of base64
	MaxFiles       = 10
	MaxFileBytes   = 20 << 20
	MaxSteerChars  = 8000
	MaxAnswerBytes = 32 << 10 // the agent takes a body of 64 KiB
)

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"}

// A Frame is a checked frame from a client. Only its type's fields are set.
type Frame struct {
	Type string // input, cancel, steer, answer, auth or ping
	ID   string

	Text          string
	Model, Effort string
	// Their Data reads from the parsed message, which may be mapped memory: call it only while that is there.
	Attachments []operator.Attachment

	Interaction string
	Answers     []operator.Answer

	Token string
}

// ParseFrame checks a client's message. With an error, the frame still has its ID if it had a usable one.
// Release is called after each pass over an attachment, so that only one need be in memory.
func ParseFrame(message []byte, release func()) (*Frame, error) { return parse(message, release, "") }

// ParseInput checks the JSON body of a request for a turn, which need not say that it is an input.
func ParseInput(body []byte, release func()) (*Frame, error) {
	f, err := parse(bytes.TrimPrefix(body, []byte("\uFEFF")), release, "input", json.RejectUnknownMembers(true))
	if err == nil && f.Type != "input" {
		err = errors.New("type must be input, or be left out")
	}
	return f, err
}

// ParseText checks a request for a turn whose body is its text.
func ParseText(body []byte, id string) (*Frame, error) {
	var r fieldReader
	f := &Frame{Type: "input", ID: id}
	r.require(utf8.ValidString(id), "id must be UTF-8")
	r.require(len(id) <= maxIDBytes, fmt.Sprintf("id is over %d bytes", maxIDBytes))
	r.require(len(body) <= MaxTextBytes, fmt.Sprintf("text is over %d bytes", MaxTextBytes))
	if r.err == nil {
		f.Text = operator.DecodeText(body)
	}
	r.require(strings.TrimSpace(f.Text) != "", "the body is blank: it needs text")
	return f, r.err
}

func parse(message []byte, release func(), usualType string, options ...json.Options) (*Frame, error) {
	var f struct {
		Type        span      `json:"type"`
		ID          span      `json:"id"`
		Text        span      `json:"text"`
		Model       span      `json:"model"`
		Effort      span      `json:"effort"`
		Images      listSpans `json:"images"`
		Files       listSpans `json:"files"`
		Interaction span      `json:"interactionId"`
		Answers     span      `json:"answers"`
		Token       span      `json:"token"`
	}
	c := new(Frame)
	f.Images.release, f.Files.release = release, release
	if err := json.Unmarshal(message, &f, append(options, forgiving)...); err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return c, fmt.Errorf("this is not valid JSON (at byte %d)", syntax.ByteOffset)
		} else if unknown, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
			return c, fmt.Errorf("unknown field %.15q: the fields are id, text, model, effort, images, files", unknown.JSONPointer.LastToken())
		}
		return c, errors.New("this must be a JSON object")
	}

	r := fieldReader{message: message}
	if id := f.ID.in(message); len(id) > 0 && id[0] >= '0' && id[0] <= '9' && len(id) <= maxIDBytes {
		c.ID = string(id) // a client's counter
	} else {
		c.ID = r.text("id", f.ID, maxIDBytes)
	}
	c.Type = cmp.Or(strings.ToLower(strings.TrimSpace(r.text("type", f.Type, maxIDBytes))), usualType)
	switch c.Type {
	case "input":
		c.Text = r.text("text", f.Text, MaxTextBytes)
		c.Model = strings.TrimSpace(r.text("model", f.Model, 512))
		c.Effort = strings.ToLower(strings.TrimSpace(r.text("effort", f.Effort, maxIDBytes)))
		c.Attachments = append(r.attachments(f.Images, images), r.attachments(f.Files, files)...)
		r.require(strings.TrimSpace(c.Text) != "" || len(c.Attachments) > 0, "input is blank: it needs text or an image")
		r.require(c.Effort == "" || slices.Contains(efforts, c.Effort), "effort must be one of "+effortList)
	case "steer":
		c.Text = r.text("text", f.Text, MaxTextBytes)
		r.require(strings.TrimSpace(c.Text) != "", "steer is blank: it needs text")
		r.require(operator.Chars(c.Text) <= MaxSteerChars, "steer text is over 8000 characters")
	case "answer":
		c.Interaction = r.text("interactionId", f.Interaction, 512)
		r.require(c.Interaction != "", "answer needs interactionId")
		c.Answers = r.answers(f.Answers)
	case "auth":
		c.Token = strings.TrimSpace(r.text("token", f.Token, 16<<10))
		r.require(c.Token != "", "auth needs token")
	case "cancel", "ping":
	case "":
		r.require(false, "the frame has no type")
	default:
		r.require(false, "unknown frame type: use input, cancel, steer, answer, auth or ping")
	}
	return c, r.err
}

var (
	effortList = strings.Join(efforts, ", ")
	// A browser that cuts a string inside an emoji sends half of it; that is no reason to refuse the rest.
	forgiving = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
)

// A span is where a value stands in the text being decoded. Values stay there
// until they are known to be small: the message may be a file mapped into memory.
type span struct{ start, end int64 }

func (s *span) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	value, err := d.ReadValue()
	if *s = (span{}); err == nil && value.Kind() != 'n' {
		*s = span{d.InputOffset() - int64(len(value)), d.InputOffset()}
	}
	return err
}

func (s span) in(text []byte) []byte { return text[s.start:s.end] }

// A fieldReader decodes a message's fields, and keeps the first complaint.
type fieldReader struct {
	message []byte
	err     error
}

func (r *fieldReader) require(ok bool, complaint string) {
	if !ok && r.err == nil {
		r.err = errors.New(complaint)
	}
}

func (r *fieldReader) text(name string, at span, limit int) string {
	value := at.in(r.message)
	if len(value) == 0 {
		return ""
	}
	if value[0] != '"' {
		r.require(false, name+" must be a string")
		return ""
	}
	const longestEscape = len(`\u0000`)
	if len(value) <= limit*longestEscape+2 {
		text, _ := jsontext.AppendUnquote(nil, value) // its one error reports half a character, which it has replaced
		if len(text) <= limit {
			return string(text)
		}
	}
	r.require(false, fmt.Sprintf("%s is over %d bytes", name, limit))
	return ""
}

func (r *fieldReader) answers(at span) (answers []operator.Answer) {
	value := at.in(r.message)
	if len(value) > MaxAnswerBytes {
		r.require(false, "answers is over 32 KiB")
		return nil
	}
	err := json.Unmarshal(value, &answers, forgiving)
	r.require(err == nil && len(answers) > 0, "answers must be a list of {questionId, selectedOptionIds, customReply}")
	for i := range answers {
		a := &answers[i]
		a.CustomReply = strings.TrimSpace(a.CustomReply)
		if a.SelectedOptionIDs == nil {
			a.SelectedOptionIDs = []string{}
		}
	}
	return answers
}
