package operator

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

// A Request is everything that a turn may ask of the agent. The body is built
// from it alone, so no field of a client's reaches the agent unchecked.
type Request struct {
	Conversation  string
	Text          string
	Model, Effort string
	Attachments   []Attachment
	NoQuestions   bool // for a turn with nobody to ask
}

// An Attachment is an image or a file.
type Attachment struct {
	Name      string
	MediaType string                // one for which Accepts is true
	Data      func(io.Writer) error // writes canonical base64
}

var acceptedTypes = strings.Fields(`
	image/png image/jpeg image/gif image/webp
	text/plain text/markdown text/csv text/html
	audio/ogg audio/mpeg audio/mp4 audio/aac audio/wav audio/webm audio/flac
	video/mp4 video/mpeg video/quicktime video/webm
	application/pdf application/json application/zip application/msword application/vnd.ms-excel
	application/vnd.openxmlformats-officedocument.wordprocessingml.document
	application/vnd.openxmlformats-officedocument.spreadsheetml.sheet`)

// Accepts reports whether the agent takes attachments of a media type.
func Accepts(mediaType string) bool { return slices.Contains(acceptedTypes, mediaType) }

// Chars counts text as the agent's limits do: in UTF-16 units.
func Chars(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

// Encode writes the body of POST /v1/turns. Attachments stream through.
func (r *Request) Encode(w io.Writer) error {
	b := make([]byte, 0, 160+len(r.Text))
	b = appendField(b, `{"client":"tui","conversationId":`, AgentID(r.Conversation))
	b = appendField(b, `,"text":`, r.Text)
	if r.NoQuestions {
		b = append(b, `,"metadata":{"web":{"suppressInteractionTools":true}}`...)
	} else if r.Model != "" || r.Effort != "" {
		override, _ := json.Marshal(struct { // two strings always encode
			Model  string `json:"model,omitempty"`
			Effort string `json:"effort,omitempty"`
		}{r.Model, r.Effort})
		b = fmt.Appendf(b, `,"metadata":{"tui":%s}`, override)
	}

	opening := `,"attachments":[{"kind":`
	for _, a := range r.Attachments {
		kind := "document"
		if strings.HasPrefix(a.MediaType, "image/") {
			kind = "image"
		}
		b = appendField(appendField(b, opening, kind), `,"mimeType":`, a.MediaType)
		if a.Name != "" {
			b = appendField(b, `,"name":`, a.Name)
		}
		if _, err := w.Write(append(b, `,"data":"`...)); err != nil {
			return err
		}
		if err := a.Data(w); err != nil {
			return err
		}
		b, opening = append(b[:0], `"}`...), `,{"kind":`
	}
	if len(r.Attachments) > 0 {
		b = append(b, ']')
	}
	_, err := w.Write(append(b, '}'))
	return err
}

func appendField(b []byte, before, value string) []byte {
	b, _ = jsontext.AppendQuote(append(b, before...), value) // its one error reports bad UTF-8, which it has replaced
	return b
}
