package attach

import (
	"bytes"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	ctrlC      = "\x03"
	ctrlD      = "\x04"
	ctrlL      = "\x0c"
	ctrlZ      = "\x1a"
	altEnter   = "\x1b\r"
	pasteStart = "\x1b[200~"
	pasteEnd   = "\x1b[201~"
)

// splitKeys is a bufio.SplitFunc for a raw terminal. A token is a control
// character, an escape sequence, or a run of text.
func splitKeys(data []byte, _ bool) (int, []byte, error) {
	n := keyLength(data)
	if n == 0 {
		return 0, nil, nil
	}
	return n, data[:n], nil
}

// keyLength is 0 while data holds only part of a key.
func keyLength(data []byte) int {
	switch {
	case len(data) == 0, string(data) == "\x1b":
		return 0
	case bytes.HasPrefix(data, []byte("\x1b[")), bytes.HasPrefix(data, []byte("\x1bO")):
		// Parameters run up to a final byte. Anything else cuts the sequence short.
		for i := 2; i < len(data); i++ {
			if data[i] >= '@' && data[i] <= '~' {
				return i + 1
			} else if data[i] < ' ' || data[i] > '~' {
				return i
			}
		}
		return 0
	case data[0] == '\x1b' && escapeKeys[string(data[:2])] != "", bytes.HasPrefix(data, []byte(altEnter)):
		return 2
	case isControl(data[0]): // a stray Esc too, which so swallows no key
		return 1
	}
	n := 0
	for n < len(data) && !isControl(data[n]) && utf8.FullRune(data[n:]) {
		_, size := utf8.DecodeRune(data[n:])
		n += size
	}
	return n
}

func isControl(b byte) bool { return b < ' ' || b == 0x7f }

const wordLeft, wordRight = "\x1b[1;3D", "\x1b[1;3C"

// escapeKeys maps what terminals send to a form that x/term knows. Other
// sequences are dropped, since x/term would swallow the keys after them.
var escapeKeys = map[string]string{
	"\x1b[A": "\x10", "\x1bOA": "\x10", // Up
	"\x1b[B": "\x0e", "\x1bOB": "\x0e", // Down
	"\x1b[C": "\x06", "\x1bOC": "\x06", // Right
	"\x1b[D": "\x02", "\x1bOD": "\x02", // Left
	"\x1b[H": "\x01", "\x1bOH": "\x01", "\x1b[1~": "\x01", "\x1b[7~": "\x01", // Home
	"\x1b[F": "\x05", "\x1bOF": "\x05", "\x1b[4~": "\x05", "\x1b[8~": "\x05", // End
	wordLeft: wordLeft, "\x1b[1;5D": wordLeft, "\x1bb": wordLeft,
	wordRight: wordRight, "\x1b[1;5C": wordRight, "\x1bf": wordRight,
	"\x1b[3~":  "\x1b[3~", // Delete
	"\x1b\x7f": "\x17",    // Alt-Backspace
}

// An editor is the line being typed. x/term does the editing and the history,
// but not the drawing, since it knows neither wide characters nor unfinished output.
type editor struct {
	before, after string // the text on each side of the cursor

	terminal *term.Terminal
	keys     strings.Reader
	paste    *strings.Builder // non-nil inside a bracketed paste
}

func newEditor() *editor {
	e := &editor{}
	e.terminal = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{&e.keys, io.Discard}, "")
	return e
}

func (e *editor) text() string { return e.before + e.after }

// pasted takes the key if it is part of a paste, in which no key is a command.
func (e *editor) pasted(key string) bool {
	switch {
	case e.paste == nil && key == pasteStart:
		e.paste = new(strings.Builder)
	case e.paste == nil:
		return false
	case key == pasteEnd:
		e.insert(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(e.paste.String()))
		e.paste = nil
	case !strings.HasPrefix(key, "\x1b") && e.paste.Len() < maxLineBytes:
		e.paste.WriteString(key)
	}
	return true
}

// press applies a key that is neither Enter nor a command.
func (e *editor) press(key string) {
	switch {
	case key == altEnter:
		e.insert("\n")
	case !isControl(key[0]):
		e.insert(key)
	case escapeKeys[key] != "":
		e.feed(escapeKeys[key])
	case key[0] != '\x1b':
		e.feed(key)
	}
}

func (e *editor) insert(text string) {
	e.before += strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// take empties the line and returns it, adding it to the history.
func (e *editor) take() string {
	text := e.text()
	if strings.TrimSpace(text) != "" {
		e.feed("\r")
	}
	e.before, e.after = "", ""
	return text
}

// feed runs one key through x/term. Its line can be reached only from the
// callback, which the NUL before the key calls to set it and the one after to read it.
func (e *editor) feed(key string) {
	set := false
	e.terminal.AutoCompleteCallback = func(line string, pos int, _ rune) (string, int, bool) {
		if !set {
			set = true
			return e.text(), len(e.before), true
		}
		e.before, e.after = line[:pos], line[pos:]
		return "", 0, false
	}
	e.keys.Reset("\x00" + key + "\x00")
	for {
		if _, err := e.terminal.ReadLine(); err != nil { // the end of keys
			return
		}
	}
}
