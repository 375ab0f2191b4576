package operator

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
)

// sent is an attachment as the agent gets it.
type sent struct {
	Kind, MimeType, Text string
	Data                 []byte
}

func send(t *testing.T, name, mediaType string, isImage bool, content []byte) (sent, error) {
	body := bytes.NewBufferString(`{"client":"tui"`)
	err := EncodeInput(body, "", []Attachment{{Label: "files[0]", Name: name, MediaType: mediaType, IsImage: isImage, Data: func(w io.Writer) error {
		for piece := range slices.Chunk(content, 3000) {
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		return nil
	}}})
	if err != nil {
		return sent{}, err
	}
	var request struct{ Attachments []sent }
	if err := json.Unmarshal(body.Bytes(), &request); err != nil || !bytes.Equal(request.Attachments[0].Data, content) {
		t.Fatalf("%.200q arrived as %.200s: %v", content, body, err)
	}
	return request.Attachments[0], nil
}

func TestFileTypes(t *testing.T) {
	const binary = "\x00\x01\xff"
	for _, test := range []struct{ name, given, content, agentType, text string }{
		{"a.py", "text/x-python", "é = 1\r\n", "text/plain", "é = 1\r\n"},
		{"a.ts", "video/mp2t", "let a", "text/plain", "let a"},
		{"a.svg", "image/svg+xml", "<svg/>", "text/plain", "<svg/>"},
		{"A.CSV", "application/vnd.ms-excel", "\uFEFFa;b", "text/csv", "a;b"},
		{"", " Application/JSON; charset=utf-8", "{}", "application/json", "{}"},
		{"a.md", "", "\xff\xfe#\x00 \x00\xe9\x00", "text/markdown", "# é"},
		{"a.txt", "", "caf\xe9", "text/plain", "caf\uFFFD"},
		{"a.log", "application/octet-stream", "\x1b[31mred\a\b\f\t", "text/plain", "\x1b[31mred\a\b\f\t"},
		{"empty", "", "", "text/plain", ""},
		{"a.pdf", "", "%PDF-1.4\n1 0 obj", "application/pdf", ""},
		{"a.xls", "application/vnd.ms-excel", binary, "application/vnd.ms-excel", ""},
		{"a", "audio/x-m4a", binary, "audio/mp4", ""},
		{"a", "application/x-zip-compressed", binary, "application/zip", ""},
		{"A.JPG", "application/octet-stream", binary, "image/jpeg", ""},
		{"a.zip", "image/png", binary, "image/png", ""},
		{"a.exe", "application/x-msdownload", binary, "", ""},
		{"a.bmp", "image/bmp", binary, "", ""},
	} {
		got, err := send(t, test.name, test.given, false, []byte(test.content))
		if got.MimeType != test.agentType || got.Text != test.text || err != nil && !strings.Contains(err.Error(), test.name) {
			t.Errorf("%s as %q: got %q with the text %q (%v)", test.name, test.given, got.MimeType, got.Text, err)
		}
	}
}

func TestALongTextFileHasAllTheTextThatTheModelIsShown(t *testing.T) {
	content := strings.Repeat("語", 100_000)
	got, err := send(t, "a.txt", "", false, []byte(content))
	if shown := strings.Repeat("語", 8001); err != nil || !strings.HasPrefix(got.Text, shown) || len(got.Text) > len(content)/4 {
		t.Errorf("the text has %d bytes (%v)", len(got.Text), err)
	}
}

func FuzzFileType(f *testing.F) {
	f.Add("a.csv", "text/plain; x", false, []byte("\xff\xfea\x00"))
	f.Add("a.png", "image/jpg", true, []byte{0})
	f.Fuzz(func(t *testing.T, name, mediaType string, isImage bool, content []byte) {
		got, err := send(t, name, mediaType, isImage, content)
		if err != nil {
			if !isImage && !bytes.ContainsFunc(content, func(r rune) bool { return r < ' ' || r > '~' || r == '%' }) {
				t.Fatalf("text was refused: %v", err)
			}
			return
		}
		taken := slices.ContainsFunc(slices.Concat(textTypes, binaryTypes), func(names []string) bool { return names[0] == got.MimeType })
		if image := strings.HasPrefix(got.MimeType, "image/"); !taken || image != (got.Kind == "image") || isImage && !image || image && got.Text != "" {
			t.Fatalf("the agent would refuse %+v", got)
		}
	})
}
