package tty

import (
	"encoding/json"
	"strings"
	"testing"
)

func quote(text string) string { return string(quoted(nil, "", text)[len(`,"":`):]) }

// described returns what clients get for a tool's content, which is JSON.
func described(t *testing.T, value string) string {
	var frame struct{ Content string }
	encoded := line(content(begin(nil, "tool_result"), []byte(value)))
	if err := json.Unmarshal(encoded, &frame); err != nil {
		t.Fatalf("%s became %s: %v", value, encoded, err)
	}
	return frame.Content
}

func TestImagesBecomeNotes(t *testing.T) {
	data := "/9j/" + strings.Repeat("A", 2048/3*4-4) + "AAA=" // 2 KiB exactly
	block := `{"type":"image","data":"` + data + `","mimeType":"image/webp"}`
	for name, test := range map[string][2]string{
		"in a string":        {quote(block), "[image/webp, 2 KiB]"},
		"as an object":       {block, "[image/webp, 2 KiB]"},
		"among text":         {quote("a\n" + block + "\nb\n" + block + "}"), "a\n[image/webp, 2 KiB]\nb\n[image/webp, 2 KiB]}"},
		"type first":         {quote(`{"type":"image","mimeType":"image/gif","data":"` + data + `"}`), "[image/gif, 2 KiB]"},
		"cut":                {quote(block[:500] + "… [truncated]"), "[image/jpeg, 1 KiB]… [truncated]"},
		"quoted, then cut":   {quote(quote(block)[:500] + "… [truncated]"), `"[image/jpeg, 1 KiB]… [truncated]`},
		"of an unknown kind": {quote(`{"type":"image","data":"` + data[4:] + `"}`), "[image, 2 KiB]"},
	} {
		if got := described(t, test[0]); got != test[1] {
			t.Errorf("%s: %.100q, want %q", name, got, test[1])
		}
	}
	for _, text := range []string{`{"type":"image","data":"photo.png"}`, `{"type":"audio","data":"` + data + `"}`, `an "image" of ` + data} {
		if got := described(t, quote(text)); got != text {
			t.Errorf("%.50s became %.50s", text, got)
		}
	}
}

func FuzzImages(f *testing.F) {
	f.Add("a\\", `","mimeType":"image/png"}`, uint8(40))
	f.Add(`{"type":"image",`, "\\\n", uint8(31))
	f.Fuzz(func(t *testing.T, before, after string, digits uint8) {
		data := strings.Repeat("Q", int(digits))
		text := strings.ToValidUTF8(before+`{"type":"image","data":"`+data+after, "")
		got := described(t, quote(text))
		if len(got) > len(text) || digits >= 32 && !strings.Contains(got, " KiB]") {
			t.Errorf("%q became %q", text, got)
		}
		if plain := strings.ToValidUTF8(before+after, ""); !strings.Contains(plain, "image") && described(t, quote(plain)) != plain {
			t.Errorf("%q was changed", plain)
		}
	})
}
