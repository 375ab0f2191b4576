package attach

import (
	"fmt"
	"iter"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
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
		case unicode.IsControl(r):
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

// lineBreaks respells the separators that terminals do not break at.
var lineBreaks = strings.NewReplacer("\u2028", "\n", "\u2029", "\n")

// characters yields inert text as a reader sees it, an emoji with its modifiers as one, with each one's width.
func characters(text string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for rest, state := text, -1; rest != ""; {
			var character string
			var width int
			if character, rest, width, state = uniseg.FirstGraphemeClusterInString(rest, state); !yield(character, min(width, maxCharacterCells)) {
				return
			}
		}
	}
}

func cells(text string) (n int) {
	for _, width := range characters(text) {
		n += width
	}
	return n
}

// fit returns the length in bytes of as much of text as fits in limit cells.
func fit(text string, limit int) (n int) {
	for character, width := range characters(text) {
		if limit -= width; limit < 0 {
			break
		}
		n += len(character)
	}
	return n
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
