package attach

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

// typeInto returns the lines entered, and leaves the rest in the editor.
func typeInto(e *editor, keys io.Reader) (lines []string) {
	scanner := bufio.NewScanner(keys)
	scanner.Split(splitKeys)
	for scanner.Scan() {
		switch key := scanner.Text(); {
		case e.pasted(key), key == ctrlC, key == ctrlD && e.text() == "":
		case key == "\r", key == "\n":
			lines = append(lines, e.take())
		default:
			e.press(key)
		}
	}
	return lines
}

func TestEditing(t *testing.T) {
	const up, down, left = "\x1b[A", "\x1b[B", "\x1b[D"
	for name, c := range map[string]struct{ keys, want string }{
		"insert and delete":    {"日本語" + left + "\x7fx", "日x|語"},
		"Home and End in tmux": {"b\x1b[1~a\x1b[4~c", "abc|"},
		"Delete":               {"abc\x01\x1b[3~\x04", "|c"},
		"words":                {"one two three\x1b[1;5D\x17", "one |three"},
		"history":              {"one\r \rtwo\r" + up + up + "!", "one!|"},
		"back to the draft":    {"one\rdraft" + up + down, "draft|"},
		"a paste is one input": {"<" + pasteStart + "a\r\n\tb\x03\x1b[31m\rc" + pasteEnd + ">", "<a\n\tb\nc>|"},
		"a paste in history":   {pasteStart + "a\rb" + pasteEnd + "\r" + up, "a\nb|"},
		"Alt-Enter":            {"a" + altEnter + "b", "a\nb|"},
		"unknown keys":         {"a\x1b[15~b\x1b[2@c\x1bxy\x1b" + left, "abcx|y"},
		"not UTF-8":            {"a\xffb\ufffd" + left, "a\ufffdb|\ufffd"},
		"a long line":          {strings.Repeat("x", 9000) + "\x7f", strings.Repeat("x", 8999) + "|"},
	} {
		for _, keys := range []io.Reader{strings.NewReader(c.keys), iotest.OneByteReader(strings.NewReader(c.keys))} {
			e := newEditor()
			if typeInto(e, keys); e.before+"|"+e.after != c.want {
				t.Errorf("%s: got %q, want %q", name, e.before+"|"+e.after, c.want)
			}
		}
	}
}

func FuzzKeys(f *testing.F) {
	f.Add("ab\x1b[D\x14\r\x1b[A\x0b" + pasteStart + "x\r" + pasteEnd)
	f.Add("\xe6\x97\x1b\x1bO\x1b[1;")
	f.Fuzz(func(t *testing.T, keys string) {
		whole, bytewise := newEditor(), newEditor()
		lines := strings.Join(typeInto(whole, strings.NewReader(keys)), "\r") + whole.text()
		again := strings.Join(typeInto(bytewise, iotest.OneByteReader(strings.NewReader(keys))), "\r") + bytewise.text()
		if lines != again || !utf8.ValidString(lines) || strings.Contains(lines, "\x1b") {
			t.Fatalf("%q at once, %q byte by byte", lines, again)
		}
	})
}
