package attach_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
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

// leaveOwed runs a turn whose socket drops, and returns the function that lets it end.
func leaveOwed(t *testing.T, gateway *harness.Gateway, pieces chan string, reply string) (finish func()) {
	socket := gateway.Open("conversation_id=a")
	socket.Send(harness.Input("dictate"))
	pieces <- reply
	socket.Drop()
	harness.Eventually(t, "the socket to go", func() bool { return gateway.Metric("ttygate_sockets") == 0 })
	return func() { close(pieces) }
}

func TestPipeShowsAllThatItTakesAndNoHistory(t *testing.T) {
	t.Parallel()
	pieces := make(chan string)
	gateway, _ := start(t, dictated(pieces))
	pipe(t, command(t, gateway, "-conversation", "a"), "echo history\n").expect(t, 0, "history\n")
	leaveOwed(t, gateway, pieces, "late")()
	harness.Eventually(t, "the reply", func() bool { return gateway.Metric("ttygate_held_messages") == 1 })
	want := "message: late\n"
	for i := range 20 {
		gateway.Do(http.MethodPost, harness.ConversationPath("a", "messages"), harness.Object{"text": fmt.Sprint("stretch ", i)})
		want += fmt.Sprintln("message: stretch", i)
	}
	// With no input it leaves at once, while those are on their way.
	if got := pipe(t, command(t, gateway, "-conversation", "a"), ""); got != (outcome{stderr: want}) {
		t.Errorf("got %+v", got)
	}
	pipe(t, command(t, gateway, "-conversation", "a"), "echo mine\n").expect(t, 0, "mine\n")
}

func TestPipeShowsAnOrphanedReplyThatItWaitedBehind(t *testing.T) {
	t.Parallel()
	pieces := make(chan string)
	gateway, _ := start(t, dictated(pieces))
	finish := leaveOwed(t, gateway, pieces, "theirs")
	cmd := command(t, gateway, "-conversation", "a")
	cmd.Stdin = strings.NewReader("echo mine\n")
	wait := launch(t, cmd)
	harness.Eventually(t, "the turn to wait", func() bool {
		return gateway.Do(http.MethodGet, harness.ConversationPath("a", "history"), nil).Text("entries.1.status") == "waiting"
	})
	finish()
	wait().expect(t, 0, "mine\n", "another client's turn: ok: theirs")
}

func TestCommandsAndRejectionsFromAPipe(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	got := pipe(t, command(t, gateway), "/stop\necho one\n /RESET \n/status\n")
	if got.code != 0 || got.stderr != "" || !regexp.MustCompile(`^Nothing is running.\none\n.*fresh conversation.*\nThe agent is up`).MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
	gateway.Do(http.MethodPut, "/v1/subjects/poor", harness.Object{"monthly_usd": 0})
	ticket := gateway.Do(http.MethodPost, "/v1/tickets", harness.Object{"subject": "poor"}).Text("ticket")
	pipe(t, command(t, gateway, gateway.URL("/#ticket="+ticket)), "echo one\n").expect(t, 1, "", "line 1: rejected")
}

func TestList(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	pipe(t, command(t, gateway, "-list"), "").expect(t, 0, "")
	pipe(t, command(t, gateway, "-conversation", "a b"), "echo \x1b[2J\tone\necho two\n")
	gateway.Do(http.MethodPost, harness.ConversationPath("c", "messages"), harness.Object{"text": "stretch"})
	asker := gateway.Open("stream=full&conversation_id=d")
	asker.Send(harness.Input("ask"))
	asker.Until("ask")
	got := pipe(t, command(t, gateway, "-list"), "")
	if !regexp.MustCompile(`^d\t\S+\t\d\tasking\task\nc\t\S+\t0\tunread\t\na b\t20\S+\t2\tidle\techo [^\t\x1b]+ one\n$`).MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
	ticket := gateway.Do(http.MethodPost, "/v1/tickets", harness.Object{}).Text("ticket")
	pipe(t, command(t, gateway, "-list", gateway.URL("/#ticket="+ticket)), "").expect(t, 1, "", "scope own or all")
	pipe(t, command(t, gateway, "-list", "-watch"), "").expect(t, 1, "", "no other flag")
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
	first, misnamed := writeFile(t, "a.png", png+"a"), writeFile(t, "b.png", "GIF89a\x01\x00b")
	pipe(t, command(t, gateway, "-image", first, "-image", misnamed), "one\ntwo\n").expect(t, 0, "got image/png=a image/gif=b\ngot\n")
	pipe(t, command(t, gateway, "-image", first), "").expect(t, 0, "got image/png=a\n")
	pipe(t, command(t, gateway, "-file", writeFile(t, "a.ts", "let a"), "-file", writeFile(t, "b.XLSX", "PK\x03\x04b"), "-file", misnamed), "one\ntwo\n").
		expect(t, 0, "got text/plain=a application/vnd.openxmlformats-officedocument.spreadsheetml.sheet=b image/gif=b\ngot\n")
	pipe(t, command(t, gateway, "-file", writeFile(t, "a.exe", "MZ\x00\x01\xff")), "one\n").expect(t, 1, "", "line 1", "a.exe")
	pipe(t, command(t, gateway, "-file", writeFile(t, "notes.gif", "only text")), "one\n").expect(t, 0, "got text/plain=t\n")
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

func TestWatchingPrintsEachNewReplyOnceAndTakesNoMessage(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	pipe(t, command(t, gateway, "-conversation", "a"), "echo history\n")
	harness.Eventually(t, "that socket to go", func() bool { return gateway.Metric("ttygate_sockets") == 0 })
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
	replies := bufio.NewReader(stdout)
	expect := func(want string) {
		t.Helper()
		if line, err := replies.ReadString('\n'); line != want {
			t.Errorf("got %q, %v; want %q", line, err, want)
		}
	}
	user.Turn("echo theirs")
	expect("theirs\n")
	user.Send(harness.Input("slow"))
	user.Until("step")
	gateway.Restart() // in mid-turn, so the new epoch replays everything
	gateway.Open("conversation_id=a").Turn("echo later")
	expect("later\n")

	gateway.Do(http.MethodDelete, "/v1/conversations/a", nil)
	expect("")
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("ended with %v", cmd.ProcessState)
	}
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
	if wait().expect(t, 1, "next\n", "line 1: aborted: Interrupted", "1 of 2 turns failed"); turns.Load() != 2 {
		t.Errorf("%d turns", turns.Load())
	}
}
