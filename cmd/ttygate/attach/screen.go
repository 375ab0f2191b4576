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
	prompt       = "> "
	maxInputRows = 8
	maxRowBytes  = 4096 // only combining marks could make a row longer
	tabCells     = 8
)

// A screen is a scrolling transcript with a status row and the input below it.
// All text is made inert here, so the only escape sequences are the screen's own.
type screen struct {
	out           io.Writer
	width, height int
	monochrome    bool

	fresh bytes.Buffer // transcript since the last draw, which began with drawnRow

	// The transcript's last row while it is unfinished. Each draw writes it
	// again from its first column, as there is no other way back to its end.
	row      []byte
	rowCells int
	rowStyle style
	drawnRow string
	blank    bool // the transcript ends in an empty line

	above []int // the width of each row from the status row down to the cursor
}

// stream continues the transcript's last line, leaving it to the terminal to wrap.
func (s *screen) stream(st style, text string) {
	if text = inert(text); text == "" {
		return
	}
	if st != s.rowStyle {
		s.endLine()
		s.rowStyle = st
	}
	s.fresh.WriteString(s.paint(st, strings.ReplaceAll(text, "\n", "\r\n")))
	if i := strings.LastIndexByte(text, '\n'); i >= 0 {
		s.blank = i == 0 && len(s.row) == 0 || i > 0 && text[i-1] == '\n'
		s.row, s.rowCells, text = s.row[:0], 0, text[i+1:]
	}
	for _, r := range text {
		n := runeCells(r)
		if r == '\t' { // stops at the margin, and never wraps
			n = max(0, min(tabCells-s.rowCells%tabCells, s.width-1-s.rowCells))
		}
		if s.rowCells+n > s.width {
			s.row, s.rowCells = s.row[:0], 0
		}
		s.row, s.rowCells, s.blank = utf8.AppendRune(s.row, r), s.rowCells+n, false
	}
	if len(s.row) > maxRowBytes {
		s.endLine()
	}
}

func (s *screen) endLine() {
	if len(s.row) > 0 {
		s.fresh.WriteString("\r\n")
		s.row, s.rowCells = s.row[:0], 0
	}
}

// line adds text to the transcript, on lines of its own.
func (s *screen) line(st style, text string) {
	s.endLine()
	s.stream(st, text)
	s.endLine()
}

// paragraph leaves one empty line.
func (s *screen) paragraph() {
	s.endLine()
	if !s.blank {
		s.stream(plain, "\n")
	}
}

func (s *screen) paint(st style, text string) string {
	if st == plain || s.monochrome {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[m"
}

// resize abandons the unfinished row, since the terminal may have wrapped it
// anew. The transcript must have been drawn.
func (s *screen) resize(width, height int) {
	if width == 0 { // a pty that nobody has sized
		width, height = 80, 24
	}
	if width != s.width {
		s.row, s.rowCells, s.drawnRow = s.row[:0], 0, ""
	}
	s.width, s.height = max(width, 8), height
}

// forget starts again at the cursor, after something else has used the terminal.
func (s *screen) forget() { s.row, s.rowCells, s.drawnRow, s.above = s.row[:0], 0, "", nil }

// draw brings the terminal up to date in one write. With no input it leaves only the transcript.
func (s *screen) draw(status string, input *editor) error {
	out := []byte("\x1b[?2026h") // show the update all at once
	up := 0
	for _, n := range s.above {
		up += 1 + max(0, n-1)/s.width // a terminal that has narrowed has wrapped these
	}
	// Erasing from the very corner would make tmux copy the screen to its history.
	out = append(moveUp(out, up), "\r \x1b[J\r"...)
	if s.fresh.Len() > 0 {
		if s.drawnRow != "" {
			out = append(moveUp(out, 1), s.drawnRow...)
		}
		out = append(out, s.fresh.Bytes()...)
		s.fresh.Reset()
		if s.drawnRow = ""; len(s.row) > 0 {
			s.drawnRow = s.paint(s.rowStyle, string(s.row))
			out = append(out, "\r\n"...)
		}
	}

	s.above = s.above[:0]
	if input != nil {
		status = oneLine(status, s.width-1)
		rows, cursorRow, cursorCells := s.layOut(input)
		out = append(out, s.paint(dim, status)+"\r\n"+strings.Join(rows, "\r\n")...)
		out = fmt.Appendf(moveUp(out, len(rows)-1-cursorRow), "\r\x1b[%dC", cursorCells)
		s.above = append(s.above, cells(status))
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
	for line := range strings.SplitSeq(strings.ReplaceAll(inert(text), "\t", "    "), "\n") {
		for more := true; more; more = line != "" {
			n := fit(line, s.width-1-len(prompt))
			rows, line = append(rows, line[:n]), line[n:]
		}
	}
	return rows
}
