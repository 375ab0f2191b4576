package attach_test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

const png = "\x89PNG\r\n\x1a\n"

func TestPipe(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	long := strings.Repeat("é", 100_000)
	for name, c := range map[string]struct {
		input, stdout string
		code          int
		stderr        []string
	}{
		"lines as people save them": {input: "\ufeffecho one\r\n\r\n  \necho two\necho three", stdout: "one\ntwo\nthree\n"},
		"lines that end in CR":      {input: "echo one\recho two\r", stdout: "one\ntwo\n"},
		"UTF-16":                    {input: "\xff\xfee\x00c\x00h\x00o\x00 \x00\xe9\x00\r\x00\n\x00", stdout: "é\n"},
		"UTF-16 with no mark":       {"h\x00i\x00", "", 1, []string{"byte order mark"}},
		"a line separator":          {input: "echo a\u2028b\n", stdout: "a\u2028b\n"},
		"no input":                  {},
		"a long line":               {input: "echo " + long + "\n", stdout: long + "\n"},
		"escape sequences":          {input: "echo a\x1b]0;title\a\u009bb\n", stdout: "a␛]0;title␇\ufffdb\n"},
		"a failed turn":             {"\nfail\necho next\n", "next\n", 1, []string{"line 2: error_provider", "1 of 2 turns failed"}},
		"a line that is not UTF-8":  {"echo caf\xe9\necho next\n", "next\n", 1, []string{"line 1", "not UTF-8"}},
		"a line that is refused":    {strings.Repeat("x", 5<<20) + "\necho next\n", "next\n", 1, []string{"line 1", "text is over"}},
		"a question answered":       {"ask\nproduction\necho next\n", "You chose: Production.\nnext\n", 0, []string{"1. Staging"}},
		"several questions":         {"survey\n1\n1, 3\n2\n", "You chose: Staging; Lint, Soak; Tonight.\n", 0, []string{"(3 of 3)"}},
		"a question at the end":     {"ask\n", "", 1, []string{"on the next line", "line 1: aborted"}},
		"a question, then a turn":   {"ask\necho next\n", "next\n", 1, []string{"line 1: aborted"}},
		"a reply's file":            {"file\n", "Here is usage.csv, a made-up disk report.\n", 0, []string{"file: usage.csv", "/files/"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pipe(t, command(t, gateway), c.input).expect(t, c.code, c.stdout, c.stderr...)
		})
	}
}

func TestQuestionDoesNotHangAPipeThatStaysOpen(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	watcher := gateway.Open("stream=full&conversation_id=a")
	cmd := command(t, gateway, "-conversation", "a")
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	wait := launch(t, cmd)
	_, _ = io.WriteString(stdin, "ask\n")
	watcher.Until("result")
	stdin.Close()
	wait().expect(t, 1, "", "line 1: aborted")
}

func TestHeldMessageGoesToStandardError(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	gateway.Do(http.MethodPost, harness.ConversationPath("a b", "messages"), harness.Object{"text": "stretch"})
	cmd := command(t, gateway, "-conversation", "a b")
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	wait := launch(t, cmd)
	harness.Eventually(t, "delivery", func() bool { return gateway.Metric("ttygate_held_messages") == 0 })
	stdin.Close()
	wait().expect(t, 0, "", "message: stretch")
}

func TestFilesGoWithTheFirstTurn(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		reply := "got"
		for _, a := range turn.Attachments {
			reply += " " + a.MimeType + "=" + string(a.Data[len(a.Data)-1:])
		}
		turn.Finish(reply)
		return true
	}})
	first, misnamed := writeFile(t, "a.png", png+"a"), writeFile(t, "b.png", "GIF89ab")
	pipe(t, command(t, gateway, "-image", first, "-image", misnamed), "one\ntwo\n").expect(t, 0, "got image/png=a image/gif=b\ngot\n")
	pipe(t, command(t, gateway, "-image", first), "").expect(t, 0, "got image/png=a\n")
	pipe(t, command(t, gateway, "-file", writeFile(t, "a.ts", "let a"), "-file", writeFile(t, "b.XLSX", "PK\x03\x04b"), "-file", misnamed), "one\ntwo\n").
		expect(t, 0, "got text/plain=a application/vnd.openxmlformats-officedocument.spreadsheetml.sheet=b image/gif=b\ngot\n")
	pipe(t, command(t, gateway, "-file", writeFile(t, "a.exe", "MZ\x00\x01\xff")), "one\n").expect(t, 1, "", "line 1")
}

func TestModelAndEffortGoWithEveryTurn(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		turn.Finish(turn.Model + " " + turn.Effort)
		return true
	}})
	model, _ := gateway.Open("stream=full").Hello.Get("models.0").(string)
	pipe(t, command(t, gateway, "-model", model, "-effort", "High"), "one\ntwo\n").expect(t, 0, strings.Repeat(model+" high\n", 2))
	pipe(t, command(t, gateway, "-effort", "heroic"), "one\n").expect(t, 1, "", "effort")
}

func TestWatchingPrintsRepliesAndTakesNoMessage(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	cmd := command(t, gateway, "-watch", "-conversation", "a")
	cmd.Stdin = strings.NewReader("echo never\n")
	stdout, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the watcher", func() bool { return gateway.Metric("ttygate_sockets") == 1 })
	gateway.Do(http.MethodPost, harness.ConversationPath("a", "messages"), harness.Object{"text": "stretch"})
	user := gateway.Open("conversation_id=a")
	if got := user.Expect("message").Text; got != "stretch" {
		t.Errorf("the user got %q", got)
	}
	user.Turn("echo theirs")
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "theirs\n" {
		t.Errorf("got %q, %v", line, err)
	}
	_ = cmd.Process.Signal(os.Interrupt)
	_ = cmd.Wait() // interrupted, as asked
}

func TestInterruptCancelsTheTurn(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	watcher := gateway.Open("stream=full&conversation_id=a")
	cmd := command(t, gateway, "-conversation", "a")
	cmd.Stdin = strings.NewReader("slow\necho never\n")
	wait := launch(t, cmd)
	watcher.Until("delta")
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	wait().expect(t, 1, "", "interrupted")
	if result := watcher.Until("result").Last(); result.Status != "aborted" {
		t.Errorf("got %s", result)
	}
}

func TestEachLineRunsOnceOverAFlakyConnection(t *testing.T) {
	t.Parallel()
	var turns atomic.Int64
	agent := harness.StartAgent(t, demo.Options{Script: func(*demo.Turn) bool {
		turns.Add(1)
		return false
	}})
	gateway := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_TLS": "off"}})
	addr, connections := flaky(t, gateway, 3000)
	var input, want string
	for _, word := range strings.Fields("one two three four five six seven eight") {
		input, want = input+"echo "+word+"\n", want+word+"\n"
	}
	pipe(t, command(t, gateway, "http://"+addr), input).expect(t, 0, want)
	if turns.Load() != 8 || connections.Load() < 3 {
		t.Errorf("%d turns on %d connections", turns.Load(), connections.Load())
	}
}

func TestTurnIsNotRunAgainAfterARestart(t *testing.T) {
	t.Parallel()
	var turns atomic.Int64
	gateway, _ := start(t, demo.Options{Script: func(*demo.Turn) bool {
		turns.Add(1)
		return false
	}})
	cmd := command(t, gateway)
	cmd.Stdin = strings.NewReader("slow\necho next\n")
	wait := launch(t, cmd)
	harness.Eventually(t, "the turn", func() bool { return turns.Load() == 1 })
	gateway.Restart()
	if wait().expect(t, 1, "next\n", "line 1", "1 of 2 turns failed"); turns.Load() != 2 {
		t.Errorf("%d turns", turns.Load())
	}
}
