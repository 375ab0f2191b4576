package conversation

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func file(name, mediaType, content string) object {
	return object{"name": name, "mediaType": mediaType, "data": base64.StdEncoding.EncodeToString([]byte(content))}
}

func TestFilesReachTheAgentAsWhatTheyAre(t *testing.T) {
	const text, binary = "a,b\n", "\x00\x01\xff"
	c := parallel(t)
	files := []struct{ name, given, content, agentType, agentText string }{
		{`q3 "final".csv`, "application/vnd.ms-excel", text, "text/csv", text},
		{"tool.py", "text/x-python", text, "text/plain", text},
		{"pod.yaml", "application/x-yaml", text, "text/plain", text},
		{"app.log", "", text, "text/plain", text},
		{"run.sh", "application/x-sh", text, "text/plain", text},
		{"memo.m4a", "audio/x-m4a", binary, "audio/mp4", ""},
		{"all.zip", "application/x-zip-compressed", binary, "application/zip", ""},
	}
	var sent []object
	for _, f := range files {
		sent = append(sent, file(f.name, f.given, f.content))
	}
	s := c.full()
	s.Send(inputWith("files", sent))
	echo := s.Expect("input")
	s.ends("ok")
	want(t, "attachments", echo.Get("attachments"), any(float64(len(files))))
	for i, f := range files {
		got := c.firstTurn().Attachments[i]
		want(t, "the agent's file", fmt.Sprintf("%q", []string{got.Name, got.MimeType, string(got.Data), got.Text}), fmt.Sprintf("%q", []string{f.name, f.agentType, f.content, f.agentText}))
		want(t, "the echo", fmt.Sprint(echo.Get(fmt.Sprint("files.", i))), fmt.Sprint(object{"name": f.name, "type": f.agentType, "size": len(f.content)}))
	}
}

func TestRefusalNamesTheFile(t *testing.T) {
	c := parallel(t)
	s := c.plain()
	for cause, bad := range map[string]object{
		"not text": file("setup.exe", "application/x-msdownload", "MZ\x00\x01"),
		"base64":   {"name": "setup.exe", "data": "c*5n"},
		"string":   {"name": "setup.exe", "data": 7},
	} {
		input := inputWith("files", []object{file("good.txt", "", "fine"), bad})
		s.refuses(input, "setup.exe", cause)
		wantWords(t, c.request(http.MethodPost, "turns", input).String(), "400", "setup.exe", cause)
	}
	want(t, "requests to the agent", c.called("turns"), 0)
}

// A large message is read from mapped memory, which is gone by the time that its turn runs or its refusal is worded.
func TestLargeInputOutlivesItsMessage(t *testing.T) {
	c := parallel(t)
	content, text := strings.Repeat("a line\n", 20_000), "echo "+strings.Repeat("word", 10_000)
	running, s := c.plain(), c.full()
	running.begin("hold")
	s.refuses(object{"type": "input", "id": "bad", "model": "none", "files": []object{file("a.log", "", content)}}, "model")
	s.Send(object{"type": "input", "id": "large", "text": text, "files": []object{file("a.log", "", content)}})
	s.sync()
	c.release()
	s.ends("ok", "Released.")
	echo := s.Expect("input")
	want(t, "the echo", fmt.Sprint(echo.ID, echo.Text == text, echo.Get("files.0.name")), fmt.Sprint("large", true, "a.log"))
	s.ends("ok")
	got := c.played()[1]
	want(t, "the text and the file are whole", got.Text == text && string(got.Attachments[0].Data) == content, true)
}

func TestImageInAToolsResultBecomesANote(t *testing.T) {
	c := parallel(t)
	jpeg := func(size int) []byte { return append([]byte("\xff\xd8\xff"), bytes.Repeat([]byte{0xe0}, size-3)...) }
	c.on("look", func(turn *demo.Turn) {
		turn.ReadImage("image/jpeg", jpeg(100<<10))
		turn.ReadImage("image/jpeg", jpeg(344<<10))
		turn.Reply("Two pictures.")
	})
	plain, full := c.plain(), c.full()
	plain.say("look")
	for _, s := range []*socket{plain, full} {
		results := s.await("result").Of("tool_result")
		want(t, "a whole image", results[0].Content, "[image/jpeg, 100 KiB]")
		want(t, "one that the agent cut", results[1].Content, "[image/jpeg, 192 KiB]… [truncated]")
	}
}

func TestReplyFileDownloads(t *testing.T) {
	c := parallel(t)
	const page = "<script>alert(1)</script>"
	c.on("page", func(turn *demo.Turn) {
		turn.Attach("report.html", "text/html", []byte(page))
		turn.Reply("Here.")
	})
	result := c.full().ask("page")
	want(t, "name", result.Get("parts.0.name"), "report.html")
	route := fmt.Sprint("files/", result.Get("parts.0.reference.id"))

	download := c.request(http.MethodGet, route, nil)
	want(t, "download", download.String(), "200 "+page)
	wantWords(t, download.Header.Get("Content-Disposition"), "attachment", "report.html")
	want(t, "X-Content-Type-Options", download.Header.Get("X-Content-Type-Options"), "nosniff")

	for name, missing := range map[string]harness.Response{
		"an unknown file":             c.request(http.MethodGet, "files/unknown", nil),
		"another conversation's file": shared.chat(t).request(http.MethodGet, route, nil),
	} {
		if missing.Status != http.StatusNotFound || missing.Text("error") == "" {
			t.Errorf("%s gave %s, want 404 with an error", name, missing)
		}
	}
}
