package api

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Any text, once escaped, reaches its own route as it is.
func FuzzMatch(f *testing.F) {
	for _, id := range []string{"a", "/", "..", "%2F", "a/history", "é ?#", ""} {
		f.Add(id)
	}
	routes := new(API).Routes()
	f.Fuzz(func(t *testing.T, id string) {
		target, err := url.ParseRequestURI("/v1/conversations/" + url.PathEscape(id) + "/turns/" + url.PathEscape(id))
		if err != nil {
			t.Fatal(err)
		}
		r := &http.Request{URL: target}
		found := Match(routes, r)
		if id == "" && len(found) == 0 {
			return
		}
		if len(found) != 1 || !strings.HasSuffix(found[0].Path, "/{turn}") || id == "" || r.PathValue("conversation") != id || r.PathValue("turn") != id {
			t.Errorf("%q reaches %v as %q", id, found, r.PathValue("conversation"))
		}
	})
}

// A query is refused, or gives a page of an allowed size at exactly the cursor's position.
func FuzzPage(f *testing.F) {
	type position struct {
		At int64
		ID string
	}
	for _, query := range []string{"", "limit=1&cursor=" + cursorAt(position{1, "<é>"}), "limit=-1", "cursor=e30", "limit=1&limit=2", "%"} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		var after position
		q := readQuery(&Call{R: &http.Request{URL: &url.URL{RawQuery: query}}}, "limit", "cursor")
		size, cursor := q.page(&after), q.text("cursor")
		if q.err == nil && (size < 1 || size > largestPage || cursor != "" && cursorAt(after) != cursor || cursor == "" && after != position{}) {
			t.Errorf("%q gives %d behind %v", query, size, after)
		}
	})
}
