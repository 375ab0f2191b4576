package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/schedule"
)

// A checker parses settings, and collects what is wrong with them.
type checker struct{ problems []string }

func (c *checker) require(name string, ok bool, complaint string) {
	if !ok {
		c.problems = append(c.problems, name+" "+complaint)
	}
}

func (c *checker) note(name string, err error) {
	if err != nil {
		c.problems = append(c.problems, name+": "+err.Error())
	}
}

// err names every bad setting at once.
func (c *checker) err() error {
	if len(c.problems) == 0 {
		return nil
	}
	return errors.New("bad settings (see ttygate help):\n  " + strings.Join(c.problems, "\n  "))
}

// secret loads a setting, or its _FILE form. It returns nil only if it has noted a problem.
func (c *checker) secret(name, value, file string, load func(value, file string) (*auth.Secret, error)) *auth.Secret {
	secret, err := load(value, file)
	if file != "" {
		name += "_FILE"
		c.require(name, err != nil || secret.First() != "", "names a file that holds no secret")
		c.require(name, !slices.ContainsFunc(secret.Values(), inQuotes.MatchString), "has a line that "+quotesComplaint)
	}
	c.note(name, err)
	return secret
}

func (c *checker) together(names string, values ...string) {
	c.require(names, cmp.Or(values...) == "" || !slices.Contains(values, ""), "must be set together")
}

func (c *checker) address(name, value string) string {
	_, port, err := net.SplitHostPort(value)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	c.require(name, err == nil, "must be host:port, or :port for every address")
	return value
}

func (c *checker) webURL(name, value string) {
	u, err := url.Parse(value)
	c.require(name, value == "" || err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "", "must be an http or https URL")
}

func (c *checker) readable(name, file string) {
	if strings.Contains(file, "-----BEGIN") { // an error about the "file" would show the key
		c.require(name, false, "must be the path of a PEM file, not its content")
	} else if file != "" {
		_, err := os.ReadFile(file)
		c.note(name, err)
	}
}

func (c *checker) folder(name, value string) string {
	folder, err := expandHome(value)
	c.require(name, err == nil, "must be set, as there is no home folder")
	return folder
}

func (c *checker) onOff(name, value string) bool {
	value = strings.ToLower(value)
	off := slices.Contains([]string{"off", "false", "no", "0"}, value)
	c.require(name, off || slices.Contains([]string{"on", "true", "yes", "1"}, value), "must be on or off (true or false)")
	return !off
}

func (c *checker) duration(name, value string) time.Duration {
	d, err := schedule.ParseDuration(value)
	c.require(name, err == nil && d >= 0, "must be a duration, such as 25s, 5m, 1h or 30d")
	return d
}

func (c *checker) count(name, value string) int64 {
	n, err := strconv.ParseInt(value, 10, 32)
	c.require(name, err == nil && n > 0, "must be a whole number from 1")
	return n
}

// dollars returns nil for a setting that is not set.
func (c *checker) dollars(name, value string) *float64 {
	if value == "" {
		return nil
	}
	usd, err := strconv.ParseFloat(strings.TrimPrefix(value, "$"), 64)
	c.require(name, err == nil && usd >= 0 && usd < 1e15, "must be a number of US dollars, such as 20 or 7.50")
	return &usd
}

var sizeSyntax = regexp.MustCompile(`^(\d{1,9}) *(?:([kmg])i?)?b?$`)

// size reads bytes, with K, M or G in any of the usual spellings. All mean powers of 1024.
func (c *checker) size(name, value string, least, most int64) (bytes int64) {
	if match := sizeSyntax.FindStringSubmatch(strings.ToLower(value)); match != nil {
		n, _ := strconv.ParseInt(match[1], 10, 64)
		bytes = n * map[string]int64{"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[match[2]]
	}
	c.require(name, bytes >= least && bytes <= most, fmt.Sprintf("must be a size such as 32MiB, from %dKiB to %dMiB", least>>10, most>>20))
	return bytes
}

func (c *checker) level(name, value string) zerolog.Level {
	level, err := zerolog.ParseLevel(strings.Replace(strings.ToLower(value), "warning", "warn", 1))
	c.require(name, err == nil && level >= zerolog.DebugLevel && level <= zerolog.ErrorLevel, "must be debug, info, warn or error")
	return level
}

// list splits at commas and line ends, and drops blanks.
func list(value string) (items []string) {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func expandHome(path string) (string, error) {
	rest, inHome := strings.CutPrefix(path, "~/")
	if !inHome {
		return path, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, rest), err
}

func stateFolder(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), "~/.local/state"), name)
}
