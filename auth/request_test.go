package auth

import (
	"bufio"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func offering(protocols string) *http.Request {
	r := &http.Request{Header: http.Header{}}
	r.Header.Set("Sec-WebSocket-Protocol", protocols)
	return r
}

func TestFromRequest(t *testing.T) {
	t.Parallel()
	const offer = "Sec-WebSocket-Protocol: "
	for _, tc := range []struct{ headers, credential, echo string }{
		{"Cookie: token=abc", "", ""},
		{"Authorization: Bearer abc", "abc", ""},
		{"authorization: bearer   a/b= ", "a/b=", ""},
		{"Authorization: abc", "", ""},
		{offer + "bearer.ab/cd==", "ab/cd==", "bearer.ab/cd=="},
		{offer + "v1, v2\n" + offer + "v3 ,\tbearer.a.b.c , bearer.other", "a.b.c", "bearer.a.b.c"},
		{offer + "v1, notbearer.abc", "", ""},
		{offer + "bearer.abc\nAuthorization: Bearer def", "def", "bearer.abc"},
		{offer + "bearer.abc\nAuthorization: Basic def", "abc", "bearer.abc"},
		{offer + "bearer.abc\nAuthorization:", "abc", "bearer.abc"},
		{offer + "bearer.abc\nAuthorization: Basic def\nTTY-Token: ghi", "ghi", "bearer.abc"},
	} {
		r := must(http.ReadRequest(bufio.NewReader(strings.NewReader("GET /tty?token=abc&access_token=abc HTTP/1.1\n" + tc.headers + "\n\n"))))
		if credential, echo := FromRequest(r); credential != tc.credential || echo != tc.echo {
			t.Errorf("%q gives %q, %q; want %q, %q", tc.headers, credential, echo, tc.credential, tc.echo)
		}
	}
}

// Any token works in a subprotocol, percent-encoded or, without a comma, raw.
func FuzzTokenInSubprotocol(f *testing.F) {
	for _, seed := range []string{"a/b+c==", "100%", "%2F%41", "a b,c", "é.é.é"} {
		f.Add(seed)
	}
	dataDir := f.TempDir()
	f.Fuzz(func(t *testing.T, tail string) {
		secret, err := LoadTokens(mainToken+tail, "")
		if err != nil || len(tail) > 1000 {
			t.Skip()
		}
		a, token := build(t, Config{Token: secret, DataDir: dataDir}), secret.First()
		spellings := []string{url.PathEscape(token), strings.ReplaceAll(url.QueryEscape(token), "+", "%20")}
		if !strings.Contains(token, ",") {
			spellings = append(spellings, token)
		}
		for _, spelling := range spellings {
			credential, echo := FromRequest(offering("v1, bearer." + spelling))
			expect(t, a, credential, "ok")
			if echo != "bearer."+spelling {
				t.Errorf("echoed %q for %q", echo, spelling)
			}
		}
	})
}
