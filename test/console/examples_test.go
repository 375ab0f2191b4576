package console

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

// example returns the code block of docs/console.md that has these words, pointed at the site.
func example(s *site, words string) string {
	for i, block := range strings.Split(string(must(os.ReadFile("../../docs/console.md"))), "```") {
		if _, code, _ := strings.Cut(block, "\n"); i%2 == 1 && strings.Contains(code, words) {
			return strings.ReplaceAll(code, "agent.example.com", s.network.addr())
		}
	}
	panic("no example has " + words)
}

// expressSite serves a page beside the docs' ticket route, for the user 7, and returns its origin.
func expressSite(t *testing.T, s *site, page string) string {
	needModule(t, "express")
	command := nodeCommand(t, s, "--input-type=module", "--eval", fmt.Sprintf(`
		import express from "express";
		const app = express();
		const requireLogin = (req, res, next) => ((req.user = { id: 7 }), next());
		%s
		app.get("/", (req, res) => res.send(%s));
		const server = app.listen(0, "127.0.0.1", () => console.log(server.address().port));
		process.stdin.on("end", process.exit).resume();`, example(s, "app.post"), literal("<!doctype html>"+page)))
	command.Stderr = io.Discard
	stdin, stdout := must(command.StdinPipe()), must(command.StdoutPipe())
	equal(t, "error", command.Start(), nil)
	t.Cleanup(func() {
		_ = stdin.Close()
		equal(t, "the site's exit", command.Wait(), nil)
	})
	return "http://127.0.0.1:" + strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n')))
}

func TestEmbeddingAndExpressExamples(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	origin := expressSite(t, s, example(s, "<form>"))
	s.Env["TTY_ORIGINS"] = origin
	s.Restart()
	p := newTab(t).visit(origin).click("input")
	p.enter("echo hi there").sees("pre", "[ok] hi there").enter("fail").sees("pre", "[error_provider] ")
	p.enter("ask").sees("pre", "Where should I deploy? (Staging,Production)").enter("Staging").sees("pre", "You chose: Staging")
	s.post("user-7", "Stand up")
	p.sees("pre", "Stand up").enter("ask").wait(`document.querySelector("pre").textContent.endsWith("Production)\n")`)

	s.Kill()
	p.shows("p", "No ticket: 502")
	s.Restart()
	p.sees("pre", "[aborted] Interrupted").shows("p", "").enter("echo again").sees("pre", "[ok] again")
	equal(t, "times that the first input is shown", strings.Count(p.texts("pre"), "> echo hi there"), 1)
}

func TestNodeExample(t *testing.T) {
	t.Parallel()
	const token = "a/token+with=(odd),marks%20" // none of which a subprotocol takes as it is
	s := start(t, env{"TTY_TOKEN": token, "TTY_CONSOLE": "off"}, nil)
	equal(t, "the console's status", s.Do("GET", "/", nil).Status, http.StatusNotFound)
	command := nodeCommand(t, s, "--input-type=module", "--eval", example(s, "client.mjs"))
	command.Dir = strings.TrimSuffix(writeFile(t, "client.mjs", s.Do("GET", "/client.js", nil).Body), "client.mjs")
	output, err := command.Output()
	equal(t, "error", err, nil)
	equal(t, "output", string(output), "hello\n")
}
