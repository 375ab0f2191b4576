package access

import (
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestTokenFileRotates(t *testing.T) {
	t.Parallel()
	const old, fresh = "old-token-0123456789", "fresh-token-0123456789"
	file := write(filepath.Join(t.TempDir(), "tokens"), old+"\n")
	r := start(t, env{"TTY_TOKEN": "", "TTY_TOKEN_FILE": file})
	r.Token = old
	oldTicket := r.ticket(nil)
	onToken, onTicket, moved := r.Open("conversation_id=a&stream=full"), r.openAs(oldTicket, ""), r.Open("")
	r.wantRefused("a token that is not yet in the file", fresh, "", http.StatusUnauthorized)

	write(file, old+"\r\n\r\n  "+fresh+" \r\n")
	r.Token = fresh
	harness.Eventually(t, "the added token to work", func() bool { return r.Do(http.MethodPost, "/v1/tickets", nil).Status == http.StatusCreated })
	freshTicket := r.ticket(nil)
	converse(t, onTicket)
	if got := renew(moved, fresh); got.Type != "auth" {
		t.Errorf("moving a socket to the new token got %s", got)
	}
	onToken.Send(harness.Input("wait"))
	seen := onToken.Until("delta")

	write(file, fresh)
	wantExpired(t, "the removed token's socket", onToken)
	wantExpired(t, "its ticket's socket", onTicket)
	r.wantRefused("the removed token", old, "", http.StatusUnauthorized)
	r.wantRefused("its ticket", oldTicket, "", http.StatusUnauthorized)
	converse(t, moved)
	converse(t, r.openAs(freshTicket, ""))

	r.finish()
	if result := r.Open("conversation_id=a&" + resumeAfter(onToken.Hello, seen.Last())).Until("result").Last(); result.Reply != "before after" {
		t.Errorf("the removed token's turn ended with %s", result)
	}
}

func TestOtherSecretFilesRotate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notify, operator := write(filepath.Join(dir, "notify"), notifyToken), write(filepath.Join(dir, "operator"), operatorToken)
	r := start(t, env{"TTY_NOTIFY_TOKEN_FILE": notify, "TTY_OPERATOR_TOKEN_FILE": operator})
	routes := map[string]string{notifyToken: r.URL(harness.ConversationPath("a", "schedules")), operatorToken: r.URL("/gui/v1/info")}
	for token, route := range routes {
		wantStatus(t, route, r.DoAs(token, http.MethodGet, route, nil), http.StatusOK)
	}
	write(notify, notifyToken+"-2")
	write(operator, operatorToken+"-2")
	for token, route := range routes {
		harness.Eventually(t, "the new token at "+route, func() bool { return r.DoAs(token+"-2", http.MethodGet, route, nil).Status == http.StatusOK })
		wantStatus(t, "the old token at "+route, r.DoAs(token, http.MethodGet, route, nil), http.StatusUnauthorized)
	}

	key := write(filepath.Join(dir, "key"), agentKey)
	r.Env["TTY_AGENT_KEY"], r.Env["TTY_AGENT_KEY_FILE"] = "", key
	r.Restart()
	write(key, "rotated-agent-key\n")
	harness.Eventually(t, "the agent to be sent its new key", func() bool {
		r.DoAs(operatorToken+"-2", http.MethodGet, r.URL("/gui/v1/info"), nil)
		return len(r.agentSaw("Authorization: Bearer rotated-agent-key\r\n")) > 0
	})
}

func TestSubprotocolCarriesACredential(t *testing.T) {
	t.Parallel()
	const token = "from+openssl/rand/base64=="
	r := start(t, env{"TTY_TOKEN": token})
	offer := func(credential string) harness.Target {
		target := r.as(credential, "")
		target.Subprotocol = true
		return target
	}
	for _, credential := range []string{url.QueryEscape(token), "from+openssl%2frand%2fbase64%3d%3d", token, r.ticket(nil)} {
		socket := harness.Open(t, offer(credential))
		if converse(t, socket); socket.WS.Subprotocol() != "bearer."+credential {
			t.Errorf("offering %s chose %q, and a browser would hang up", credential, socket.WS.Subprotocol())
		}
	}
	for _, credential := range []string{"", "from+openssl", token + "x", url.QueryEscape(url.QueryEscape(token))} {
		wantStatus(t, "offering "+credential, harness.Refused(t, offer(credential)), http.StatusUnauthorized)
	}

	both := offer(url.QueryEscape(token))
	both.Header = bearer("a-wrong-token-0123456789")
	wantStatus(t, "a good subprotocol beside a wrong header", harness.Refused(t, both), http.StatusUnauthorized)
}

func TestCredentialInAURLOrCookieIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	for _, credential := range []string{r.Token, r.ticket(nil)} {
		for _, name := range []string{"token", "access_token", "ticket", "bearer", "authorization"} {
			target := r.as("", name+"="+credential)
			target.Header = http.Header{"Cookie": {name + "=" + credential}}
			wantStatus(t, name, harness.Refused(t, target), http.StatusUnauthorized)
		}
	}
}

func TestFailuresDoNotLockOutAValidToken(t *testing.T) {
	t.Parallel()
	const callers, attempts = 4, 100
	r := start(t, nil)
	open := r.Open("")
	var failing sync.WaitGroup
	for range callers {
		failing.Go(func() {
			for range attempts {
				got, err := harness.Do(t.Context(), r.Client, http.MethodPost, r.URL("/v1/tickets"), r.Token+"x", nil)
				if err != nil || got.Status != http.StatusUnauthorized {
					t.Errorf("a wrong token got %s, %v", got, err)
					return
				}
			}
		})
	}
	defer failing.Wait()
	converse(t, r.Open("")) // from the same address, meanwhile
	failing.Wait()

	converse(t, open)
	converse(t, r.openAs(r.ticket(nil), ""))
	if got := r.Metric(`ttygate_auth_failures_total{reason="invalid"}`); got != callers*attempts {
		t.Errorf("counted %v failures, want %d", got, callers*attempts)
	}
}
