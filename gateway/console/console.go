// Package console holds the browser console, client.js and ai-sdk.js, embedded in the binary.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed web
var web embed.FS

// policy lets the page load only its own files and talk only to its own gateway. With no Trusted
// Types policy allowed, the browser refuses to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes is fixed because browsers refuse a module under another type, whatever the host's mime.types says.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Files maps each exact URL path to its GET handler: the two libraries and, if withPage, the console at /
// with its files under /console/. The page opens its socket at socketPath.
func Files(socketPath string, withPage bool) map[string]http.Handler {
	files := map[string]http.Handler{"/client.js": serve(".js", read("client.js")), "/ai-sdk.js": serve(".js", read("ai-sdk.js"))}
	if !withPage {
		return files
	}
	page := bytes.Replace(read("index.html"), []byte("{{socketPath}}"), []byte(html.EscapeString(socketPath)), 1)
	files["/"] = serve(".html", page)
	_ = fs.WalkDir(web, "web/console", func(name string, entry fs.DirEntry, _ error) error { // embedded, so it cannot fail
		if name = strings.TrimPrefix(name, "web/"); !entry.IsDir() {
			files["/"+name] = serve(path.Ext(name), read(name))
		}
		return nil
	})
	return files
}

func read(name string) []byte {
	body, _ := web.ReadFile("web/" + name) // embedded, so it cannot fail
	return body
}

func serve(extension string, body []byte) http.Handler {
	etag := fmt.Sprintf(`"%.16x"`, sha256.Sum256(body))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Type", contentTypes[extension])
		h.Set("ETag", etag)
		h.Set("Cache-Control", "no-cache") // revalidate, so that an upgrade never mixes old and new modules
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Content-Security-Policy", policy)
		h.Set("Referrer-Policy", "no-referrer")
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	})
}
