package api

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// Match returns the routes that have a request's path, whatever their methods, and sets its path values.
// It stands in for http.ServeMux, which takes the id "/" for the end of a path, and redirects "." and ".." to other routes.
func Match(routes []Route, r *http.Request) (found []Route) {
	// EscapedPath alone would decode a %2F that stands beside a letter which is not escaped.
	segments := strings.Split(strings.TrimLeft(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), "/"), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // net/http has refused a bad escape
	}
	for _, route := range routes {
		if fits(route.Path, segments) {
			found = append(found, route)
		}
	}
	if len(found) > 0 {
		for i, part := range strings.Split(found[0].Path[1:], "/") {
			if strings.HasPrefix(part, "{") {
				r.SetPathValue(strings.Trim(part, "{}"), segments[i])
			}
		}
	}
	return found
}

func fits(path string, segments []string) bool {
	for part := range strings.SplitSeq(path[1:], "/") {
		if len(segments) == 0 || part != segments[0] && (!strings.HasPrefix(part, "{") || segments[0] == "") {
			return false
		}
		segments = segments[1:]
	}
	return len(segments) == 0
}
