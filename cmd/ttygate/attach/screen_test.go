package attach

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// ownSequence matches every escape sequence that a screen writes.
var ownSequence = regexp.MustCompile(`\x1b\[(\?2026|\d*)([ACJmhl])`)

// A vt is as much of a terminal as a screen uses, with no limit on height.
type vt struct {
	width, x, y int
	rows        [][]string // cells; a wide character's second one is empty
}

func (v *vt) Write(p []byte) (int, error) {
	text, done := string(p), 0
	for _, at := range ownSequence.FindAllStringSubmatchIndex(text, -1) {
		v.print(text[done:at[0]])
		done = at[1]
		n, _ := strconv.Atoi(text[at[2]:at[3]])
		switch text[at[4]] {
		case 'A':
			v.y -= n
		case 'C':
			v.x += n
		case 'J':
			v.rows = append(v.rows[:v.y], v.rows[v.y][:v.x])
		}
	}
	v.print(text[done:])
	return len(p), nil
}

func (v *vt) print(text string) {
	for character, n := range characters(text) {
		switch character {
		case "\r\n":
			v.x, v.y = 0, v.y+1
		case "\r":
			v.x = 0
		case "\n":
			v.y++
		case "\t":
			v.x = max(v.x, min(v.x+tabCells-v.x%tabCells, v.width-1))
		default:
			if v.x+n > v.width {
				v.x, v.y = 0, v.y+1
			}
			for len(v.rows) <= v.y {
				v.rows = append(v.rows, nil)
			}
			for len(v.rows[v.y]) < v.x+n {
				v.rows[v.y] = append(v.rows[v.y], " ")
			}
			copy(v.rows[v.y][v.x:], []string{character, ""}[:n])
			v.x += n
		}
	}
}

func (v *vt) String() string {
	var lines []string
	for _, row := range v.rows {
		lines = append(lines, strings.TrimRight(strings.Join(row, ""), " "))
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}

func TestStreamingAroundTypingLooksLikeDrawingOnce(t *testing.T) {
	pieces := []string{"a", "word ", "日本", "😀", "👩\u200d👧", "🇩🇪", "e\u0301", "\n", "\t", "\n\n", "\n```\n", strings.Repeat("long", 9)}
	keys := []string{"x", "語", "some words ", "\x7f", "\x1b[D", "\x01", altEnter, "\x15"}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		width := 8 + random.IntN(30)
		got, want := &vt{width: width}, &vt{width: width}
		s, once, input := &screen{out: got}, &screen{out: want}, newEditor()
		s.resize(width, 10)
		once.resize(width, 10)
		var text string
		for range 100 {
			switch random.IntN(3) {
			case 0:
				piece := pieces[random.IntN(len(pieces))]
				s.stream(dim, piece)
				text += piece
			case 1:
				input.press(keys[random.IntN(len(keys))])
			case 2:
				_ = s.draw("a status that is wider than any of these terminals", input)
			}
		}
		once.stream(dim, text)
		_, _ = s.draw("", nil), once.draw("", nil)
		if got.String() != want.String() || strings.Join(strings.Fields(got.String()), "") != strings.Join(strings.Fields(text), "") {
			t.Fatalf("seed %d: got\n%s\nwant\n%s", seed, got, want)
		}
	}
}

func TestProseWrapsAtWordsWhileCodeAndURLsStayWhole(t *testing.T) {
	s := &screen{}
	s.resize(10, 10)
	s.line(plain, "one two three four five at https://example/a\n```\nrm -r one two\n```\n0123456789 end")
	want := "one two|three four|five at|https://example/a|```|rm -r one two|```|0123456789|end|"
	if got := strings.ReplaceAll(s.fresh.String(), "\r\n", "|"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCharactersCutBetweenDeltasWrapWhole(t *testing.T) {
	s := &screen{}
	s.resize(8, 10)
	for _, r := range "ab👩\u200d👧👍🏽❤️🇩🇪e\u0301\u2028x\n" {
		s.stream(plain, string(r))
	}
	if got, want := s.fresh.String(), "ab👩\u200d👧👍🏽❤️\r\n🇩🇪e\u0301\r\nx\r\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInputIsLaidOutAroundTheCursor(t *testing.T) {
	s := &screen{}
	s.resize(10, 6)
	rows, row, column := s.layOut(&editor{before: "1\n2\n3\n日本語日", after: "本\n5\n6"})
	if want := []string{"… 日本語", "  日本", "  5"}; !slices.Equal(rows, want) || row != 1 || column != 4 {
		t.Errorf("got %q with the cursor at %d, %d; want %q and 1, 4", rows, row, column, want)
	}
}
