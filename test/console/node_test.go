package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A node is client.js in a Node process, on conversation "c". Its events are the
// client's frames and states, and "resolved" or "rejected" for the outcome of a call.
type node struct {
	t      *testing.T
	calls  *json.Encoder
	events *json.Decoder
	seen   harness.Frames
}

var nodeHasWebSocket = sync.OnceValue(func() bool { return exec.Command("node", "--eval", "WebSocket.OPEN").Run() == nil })

func nodeCommand(t *testing.T, s *site, args ...string) *exec.Cmd {
	if !nodeHasWebSocket() && os.Getenv("CI") != "true" {
		t.Skip("this test needs Node 22 or later")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*harness.Patience)
	t.Cleanup(cancel)
	command := exec.CommandContext(ctx, harness.Need(t, "node"), args...)
	command.Env = []string{"NODE_EXTRA_CA_CERTS=" + s.Env["TTY_TLS_CERT"], "TTY_TOKEN=" + s.Token}
	command.Stderr = os.Stderr
	return command
}

// startNode connects with a credential, or given a ticket route and a ttl, with tickets made from it.
func startNode(t *testing.T, s *site, credential ...string) *node {
	command := nodeCommand(t, s, append([]string{"testdata/driver.js", "wss://" + s.network.addr() + "/tty"}, credential...)...)
	stdin, stdout := must(command.StdinPipe()), must(command.StdoutPipe())
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		if err := command.Wait(); err != nil {
			t.Errorf("node did not exit by itself after close(): %v", err)
		}
	})
	return &node{t: t, calls: json.NewEncoder(stdin), events: json.NewDecoder(stdout)}
}

func openNode(t *testing.T, s *site) *node {
	n := startNode(t, s, s.Token)
	n.until("open")
	return n
}

func (n *node) call(methodAndArgs ...any) {
	n.t.Helper()
	if err := n.calls.Encode(methodAndArgs); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) until(types ...string) harness.Frame {
	n.t.Helper()
	for !n.t.Failed() {
		var raw json.RawMessage
		var event harness.Frame
		if err := n.events.Decode(&raw); err != nil || json.Unmarshal(raw, &event) != nil {
			n.t.Fatalf("no %v after %s: %v", types, n.seen.Types(), err)
		}
		event.Raw = raw
		if n.seen = append(n.seen, event); slices.Contains(types, event.Type) {
			return event
		}
	}
	n.t.FailNow()
	return harness.Frame{}
}

func (n *node) outcome() harness.Frame { return n.until("resolved", "rejected") }

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
}

func TestClientResumesWithExactlyTheAgentsText(t *testing.T) {
	t.Parallel()
	const cuts = 4
	next := make(chan struct{}, cuts)
	var want strings.Builder
	for i := range cuts * 50 {
		fmt.Fprintf(&want, "%d🙂 ", i)
	}
	s := start(t, nil, func(turn *demo.Turn) bool {
		for words := range slices.Chunk(strings.Fields(want.String()), 50) {
			turn.Say(strings.Join(words, " ") + " ")
			select {
			case <-next:
			case <-turn.Context().Done():
			}
		}
		turn.Finish("done")
		return true
	})
	n := openNode(t, s)
	n.call("input", "go")
	n.until("delta")
	for range cuts {
		s.network.cut()
		next <- struct{}{}
		n.until("open")
	}
	equal(t, "reply", n.outcome().Reply, "done")
	equal(t, "text", n.seen.Of("delta").Text(), want.String())
	equal(t, "turns", len(s.requests()), 1)
}

func TestClientRunsAnUnconfirmedInputOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		text, want string
		arrives    bool
		meanwhile  func(*site)
	}{
		"input lost":                {"echo hi", "resolved ok", false, func(*site) {}},
		"input lost, and a crash":   {"echo hi", "resolved ok", false, func(s *site) { s.Restart() }},
		"confirmation lost":         {"echo hi", "resolved ok", true, func(*site) {}},
		"a crash after the turn":    {"echo hi", "resolved ok", true, func(s *site) { s.Restart() }},
		"a crash during the turn":   {"slow", "resolved aborted", true, func(s *site) { s.Restart() }},
		"the gateway has forgotten": {"echo hi", "rejected ", true, func(s *site) { s.Do("DELETE", "/v1/conversations/c", nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, nil, nil)
			s.converse("c", 1, 1)
			n := openNode(t, s)
			n.call("input", "echo ready")
			n.outcome()
			s.network.loseDown.Store(true)
			s.network.loseUp.Store(!c.arrives)
			n.call("input", c.text)
			n.call("input", "echo next")
			harness.Eventually(t, "the input to be lost or run", func() bool {
				return s.network.lostUp.Load() > 0 || len(s.requests()) == 3 && (c.text == "slow" || s.Metric("ttygate_turns_total") == 3)
			})
			s.network.down()
			c.meanwhile(s)
			s.network.up()

			outcome := n.outcome()
			equal(t, "outcome", outcome.Type+" "+outcome.Status, c.want)
			equal(t, "the waiting input's reply", n.outcome().Reply, "next")
			equal(t, "turns", len(s.requests()), 4)
			passed := map[string]int{}
			for _, frame := range append(n.seen.Of("input"), n.seen.Of("result")...) {
				passed[frame.Type+frame.ID]++
				equal(t, "times that it passed on "+frame.String(), passed[frame.Type+frame.ID], 1)
			}
			equal(t, "a gap", len(n.seen.Of("gap")) > 0, outcome.Type == "rejected")
		})
	}
}

func TestClientListsAndReadsHistory(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.converse("c", 1, 3)
	s.converse("d", 4, 4)
	n := startNode(t, s, s.Token)
	n.call("history", object{"limit": 2}) // before it has connected
	page := n.outcome()
	equal(t, "replies", fmt.Sprint(page.Get("entries.0.reply"), page.Get("entries.1.reply")), "23")
	n.call("history", object{"cursor": page.Get("next"), "frames": true})
	equal(t, "the first frame of the page before", n.outcome().Get("entries.0.frames.0.text"), "echo 1")
	n.call("conversations", object{"limit": 1})
	equal(t, "latest", n.outcome().Get("conversations.0.title"), "echo 4")

	guest := startNode(t, s, s.ticket(object{"conversation_id": "c"}))
	guest.call("conversations")
	contains(t, guest.outcome().Text, "403")
}

func TestClientLeavesADeletedConversation(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	n := openNode(t, s)
	s.Do("DELETE", "/v1/conversations/c", nil)
	state := n.until("closed", "reconnecting")
	equal(t, "state", state.Type+": "+state.Text, "closed: The conversation was deleted.")
	n.call("input", "echo again")
	equal(t, "outcome", n.outcome().Type, "rejected")
}

func TestClientCancelsOnceItIsBack(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	n := openNode(t, s)
	n.call("input", "slow")
	n.until("delta")
	s.network.down()
	n.until("reconnecting")
	n.call("cancel")
	n.until("called")
	s.network.up()
	equal(t, "status", n.outcome().Status, "aborted")
}

func TestClientRenewsOnTheOpenSocket(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	n := startNode(t, s, s.Token, s.URL("/v1/tickets"), "3s")
	first := n.until("auth").Get("expires_at").(string)
	for n.until("auth").Get("expires_at").(string) <= first { // a renewal that is slow to be confirmed is repeated, maybe in the same second
		continue
	}
	n.call("input", "echo hi")
	equal(t, "reply", n.outcome().Reply, "hi")
}

func TestClientMarksHistoryAndSurvivesARefusedInput(t *testing.T) {
	t.Parallel()
	s := start(t, env{"TTY_MAX_MESSAGE": "64KiB"}, nil)
	s.Open("conversation_id=c&stream=full").Turn("echo old")
	n := openNode(t, s)
	equal(t, "history is live", n.until("result").Get("live"), false)
	n.call("input", "hi", harness.Object{"model": "no:such"})
	contains(t, n.outcome().Text, "model")
	n.call("input", strings.Repeat("é", 40<<10))
	contains(t, n.outcome().Text, "limit of 65536 bytes")
	n.call("input", "echo new")
	equal(t, "a new turn is live", n.until("result").Get("live"), true)
}

func TestClientShowsARedeliveredMessageOnce(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	n := openNode(t, s)
	s.network.loseUp.Store(true) // so the gateway never learns that it arrived
	posted := make(chan error)
	go func() {
		_, err := s.Process.Do(t.Context(), "POST", harness.ConversationPath("c", "messages"), harness.Object{"text": "one"})
		posted <- err
	}()
	n.until("message")
	s.network.down()
	equal(t, "error", <-posted, nil)
	s.Restart()
	s.post("c", "two")
	s.network.up()
	equal(t, "next message", n.until("message").Text, "two")
}

func TestClientSaysWhyItCannotConnect(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	contains(t, startNode(t, s, "not-the-token-0123456789").until("refused").Text, "401")
	contains(t, startNode(t, s, s.ticket(harness.Object{"conversation_id": "other"})).until("refused").Text, "403")
	s.network.down()
	contains(t, startNode(t, s, s.Token).until("reconnecting").Text, "Cannot reach the gateway at "+s.network.addr())

	untrusted := start(t, env{"TTY_TLS_CERT": "", "TTY_TLS_KEY": ""}, nil)
	reason := startNode(t, untrusted, s.Token).until("reconnecting").Text
	contains(t, reason, "certificate")
	contains(t, reason, "NODE_EXTRA_CA_CERTS")
}
