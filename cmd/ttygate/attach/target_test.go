package attach

import (
	"slices"
	"strings"
	"testing"
)

const localURL = "wss://localhost:8090/tty"

func TestURLsAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct{ typed, url, conversation, token string }{
		{typed: "", url: localURL},
		{typed: "localhost", url: localURL},
		{typed: ":9000", url: "wss://localhost:9000/tty"},
		{typed: "0.0.0.0:9000", url: "wss://localhost:9000/tty"},
		{typed: "[::1]", url: "wss://[::1]:8090/tty"},
		{typed: " gw.example:9000\r\n", url: "wss://gw.example:9000/tty"},
		{typed: "gw.example", url: "wss://gw.example/tty"},
		{typed: "HTTPS://gw.example/", url: "wss://gw.example/tty"},
		{typed: "https://localhost", url: "wss://localhost/tty"},
		{typed: "http://gw.example:80", url: "ws://gw.example:80/tty"},
		{typed: "https://gw.example/agents/a/", url: "wss://gw.example/agents/a/tty"},
		{typed: "wss://gw.example/socket?conversation_id=a+b&stream=x", url: "wss://gw.example/socket", conversation: "a b"},
		{typed: "https://localhost:8090/#token=a+b%2Fc%3D&conversation=ops", url: localURL, conversation: "ops", token: "a+b/c="},
		{typed: "https://localhost:8090/?conversation=ops#ticket=t", url: localURL, conversation: "ops", token: "t"},
	} {
		got, err := parseURL(c.typed, localURL)
		if err != nil || got.url.String() != c.url || got.conversation != c.conversation || got.token != c.token {
			t.Errorf("%q: got %s, %q, %q, %v; want %+v", c.typed, &got.url, got.conversation, got.token, err, c)
		}
	}
}

func TestRoutesKeepAProxysPrefixButNotItsPassword(t *testing.T) {
	for typed, base := range map[string]string{
		"me:pw@gw/agents/a%20b/": "https://gw/agents/a%20b", "ws://gw/agents/a/tty": "http://gw/agents/a", "wss://gw/my/socket": "https://gw", "": "https://localhost:8090",
	} {
		if got, err := parseURL(typed, localURL); err != nil || got.fileURL("a/b", "f") != base+"/v1/conversations/a%2Fb/files/f" {
			t.Errorf("%q: got %s, %v", typed, got.fileURL("a/b", "f"), err)
		}
	}
}

func TestTLSIsOffOnlyWhereTheAddressSaysSo(t *testing.T) {
	for typed, scheme := range map[string]string{"": "ws", "gw.example:8090": "wss"} {
		if got, err := parseURL(typed, "ws://localhost:8090/tty"); err != nil || got.url.Scheme != scheme {
			t.Errorf("%q: got %s, %v; want %s", typed, &got.url, err, scheme)
		}
	}
}

func TestBadURLsAreRefusedWithoutRepeatingThem(t *testing.T) {
	for _, typed := range []string{"ftp://gw/#token=SECRET", "gw:port/#token=SECRET", "https://gw/?token=SECRET", "https://me:SECRET@gw:port", "https://#token=SECRET"} {
		if _, err := parseURL(typed, localURL); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v", typed, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("https://localhost:8090/#token=abc")
	f.Add("[::1]:1/a%0d%0ab/?conversation_id=%00")
	f.Fuzz(func(t *testing.T, typed string) {
		got, err := parseURL(typed, localURL)
		if err != nil {
			return
		}
		address := got.url.String()
		if strings.ContainsAny(address, " \r\n#?\x1b") {
			t.Fatalf("%q gives %q", typed, address)
		}
		if lower := strings.ToLower(typed); got.url.Scheme != "wss" && !strings.Contains(lower, "ws://") && !strings.Contains(lower, "http://") {
			t.Fatalf("%q turns TLS off", typed)
		}
	})
}

func TestFlagsGoOnEitherSideOfTheURL(t *testing.T) {
	got, err := parseArgs([]string{"--image", "a", "gw:1", "-conversation=ops", "-image", "b"})
	if err != nil || got.url != "gw:1" || got.conversation != "ops" || !slices.Equal(got.images, []string{"a", "b"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
