package tty

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge/operator"
)

// An attachmentList is one of an input's two lists, with its rules.
type attachmentList struct {
	name       string
	most       int
	maxDecoded int
	sizeLimit  string
}

var (
	images = attachmentList{"images", MaxImages, MaxImageBytes / 4 * 3, "8 MiB of base64"}
	files  = attachmentList{"files", MaxFiles, MaxFileBytes, "20 MiB"}
)

// A listSpans is where the fields of a list's first attachments stand: enough of them to tell that there are too many.
// A repeated list adds to it, so that repeats cannot multiply the work.
type listSpans struct {
	items     []*itemSpans // nil for one that is no object
	isNotList bool
	release   func()
}

type itemSpans struct {
	Name      span `json:"name"`
	MediaType span `json:"mediaType"`
	Data      span `json:"data"`
}

func (l *listSpans) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if kind := d.PeekKind(); kind != '[' {
		l.isNotList = l.isNotList || kind != 'n'
		return d.SkipValue()
	}
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != ']' {
		if len(l.items) > max(MaxImages, MaxFiles) {
			err = d.SkipValue()
			continue
		}
		var item *itemSpans
		if d.PeekKind() == '{' {
			err = json.UnmarshalDecode(d, &item, json.RejectUnknownMembers(false))
		} else {
			err = d.SkipValue()
		}
		l.items = append(l.items, item)
		l.release()
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

func (r *fieldReader) attachments(at listSpans, list attachmentList) (attachments []operator.Attachment) {
	r.require(!at.isNotList, list.name+" must be a list")
	for i, f := range at.items {
		label := fmt.Sprintf("%s[%d]", list.name, i)
		if r.require(f != nil, label+" must be an object with mediaType and data"); r.err != nil {
			break
		}
		a := operator.Attachment{
			Label: label, IsImage: list == images,
			Name: r.text(label+".name", f.Name, 1024), MediaType: r.text(label+".mediaType", f.MediaType, 256),
		}
		r.require(i < list.most, fmt.Sprintf("more than %d %s", list.most, list.name))
		data := operator.Raw(f.Data.in(r.message))
		r.require(data.IsString(), label+".data must be a string of base64")
		r.require(!bytes.HasPrefix(data.Chars(), []byte("data:")), label+".data must be base64 with no data: prefix")
		a.Data = func(w io.Writer) error {
			defer at.release()
			return list.decode(w, label, data.Chars())
		}
		attachments, r.err = append(attachments, a), a.Named(r.err)
	}
	return attachments
}

// decode reads base64 as clients write it. The agent takes only the canonical kind, so it is encoded again.
func (list attachmentList) decode(w io.Writer, label string, escaped []byte) error {
	const piece = 32 << 10
	size := min(piece, len(escaped)+4)
	digits, decoded := make([]byte, 0, size), make([]byte, size)
	total := 0
	for len(escaped) > 0 {
		digits, escaped = takeDigits(digits[:0], escaped, piece)
		if len(escaped) == 0 {
			digits = bytes.TrimRight(digits, "=")
		}
		n, err := base64.RawStdEncoding.Decode(decoded, digits)
		if err != nil {
			return errors.New(label + ".data is not valid base64")
		}
		if total += n; total > list.maxDecoded {
			return fmt.Errorf("%s is over %s", label, list.sizeLimit)
		}
		if _, err := w.Write(decoded[:n]); err != nil {
			return err
		}
	}
	if total == 0 && list == images {
		return errors.New(label + ".data is empty")
	}
	return nil
}

// takeDigits fills digits, up to limit, from the inside of a JSON string, and
// leaves out the blanks that wrap lines. What it leaves starts with no blank.
func takeDigits(digits, escaped []byte, limit int) (_, rest []byte) {
	for len(escaped) > 0 {
		width, c := 1, escaped[0]
		if c == '\\' {
			width, c = unescape(escaped)
		}
		switch {
		case c == ' ' || c == '\n' || c == '\r' || c == '\t':
			escaped = escaped[width:]
		case len(digits) == limit:
			return digits, escaped
		case width > 1:
			digits, escaped = append(digits, c), escaped[width:]
		default:
			run := escaped[:min(len(escaped), limit-len(digits), 512)] // short, so that text full of blanks is not searched over and over
			for _, stop := range []byte{'\\', ' '} {
				if i := bytes.IndexByte(run, stop); i >= 0 {
					run = run[:i]
				}
			}
			digits, escaped = append(digits, run...), escaped[len(run):]
		}
	}
	return digits, nil
}

// unescape reads the valid JSON escape that text starts with. Some encoders escape '/', '+' or '='.
func unescape(text []byte) (width int, first byte) {
	if width = len(`\n`); text[1] == 'u' {
		width = len(`\u002b`)
	}
	var literal, char [8]byte
	decoded, _ := jsontext.AppendUnquote(char[:0], append(append(append(literal[:0], '"'), text[:width]...), '"'))
	return width, decoded[0]
}
