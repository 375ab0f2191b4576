package operator

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
)

// A Request is everything that a turn may ask of the agent. The body is built
// from it alone, so no field of a client's reaches the agent unchecked.
type Request struct {
	Conversation  string // the agent's name for it
	Model, Effort string
	NoQuestions   bool              // for a turn with nobody to ask
	Input         *io.SectionReader // as EncodeInput wrote it
}

// opening is the part of the body that comes before the input.
func (r *Request) opening() []byte {
	b := appendField(make([]byte, 0, 96), `{"client":"tui","conversationId":`, r.Conversation)
	if !r.NoQuestions && r.Model == "" && r.Effort == "" {
		return b
	}
	type override struct {
		Model       string `json:"model,omitempty"`
		Effort      string `json:"effort,omitempty"`
		NoQuestions bool   `json:"suppressInteractionTools,omitempty"`
	}
	metadata := map[string]override{}
	if r.Model != "" || r.Effort != "" {
		metadata["tui"] = override{Model: r.Model, Effort: r.Effort}
	}
	if r.NoQuestions { // the agent reads only the first of these objects that it finds
		metadata["web"] = override{r.Model, r.Effort, true}
	}
	encoded, _ := json.Marshal(metadata) // strings always encode
	return fmt.Appendf(b, `,"metadata":%s`, encoded)
}

// An Attachment is an image or a file.
type Attachment struct {
	Label     string // names it in an error
	Name      string
	MediaType string                // as the client gave it; EncodeInput replaces it with the agent's
	Size      int                   // EncodeInput sets it
	IsImage   bool                  // it must be one
	Data      func(io.Writer) error // writes its bytes, in pieces of which all but the last are a multiple of three
}

// Named adds the attachment's name, if it has one, to an error about it.
func (a *Attachment) Named(err error) error {
	if err == nil || a.Name == "" {
		return err
	}
	return fmt.Errorf("%q: %w", a.Name, err)
}

// Chars counts text as the agent's limits do: in UTF-16 units.
func Chars(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

// EncodeInput writes the part of a turn's body that has its text and attachments, which stream through.
func EncodeInput(w io.Writer, text string, attachments []Attachment) error {
	b := appendField(make([]byte, 0, 16+len(text)), `,"text":`, text)
	opening := `,"attachments":[{"data":"`
	for i := range attachments {
		a, data := &attachments[i], &base64Writer{to: w}
		if _, err := w.Write(append(b, opening...)); err != nil {
			return err
		}
		if err := a.Data(data); err != nil {
			return a.Named(err)
		}
		content, err := a.identify(data.start)
		if err != nil {
			return a.Named(err)
		}
		a.Size = data.size
		kind := "document"
		if strings.HasPrefix(a.MediaType, "image/") {
			kind = "image"
		}
		b = appendField(appendField(b[:0], `","kind":`, kind), `,"mimeType":`, a.MediaType)
		if a.Name != "" {
			b = appendField(b, `,"name":`, a.Name)
		}
		if content != "" { // without it the model gets only a path
			b = appendField(b, `,"text":`, content)
		}
		b, opening = append(b, '}'), `,{"data":"`
	}
	if len(attachments) > 0 {
		b = append(b, ']')
	}
	_, err := w.Write(append(b, '}'))
	return err
}

// A base64Writer encodes each write on its own, and keeps the start of what it is given.
type base64Writer struct {
	to            io.Writer
	start, buffer []byte
	size          int
}

func (w *base64Writer) Write(p []byte) (int, error) {
	const kept = 32 << 10 // more than the 8,000 characters that the agent shows the model
	w.start = append(w.start, p[:min(len(p), kept-len(w.start))]...)
	w.size += len(p)
	w.buffer = base64.StdEncoding.AppendEncode(w.buffer[:0], p)
	_, err := w.to.Write(w.buffer)
	return len(p), err
}

func appendField(b []byte, before, value string) []byte {
	b, _ = jsontext.AppendQuote(append(b, before...), value) // its one error reports bad UTF-8, which it has replaced
	return b
}
