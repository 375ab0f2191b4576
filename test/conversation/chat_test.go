package conversation

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

type (
	object   = harness.Object
	settings = map[string]string
)

// A rig is a gateway and its agent, whose behaviour each chat sets for its own conversation.
type rig struct {
	gateway *harness.Process
	agent   *demo.Agent
	chats   sync.Map // *chat, by its id
}

// start makes a rig for one test, and returns a chat on it.
func start(t *testing.T, options demo.Options, env settings) (*harness.Gateway, *chat) {
	t.Helper()
	r := new(rig)
	r.agent = harness.StartAgent(t, r.direct(options))
	g := harness.Start(t, harness.Config{AgentURL: r.agent.URL(), Env: env})
	r.gateway = g.Process
	return g, r.chat(t)
}

// direct hands the agent's turns and requests to the chats that they belong to.
func (r *rig) direct(options demo.Options) demo.Options {
	options.Script = func(turn *demo.Turn) bool {
		c := r.chatOf(turn.ConversationID)
		return c != nil && c.play(turn)
	}
	options.Wrap = func(agent http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if c := r.chatOf(conversationOf(request)); c != nil {
				c.serve(w, request, agent)
			} else {
				agent.ServeHTTP(w, request)
			}
		})
	}
	return options
}

// chatOf returns the chat that the agent knows under a name, or nil.
func (r *rig) chatOf(agentID string) *chat {
	id, _ := operator.ClientID(agentID)
	found, _ := r.chats.Load(cmp.Or(id, agentID)) // a proxied turn names it itself
	c, _ := found.(*chat)
	return c
}

// conversationOf finds the id in a request's path or body, and leaves the body to be read again.
func conversationOf(request *http.Request) string {
	body, _ := io.ReadAll(request.Body) // the agent refuses what is cut short
	request.Body = io.NopCloser(bytes.NewReader(body))
	var turn struct{ ConversationID string }
	if json.Unmarshal(body, &turn) == nil && turn.ConversationID != "" {
		return turn.ConversationID
	}
	return path.Base(path.Dir(request.URL.Path))
}

// An interceptor serves a request in the agent's place.
type interceptor func(w http.ResponseWriter, r *http.Request, agent http.Handler)

// A chat is one conversation. Besides the demo's keywords, its agent knows
// "hold": it says "Wait. ", and after release "Released.", which is its reply.
type chat struct {
	*rig
	t        *testing.T
	id       string
	released chan struct{}
	release  func()

	mu           sync.Mutex
	scripts      map[string]func(*demo.Turn)
	interceptors map[string]interceptor
	calls        map[string]int
	turns        []*demo.Turn
}

// parallel marks a test as parallel, and gives it a chat on the shared rig.
func parallel(t *testing.T) *chat {
	t.Parallel()
	return shared.chat(t)
}

func (r *rig) chat(t *testing.T) *chat {
	c := &chat{
		rig: r, t: t, id: rand.Text(), released: make(chan struct{}),
		scripts: map[string]func(*demo.Turn){}, interceptors: map[string]interceptor{}, calls: map[string]int{},
	}
	c.release = sync.OnceFunc(func() { close(c.released) })
	t.Cleanup(c.release)
	c.on("hold", func(turn *demo.Turn) {
		turn.Say("Wait. ")
		c.pause(turn.Context())
		turn.Reply("Released.")
	})
	r.chats.Store(c.id, c)
	return c
}

// pause waits for release, and reports whether that came before ctx ended.
func (c *chat) pause(ctx context.Context) bool {
	select {
	case <-c.released:
		return true
	case <-ctx.Done():
		return false
	}
}

// on sets the agent's script for the turns that have this text.
func (c *chat) on(text string, script func(*demo.Turn)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scripts[text] = script
}

// intercept takes the next request to a route such as "turns" or "cancel".
func (c *chat) intercept(route string, serve interceptor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptors[route] = serve
}

func (c *chat) play(turn *demo.Turn) bool {
	c.mu.Lock()
	c.turns = append(c.turns, turn)
	script := c.scripts[turn.Text]
	c.mu.Unlock()
	if script != nil {
		script(turn)
	}
	return script != nil
}

func (c *chat) serve(w http.ResponseWriter, r *http.Request, agent http.Handler) {
	route := path.Base(r.URL.Path)
	c.mu.Lock()
	c.calls[route]++
	serve := c.interceptors[route]
	delete(c.interceptors, route)
	c.mu.Unlock()
	if serve != nil {
		serve(w, r, agent)
	} else {
		agent.ServeHTTP(w, r)
	}
}

// called counts the requests that have come to one of the agent's routes.
func (c *chat) called(route string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[route]
}

func (c *chat) awaitCall(route string) {
	c.t.Helper()
	harness.Eventually(c.t, "a call to /"+route, func() bool { return c.called(route) > 0 })
}

func (c *chat) played() []*demo.Turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.turns)
}

// firstTurn waits for the agent to begin a turn.
func (c *chat) firstTurn() *demo.Turn {
	c.t.Helper()
	harness.Eventually(c.t, "the agent to begin the turn", func() bool { return len(c.played()) > 0 })
	return c.played()[0]
}

// awaitAbort waits until the agent's first turn has been cancelled or has lost its connection.
func (c *chat) awaitAbort() {
	c.t.Helper()
	ctx := c.firstTurn().Context()
	harness.Eventually(c.t, "the agent's turn to be stopped", func() bool { return ctx.Err() != nil })
}

// wantPlayed checks the texts of all the turns that the agent has run.
func (c *chat) wantPlayed(want ...string) {
	c.t.Helper()
	var got []string
	for _, turn := range c.played() {
		got = append(got, turn.Text)
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("the agent ran %q, want %q", got, want)
	}
}

// audit waits for the audit line of the first turn that ran. The next turn's line can come before it.
func (c *chat) audit() (ended object) {
	c.t.Helper()
	lines := func(message string) []object {
		return slices.DeleteFunc(c.gateway.LogLines(message), func(line object) bool { return line["conversation"] != c.id })
	}
	harness.Eventually(c.t, "the turn's audit line", func() bool {
		started := lines("turn started")
		return len(started) > 0 && slices.ContainsFunc(lines("turn ended"), func(line object) bool {
			ended = line
			return line["turn"] == started[0]["turn"]
		})
	})
	return ended
}

func (c *chat) target(query ...string) harness.Target {
	return c.gateway.Target(strings.Join(append(query, "conversation_id="+c.id), "&"))
}

func (c *chat) plain(query ...string) *socket {
	c.t.Helper()
	return open(c.t, c.target(query...))
}

func (c *chat) full(query ...string) *socket {
	c.t.Helper()
	return open(c.t, c.target(append(query, "stream=full")...))
}

// as opens a socket with a subject's ticket.
func (c *chat) as(subject string, query ...string) *socket {
	c.t.Helper()
	return c.withTicket(object{"subject": subject}, query...)
}

func (c *chat) watcher() *socket {
	c.t.Helper()
	return c.withTicket(object{"scope": "watch"})
}

func (c *chat) withTicket(ticket object, query ...string) *socket {
	c.t.Helper()
	g, target := c.gateway, c.target(query...)
	ticket["conversation_id"] = c.id
	target.Credential = harness.Request(c.t, g.Client, http.MethodPost, g.URL("/v1/tickets"), g.Token, ticket).Text("ticket")
	return open(c.t, target)
}

// post runs a turn over HTTP.
func (c *chat) post(text string) harness.Response {
	c.t.Helper()
	return c.request(http.MethodPost, "turns", object{"text": text})
}

// awaitSockets waits until so many are attached.
func (c *chat) awaitSockets(n int) {
	c.t.Helper()
	g := c.gateway
	harness.Eventually(c.t, "sockets to close", func() bool {
		attached, _ := harness.Request(c.t, g.Client, http.MethodGet, g.URL("/v1/conversations/"+c.id), g.Token, nil).Get("attached").([]any)
		return len(attached) == n
	})
}

// request calls one of the conversation's routes on the gateway.
func (c *chat) request(method, route string, body any) harness.Response {
	c.t.Helper()
	g := c.gateway
	return harness.Request(c.t, g.Client, method, g.URL(harness.ConversationPath(c.id, route)), g.Token, body)
}

// respond is an interceptor with a fixed answer.
func respond(status int, body string) interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func neverAnswer(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

func hangUp(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }
