package conversation

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestEachIDIsAConversationOfItsOwn(t *testing.T) {
	t.Parallel()
	ids := []string{
		"a", "A", "a#1", "a#2", "a%231", "a b", "a%20b", "a+b", " a", "a ", " ", "a/b", "a%2Fb", "a/../b", "//", "..", "a?b", "%",
		"telegram:42", `"\`, "naïve 💬", strings.Repeat("#", 256),
	}
	seen := make(chan string, len(ids))
	agent := harness.StartAgent(t, demo.Options{Script: func(turn *demo.Turn) bool {
		seen <- turn.ConversationID
		return false
	}})
	g := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: settings{"TTY_TLS": "off"}})

	// All the questions are pending at once, so ids that collide at the agent lose one.
	sockets, agentIDs := map[string]*socket{}, map[string]bool{}
	for _, id := range ids {
		s := open(t, g.Target("conversation_id="+url.QueryEscape(id)))
		want(t, "conversation_id", s.Hello.ConversationID, id)
		s.ask("ask", "Where should I deploy?")
		agentID := <-seen
		if agentIDs[agentID] || !strings.HasPrefix(agentID, "web:tty-") || strings.Contains(agentID, "#") || strings.ContainsFunc(agentID, unicode.IsSpace) {
			t.Errorf("the agent knows %q as %q", id, agentID)
		}
		sockets[id], agentIDs[agentID] = s, true
	}
	for id, s := range sockets {
		s.ask("Deploy to "+id+"!", "You chose: Deploy to "+id+"!")
		if id != ".." { // which no URL's path can hold
			g.Do(http.MethodPost, harness.ConversationPath(id, "messages"), object{"text": "For " + id + "!"})
			want(t, "message", s.Expect("message").Text, "For "+id+"!")
		}
	}
}

func TestBadQueryIsRefused(t *testing.T) {
	t.Parallel()
	for _, query := range []string{
		"conversation_id=" + strings.Repeat("x", 257), "conversation_id=a%00b", "conversation_id=a%0Ab", "conversation_id=%FF",
		"conversation_id=%zz", "stream=ful", "stream=full&after=-1", "stream=full&after=soon",
	} {
		response := harness.Refused(t, shared.gateway.Target(query))
		if response.Status != http.StatusBadRequest || response.Text("error") == "" {
			t.Errorf("%.40s gave %s, want 400 with an error", query, response)
		}
	}
}

func TestSocketWithNoIDGetsAFreshOne(t *testing.T) {
	t.Parallel()
	fresh := func() string { return open(t, shared.gateway.Target("")).Hello.ConversationID }
	if first, second := fresh(), fresh(); uuid.Validate(first) != nil || first == second {
		t.Errorf("got %q and %q, want two UUIDs", first, second)
	}
}

func attachment(mediaType, data string) object { return object{"mediaType": mediaType, "data": data} }

func inputWith(field string, value any) object {
	return object{"type": "input", "text": "look", field: value}
}

func TestImagesArePutRight(t *testing.T) {
	t.Parallel()
	// The larger is spooled, and neither length is a multiple of three.
	for _, size := range []int{200, 50_000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			c := parallel(t)
			picture := bytes.Repeat([]byte{0xfb, 0xff, 0xfe, 0x00, 'p'}, size)[:size]
			clean := base64.StdEncoding.EncodeToString(picture)
			wrapped := append(bytes.Join(slices.Collect(slices.Chunk([]byte(clean), 76)), []byte("\r\n")), '\n')
			s := c.plain()
			s.Send(object{"type": "input", "images": []object{
				attachment("image/png", clean), attachment("image/jpg", string(wrapped)),
				attachment("IMAGE/GIF", strings.TrimRight(clean, "=")), attachment("image/webp", clean),
			}})
			s.ends("ok")
			var types []string
			for i, got := range c.firstTurn().Attachments {
				types = append(types, got.MimeType)
				want(t, fmt.Sprintf("image %d is intact", i), bytes.Equal(got.Data, picture), true)
			}
			want(t, "types", strings.Join(types, " "), "image/png image/jpeg image/gif image/webp")
		})
	}
}

func TestBadFrameStartsNothing(t *testing.T) {
	t.Parallel()
	png := attachment("image/png", "cG5n")
	for name, test := range map[string]struct {
		frame any
		cause string
	}{
		"not JSON":         {`{"type":"input"`, "JSON"},
		"not an object":    {`["input"]`, "object"},
		"unknown type":     {object{"type": "shout"}, "type"},
		"blank text":       {harness.Input(" \r\n"), "text"},
		"text is a number": {object{"type": "input", "text": 7}, "text"},
		"five images":      {inputWith("images", slices.Repeat([]object{png}, 5)), "4"},
		"an SVG":           {inputWith("images", []object{attachment("image/svg+xml", "cG5n")}), "png"},
		"not base64":       {inputWith("images", []object{attachment("image/png", "c*5n")}), "base64"},
		"a data URL":       {inputWith("images", []object{attachment("image/png", "data:image/png;base64,cG5n")}), "data:"},
		"an empty image":   {inputWith("images", []object{attachment("image/png", "")}), "image"},
		"a large image":    {`{"type":"input","images":[{"mediaType":"image/png","data":"` + strings.Repeat("A", 8<<20+4) + `"}]}`, "8 MiB"},
		"a program":        {inputWith("files", []object{file("a", "application/x-msdownload", "MZ\x00")}), "type"},
		"eleven files":     {inputWith("files", slices.Repeat([]object{file("a", "", "a")}, 11)), "10"},
		"unlisted model":   {inputWith("model", "other:model"), "model"},
		"unknown effort":   {inputWith("effort", "heroic"), "effort"},
		"a missing effort": {inputWith("effort", "ultra"), "xhigh"},
		"a long id":        {inputWith("id", strings.Repeat("x", 129)), "128"},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			s := c.full()
			s.Send(test.frame)
			wantWords(t, s.Expect("error").Error, test.cause)
			s.carriesOn()
			want(t, "requests to the agent", c.called("turns"), 1)
		})
	}
}

func TestClientCannotSetTheAgentsOwnFields(t *testing.T) {
	c := parallel(t)
	s := c.full()
	text := `echo ","client":"acp` + "\n\\\u2028<💬>"
	s.Send(object{
		"type": "input", "text": text, "conversationId": "telegram:42", "client": "acp",
		"metadata": object{"cron": object{"model": "other:model"}}, "toolEnvironment": object{},
	})
	s.ends("ok")
	turn := c.firstTurn()
	if turn.Text != text || turn.Client == "acp" || turn.Metadata["cron"] != nil {
		t.Errorf("the agent got %+v", turn.Request)
	}
}

func TestModelAndEffortLastOneTurn(t *testing.T) {
	c := parallel(t)
	s := c.full()
	want(t, "models", fmt.Sprint(s.Hello.Get("models")), fmt.Sprint([]string{demo.DefaultModel, demo.OtherModel}))
	s.Send(object{"type": "input", "text": "model", "model": demo.OtherModel, "effort": "high"})
	want(t, "model", s.ends("ok", demo.OtherModel+", at high effort").Get("model"), demo.OtherModel)
	s.ask("model", demo.DefaultModel+", at medium effort")
}

func TestEffortMustBeOneOfTheModels(t *testing.T) {
	c := parallel(t)
	s := c.full()
	want(t, "efforts", fmt.Sprint(s.Hello.Get("efforts."+demo.OtherModel)), "[low medium high]")
	s.refuses(object{"type": "input", "text": "model", "model": demo.OtherModel, "effort": "xhigh"}, demo.OtherModel, "xhigh", "medium")
	want(t, "over HTTP", c.request(http.MethodPost, "turns", object{"text": "model", "effort": "ultra"}).Status, http.StatusBadRequest)
	want(t, "requests to the agent", c.called("turns"), 0)
	s.Send(inputWith("effort", "xhigh"))
	s.ends("ok")
	want(t, "a socket's effort", c.firstTurn().Effort, "xhigh")
	reply := c.request(http.MethodPost, "turns", object{"text": "model", "model": demo.OtherModel, "effort": "high"}).Text("reply")
	wantWords(t, reply, demo.OtherModel+", at high effort")
}

func TestMissingFeaturesAreLeftOutAndRefused(t *testing.T) {
	wantWords(t, fmt.Sprint(parallel(t).full().Hello.Get("features")), "images", " files", "steer", "ask", "models", "reply_files")

	_, c := start(t, demo.Options{Without: []string{"attachments", "liveInput", "askUser", "replyAttachments"}}, nil)
	s := c.full()
	want(t, "features", fmt.Sprint(s.Hello.Get("features")), "[models]")
	s.refuses(inputWith("images", []object{attachment("image/png", "cG5n")}), "agent")
	s.refuses(inputWith("files", []object{{"name": "a", "mediaType": "text/plain", "data": "cG5n"}}), "agent")
	s.begin("hold")
	s.refuses(steer("left"), "agent")
	s.refuses(answer("ask-1", choose("q0", "q0o0")), "question")
	c.release()
	s.ends("ok")
	c.wantPlayed("hold")
}
