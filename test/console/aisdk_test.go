package console

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// app surrounds the docs' example, and puts what useChat returns in "chat". An outline has one line for each message.
const app = `
import { validateUIMessages } from "ai";
import { createElement, StrictMode } from "react";
import { createRoot } from "react-dom/client";
const ticket = () => location.hash.slice(1);
EXAMPLE
const outline = (messages) => messages.map(({ parts }) => parts.filter(({ type }) => type !== "step-start").map((part) => {
	if (part.type === "dynamic-tool") return part.toolName + ":" + part.state;
	return part.type === "text" ? part.text.trim() : [part.type, part.data?.status].filter(Boolean).join(":");
}).join("|")).join("\n");
Object.assign(window, { transport, outline, validateUIMessages });
function App() {
	window.chat = useAgent();
	return [createElement("pre", { key: 1 }, outline(chat.messages)), createElement("p", { key: 2 }, chat.error?.message ?? chat.status)];
}
createRoot(document.body.firstChild).render(createElement(StrictMode, {}, createElement(App)));`

// reactApp opens a page of another origin that has the real useChat, on the libraries as the gateway serves them without its console.
func reactApp(t *testing.T, script func(*demo.Turn) bool) (*site, *tab) {
	t.Helper()
	s, folder := start(t, env{"TTY_CONSOLE": "off"}, script), t.TempDir()
	for _, name := range []string{"/client.js", "/ai-sdk.js"} {
		equal(t, "error", os.WriteFile(folder+name, s.DoAs("", "GET", s.URL(name), nil).Body, 0o600), nil)
	}
	esbuild := needModule(t, ".bin/esbuild")
	command := exec.Command(esbuild, "--bundle", "--format=esm")
	command.Dir, command.Stdin, command.Stderr = folder, strings.NewReader(strings.Replace(app, "EXAMPLE", example(s, "useChat"), 1)), os.Stderr
	command.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(esbuild, "../.."))
	bundle := must(command.Output())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/app.js" {
			_, _ = io.WriteString(w, `<!doctype html><div></div><script type="module" src="app.js"></script>`)
			return
		}
		w.Header().Set("Content-Type", "text/javascript")
		_, _ = w.Write(bundle)
	}))
	t.Cleanup(server.Close)
	return s, newTab(t).visit(server.URL+"/#"+s.ticket(object{"conversation_id": "user-7"})).shows("p", "ready")
}

// says sends a message, and does not wait for its reply.
func (p *tab) says(text string) *tab {
	p.t.Helper()
	p.eval("void chat.sendMessage({text: " + literal(text) + "})")
	return p
}

// lastMessage waits until that has this outline, and the chat this status or error.
func (p *tab) lastMessage(outline, status string) *tab {
	p.t.Helper()
	return p.wait("outline(chat.messages.slice(-1)) === "+literal(outline)).sees("p", status)
}

func TestUseChatGetsEveryKindOfPartLiveAndFromHistory(t *testing.T) {
	t.Parallel()
	s, p := reactApp(t, func(turn *demo.Turn) bool {
		switch turn.Text {
		case "work":
			turn.Think("Hmm.")
			turn.Say("Looking.")
			turn.Tool("Read", object{"path": "a"}, "all of it", "some")
			turn.Think("So.")
			turn.Say("A false start")
			turn.Retry()
			turn.Reply("Done.")
		case "terse":
			turn.Finish("Never streamed.")
		default:
			return false
		}
		return true
	})
	p.says("work").lastMessage("reasoning|Looking.|Read:output-available|reasoning|Done.", "ready")
	equal(t, "details", p.eval(`((m) => [m.parts[1].text, m.parts[3].input.path, m.parts[3].output, m.metadata.status])(chat.messages[1])`), "Hmm.,a,all of it,ok")
	p.says("terse").lastMessage("Never streamed.", "ready")

	p.says("ask").sees("pre", "data-ask:pending").eval(`(({interactionId, questions: [{id, options}]}) =>
		transport.answer("user-7", interactionId, [{questionId: id, selectedOptionIds: [options[1].id]}]))(chat.messages.at(-1).parts.at(-1).data)`)
	p.sees("pre", "data-ask:answered|You chose: Production.").shows("p", "ready")

	p.says("file").sees("pre", "data-file").shows("p", "ready")
	contains(t, p.eval(`transport.file("user-7", chat.messages.at(-1).parts.at(-1).data.reference.id).then((blob) => blob.text())`), "folder,gigabytes")
	p.says("fail").sees("p", "503")

	const whole = `JSON.stringify(chat.messages.map(({role, parts}) => [role, parts.map((p) => [p.type, p.text, p.state, p.input, p.output, p.data])]))`
	live := p.eval(whole)
	s.post("user-7", "Stand up")
	p.do(chromedp.Reload()).lastMessage("Stand up", "ready")
	equal(t, "history", p.eval(strings.Replace(whole, "messages", "messages.slice(0, -1)", 1)), live)
	equal(t, "messages that the SDK finds valid", p.eval("validateUIMessages(chat).then((all) => all.length)"), "11")

	p.eval(`chat.sendMessage({text: "read", files: [{type: "file", filename: "a.txt", mediaType: "text/plain", url: "data:text/plain;base64,aGk="}]},
		{body: {model: "` + demo.OtherModel + `", effort: "low"}})`)
	sent := s.requests()[5]
	equal(t, "request", sent.Model+" "+sent.Effort+" "+string(sent.Attachments[0].Data), demo.OtherModel+" low hi")
	harness.Eventually(t, "the sockets to close", func() bool { return s.Metric("ttygate_sockets") == 0 })
}

func TestUseChatStopsAndResumes(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s, p := reactApp(t, script)
	aborted := func(turns float64) {
		t.Helper()
		harness.Eventually(t, "the turn to stop", func() bool { return s.Metric(`ttygate_turns_total{status="aborted"}`) == turns })
	}
	p.says("pause").lastMessage("before", "streaming").eval("chat.stop()")
	aborted(1)
	p.says("pause").lastMessage("before", "streaming").do(chromedp.Reload()).lastMessage("before", "streaming").eval("chat.stop()")
	aborted(2)

	p.says("pause").lastMessage("before", "streaming")
	s.Restart()
	p.lastMessage("before", "Interrupted")

	p.says("pause").lastMessage("before", "streaming").do(chromedp.Reload()).lastMessage("before", "streaming")
	p.eval("chat.setMessages(chat.messages.slice(0, -1))")
	p.lastMessage("pause", "streaming").eval("void chat.resumeStream()") // which aborts the first resume
	p.lastMessage("before", "streaming")
	s.network.cut()
	resume()
	p.lastMessage("before after", "ready")
	equal(t, "messages", p.eval("chat.messages.length"), "8")

	s.network.down()
	p.says("echo hi").sees("p", "Cannot reach the gateway")
	s.network.up()
	p.eval("chat.regenerate()")
	p.lastMessage("hi", "ready")
	equal(t, "turns", len(s.requests()), 5)
}

func TestUseChatResumesATurnThatEndedAfterItsHistoryWasRead(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s, p := reactApp(t, script)
	other := s.Open("conversation_id=user-7")
	other.Send(harness.Input("pause"))
	other.Until("step")
	p.eval(`transport.history("user-7").then(({messages}) => chat.setMessages(messages))`)
	resume()
	other.Until("result")
	for range 2 {
		p.eval("chat.resumeStream()")
		p.shows("pre, p", "pause\nbefore after|ready")
	}
}
