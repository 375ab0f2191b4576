package world

import (
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
)

// A ledger is what the gateway was asked to do in a life, and by whom.
type ledger struct {
	sockets         []*client
	inputs, cancels []sent
	schedules       []*schedule.Schedule
	messages        list[sent]
	crashes         list[time.Time]
}

type sent struct {
	conversation, subject, text string
	at                          time.Time
	outcome                     string // a post's, or "" if its sender heard none
	optional                    bool
}

// An audit is one conversation's part of a ledger, beside what the gateway has kept of it.
type audit struct {
	*world
	*ledger
	conversation string
	sockets      []*client
	transcript   []frame // without hello, so frame i has the seq i+1
	entries      []store.Entry
}

func (l *ledger) check(w *world) {
	runs := map[string]int{}
	for _, text := range w.agent.turns.all() {
		if runs[text]++; runs[text] == 2 && strings.Contains(text, "-") { // the others are not unique
			w.Errorf("%q ran twice", text)
		}
	}
	for _, conversation := range conversations {
		whole := w.attachAs(bridge.AttachRequest{Conversation: conversation, Watch: true, Start: transcript.Start{Resume: true}})
		a := audit{
			world: w, ledger: l, conversation: conversation, transcript: whole.frames.all()[1:], entries: w.entries(conversation),
			sockets: slices.DeleteFunc(slices.Clone(l.sockets), func(c *client) bool { return c.Conversation != conversation }),
		}
		a.checkNumbering(append(a.sockets, whole))
		a.checkTurns()
		a.checkMessages()
		a.checkRepeats()
		a.checkHistory()
	}
}

// checkNumbering: seq rises by one, a resume is exact unless there was a crash, and a result or a message that anyone saw was kept.
func (a *audit) checkNumbering(sockets []*client) {
	type place struct {
		epoch string
		seq   uint64
	}
	seen, epochSeen := map[place]string{}, map[string]time.Time{}
	for _, c := range sockets {
		if !c.Full && !c.Watch {
			continue
		}
		frames := c.frames.all()
		hello, resumed := frames[0], c.Start.Epoch != "" && c.Start.Epoch == frames[0].Epoch
		epochSeen[hello.Epoch] = c.opened
		switch {
		case resumed && (hello.From != c.Start.After+1 || len(c.of("gap")) > 0):
			a.Errorf("a resume after %d got %s", c.Start.After, hello.raw)
		case !resumed && c.Start.Epoch != "" && !a.crashedBetween(epochSeen[c.Start.Epoch], c.opened):
			a.Errorf("the epoch changed before %v with no crash", c.opened)
		}
		next := hello.From
		for _, f := range frames[1:] {
			if f.Seq == 0 {
				continue
			}
			at := place{hello.Epoch, f.Seq}
			if f.Seq != next || seen[at] != "" && seen[at] != f.raw {
				a.Errorf("got %s where %d was due; others got %q", f.raw, next, seen[at])
			}
			if next, seen[at] = f.Seq+1, f.raw; f.Type != "result" && f.Type != "message" && f.Type != "input" {
				continue
			}
			if int(f.Seq) > len(a.transcript) || a.transcript[f.Seq-1].raw != f.raw {
				a.Errorf("the transcript lacks %s", f.raw)
			}
		}
	}
}

func (a *audit) crashedBetween(from, to time.Time) bool {
	return slices.ContainsFunc(a.crashes.all(), func(at time.Time) bool { return !at.Before(from) && !at.After(to) })
}

// arrivals returns each result or message with an id that a client got.
func (a *audit) arrivals(id string) (frames []frame) {
	for _, c := range a.sockets {
		frames = append(frames, withID(c.frames.all(), id)...)
	}
	return frames
}

// reached reports whether a client had something by the time that the next sound socket had opened, as it is owed to that one.
func (a *audit) reached(kept frame) bool {
	next := slices.IndexFunc(a.sockets, func(c *client) bool { return c.cutAfter == 0 && c.opened.After(kept.At.Add(time.Millisecond)) })
	return slices.ContainsFunc(a.arrivals(kept.ID), func(f frame) bool { return next < 0 || !f.got.After(a.sockets[next].opened) })
}

func withID(frames []frame, id string) (matching []frame) {
	for _, f := range frames {
		if f.ID == id && (f.Type == "result" || f.Type == "message") {
			matching = append(matching, f)
		}
	}
	return matching
}

func (a *audit) entriesWith(test func(store.Entry) bool) []store.Entry {
	return slices.DeleteFunc(slices.Clone(a.entries), func(e store.Entry) bool { return !test(e) })
}

// checkTurns: each input became one turn, with one result and an event, and its reply reached a client under its id.
func (a *audit) checkTurns() {
	for _, input := range a.inputs {
		if turns := a.entriesWith(func(e store.Entry) bool { return e.Text == input.text }); input.conversation == a.conversation && len(turns) != 1 {
			a.Errorf("%q became %d turns", input.text, len(turns))
		}
	}
	for _, turn := range a.entriesWith(func(e store.Entry) bool { return e.Type == store.Turn }) {
		results, arrivals := withID(a.transcript, turn.ID), a.arrivals(turn.ID)
		if len(results) != 1 {
			a.Errorf("%q has the results %v", turn.Text, results)
			continue
		}
		result := results[0]
		if _, reply, _ := strings.Cut(strings.TrimPrefix(turn.Text, "work "), " "); result.Status == "ok" && strings.HasPrefix(turn.Text, "work") && result.Reply != reply {
			a.Errorf("%q has the result %s", turn.Text, result.raw)
		}
		for _, f := range arrivals {
			if f.Text+f.Reply != result.Reply || f.Status != result.Status {
				a.Errorf("%s came as %s", result.raw, f.raw)
			}
		}
		if result.Command != "" {
			continue
		}
		cancelled := turn.Cause == "unanswerable" || slices.ContainsFunc(a.cancels, func(c sent) bool {
			return c.conversation == a.conversation && c.subject == turn.Subject && c.at.After(turn.At) && c.at.Before(result.At.Add(time.Millisecond))
		})
		leaves := slices.ContainsFunc(a.sockets, func(c *client) bool { return c.CancelOnClose && c.Subject == turn.Subject })
		if !a.reached(result) && !cancelled && !leaves && turn.Subject != "schedule" {
			a.Errorf("the result of %q is lost: %s", turn.Text, result.raw)
		}
		if !slices.ContainsFunc(a.receiver.events.all(), func(e event) bool {
			return e.Type == "turn.ended" && e.Data.Turn == turn.ID && e.Data.Status == result.Status
		}) {
			a.Errorf("no event tells of %s", result.raw)
		}
	}
}

// checkMessages: each post and schedule became one message, which reached a client or the fallback, and each outcome was true.
func (a *audit) checkMessages() {
	follow := func(id string) (kept []frame, bySocket, byFallback bool) {
		kept = withID(a.transcript, id)
		return kept, len(kept) > 0 && a.reached(kept[0]), slices.ContainsFunc(a.receiver.forwards.all(), func(f forward) bool { return f.ID == id })
	}
	for _, m := range a.messages.all() {
		id := strings.Replace(m.text, "message", "id", 1)
		kept, bySocket, byFallback := follow(id)
		inTime := slices.ContainsFunc(a.arrivals(id), func(f frame) bool { return !f.got.After(m.at) })
		truth := map[string]bool{"delivered": inTime, "forwarded": byFallback, "held": bySocket || byFallback, "unheard": !byFallback, "": bySocket || byFallback || m.optional}
		if m.conversation == a.conversation && (!truth[m.outcome] || len(kept) != 1 && !m.optional) {
			a.Errorf("%s was %q and is kept %d times; it reached a socket: %v, and the fallback: %v", m.text, m.outcome, len(kept), bySocket, byFallback)
		}
	}
	for _, s := range a.schedules {
		if kept, bySocket, byFallback := follow(s.ID); s.Conversation == a.conversation && (len(kept) != 1 || !bySocket && !byFallback) {
			a.Errorf("the schedule %q is kept as %v; it reached a socket: %v, and the fallback: %v", s.Text+s.Prompt, kept, bySocket, byFallback)
		}
	}
}

// checkRepeats: once a client has shown that it has something, no later socket is owed it, unless a crash came within a second.
func (a *audit) checkRepeats() {
	for _, c := range a.sockets {
		for _, owed := range c.of("message") {
			if owed.Seq > 0 || len(withID(a.transcript, owed.ID)) == 0 { // the transcript in its course, or a question
				continue
			}
			if same := withID(c.frames.all(), owed.ID); !c.Full && len(same) > 1 {
				a.Errorf("one socket got %s, and then %s", same[0].raw, same[1].raw)
			}
			for _, first := range a.arrivals(owed.ID) {
				if first.proven && first.got.Before(c.opened) && !a.crashedBetween(first.got, first.got.Add(time.Second)) {
					a.Errorf("%s came again at %v, though it was proven at %v", owed.raw, owed.got, first.got)
				}
			}
		}
	}
}

// checkHistory: the agent was told of each message once and in order. After a /reset, some may be left out.
func (a *audit) checkHistory() {
	head, err := a.Hub.Head(a.conversation)
	a.must(err)
	var told, want []string
	for generation := range head.Generation + 1 {
		for _, write := range a.agent.written(a.conversation, generation) {
			told = append(told, strings.Split(write, "\n\n")...)
		}
	}
	for _, e := range a.entriesWith(func(e store.Entry) bool { return e.Type == store.Message && !strings.HasPrefix(e.Text, "report") }) {
		var outcome string
		if i := slices.IndexFunc(a.messages.all(), func(m sent) bool { return m.text == e.Text && m.optional }); i >= 0 {
			outcome = "optional " + a.messages.all()[i].outcome
		}
		if mayLack := head.Generation > 0 || outcome == "optional "; outcome != "optional unheard" && (!mayLack || slices.Contains(told, e.Text)) {
			want = append(want, e.Text)
		}
	}
	if !slices.Equal(told, want) {
		a.Errorf("the agent was told %q, want %q", told, want)
	}
}
