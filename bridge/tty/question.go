package tty

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ttygate/ttygate/bridge/operator"
)

// QuestionText words an ask's active question for a plain socket.
func QuestionText(ask *operator.Ask) string {
	q := ask.Active()
	var text strings.Builder
	if ask.Message != "" && ask.ActiveQuestionIndex == 0 {
		text.WriteString(ask.Message + "\n\n")
	}
	if len(ask.Questions) > 1 {
		fmt.Fprintf(&text, "(%d of %d) ", ask.ActiveQuestionIndex+1, len(ask.Questions))
	}
	text.WriteString(q.Question + "\n")
	for i, option := range q.Options {
		fmt.Fprintf(&text, "%d. %s", i+1, option.Label)
		if option.Description != "" {
			text.WriteString(": " + option.Description)
		}
		text.WriteByte('\n')
	}
	if q.MultiSelect {
		return text.String() + "Answer with one or more numbers, or in your own words."
	}
	return text.String() + "Answer with a number, or in your own words."
}

// ParseAnswer reads what a person typed or said: options by number or label, else free text.
func ParseAnswer(q *operator.Question, text string) operator.Answer {
	text = strings.TrimSpace(text)
	picked := pickOptions(q, []string{text})
	if picked == nil && q.MultiSelect {
		if picked = pickOptions(q, strings.Split(text, ",")); picked == nil {
			picked = pickOptions(q, strings.Fields(strings.NewReplacer(",", " ", " and ", " ").Replace(text)))
		}
	}
	if picked == nil {
		return operator.Answer{QuestionID: q.ID, SelectedOptionIDs: []string{}, CustomReply: text}
	}
	return operator.Answer{QuestionID: q.ID, SelectedOptionIDs: picked}
}

// PicksOptions reports whether a text is nothing but the numbers or labels of options.
func PicksOptions(q *operator.Question, text string) bool {
	return len(text) <= MaxAnswerBytes && len(ParseAnswer(q, text).SelectedOptionIDs) > 0
}

// pickOptions returns nil unless every word names an option. A label wins over a number, as labels can be numbers.
func pickOptions(q *operator.Question, words []string) (ids []string) {
	bare := func(s string) string { return strings.TrimRight(strings.TrimSpace(s), ".!)") }
	for _, word := range words {
		word = bare(word)
		i := slices.IndexFunc(q.Options, func(o operator.Option) bool { return strings.EqualFold(bare(o.Label), word) })
		if n, err := strconv.Atoi(word); i < 0 && err == nil {
			i = n - 1
		}
		if i < 0 || i >= len(q.Options) {
			return nil
		}
		if !slices.Contains(ids, q.Options[i].ID) {
			ids = append(ids, q.Options[i].ID)
		}
	}
	return ids
}
