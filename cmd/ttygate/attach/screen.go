package attach

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// A style is the parameters of an SGR sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	yellow style = "33"
	cyan   style = "36"
)

const (
	prompt            = "> "
	maxInputRows      = 8
	maxRowBytes       = 4096 // only combining marks could make a row longer
	tabCells          = 8
	maxCharacterCells = 4 // so that any fits the narrowest screen
)

// A screen is a scrolling transcript with a status row and the input below it.
// All text is made inert here, so the only escape sequences are the screen's own.
type screen struct {
	out           io.Writer
	width, height int
	monochrome    bool

	fresh bytes.Buffer // the transcript's rows that were finished since the last draw
	blank bool         // the last finished row is empty
	code  bool         // inside a Markdown code fence

	// The unfinished row, which each draw writes anew.
	row       []byte
	rowCells  int
	rowStyle  style
	last      string // its last character, which the next text may add to
	lastCells int

	above []int // the width of each row drawn from the unfinished one down to the cursor
}

// stream continues the transcript's last line.
func (s *screen) stream(st style, text string) {
	if st != s.rowStyle && text != "" {
		s.endLine()
		s.rowStyle = st
	}
	text = lineBreaks.Replace(inert(text))
	if len(s.row) <= maxRowBytes {
		text, s.row, s.rowCells = s.last+text, s.row[:len(s.row)-len(s.last)], s.rowCells-s.lastCells
	}
	for character, width := range characters(text) {
		if character == "\n" || character == " " && s.rowCells == s.width && !s.code {
			s.code = s.code != bytes.HasPrefix(bytes.TrimSpace(s.row), []byte("```"))
			s.finishRow("\r\n")
			continue
		}
		for s.rowCells+s.advance(character, width) > s.width || len(s.row) > maxRowBytes {
			s.wrap()
		}
		s.add(character, width)
	}
}

func (s *screen) add(character string, width int) {
	s.last, s.lastCells = character, s.advance(character, width)
	s.row, s.rowCells = append(s.row, character...), s.rowCells+s.lastCells
}

// advance is how far a character moves the cursor. A tab stops at the margin.
func (s *screen) advance(character string, width int) int {
	if character == "\t" {
		return max(0, min(tabCells-s.rowCells%tabCells, s.width-1-s.rowCells))
	}
	return width
}

// wrap ends a full row. Prose breaks between words. Code and long words, such
// as URLs, are left to the terminal so that they can be copied whole, but only
// in ASCII, on whose width all terminals agree.
func (s *screen) wrap() {
	space := bytes.LastIndexByte(s.row, ' ')
	switch {
	case space > 0 && !s.code && len(bytes.TrimSpace(s.row[:space])) > 0:
		word := string(s.row[space+1:])
		s.row = s.row[:space]
		s.finishRow("\r\n")
		for character, width := range characters(word) {
			s.add(character, width)
		}
	case len(s.row) == utf8.RuneCount(s.row) && s.rowCells == s.width && s.row[len(s.row)-1] != '\t':
		s.finishRow("")
	default:
		s.finishRow("\r\n")
	}
}

func (s *screen) finishRow(ending string) {
	s.fresh.WriteString(s.paint(s.rowStyle, string(s.row)) + ending)
	s.blank = len(s.row) == 0
	s.clearRow()
}

func (s *screen) clearRow() { s.row, s.rowCells, s.last, s.lastCells = s.row[:0], 0, "", 0 }

func (s *screen) endLine() {
	if len(s.row) > 0 {
		s.finishRow("\r\n")
	}
}

// line adds text to the transcript, on lines of its own.
func (s *screen) line(st style, text string) {
	s.endLine()
	s.stream(st, text)
	s.endLine()
}

// paragraph starts afresh, after one empty line.
func (s *screen) paragraph() {
	s.endLine()
	if s.code = false; !s.blank {
		s.finishRow("\r\n")
	}
}

func (s *screen) paint(st style, text string) string {
	if st == plain || s.monochrome || text == "" {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[m"
}

func (s *screen) resize(width, height int) {
	if width == 0 { // a pty that nobody has sized
		width, height = 80, 24
	}
	s.width, s.height = max(width, 8), height
	unfinished := string(s.row)
	s.clearRow()
	s.stream(s.rowStyle, unfinished)
}

// forget starts again at the cursor, after something else has used the terminal.
func (s *screen) forget() { s.above = nil }

// draw brings the terminal up to date in one write. With no status or input it leaves only the transcript.
func (s *screen) draw(status string, input *editor) error {
	up := 0
	for _, n := range s.above {
		up += 1 + max(0, n-1)/s.width // a terminal that has narrowed has wrapped these
	}
	out := moveUp([]byte("\x1b[?2026h"), up) // show the update all at once
	// Erasing a whole row would make tmux forget that the one before wraps into it.
	out = append(append(out, "\r \x1b[J\r"...), s.fresh.Bytes()...)
	s.fresh.Reset()
	s.above = s.above[:0]
	if len(s.row) > 0 {
		s.above = append(s.above, s.rowCells)
		out = append(out, s.paint(s.rowStyle, string(s.row))+"\r\n"...)
	}
	if status = oneLine(status, s.width-1); status != "" || input != nil {
		s.above = append(s.above, cells(status))
		out = append(out, s.paint(dim, status)+"\r\n"...)
	}
	if input != nil {
		rows, cursorRow, cursorCells := s.layOut(input)
		out = append(out, strings.Join(rows, "\r\n")...)
		out = fmt.Appendf(moveUp(out, len(rows)-1-cursorRow), "\r\x1b[%dC", cursorCells)
		for _, row := range rows[:cursorRow] {
			s.above = append(s.above, cells(row))
		}
	}
	_, err := s.out.Write(append(out, "\x1b[?2026l"...))
	return err
}

func moveUp(out []byte, rows int) []byte {
	if rows == 0 {
		return out
	}
	return fmt.Appendf(out, "\x1b[%dA", rows)
}

// layOut cuts the input into rows, and returns the few around the cursor.
func (s *screen) layOut(input *editor) (rows []string, cursorRow, cursorCells int) {
	limit := max(1, min(maxInputRows, s.height-3))
	rows = s.cutRows(input.before)
	cursorRow = len(rows) - 1
	cursorCells = len(prompt) + cells(rows[cursorRow])
	rows = append(rows[:cursorRow], s.cutRows(rows[cursorRow]+input.after)...)

	first := max(0, min(cursorRow-limit/2, len(rows)-limit))
	rows = rows[first:min(len(rows), first+limit)]
	lead := prompt
	if first > 0 {
		lead = "… "
	}
	for i := range rows {
		rows[i], lead = lead+rows[i], "  "
	}
	return rows, cursorRow - first, cursorCells
}

// cutRows leaves the last column free, where terminals differ in how they wrap.
func (s *screen) cutRows(text string) (rows []string) {
	for line := range strings.SplitSeq(strings.ReplaceAll(lineBreaks.Replace(inert(text)), "\t", "    "), "\n") {
		for more := true; more; more = line != "" {
			n := fit(line, s.width-1-len(prompt))
			rows, line = append(rows, line[:n]), line[n:]
		}
	}
	return rows
}
