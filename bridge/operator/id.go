package operator

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// IDPrefix begins the agent's name for each of our conversations. The agent can
// ask questions only under "web:", and a prefix keeps clients out of its other channels.
const IDPrefix = "web:tty-"

const maxIDBytes = 256

// CheckID says why id cannot name a conversation.
func CheckID(id string) error {
	if id == "" || len(id) > maxIDBytes {
		return fmt.Errorf("a conversation id is 1 to %d bytes, not %d", maxIDBytes, len(id))
	}
	if !utf8.ValidString(id) || strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return errors.New("a conversation id must be printable UTF-8")
	}
	return nil
}

// generationMark cannot come from an id, whose percent signs are escaped.
const generationMark = "%r"

// AgentID maps a conversation id one-to-one to the agent's name for it. The agent cannot forget
// a conversation, so each generation after the first, 0, has a name of its own.
// The agent trims blanks and drops all that follows a '#', so those are escaped.
func AgentID(id string, generation int) string {
	var name strings.Builder
	name.Grow(len(IDPrefix) + len(id))
	name.WriteString(IDPrefix)
	for _, r := range id {
		if r == '%' || r == '#' || unicode.IsSpace(r) {
			name.WriteString(url.PathEscape(string(r)))
		} else {
			name.WriteRune(r)
		}
	}
	if generation > 0 {
		name.WriteString(generationMark + strconv.Itoa(generation))
	}
	return name.String()
}

// ClientID is the inverse of AgentID. It reports false for a conversation that is not ours.
func ClientID(agentID string) (string, bool) {
	escaped, number, _ := strings.Cut(strings.TrimPrefix(agentID, IDPrefix), generationMark)
	generation, _ := strconv.Atoi(number)
	id, err := url.PathUnescape(escaped)
	if err != nil || CheckID(id) != nil || AgentID(id, generation) != agentID {
		return "", false
	}
	return id, true
}
