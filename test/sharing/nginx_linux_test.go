package sharing

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ttygate/ttygate/test/harness"
)

const site = "http://gateway.test:8443"

// behindNginx runs the docs' configuration with Basic auth, and with a Host header of the caller's choice. Its client reaches it as site.
func (r *rig) behindNginx(host string) *http.Client {
	location := regexp.MustCompile("(?s)```nginx(.*?)```").FindSubmatch(must(os.ReadFile("../../docs/settings.md")))[1]
	users := filepath.Join(r.t.TempDir(), "users")
	check(os.WriteFile(users, []byte("me:{PLAIN}password\n"), 0o600))
	return harness.StartProxy(r.t, "nginx", fmt.Sprintf("listen unix:LISTEN sndbuf=4m; auth_basic agents; auth_basic_user_file %s; %s",
		users, strings.NewReplacer("127.0.0.1:8090", r.Addr, "$http_host", host).Replace(string(location)))).Client
}

func (r *rig) pageOn(client *http.Client, origin string) harness.Target {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("me:password"))
	return harness.Target{
		URL: site + "/agents/a/tty", Query: "stream=full&conversation_id=a", Credential: r.Token, Subprotocol: true, Client: client,
		Header: http.Header{"Authorization": {basic}, "Origin": {origin}},
	}
}

// fetch makes a request as a page on the site does.
func (r *rig) fetch(client *http.Client, method, path string) (status int, body string) {
	r.t.Helper()
	request := must(http.NewRequest(method, site+"/agents/a"+path, nil))
	request.Header = http.Header{"Tty-Token": {r.Token}, "Sec-Fetch-Site": {"same-origin"}}
	if request.SetBasicAuth("me", "password"); method != http.MethodGet {
		request.Header.Set("Origin", site)
	}
	response := must(client.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func TestBehindAPrefixAndBasicAuthWithNoPortInHost(t *testing.T) {
	t.Parallel()
	r := start(t, box{}, env{"TTY_ORIGINS": "https://app.test"})
	client, own := r.behindNginx("$host"), "https://gateway.test:8443"
	file, _ := harness.Open(t, r.pageOn(client, own)).Turn("file").Last().Get("parts.0.reference.id").(string)
	for _, call := range []string{"GET /", "GET /client.js", "POST /v1/tickets", "GET /v1/conversations/a/files/" + file} {
		method, path, _ := strings.Cut(call, " ")
		if status, body := r.fetch(client, method, path); status/100 != 2 {
			t.Errorf("%s: %d %.200s", call, status, body)
		}
	}
	if got := harness.Refused(t, r.pageOn(client, "https://other.test:8443")); got.Status != http.StatusForbidden {
		t.Errorf("a foreign page got %s", got)
	}

	// If nothing is left of Host, the page must be able to learn why it is refused.
	client = r.behindNginx("$proxy_host")
	status, body := r.fetch(client, http.MethodGet, "/tty?origin="+own)
	if harness.Refused(t, r.pageOn(client, own)).Status != http.StatusForbidden || status != http.StatusForbidden || !strings.Contains(body, "Host") {
		t.Errorf("asking why got %d %s", status, body)
	}
}

// The gateway's own tests play this on a fake clock.
func TestSlowReadersBehindNginx(t *testing.T) {
	if !*full {
		t.Skip("it takes minutes: run it with -full")
	}
	t.Parallel()
	r := start(t, box{}, nil)
	client := r.behindNginx("$http_host")
	readers := []struct{ rate, lines int }{{25_000, 10}, {3000, 1}, {0, 10}}
	r.each(len(readers), len(readers), func(_ context.Context, i int) error {
		target := r.pageOn(client, site)
		target.Query = fmt.Sprint("stream=full&conversation_id=", i)
		ws, err := harness.DialRaw(t.Context(), target)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = ws.CloseNow() })
		err = ws.Write(t.Context(), websocket.MessageText, fmt.Appendf(nil, `{"type":"input","text":"recite %d"}`, readers[i].lines))
		for piece, last := make([]byte, readers[i].rate/10), false; err == nil && !last && len(piece) > 0; {
			var message io.Reader
			for _, message, err = ws.Reader(t.Context()); err == nil; {
				var n int
				n, err = message.Read(piece)
				last = last || strings.HasPrefix(string(piece[:n]), `{"type":"result"`)
				time.Sleep(time.Second * time.Duration(n) / time.Duration(readers[i].rate))
			}
			if err == io.EOF { //nolint:errorlint // Only the bare value ends a message.
				err = nil
			}
		}
		return err
	})
	if closed := r.LogLines("socket closed"); len(closed) != 1 || closed[0]["conversation"] != "2" {
		t.Errorf("want only the one that reads nothing closed, got %v", closed)
	}
}
