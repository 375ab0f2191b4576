package access

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

// Every credential in these tests has the marker, and has it twice, so that a quotation cut short is found too.
const marker = "Zq7MarkerX9k"

func marked(name string) string { return marker + "-" + name + "-" + marker }

// A trail gathers all that the gateway says to callers, and the texts that must not be in it.
type trail struct {
	*rig
	secrets []string
	said    []string
}

func (tr *trail) request(method, url string, header http.Header, body string) {
	got := tr.send(method, url, header, body)
	if got.Status != http.StatusCreated { // a new ticket is no leak
		tr.said = append(tr.said, fmt.Sprint(got, got.Header))
	}
}

func (tr *trail) overHTTP(credential string) {
	everywhere := http.Header{
		"Cookie": {"token=" + credential}, "X-Api-Key": {credential}, "Proxy-Authorization": {"Bearer " + credential},
		"Referer": {"https://app.test/?token=" + credential}, "User-Agent": {credential},
	}
	basic := base64.StdEncoding.EncodeToString([]byte("user:" + credential))
	tr.secrets = append(tr.secrets, basic)
	for _, route := range [][3]string{
		{http.MethodGet, tr.URL("/tty")},
		{http.MethodGet, tr.URL("/")},
		{http.MethodGet, tr.URL("/no/such/" + credential)},
		{http.MethodPost, tr.URL("/v1/tickets")},
		{http.MethodGet, tr.URL(harness.ConversationPath("a", "files/x"))},
		{http.MethodPost, tr.URL(harness.ConversationPath("b", "messages")), `{"text":"x"}`},
		{http.MethodGet, tr.URL("/gui/v1/info")},
		{http.MethodPost, tr.URL("/gui/v1/turns"), `{"conversationId":"web:own","text":"echo x"}`},
		{http.MethodGet, tr.AdminURL(harness.ConversationPath("b", "schedules"))},
		{http.MethodGet, tr.AdminURL("/healthz")},
	} {
		for _, place := range [][2]string{
			{"Authorization", "Bearer " + credential},
			{"Authorization", credential},
			{"Authorization", "Basic " + basic},
			{"Sec-Websocket-Protocol", "bearer." + credential},
		} {
			header := everywhere.Clone()
			header.Set(place[0], place[1])
			tr.request(route[0], route[1]+"?token="+credential+"&access_token="+credential, header, route[2])
		}
	}
	for _, body := range []string{`{"token":"%s"}`, `{"ttl":"%s"}`, `{"scope":"%s"}`, `"%s"`, `token=%s`, `{"token":"%s`} {
		tr.request(http.MethodPost, tr.URL("/v1/tickets"), bearer(tr.Token), fmt.Sprintf(body, credential))
	}
	// In the clear, at the TLS port. The connection may be reset before its answer is read.
	got, _ := harness.Do(tr.t.Context(), tr.Client, http.MethodGet, "http://"+tr.Addr+"/?token="+credential, credential, nil)
	tr.said = append(tr.said, got.String())
}

func (tr *trail) overSockets(credential string) {
	for _, subprotocol := range []bool{false, true} {
		for _, query := range []string{"conversation_id=a&token=%s", "conversation_id=other&token=%s", "token=%s%%zz", "stream=%s", "stream=full&after=%s"} {
			target := tr.as(credential, fmt.Sprintf(query, credential))
			target.Subprotocol = subprotocol
			conn, err := harness.Dial(tr.t.Context(), target)
			if err != nil {
				tr.said = append(tr.said, err.Error())
				continue
			}
			frames, err := conn.Turn(tr.t.Context(), "echo x")
			tr.heard(frames)
			if conn.Close(); err != nil {
				tr.t.Error(err)
			}
		}
	}
	socket := tr.Open("conversation_id=a&stream=full")
	defer socket.Close()
	for _, frame := range []string{
		`{"type":"auth","token":"%s"}`, `{"type":"auth","token":["%s"]}`, `{"type":"auth","token":"%s`, `{"type":"auth","ticket":"%s"}`,
		`{"type":"login","token":"%s"}`, `{"token":"%s"}`, `%s`, `"%s"`, `{"type":"input","text":"echo x","token":"%s"}`,
	} {
		socket.Send(fmt.Sprintf(frame, credential))
		tr.heard(socket.Until("auth", "error", "result"))
	}
}

func (tr *trail) heard(frames harness.Frames) {
	for _, frame := range frames {
		tr.said = append(tr.said, string(frame.Raw))
	}
}

func (tr *trail) wantNoSecretIn(place, text string) {
	tr.t.Helper()
	for _, secret := range tr.secrets {
		if i := strings.Index(text, secret); i >= 0 {
			tr.t.Errorf("a credential is in %s: %q", place, text[max(0, i-200):min(len(text), i+100)])
			return
		}
	}
}

func TestNoCredentialIsRepeated(t *testing.T) {
	t.Parallel()
	p, key := startPlatform(t), newSigningKey("one")
	p.publish(key)
	settings := p.settings()
	settings["TTY_JWKS_URL"] += "?key=" + marked("jwks")
	settings["TTY_LOG_LEVEL"] = "debug"
	settings["TTY_TOKEN"], settings["TTY_NOTIFY_TOKEN"], settings["TTY_OPERATOR_TOKEN"] = marked("token"), marked("notify"), marked("operator")
	tr := &trail{rig: start(t, settings), secrets: []string{marker}}

	credentials := []string{marked("token"), marked("notify"), marked("operator"), marked("wrong"), marked("a.b.c")}
	for _, signed := range []string{
		tr.ticket(object{"conversation_id": "a"}), key.sign(nil), key.sign(object{"exp": 1}), key.sign(object{"aud": "other"}), newSigningKey("one").sign(nil),
	} {
		credentials = append(credentials, signed)
		tr.secrets = append(tr.secrets, strings.Split(signed, ".")[1:]...)
	}
	for _, credential := range credentials {
		tr.overHTTP(credential)
		tr.overSockets(credential)
	}

	tr.wantNoSecretIn("the metrics", tr.DoAs("", http.MethodGet, tr.AdminURL("/metrics"), nil).String())
	tr.Stop()
	for _, answer := range tr.said {
		tr.wantNoSecretIn("an answer", answer)
	}
	for _, request := range tr.agentSaw("") {
		tr.wantNoSecretIn("a request to the agent", request)
	}
	for _, file := range must(filepath.Glob(filepath.Join(tr.DataDir, "*"))) {
		content, _ := os.ReadFile(file) // a folder has none
		tr.wantNoSecretIn(file, string(content))
	}
	tr.secrets = append(tr.secrets, agentKey, "echo x")
	tr.wantNoSecretIn("the logs", tr.Logs()+tr.Stdout())

	for _, route := range []string{`"web:tty-a"`, `"web:own"`, "/reply-artifacts/"} {
		if len(tr.agentSaw(route)) == 0 {
			t.Errorf("nothing with %s reached the agent, so that path went untested", route)
		}
	}
	if !strings.Contains(tr.Logs(), `"level":"debug"`) {
		t.Error("nothing was logged at debug level")
	}
}

func TestBadSettingsShowNoSecret(t *testing.T) {
	t.Parallel()
	for name, value := range (env{
		"TTY_TOKEN":             marker,
		"TTY_NOTIFY_TOKEN":      marked("a\x01b"),
		"TTY_NOTIFY_TOKEN_FILE": marked("in the wrong setting"),
		"TTY_OPERATOR_TOKEN":    marked("token"),
		"TTY_AGENT_KEY_FILE":    marked("in the wrong setting"),
		"TTY_AGENT_URL":         "http://user:" + marker + "@127.0.0.1:port/gui",
		"TTY_FALLBACK_URL":      "ftp://127.0.0.1/?key=" + marker,
		"TTY_TLS_KEY":           "-----BEGIN PRIVATE KEY-----\n" + marker,
	}) {
		settings := env{"TTY_TOKEN": marked("token")}
		settings[name] = value
		p, err := harness.Launch(t.Context(), harness.Config{Env: settings, Unready: true})
		if err == nil {
			p.Close()
			t.Errorf("it started with a bad %s", name)
		} else if !strings.Contains(err.Error(), strings.TrimSuffix(name, "_FILE")) || strings.Contains(err.Error(), marker) {
			t.Errorf("want %s named and its value not shown, got %v", name, err)
		}
	}
}

func TestDataFolderIsOwnerOnly(t *testing.T) {
	t.Parallel()
	existing := t.TempDir()
	check(os.Chmod(existing, 0o755))
	for _, dir := range []string{existing, filepath.Join(t.TempDir(), "not", "yet")} {
		r := start(t, env{"TTY_DATA_DIR": dir})
		wantStatus(t, "a message", r.Do(http.MethodPost, harness.ConversationPath("a", "messages"), object{"text": "held"}), http.StatusOK)
		wantOwnerOnly(t, dir)
	}
}

func wantOwnerOnly(t *testing.T, dir string) {
	t.Helper()
	keys := 0
	check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if mode := must(entry.Info()).Mode(); mode&0o077 != 0 && entry.Name() != "ca.pem" { // that one is for handing out
			t.Errorf("%s has mode %s", path, mode)
		}
		if filepath.Ext(path) == ".key" {
			keys++
		}
		return nil
	}))
	if keys == 0 {
		t.Errorf("found no key in %s", dir)
	}
}
