package schedule

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWebhookIsNotRedirectedElsewhereOrOutOfTLS(t *testing.T) {
	post := func(url string) *http.Request { return httptest.NewRequest(http.MethodPost, url, nil) }
	for _, c := range []struct {
		from, to string
		follows  bool
	}{
		{"https://hook.test/a", "https://hook.test/b", true},
		{"http://hook.test/a", "https://hook.test/a", true},
		{"https://hook.test/a", "http://hook.test/a", false},
		{"https://hook.test/a", "https://other.test/a", false},
	} {
		if err := checkRedirect(post(c.to), []*http.Request{post(c.from)}); (err == nil) != c.follows {
			t.Errorf("from %s to %s: %v", c.from, c.to, err)
		}
	}
}

func TestEventsSecretNeeds24Bytes(t *testing.T) {
	for secret, valid := range map[string]bool{
		"whsec_" + strings.Repeat("A", 32): true, strings.Repeat("A", 44): true,
		"": false, "whsec_" + strings.Repeat("A", 28): false, "whsec_" + strings.Repeat("!", 32): false,
	} {
		if err := CheckEventsSecret(secret); (err == nil) != valid {
			t.Errorf("%q: %v", secret, err)
		}
	}
}
