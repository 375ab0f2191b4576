package operator

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The types that the agent takes, each with its aliases and file name endings.
var (
	textTypes = [][]string{
		{"text/plain"},
		{"text/markdown", "text/x-markdown", ".md"},
		{"text/csv", "application/csv", ".csv"},
		{"text/html"},
		{"application/json", "text/json", ".json"},
	}
	binaryTypes = [][]string{
		{"image/png", "image/x-png", ".png"},
		{"image/jpeg", "image/jpg", "image/pjpeg", ".jpg", ".jpeg"},
		{"image/gif", ".gif"},
		{"image/webp", ".webp"},
		{"audio/ogg", "audio/opus", "application/ogg", ".ogg", ".oga", ".opus"},
		{"audio/mpeg", "audio/mp3", "audio/x-mp3", "audio/x-mpeg", ".mp3"},
		{"audio/mp4", "audio/m4a", "audio/x-m4a", "audio/mp4a-latm", ".m4a"},
		{"audio/aac", "audio/x-aac", "audio/vnd.dlna.adts", ".aac"},
		{"audio/wav", "audio/x-wav", "audio/wave", "audio/vnd.wave", ".wav"},
		{"audio/webm", ".weba"},
		{"audio/flac", "audio/x-flac", ".flac"},
		{"video/mp4", "video/x-m4v", ".mp4", ".m4v"},
		{"video/mpeg", ".mpg", ".mpeg"},
		{"video/quicktime", ".mov"},
		{"video/webm", ".webm"},
		{"application/pdf", "application/x-pdf", ".pdf"},
		{"application/zip", "application/x-zip-compressed", "application/x-zip", "multipart/x-zip", ".zip"},
		{"application/msword", ".doc"},
		{"application/vnd.ms-excel", "application/x-msexcel", ".xls"},
		{"application/vnd.openxmlformats-officedocument.wordprocessingml.document", ".docx"},
		{"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", ".xlsx"},
	}
)

// DecodeText turns bytes into text: UTF-8, or what their byte order mark says.
func DecodeText(data []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // it replaces what it cannot read
	return string(text)
}

// identify gives an attachment the agent's name for its type, from its first bytes. It returns them if they are text.
func (a *Attachment) identify(start []byte) (text string, err error) {
	given, _, _ := strings.Cut(a.MediaType, ";")
	given = strings.ToLower(strings.TrimSpace(given))
	if !a.IsImage {
		if text = DecodeText(start); !strings.ContainsFunc(text, isBinary) && !strings.HasPrefix(text, "%PDF-") {
			a.MediaType = cmp.Or(a.findType(textTypes, given), "text/plain")
			return text, nil
		}
	}
	switch a.MediaType = a.findType(slices.Concat(binaryTypes, textTypes), given); {
	case a.IsImage && !strings.HasPrefix(a.MediaType, "image/"):
		return "", fmt.Errorf("%s.mediaType %q is not supported: it must be png, jpeg, gif or webp", a.Label, given)
	case a.MediaType == "":
		return "", fmt.Errorf("%s is not supported: it is not text, and its mediaType %q is not that of "+
			"an image (png, jpeg, gif or webp), PDF, zip, Word, Excel, audio or video", a.Label, given)
	}
	return "", nil
}

// findType goes by the type that the client gave, and else by the file's name.
func (a *Attachment) findType(types [][]string, given string) string {
	for _, name := range []string{given, strings.ToLower(path.Ext(a.Name))} {
		if i := slices.IndexFunc(types, func(names []string) bool { return slices.Contains(names, name) }); i >= 0 {
			return types[i][0]
		}
	}
	return ""
}

// isBinary is true of the control characters that no text has, logs of a terminal included.
func isBinary(r rune) bool { return r < '\a' || r > '\r' && r < ' ' && r != '\x1b' }
