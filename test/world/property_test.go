package world

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/transcript"
)

var seeds = flag.Uint64("seeds", ciSeeds, "how many random lives to run")

const ciSeeds, stepsInALife = 8, 200

// Users, senders, networks and the gateway's own process do random things, and the ledger checks what came of them.
// A seed repeats its life, but for the order of goroutines that wake at one instant. To see one again:
//
//	go test ./test/world -run 'TestRandomLives/^17$' -seeds 18 -v
func TestRandomLives(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed >= 2 && *seeds == ciSeeds {
				skipUnderRace(t)
			}
			inWorld(t, func(w *world) { live(w, seed) })
		})
	}
}

// A life is one run of the property test.
type life struct {
	*world
	ledger
	random *rand.Rand // this step's, so that what one step draws cannot change the next
	users  []*user
	posts  sync.WaitGroup
	step   int
	story  []string
}

// A user has one socket at a time.
type user struct {
	name, subject, conversation string
	full                        bool
	cancelsOnClose              bool

	socket      *client
	epoch       string // where a full-stream user resumes
	after       uint64
	unconfirmed object // its last input, which it sends again as a careful client does
}

var conversations = []string{"a", "b"}

var actions = []struct {
	weight int
	do     func(*life, *user)
}{
	{14, (*life).connect}, {24, (*life).input}, {4, (*life).resend}, {4, (*life).cancel}, {1, (*life).cancelOverHTTP},
	{4, (*life).steer}, {3, (*life).answer}, {3, (*life).command}, {14, (*life).message}, {4, (*life).schedule},
	{9, (*life).disconnect}, {6, (*life).harmPath}, {4, (*life).blackOut}, {3, (*life).harmServers}, {2, (*life).restart}, {4, (*life).crashNow},
}

func live(w *world, seed uint64) {
	l := &life{world: w}
	for _, c := range conversations {
		l.users = append(l.users,
			&user{name: c + "/plain", subject: "alice", conversation: c},
			&user{name: c + "/full", subject: "alice", conversation: c, full: c == "a" || seed&4 == 0}, // a replay can hide a loss
			&user{name: c + "/other", subject: "bob", conversation: c, full: c == "a" && seed&2 != 0, cancelsOnClose: c == "b" && seed&2 != 0})
	}
	if seed&1 != 0 {
		w.config.Schedules.FallbackURL = fallbackURL
	}
	if seed&8 != 0 {
		w.config.Turns.AbandonAfter, w.config.Turns.TurnTimeout = time.Second, 4*time.Second
	}
	w.withEvents()
	defer func() {
		if w.Failed() || testing.Verbose() && *seeds < 100 {
			w.Logf("the story:\n%s", strings.Join(l.story, "\n"))
		}
	}()

	var choices []func(*life, *user)
	for _, action := range actions {
		for range action.weight {
			choices = append(choices, action.do)
		}
	}
	for ; l.step < stepsInALife; l.step++ {
		l.random = rand.New(rand.NewPCG(seed, uint64(l.step)))
		pick(l, choices...)(l, pick(l, l.users...))
		// No two steps' timers fall on the same instant, where their order would be chance.
		w.pass(time.Microsecond + l.upTo(pick(l, time.Millisecond, 50*time.Millisecond, 500*time.Millisecond, 3*time.Second)))
	}
	l.end()
}

func pick[T any](l *life, choices ...T) T { return choices[l.random.IntN(len(choices))] }

func (l *life) upTo(d time.Duration) time.Duration { return time.Duration(l.random.Int64N(int64(d))) }

func (l *life) tell(format string, args ...any) {
	l.story = append(l.story, time.Now().UTC().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

// end lets all the work finish, and gives each conversation a client that takes what is still owed.
func (l *life) end() {
	l.tell("the end")
	l.agent.lag.Store(0)
	l.receiver.setDown(false)
	l.receiver.answerWith(func(string) int { return http.StatusOK })
	l.setAgent(true)
	l.posts.Wait()
	l.dropClients()
	l.pass(3 * time.Minute)
	for _, conversation := range conversations {
		u := &user{name: conversation + "/last", subject: "alice", conversation: conversation}
		l.connect(u)
		u.socket.say("work 0s the end")
	}
	l.wantNothingLeft()
	l.check(l.world)
}

func (l *life) connect(u *user) {
	if u.socket != nil && !u.socket.gone() && u.socket.path.Load() <= stalled {
		return
	}
	a := bridge.AttachRequest{Caller: bridge.Caller{Subject: u.subject}, Conversation: u.conversation, Full: u.full, CancelOnClose: u.cancelsOnClose}
	if u.socket != nil && u.full { // the old socket may linger, as the gateway cannot know that it is dead
		u.socket.set(dark)
		for _, f := range u.socket.frames.all() {
			if f.Type == "hello" {
				u.epoch, u.after = f.Epoch, f.From-1
			} else if f.Seq > 0 {
				u.after = f.Seq
			}
		}
	}
	switch how := l.random.IntN(5); {
	case !u.full || how == 0:
	case how == 1:
		a.Start.Turns = new(l.random.IntN(3))
	default:
		a.Start = transcript.Start{Resume: true, Epoch: u.epoch, After: u.after}
	}
	cutAfter := pick(l, 0, 0, 0, 1, 1+l.random.IntN(8))
	if l.step == stepsInALife {
		cutAfter = 0
	}
	l.tell("%s connects, resuming: %v after %d, cut after %d frames", u.name, a.Start.Resume, a.Start.After, cutAfter)
	u.socket = l.attachUntil(a, cutAfter)
	l.sockets = append(l.sockets, u.socket)
}

func (l *life) disconnect(u *user) {
	if u.socket != nil && !u.socket.gone() {
		l.tell("%s drops", u.name)
		u.socket.drop()
	}
}

func (l *life) harmPath(u *user) {
	if path := pick[int32](l, healthy, stalled, mute, dark, dark); u.socket != nil && !u.socket.gone() {
		l.tell("%s has the path %s", u.name, []string{"healthy", "stalled", "mute", "dark"}[path])
		u.socket.set(path)
	}
}

func (l *life) blackOut(u *user) {
	l.tell("the proxy of %s goes dark", u.conversation)
	for _, c := range l.clients {
		if c.Conversation == u.conversation && !c.gone() {
			c.set(dark)
		}
	}
}

func (l *life) harmServers(*user) {
	agentDown, receiverDown, lag := l.random.IntN(5) == 0, l.random.IntN(3) == 0, pick(l, 0, l.upTo(8*time.Second))
	l.tell("agent down: %v, lagging %v; receiver down: %v", agentDown, lag, receiverDown)
	l.agent.setDown(agentDown)
	l.agent.lag.Store(int64(lag))
	l.receiver.setDown(receiverDown)
	if l.random.IntN(3) == 0 {
		l.receiver.statuses.add(http.StatusBadGateway, hang)
	}
}

func (l *life) restart(*user) {
	l.tell("restart")
	l.restartAfter(l.upTo(2 * time.Second))
}

func (l *life) crashNow(*user) {
	l.tell("crash")
	l.crashes.add(time.Now())
	l.crash()
}

// send connects first if the socket has gone, and mostly if it is dead.
func (l *life) send(u *user, f object) bool {
	if u.socket == nil || u.socket.gone() || l.random.IntN(4) > 0 {
		l.connect(u)
	}
	taken := u.socket.send(f)
	l.tell("%s sends %v, taken: %v", u.name, f, taken)
	return taken
}

func (l *life) work(name string) string {
	return fmt.Sprintf("work %v %s-%d", l.upTo(pick(l, time.Millisecond, time.Second, 6*time.Second)), name, l.step)
}

func (l *life) input(u *user) {
	text := pick(l, l.work("reply"), l.work("reply"), l.work("reply"), l.work("reply"), fmt.Sprint("ask question-", l.step), fmt.Sprint("fail ", l.step))
	u.unconfirmed = object{"type": "input", "text": text, "id": fmt.Sprint("turn-", l.step)}
	l.sendInput(u)
}

func (l *life) resend(u *user) {
	if u.full && u.unconfirmed != nil {
		l.sendInput(u)
	}
}

func (l *life) sendInput(u *user) {
	mayAnswer := !u.full && l.Hub.Activity(u.conversation).Ask != nil
	if l.send(u, u.unconfirmed) && !mayAnswer {
		l.inputs = append(l.inputs, sent{conversation: u.conversation, text: u.unconfirmed["text"].(string)})
	}
}

func (l *life) cancel(u *user) {
	if l.send(u, object{"type": "cancel"}) {
		l.cancels = append(l.cancels, sent{conversation: u.conversation, subject: u.subject, at: time.Now()})
	}
}

func (l *life) cancelOverHTTP(u *user) {
	l.tell("%s is cancelled over HTTP", u.conversation)
	_, err := l.Hub.Cancel(u.conversation, "")
	l.must(err)
}

func (l *life) steer(u *user) {
	if u.full {
		l.send(u, object{"type": "steer", "text": l.work("steered")})
	}
}

func (l *life) answer(u *user) {
	if ask := l.Hub.Activity(u.conversation).Ask; ask != nil && u.full {
		l.tell("%s answers", u.name)
		l.connect(u)
		u.socket.send(object{"type": "answer", "interactionId": ask["interactionId"], "answers": []object{{"questionId": "q0", "selectedOptionIds": []string{"q0o0"}}}})
	} else if ask != nil {
		l.send(u, object{"type": "input", "text": "2"})
	}
}

func (l *life) command(u *user) {
	command := pick(l, "/stop", "/stop", "/status", "/compact", "/reset")
	if command == "/reset" && u.conversation != "b" { // so that the other's history can be checked whole
		return
	}
	if l.send(u, object{"type": "input", "text": command}) && (command == "/stop" || command == "/reset") {
		l.cancels = append(l.cancels, sent{conversation: u.conversation, subject: u.subject, at: time.Now()})
	}
}

// message posts one as a careful sender does: again under its id, until an answer comes.
func (l *life) message(u *user) {
	post := schedule.Post{Text: fmt.Sprint("message-", l.step), ID: fmt.Sprint("id-", l.step), Hold: new(l.random.IntN(5) > 0)}
	l.tell("%s is posted to %s, hold: %v", post.Text, u.conversation, *post.Hold)
	service, crashes := l.Messages, len(l.crashes.all())
	l.posts.Go(func() {
		receipt, err := service.Post(context.Background(), u.conversation, post)
		if err != nil || len(l.crashes.all()) > crashes { // the sender heard nothing
			receipt.Outcome = ""
		}
		l.messages.add(sent{conversation: u.conversation, text: post.Text, at: time.Now(), outcome: receipt.Outcome, optional: !*post.Hold})
	})
}

func (l *life) schedule(u *user) {
	request := schedule.Request{In: (time.Millisecond + l.upTo(5*time.Second)).String(), Text: fmt.Sprint("reminder-", l.step)}
	if l.random.IntN(2) == 0 {
		request.Text, request.Prompt = "", l.work("report")
	}
	l.tell("%+v is scheduled in %s", request, u.conversation)
	made, err := l.Messages.Add(u.conversation, request, false)
	l.must(err)
	l.schedules = append(l.schedules, made)
}
