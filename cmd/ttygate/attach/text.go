package attach

import (
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// inert makes text safe to show. Line feeds and tabs stay; nothing else that a
// terminal would act on does. It keeps no state, so a sequence cut between two
// deltas is as harmless as a whole one.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r >= ' ' && r <= '~', r == '\n', r == '\t':
			return r
		case r == '\r', unicode.Is(unicode.Bidi_Control, r):
			return -1
		case r < ' ':
			return '␀' + r // Unicode's picture of that control
		case unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// oneLine makes text inert and puts it on one line of at most limit cells.
func oneLine(text string, limit int) string {
	text = strings.TrimSpace(text)
	text = text[:min(len(text), maxRowBytes)]
	text = strings.Join(strings.Fields(inert(text)), " ")
	if cells(text) <= limit {
		return text
	}
	return text[:fit(text, limit-1)] + "…"
}

// runeCells is how many columns a terminal gives an inert rune.
func runeCells(r rune) int {
	if r <= unicode.MaxASCII || r == '\ufe0f' { // which widens the symbol before it to an emoji
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

func cells(text string) (n int) {
	for _, r := range text {
		n += runeCells(r)
	}
	return n
}

// fit returns the length in bytes of as much of text as fits in limit cells.
func fit(text string, limit int) int {
	for i, r := range text {
		if limit -= runeCells(r); limit < 0 {
			return i
		}
	}
	return len(text)
}

func byteSize(n int) string {
	switch {
	case n >= 1<<20:
		return fmt.Sprintf("%.3g MiB", float64(n)/(1<<20))
	case n >= 1000:
		return fmt.Sprintf("%.4g KiB", float64(n*10/1024)/10)
	}
	return fmt.Sprintf("%d bytes", n)
}
