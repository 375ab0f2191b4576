package operator

import (
	"errors"
	"fmt"
	"net/url"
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

// AgentID maps a conversation id one-to-one to the agent's name for it.
// The agent trims blanks and drops all that follows a '#', so those are escaped.
func AgentID(id string) string {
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
	return name.String()
}

// ClientID is the inverse of AgentID. It reports false for a conversation that is not ours.
func ClientID(agentID string) (string, bool) {
	id, err := url.PathUnescape(strings.TrimPrefix(agentID, IDPrefix))
	if err != nil || CheckID(id) != nil || AgentID(id) != agentID {
		return "", false
	}
	return id, true
}
