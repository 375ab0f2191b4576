package auth

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]string{
		"":                           nil,
		mainToken + "\n":             {mainToken},
		"# old\r" + mainToken + "\r": {mainToken},
		"\xff\xfe" + strings.Join(strings.Split(mainToken+"\r\n", ""), "\x00") + "\x00": {mainToken},
		"\ufeff" + mainToken + "\r\n\r\n\t " + nextToken + " \r\n":                      {mainToken, nextToken},
		"# rotated on 2 January\n#" + nextToken + "\n" + mainToken:                      {mainToken},
	} {
		if got := must(LoadTokens("", tempFile(t, text))).Values(); !slices.Equal(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
	if got := must(LoadSecret("", tempFile(t, "#key\nother"))).First(); got != "#key" {
		t.Errorf("a secret that is no token is %q, want it as written", got)
	}
	if empty := must(LoadSecret(" ", "")); empty.First() != "" || empty.Reload() != nil {
		t.Error("an unset secret should be empty and usable")
	}
}

func TestBadTokens(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ value, file, want string }{
		{"MARKER", "", "shorter than 16"},
		{"MARKERééééééééé", "", "shorter than 16"},
		{"", tempFile(t, mainToken+"\n\nMARKER"), "line 3 of"},
		{"", tempFile(t, strings.Join(strings.Split(mainToken, ""), "\x00")), "UTF-8"},
		{"", filepath.Join(t.TempDir(), mainToken), "no such file"},
		{mainToken, tempFile(t, nextToken), "keep one"},
	} {
		_, err := LoadTokens(tc.value, tc.file)
		wantError(t, err, tc.want)
	}
}

func TestReloadTellsAccidentFromRemoval(t *testing.T) {
	t.Parallel()
	holding := func(text string) func(string) error {
		return func(file string) error { return os.WriteFile(file, []byte(text), 0o600) }
	}
	both := []string{mainToken, nextToken}
	for name, tc := range map[string]struct {
		change   func(file string) error
		harmless int      // how many reloads, a second apart, must change nothing
		finally  []string // if it stays so
		problem  string
	}{
		"cut between lines": {holding(mainToken + "\n"), 1, both[:1], ""},
		"cut in a line":     {holding(mainToken + "\nMARKER"), 5, both[:1], "shorter"},
		"emptied":           {holding(""), 5, nil, ""},
		"deleted":           {os.Remove, 5, nil, "no such file"},
		"unreadable": {func(file string) error {
			os.Remove(file)
			return os.Mkdir(file, 0o700)
		}, 5, both, "directory"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				file := tempFile(t, strings.Join(both, "\n"))
				s := must(LoadTokens("", file))
				reload := func(times int, want []string) (err error) {
					t.Helper()
					for range times {
						time.Sleep(time.Second)
						err = s.Reload()
					}
					if !slices.Equal(s.Values(), want) {
						t.Fatalf("values are %q, want %q", s.Values(), want)
					}
					return err
				}
				restore := func() {
					os.Remove(file)
					write(t, file, strings.Join(both, "\n"))
				}
				for range 2 { // the first accident must not count towards the second
					restore()
					_ = reload(1, both)
					if err := tc.change(file); err != nil {
						t.Fatal(err)
					}
					_ = reload(tc.harmless, both)
				}
				if err := reload(1, tc.finally); tc.problem != "" || err != nil {
					wantError(t, err, tc.problem)
				}
				restore()
				if err := reload(2, both); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func FuzzTokenFile(f *testing.F) {
	f.Add("\ufeff" + mainToken + "\r\n# note\nshort\n\x00")
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := (&Secret{file: "file", tokens: true}).parse(text)
		for _, v := range values {
			if len(v) < MinTokenLength || v != strings.TrimSpace(v) || strings.ContainsAny(v, "\r\n\x00") || utf8.ValidString(text) && !strings.Contains(text, v) {
				t.Errorf("%q gives the token %q", text, v)
			}
		}
	})
}
