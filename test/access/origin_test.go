package access

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

const allowOrigin = "Access-Control-Allow-Origin"

// A page is a browser's page on some origin, with a ticket and a file to fetch.
type page struct {
	*rig
	origin, ticket, file string
}

func newPage(r *rig) page {
	return page{rig: r, ticket: r.ticket(object{"conversation_id": "a"}), file: r.URL(replyFile(r, "a"))}
}

func (p page) on(origin string) page {
	p.origin = origin
	return p
}

func (p page) socket() harness.Target {
	target := p.as(p.ticket, "")
	target.Subprotocol, target.Header = true, http.Header{"Origin": {p.origin}}
	return target
}

func (p page) fetch(url, credential string) harness.Response {
	header := bearer(credential)
	header.Set("Origin", p.origin)
	return p.send(http.MethodGet, url, header, "")
}

func (p page) preflight() harness.Response {
	return p.send(http.MethodOptions, p.file, http.Header{
		"Origin": {p.origin}, "Access-Control-Request-Method": {http.MethodGet}, "Access-Control-Request-Headers": {"authorization"},
	}, "")
}

func (p page) canRead(response harness.Response) bool {
	allowed := response.Header.Get(allowOrigin)
	return allowed == p.origin || allowed == "*"
}

func (p page) wantAllowed() {
	p.t.Helper()
	converse(p.t, harness.Open(p.t, p.socket()))
	if got := p.preflight(); got.Status/100 != 2 || !p.canRead(got) || !strings.HasPrefix(got.Header.Get("Access-Control-Allow-Headers"), "Authorization, TTY-Token") {
		p.t.Errorf("%s: the preflight got %s with %v", p.origin, got, got.Header)
	}
	file := p.fetch(p.file, p.ticket)
	if !strings.HasPrefix(file.Header.Get("Content-Disposition"), "attachment") {
		p.t.Errorf("%s: the file is not a download: %v", p.origin, file.Header)
	}
	for _, got := range []struct {
		harness.Response
		want int
	}{
		{file, http.StatusOK},
		{p.fetch(p.URL("/client.js"), ""), http.StatusOK},
		{p.fetch(p.file, "a-wrong-ticket"), http.StatusUnauthorized}, // so that the page can tell why
	} {
		if got.Status != got.want || !p.canRead(got.Response) || got.Header.Get("Vary") != "Origin" || got.Header.Get("Access-Control-Allow-Credentials") != "" {
			p.t.Errorf("%s: want a readable %d with no cookies allowed, got %d with %v", p.origin, got.want, got.Status, got.Header)
		}
	}
}

func (p page) wantForeign() {
	p.t.Helper()
	wantStatus(p.t, p.origin+", the socket", harness.Refused(p.t, p.socket()), http.StatusForbidden)
	file := wantStatus(p.t, p.origin+", the file", p.fetch(p.file, p.ticket), http.StatusForbidden)
	for _, got := range []harness.Response{file, p.preflight(), p.fetch(p.URL("/client.js"), "")} {
		if got.Header.Get(allowOrigin) != "" {
			p.t.Errorf("%s may read a %d: %v", p.origin, got.Status, got.Header)
		}
	}
}

func TestAnyOriginByDefault(t *testing.T) {
	t.Parallel()
	newPage(start(t, nil)).on("https://anywhere.test").wantAllowed()
}

func TestOriginList(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_ORIGINS": " https://App.test:443/ , http://localhost:3000,"})
	p := newPage(r) // with no Origin header, as a server sends none
	for _, origin := range []string{"https://app.test", "http://localhost:3000", r.URL("")} {
		p.on(origin).wantAllowed()
	}
	for _, origin := range []string{
		"https://other.test", "http://app.test", "https://app.test:8443", "https://app.test.other.test", "https://sub.app.test",
		"http://localhost:30000", "null", "http://" + r.Addr, "https://127.0.0.1",
	} {
		p.on(origin).wantForeign()
	}
	if r.Metric(`ttygate_auth_failures_total{reason="origin"}`) == 0 {
		t.Error("foreign origins were not counted")
	}
}

func TestOwnOriginWhenHostHasNoPort(t *testing.T) {
	t.Parallel()
	for console, statuses := range map[string]string{"on": "[200 403 200 403 403 200]", "off": "[403 403 200 403 403 200]"} {
		r := start(t, env{"TTY_ORIGINS": "https://app.test", "TTY_CONSOLE": console})
		var got []int
		for _, from := range [][2]string{
			{"https://gw.test:8443"}, {"https://gw.test:8443", "same-site"}, {"https://public.test", "same-origin"},
			{"http://gw.test:8443"}, {"https://gw.test.other.test:8443"}, {"https://app.test", "cross-site"},
		} {
			request := must(http.NewRequest(http.MethodGet, r.URL("/v1/conversations"), nil))
			request.Host, request.Header = "gw.test", http.Header{"Tty-Token": {r.Token}, "Origin": {from[0]}, "Sec-Fetch-Site": {from[1]}}
			response := must(r.Client.Do(request))
			response.Body.Close()
			got = append(got, response.StatusCode)
		}
		if fmt.Sprint(got) != statuses {
			t.Errorf("with the console %s: %v, want %s", console, got, statuses)
		}
	}
}

func TestOwnOriginBehindAnIngress(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_TLS": "off", "TTY_ORIGINS": "https://app.test"})
	p := newPage(r)
	p.on("https://" + r.Addr).wantAllowed()
	p.on("https://other.test").wantForeign()
}
