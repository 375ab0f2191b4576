package console

import (
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func get(handler http.Handler, etag string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	handler.ServeHTTP(response, request)
	return response
}

func TestEveryFileIsServedWithItsHeaders(t *testing.T) {
	files := Files("/tty", true)
	modules, _ := fs.Glob(web, "web/console/*.*")
	nested, _ := fs.Glob(web, "web/console/*/*")
	modules = append(modules, nested...)
	if len(files) != len(modules)+3 {
		t.Errorf("%d paths for %d files, the page and the libraries", len(files), len(modules))
	}
	for path, handler := range files {
		response := get(handler, "")
		h := response.Header()
		if response.Body.Len() == 0 || h.Get("Content-Type") == "" || h.Get("X-Content-Type-Options") != "nosniff" ||
			!strings.HasPrefix(h.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: %d bytes, %v", path, response.Body.Len(), h)
		}
		if again := get(handler, h.Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s with its ETag: status %d", path, again.Code)
		}
	}
}

func TestWithoutThePageOnlyTheLibrariesAreLeft(t *testing.T) {
	if paths := slices.Sorted(maps.Keys(Files("/tty", false))); !slices.Equal(paths, []string{"/ai-sdk.js", "/client.js"}) {
		t.Errorf("paths = %q", paths)
	}
}

func TestPageNamesTheSocketPath(t *testing.T) {
	cached := get(Files("/tty", true)["/"], "").Header().Get("ETag")
	if page := get(Files(`/a"b`, true)["/"], cached).Body.String(); !strings.Contains(page, `content="/a&#34;b"`) {
		t.Errorf("page = %q", page)
	}
}
