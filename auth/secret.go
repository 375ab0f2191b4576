package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MinTokenLength is the fewest characters that a token may have.
const MinTokenLength = 16

const (
	// A file may be read while it is being written, so a change counts only
	// when a later read agrees.
	settleTime = 250 * time.Millisecond
	// A missing, empty or faulty file is more likely still to be unfinished:
	// `fetch-secret > file` leaves it empty for as long as the command runs.
	doubtTime = 5 * time.Second
)

// A Secret is a list of values, either fixed or kept in a file, one a line.
// Its methods are safe for concurrent use, and no error of theirs shows a value.
type Secret struct {
	file   string
	tokens bool // whether the rules for tokens apply
	values atomic.Pointer[[]string]

	mu        sync.Mutex // guards the fields below, and orders reloads
	candidate []string   // what the file has held, in place of values,
	since     time.Time  // since this time; zero when they agree
}

// LoadSecret takes a secret from a value or a file. With neither it is empty.
func LoadSecret(value, file string) (*Secret, error) {
	return load(value, file, false)
}

// LoadTokens is LoadSecret for tokens: each has MinTokenLength characters or
// more, and a line of the file that starts with # is a comment.
func LoadTokens(value, file string) (*Secret, error) {
	return load(value, file, true)
}

func load(text, file string, tokens bool) (*Secret, error) {
	s := &Secret{file: file, tokens: tokens}
	if file != "" {
		if strings.TrimSpace(text) != "" {
			return nil, errors.New("both a value and a file are set: keep one")
		}
		var err error
		if text, err = s.read(); err != nil {
			return nil, err
		}
	}
	values, err := s.parse(text)
	if err != nil {
		return nil, err
	}
	s.values.Store(&values)
	return s, nil
}

// Values returns the values in the file's order. Do not change the slice.
func (s *Secret) Values() []string {
	if s == nil {
		return nil
	}
	return *s.values.Load()
}

// First returns the first value, or "" if there is none.
func (s *Secret) First() string {
	if values := s.Values(); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Reload reads the file again, and returns what is wrong with it. Call it about
// once a second: a change takes effect at the second call that sees it.
//
// A file that stays missing, empty or faulty for five seconds is believed too,
// so that only its good lines remain: a revoked token must not live on because
// of a slip beside it. A file that cannot be read changes nothing, as running
// out of descriptors says nothing about what it holds.
func (s *Secret) Reload() error {
	if s == nil || s.file == "" {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()

	text, err := s.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	values, faulty := s.parse(text)
	wait := settleTime
	if faulty != nil || len(values) == 0 {
		wait = doubtTime
	}
	switch {
	case slices.Equal(values, s.Values()):
		s.candidate, s.since = nil, time.Time{}
	case s.since.IsZero() || !slices.Equal(values, s.candidate):
		s.candidate, s.since = values, time.Now()
	case time.Since(s.since) >= wait:
		s.values.Store(&values)
		s.candidate, s.since = nil, time.Time{}
	}
	return errors.Join(err, faulty)
}

func (s *Secret) read() (string, error) {
	text, err := os.ReadFile(s.file)
	if err != nil {
		// The path is left out: it may be the secret, put in the wrong setting.
		return "", fmt.Errorf("read the file: %w", errors.Unwrap(err))
	}
	return string(text), nil
}

// parse returns the good lines, and what is wrong with the last bad one.
func (s *Secret) parse(text string) (values []string, err error) {
	text, _, _ = transform.String(unicode.BOMOverride(transform.Nop), text) // these never fail
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		where := "the value"
		if s.file != "" {
			where = fmt.Sprintf("line %d of %s", i+1, s.file)
		}
		switch {
		case line == "", s.tokens && s.file != "" && line[0] == '#':
		case !printable(line):
			err = fmt.Errorf("%s is not printable UTF-8 text", where)
		case s.tokens && utf8.RuneCountInString(line) < MinTokenLength:
			err = fmt.Errorf("%s is shorter than %d characters: make a token with `openssl rand -hex 32`", where, MinTokenLength)
		default:
			values = append(values, line)
		}
	}
	return values, err
}
