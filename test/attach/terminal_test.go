package attach_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A terminal is attach on a pty in a tmux server of its own, which renders what it writes.
type terminal struct {
	t       testing.TB
	program string
	socket  string
	env     []string
}

// afterwards reports how attach ended, and whether it left the terminal as it found it.
const afterwards = `before=$(stty -g); "$@"; code=$?; [ "$(stty -g)" = "$before" ] && echo "exit $code, restored"; exec cat`

func open(t testing.TB, gateway *harness.Gateway, args ...string) *terminal {
	t.Helper()
	program, attach := harness.Need(t, "tmux"), command(t, gateway, args...)
	dir, err := os.MkdirTemp("", "tmux") // a test's own folder is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	term := &terminal{t, program, filepath.Join(dir, "socket"), append(attach.Env, "PATH="+os.Getenv("PATH"), "LANG=C.UTF-8")}
	term.tmux(append([]string{"new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", afterwards, "sh"}, attach.Args...)...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the terminal shows:\n%s", term.text())
		}
		term.tmux("kill-server")
		os.RemoveAll(dir)
	})
	term.await("Ctrl-D leaves.\n")
	term.await("\n>") // the prompt, or a watcher's first turn
	return term
}

func (term *terminal) tmux(args ...string) string {
	term.t.Helper()
	cmd := exec.CommandContext(context.Background(), term.program, append([]string{"-u", "-f", os.DevNull, "-S", term.socket}, args...)...)
	cmd.Env = term.env
	output, err := cmd.CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %s: %v: %s", args[0], err, output)
	}
	return string(output)
}

// keys takes text and tmux's names for keys.
func (term *terminal) keys(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

// text is the screen and all that has scrolled off it.
func (term *terminal) text() string {
	return strings.TrimSpace(term.tmux("capture-pane", "-p", "-S", "-")) + "\n"
}

func (term *terminal) await(text string) {
	term.t.Helper()
	harness.Eventually(term.t, fmt.Sprintf("%q", text), func() bool { return strings.Contains(term.text(), text) })
}

func TestConversationOnATerminal(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	term := open(t, gateway, "-conversation", "a b")
	term.keys("tools", "Enter")
	term.await("✓ Bash df -h /var (")
	term.await("tokens in")

	term.keys("ask", "Enter")
	term.await("2. Production")
	term.keys("neither", "Enter")
	term.await("> neither\nYou chose: neither.")

	term.keys("slow", "Enter")
	term.await("I will count") // until then the hint may be the last turn's
	term.await("Enter steers")
	term.keys("be brief", "Enter")
	term.await("» be brief")
	term.keys("C-c")
	term.await("■ Cancelled")

	gateway.Do(http.MethodPost, harness.ConversationPath("a b", "messages"), harness.Object{"text": "stretch"})
	term.await("● stretch")
	term.keys("file", "Enter")
	term.await("file: usage.csv")

	term.keys("C-d")
	term.await("-conversation 'a b'\nexit 0, restored")
	open(t, gateway, "-conversation", "a b").await("You chose: neither.")
}

func (term *terminal) expectTimes(times int, texts ...string) {
	term.t.Helper()
	for _, text := range texts {
		if got := strings.Count(term.text(), text); got != times {
			term.t.Errorf("%q is shown %d times, not %d", text, got, times)
		}
	}
}

func TestHistoryIsShownOnceThroughACrashUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	pieces := make(chan string, 1)
	gateway, _ := start(t, dictated(pieces))
	earlier := gateway.Open("conversation_id=a")
	for i := range 12 {
		earlier.Turn(fmt.Sprintf("echo turn %d.", i))
	}
	term := open(t, gateway, "-conversation", "a")
	term.await("(earlier turns are not shown)\n\n> echo turn 2.\nturn 2.\n")
	gateway.Do(http.MethodPost, harness.ConversationPath("a", "messages"), harness.Object{"text": "stretch"})
	term.await("● stretch")
	term.keys("dictate", "Enter")
	pieces <- "half a reply"
	term.await("half a reply")
	term.keys("/status", "Enter")
	term.await("● The agent is up")

	gateway.Restart()
	term.await("■ Interrupted")
	term.keys("echo after", "Enter")
	term.await("> echo after\nafter\n")
	term.expectTimes(0, "turn 1.", "! ")
	term.expectTimes(1, "> echo turn 11.", "stretch", "> dictate", "half a reply", "Interrupted")

	gateway.Do(http.MethodDelete, "/v1/conversations/a", nil)
	term.await("the conversation was deleted\nexit 1, restored")
	term.expectTimes(0, "To come back")
}

func TestUnreadSteeringAndStop(t *testing.T) {
	t.Parallel()
	steered := make(chan struct{})
	gateway, _ := start(t, demo.Options{Script: func(turn *demo.Turn) bool {
		if turn.Text != "work" {
			return false
		}
		turn.Say("Working.")
		select {
		case <-steered:
			turn.Fail("Out of credit.")
		case <-turn.Context().Done():
		}
		return true
	}})
	term := open(t, gateway)
	term.keys("work", "Enter")
	term.await("Enter steers")
	term.keys("faster", "Enter")
	term.await("» faster")
	close(steered)
	term.await("! the turn ended before the agent read: faster\n✗ error_provider")

	term.keys("slow", "Enter")
	term.await("I will count")
	term.await("Enter steers")
	term.keys("/stop", "Enter")
	term.await("■ Cancelled.\n\n● Stopped 1 turn.")
}

func TestWatchingWithATicketSendsNothing(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, dictated(nil))
	gateway.Open("stream=full&conversation_id=a").Send(harness.Input("dictate"))
	ticket := gateway.Do(http.MethodPost, "/v1/tickets", harness.Object{"conversation_id": "a"}).Text("ticket")
	term := open(t, gateway, "-watch", gateway.URL("/#ticket="+ticket))
	term.await("⋯ ")
	term.keys("hurry", "Enter", "C-c")
	term.await("The turn goes on.")
	term.await("exit 0, restored")
	if strings.Contains(term.text(), "hurry") || gateway.Metric("ttygate_running_turns") != 1 {
		t.Error("the watcher typed, or ended the turn")
	}
}

// dictated returns an agent that streams what it is sent, and finishes when the channel closes.
func dictated(pieces <-chan string) demo.Options {
	return demo.Options{Script: func(turn *demo.Turn) bool {
		for said := ""; turn.Text == "dictate"; {
			select {
			case piece, more := <-pieces:
				if said += piece; !more {
					turn.Finish(said)
					return true
				}
				turn.Frame(harness.Object{"kind": "append", "delta": piece})
			case <-turn.Context().Done():
				return true
			}
		}
		return false
	}}
}

func TestEditingSurvivesOutput(t *testing.T) {
	t.Parallel()
	pieces := make(chan string, 1)
	gateway, _ := start(t, dictated(pieces))
	term := open(t, gateway)
	term.keys("dictate", "Enter")
	pieces <- "one tw"
	term.await("one tw\n")
	term.keys("cho 日本語x", "Left", "BSpace")
	term.await("> cho 日本x\n")
	pieces <- "o\nthree \x1b[2J\x1b]2;owned\a"
	term.await("> dictate\none two\nthree ␛[2J␛]2;owned␇\n⋯ writing")
	close(pieces)
	term.await("\n\n> cho 日本x\n")

	term.keys("!", "Home", "e", "Enter")
	term.await("> echo 日本!x\n日本!x\n")
	term.keys("Up", "BSpace", "?", "Enter")
	term.await("> echo 日本!?\n日本!?\n")
}

func TestPasteIsOneTurn(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	watcher := gateway.Open("stream=full&conversation_id=a")
	term := open(t, gateway, "-conversation", "a")
	pasted := "echo " + strings.Repeat("a line\n\tof é\n", 2000) + "end"
	term.tmux("load-buffer", writeFile(t, "paste", pasted))
	term.tmux("paste-buffer", "-p")
	term.keys("Enter")
	if got := watcher.Until("input").Last().Text; got != pasted {
		t.Errorf("the turn has %d bytes of %d: %.40q", len(got), len(pasted), got)
	}
}

func TestTypingQueuesWhenTheAgentCannotBeSteered(t *testing.T) {
	t.Parallel()
	pieces := make(chan string)
	options := dictated(pieces)
	options.Without = []string{"liveInput"}
	gateway, _ := start(t, options)
	term := open(t, gateway)
	term.keys("dictate", "Enter", "echo later", "Enter")
	term.await("1 waiting · Enter queues")
	close(pieces)
	term.await("> echo later\nlater\n")
}

func TestResumeShowsEveryWordOnce(t *testing.T) {
	t.Parallel()
	var words []string
	for i := range 250 {
		words = append(words, fmt.Sprint("w", i))
	}
	agent := harness.StartAgent(t, demo.Options{Script: func(turn *demo.Turn) bool {
		turn.Say(strings.Join(words, " "))
		turn.Finish("The end.")
		return true
	}})
	gateway := harness.Start(t, harness.Config{AgentURL: agent.URL(), Env: map[string]string{"TTY_TLS": "off"}})
	addr, connections := flaky(t, gateway, 4000)
	term := open(t, gateway, "http://"+addr)
	term.keys("count", "Enter")
	term.await("The end.")
	if shown := strings.Join(strings.Fields(term.text()), " "); !strings.Contains(shown, "> count "+strings.Join(words, " ")+" ") || connections.Load() < 3 {
		t.Errorf("the text is wrong, or %d connections were too few to tell", connections.Load())
	}
}

func TestLineTypedInAnOutageIsSentAfterIt(t *testing.T) {
	t.Parallel()
	gateway, _ := start(t, demo.Options{})
	term := open(t, gateway)
	gateway.Stop()
	term.await("reconnecting")
	term.keys("echo back", "Enter")
	term.await("1 waiting")
	gateway.Restart()
	term.await("> echo back\nback\n")

	gateway.Env["TTY_TOKEN"] = "another-token-0123456789"
	gateway.Restart()
	term.await("exit 1, restored")
	term.await("401")
}

// BenchmarkMillionDeltas times a turn from Enter until its end is on the screen.
func BenchmarkMillionDeltas(b *testing.B) {
	thousand := strings.Repeat(`{"kind":"append","delta":"token "}`+"\n", 1000)
	gateway, _ := start(b, demo.Options{Script: func(turn *demo.Turn) bool {
		for range 1000 {
			turn.Raw(thousand)
		}
		turn.Finish("Finished " + turn.Text + ".")
		return true
	}})
	b.Run("pipe", func(b *testing.B) {
		for b.Loop() {
			cmd := command(b, gateway)
			pipe(b, cmd, "it\n").expect(b, 0, "Finished it.\n")
			b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "cpu-s")
		}
	})
	b.Run("terminal", func(b *testing.B) {
		term := open(b, gateway)
		for i := 0; b.Loop(); i++ {
			term.keys(fmt.Sprint("turn", i), "Enter")
			for !strings.Contains(term.tmux("capture-pane", "-p"), fmt.Sprint("Finished turn", i, ".")) {
				time.Sleep(50 * time.Millisecond)
			}
		}
	})
	b.Logf("sockets closed for reading too slowly: %v", gateway.Metric(`ttygate_socket_closes_total{reason="slow"}`))
}
