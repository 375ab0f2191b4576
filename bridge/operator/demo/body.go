package demo

import (
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

type object = map[string]any

// readBody decodes a JSON object. Bodies are read into maps because a struct
// would forgive what the real agent does not: null, and keys in the wrong case.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) (object, error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, refuse(http.StatusRequestEntityTooLarge, "", "The body is over %d bytes.", limit)
	} else if err != nil {
		return nil, err
	}
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return nil, invalid("Content-Type must be application/json.")
	}
	var body object
	if err := json.Unmarshal(data, &body); err != nil {
		return nil, refuse(http.StatusBadRequest, "", "The body is not a JSON object: %v.", err)
	}
	return body, nil
}

// A checker keeps the first fault found in a body, so that rules read as a list.
type checker struct{ err error }

func (c *checker) require(ok bool, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = invalid(format, args...)
	}
}

// optional reads a field that may be missing, but not null or of another type.
func optional[T any](c *checker, from object, key string) T {
	raw, present := from[key]
	value, ok := raw.(T)
	c.require(ok || !present, "%s is null or has the wrong type.", key)
	return value
}

// text reads a string that must be there and not be blank.
func (c *checker) text(from object, key string) string {
	value := optional[string](c, from, key)
	c.require(!blank(value), "%s must not be missing or blank.", key)
	return value
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

// chars is a string's length as JavaScript counts it.
func chars(s string) (n int) {
	for _, r := range s {
		n += utf16.RuneLen(r)
	}
	return n
}

// cut shortens s to at most n bytes, between characters.
func cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
