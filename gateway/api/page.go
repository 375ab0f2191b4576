package api

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ttygate/ttygate/bridge/limit"
)

const (
	usualPage, largestPage = 50, 1000
	// A page of large texts ends early, behind about this much.
	maxPageBytes = 1 << 20

	badCursor = "cursor must be the next of an earlier page of this list"
)

// A query reads a request's parameters, and keeps the first complaint.
type query struct {
	url.Values
	err error
}

// readQuery refuses a parameter that the route lacks: a misspelt filter must not pass as none.
func readQuery(c *Call, names ...string) *query {
	values, err := url.ParseQuery(c.R.URL.RawQuery)
	q := &query{Values: values}
	q.require(err == nil, "the query is not valid: percent-encode its values")
	known := "the parameters are " + strings.Join(names, ", ")
	if len(names) == 0 {
		known = "this route takes none"
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		q.require(slices.Contains(names, name), "unknown parameter %.15q: %s", name, known)
		q.require(len(values[name]) == 1, "%s is given more than once", name)
		q.require(utf8.ValidString(values.Get(name)), "%s is not UTF-8", name)
	}
	return q
}

// withoutQuery is for a route that takes no parameters.
func withoutQuery(serve func(*Call) error) func(*Call) error {
	return func(c *Call) error {
		if q := readQuery(c); q.err != nil {
			return q.err
		}
		return serve(c)
	}
}

func (q *query) require(ok bool, complaint string, args ...any) {
	if !ok && q.err == nil {
		q.err = limit.Invalid(complaint, args...)
	}
}

func (q *query) text(name string) string { return strings.TrimSpace(q.Get(name)) }

// flag returns nil if the parameter is left out.
func (q *query) flag(name string) *bool {
	if !q.Has(name) {
		return nil
	}
	value, err := strconv.ParseBool(strings.ToLower(q.text(name)))
	q.require(err == nil, "%s must be true or false", name)
	return &value
}

// page returns the page's size, and reads its cursor into a position, which stays as it is on the first page.
func (q *query) page(position any) (size int) {
	if cursor := q.text("cursor"); cursor != "" {
		encoded, _ := base64.RawURLEncoding.DecodeString(cursor)
		q.require(json.Unmarshal(encoded, position) == nil && cursorAt(position) == cursor, badCursor)
	}
	if q.text("limit") == "" {
		return usualPage
	}
	size, err := strconv.Atoi(q.text("limit"))
	q.require(err == nil && size >= 1 && size <= largestPage, "limit must be a whole number from 1 to %d", largestPage)
	return size
}

func cursorAt(position any) string {
	encoded, _ := json.Marshal(position) // plain values always encode
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// sendPage answers with a list's items, and with the cursor behind the last if there are more.
func sendPage[T any](c *Call, name string, items []T, more bool, last func() any) error {
	page := map[string]any{name: items}
	if more {
		page["next"] = cursorAt(last())
	}
	return c.Send(http.StatusOK, page)
}
