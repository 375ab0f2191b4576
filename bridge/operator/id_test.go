package operator

import (
	"strings"
	"testing"
	"unicode"
)

func TestAgentIDs(t *testing.T) {
	for _, test := range []struct {
		id         string
		generation int
		name       string
	}{
		{"room-1", 0, "web:tty-room-1"},
		{"room-1", 12, "web:tty-room-1%r12"},
		{"room%r1", 0, "web:tty-room%25r1"},
		{" a#é/", 1, "web:tty-%20a%23é/%r1"},
	} {
		if name := AgentID(test.id, test.generation); name != test.name {
			t.Errorf("%q, generation %d, is named %q, want %q", test.id, test.generation, name, test.name)
		}
		if id, ours := ClientID(test.name); !ours || id != test.id {
			t.Errorf("%q is taken for %q", test.name, id)
		}
	}
	for _, name := range []string{"room", "web:room", "web:tty-", "web:tty-%r1", "web:tty-a%r", "web:tty-a%r0", "web:tty-a%r01", "web:tty-a%r-1", "web:tty-a%r1%r1", "web:tty-%61", "web:tty-a#1"} {
		if id, ours := ClientID(name); ours {
			t.Errorf("%q is taken for %q", name, id)
		}
	}
}

func FuzzAgentID(f *testing.F) {
	for i, id := range []string{"room-1", "a#b", "a%23b", " a ", "a\u00a0", "é/?", "\x00", "\xff", "web:tty-a%r1"} {
		f.Add(id, uint16(i))
	}
	f.Fuzz(func(t *testing.T, id string, generation uint16) {
		if back, ours := ClientID(id); ours && !strings.HasPrefix(id, AgentID(back, 0)) {
			t.Errorf("%q is no name of %q", id, back)
		}
		if CheckID(id) != nil {
			return
		}
		name := AgentID(id, int(generation))
		if back, ours := ClientID(name); !ours || back != id || strings.Contains(name, "#") || strings.ContainsFunc(name, unicode.IsSpace) {
			t.Errorf("%q became %q, and then %q", id, name, back)
		}
		if name == AgentID(id, int(generation)+1) {
			t.Errorf("%q names the next generation too", name)
		}
	})
}
