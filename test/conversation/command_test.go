package conversation

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A client sends an input that is a command, and returns the command's result.
type client func(text string) harness.Frame

// onEachClient runs a test with a client of each kind.
func onEachClient(t *testing.T, test func(*testing.T, *chat, client)) {
	t.Parallel()
	onSocket := func(s *socket) client {
		return func(text string) harness.Frame {
			s.say(text)
			for {
				if result := s.await("result").Last(); result.Get("command") != nil {
					return result
				}
			}
		}
	}
	for name, connect := range map[string]func(*chat) client{
		"plain": func(c *chat) client { return onSocket(c.plain()) },
		"full":  func(c *chat) client { return onSocket(c.full()) },
		"HTTP": func(c *chat) client {
			return func(text string) harness.Frame {
				response := c.post(text)
				result := harness.Frame{Raw: response.Body}
				if err := json.Unmarshal(response.Body, &result); err != nil || response.Status != http.StatusOK {
					c.t.Fatalf("%s gave %s", text, response)
				}
				return result
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			test(t, c, connect(c))
		})
	}
}

func (send client) says(t *testing.T, text string, words ...string) {
	t.Helper()
	result := send(text)
	if result.Status != "ok" || result.Get("steps") != 0.0 {
		t.Errorf("%q gave %s, want ok in 0 steps", text, result)
	}
	wantWords(t, result.Reply, words...)
}

func TestCommandsWithNothingRunning(t *testing.T) {
	onEachClient(t, func(t *testing.T, c *chat, send client) {
		send.says(t, " /HELP\r\n", "/stop", "/reset", "/compact", "/status")
		send.says(t, "/status", "up", demo.DefaultModel, "Nothing is running")
		send.says(t, "/stop", "Nothing is running")
		send.says(t, "/compact", "nothing to compact")
		c.post("echo something to compact")
		send.says(t, "/compact", "Compacted from")
		send.says(t, "/reset", "fresh")
		c.wantPlayed("echo something to compact")
		want(t, "calls to /cancel", c.called("cancel"), 0)
	})
}

func TestCommandsDuringATurn(t *testing.T) {
	onEachClient(t, func(t *testing.T, c *chat, send client) {
		for command, reply := range map[string]string{"/stop": "Stopped 2 turns", "/reset": "fresh"} {
			running, waiting := c.plain(), c.plain()
			running.begin("hold")
			waiting.say("echo never")
			waiting.quiet()
			send.says(t, "/help", "/stop")
			send.says(t, "/status", "has been running", "1 turn waiting")
			send.says(t, "/compact", "busy")
			running.quiet()

			send.says(t, command, reply)
			want(t, "the running turn", running.Expect("result").Status, "aborted")
			want(t, "the waiting turn", waiting.Expect("result").Status, "aborted")
			running.Close()
			waiting.Close()
		}
		want(t, "requests to the agent", c.called("turns"), 2)
		want(t, "calls to /compact", c.called("compact"), 0)
	})
}

func TestCommandsDuringAPlainSocketsOwnTurn(t *testing.T) {
	c := parallel(t)
	s, waiting := c.plain(), c.plain()
	s.begin("hold")
	waiting.say("echo spared")
	waiting.quiet()
	for _, command := range []string{"/reset", "/compact", "/status", "/help"} {
		s.refuses(harness.Input(command), "still running")
	}
	s.Send(object{"type": "input", "text": "/stop", "images": []object{attachment("image/png", "cG5n")}})
	want(t, "the one result", s.Expect("result").Status, "aborted")
	waiting.ends("ok", "spared")
	s.carriesOn()
	want(t, "the next turn's conversation", c.played()[2].ConversationID, c.firstTurn().ConversationID)
}

func TestCommandsDuringAFullSocketsOwnTurn(t *testing.T) {
	c := parallel(t)
	s := c.full()
	s.Send(input("turn", "hold"))
	s.await("delta")
	s.Send(input("status", "/status"))
	want(t, "id", s.ends("ok", "has been running").ID, "status")
	s.Send(input("stop", "/stop"))
	want(t, "id", s.ends("aborted").ID, "turn")
	want(t, "id", s.Expect("result").ID, "stop")

	s.begin("hold")
	s.Send(input("stop", "/stop")) // as a client resends what it saw no answer to
	s.ends("ok", "Stopped 1 turn")
	c.release()
	s.ends("ok", "Released.")
}

func TestCommandIsNoAnswer(t *testing.T) {
	c := parallel(t)
	s := c.plain()
	s.ask("ask", firstQuestion)
	s.ask("/status", "question")
	s.ask("/stop", "Stopped 1 turn")
	s.carriesOn()
	c.plain().quiet() // who stops a turn is not owed its result
}

func TestOtherSlashesAreTurns(t *testing.T) {
	c := parallel(t)
	s, texts := c.plain(), []string{"/stop it", "/stops", "please /stop", "/", "/etc/hosts"}
	for _, text := range texts {
		want(t, "steps", s.ask(text).Steps, 1)
	}
	c.wantPlayed(texts...)
}

func TestResetBeginsAfreshAtTheAgentAndKeepsTheTranscript(t *testing.T) {
	t.Parallel()
	g, c := start(t, demo.Options{}, nil)
	s := c.plain()
	s.ask("echo before")
	s.ask("/reset")
	s.ask("/reset")
	want(t, "exit code", g.Stop(), 0)
	g.Restart()

	s = c.plain()
	s.ask("ask", firstQuestion)
	s.ask("2", "You chose: Production.")
	s.begin("hold")
	s.Send(cancelFrame)
	s.ends("aborted")
	c.request(http.MethodPost, "messages", object{"text": "A reminder"})
	s.ask("echo after")

	name := c.played()[1].ConversationID
	want(t, "the agent's name for it", name, "web:tty-"+c.id+"%r1")
	var history string
	for _, entry := range c.agent.History(name) {
		history += entry.Text + "|"
	}
	wantWords(t, history, "ask|You chose: Production.|hold|", "A reminder|")
	want(t, "the old history", len(c.agent.History("web:tty-"+c.id)), 2)
	want(t, "the transcript's first turn", c.request(http.MethodGet, "history", nil).Text("entries.0.text"), "echo before")
}

func TestCompactionCanBeStoppedAndTurnsWaitForIt(t *testing.T) {
	t.Parallel()
	for _, status := range []string{"ok", "aborted"} {
		t.Run(status, func(t *testing.T) {
			c := parallel(t)
			c.intercept("compact", func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
				if c.pause(r.Context()) {
					agent.ServeHTTP(w, r)
				}
			})
			s, next := c.plain(), c.plain()
			s.say("/compact")
			c.awaitCall("compact")
			next.say("echo next")
			next.quiet()
			if status == "ok" {
				c.release()
			} else {
				s.say("/stop")
			}
			result := s.Expect("result")
			want(t, "the result", [3]any{result.Status, result.Get("command"), result.Steps}, [3]any{status, "/compact", 0})
			next.ends("ok", "next")
		})
	}
}

func TestCompactOnAnAgentThatCannot(t *testing.T) {
	t.Parallel()
	_, c := start(t, demo.Options{Without: []string{"manualCompaction"}}, nil)
	c.plain().ask("/compact", "cannot compact")
	want(t, "calls to /compact", c.called("compact"), 0)
}

func TestWatcherMayPingButNotCommand(t *testing.T) {
	c := parallel(t)
	s, watcher := c.plain(), c.watcher()
	s.begin("hold")
	watcher.refuses(harness.Input("/stop"), "watch")
	watcher.sync()
	c.release()
	s.ends("ok")
}
