package world

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/schedule"
)

type post = schedule.Post

func TestHeldMessagesOutliveACrashAndKeepTheirOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		gone := w.attach()
		gone.send(object{"type": "input", "text": "work 1s reply"})
		gone.drop()
		w.equal("receipt", w.post(post{Text: "one", ID: " a\n"}, "held"), schedule.Receipt{ID: "a", Outcome: "held"})
		w.pass(time.Second)
		w.crash()
		w.wantMetric(2, "held_messages")
		c := w.attach()
		w.equal("receipt", w.post(post{Text: "two", ID: "c"}, "delivered"), schedule.Receipt{ID: "c", Sockets: 1, Outcome: "delivered"})
		c.wantMessages("one", "reply", "two")
		w.wantMetric(2, "messages_total", "delivered")
		w.pass(time.Second)
		w.crash()
		w.wantNothingLeft()
	})
}

func TestIDIsRememberedForADay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restartAfter(23 * time.Hour)
		w.attach()
		id := w.post(post{Text: "one"}, "delivered").ID
		w.restartAfter(day - time.Second)
		c := w.attach()
		w.post(post{Text: "one", ID: id}, "duplicate")
		_, err := w.Messages.Post(w.Context(), room, post{Text: "two", ID: id})
		w.refused(err, http.StatusConflict, "another text")
		_, err = w.Messages.Post(w.Context(), "elsewhere", post{Text: "two", ID: id})
		w.must(err)
		w.pass(time.Second)
		w.post(post{Text: "three", ID: id}, "delivered")
		c.say("hello")
		w.wantHistory("one", "three")
	})
}

func TestUnheardMessageGoesNowhereElse(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		optional := post{Text: "now or never", ID: "a", Hold: new(false)}
		w.post(optional, "unheard")
		w.equal("entries", len(w.entries(room)), 0)
		w.attach().set(dark)
		together(2, func(int) { w.post(optional, "unheard") }) // neither is told that the other has seen to it
		w.crash()
		c := w.attach()
		c.say("hello")
		c.wantMessages()
		w.wantHistory()
		w.post(optional, "delivered")
		w.post(optional, "duplicate")
		w.wantHistory(optional.Text)
		w.equal("forwarded", len(w.forwarded()), 0)
		w.wantNothingLeft()
	})
}

func TestCrashOutranksNotHolding(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().set(dark)
		optional, service := post{Text: "one", ID: "a", Hold: new(false)}, w.Messages
		go func() { _, _ = service.Post(w.Context(), room, optional) }() // no answer reaches the sender
		w.crash()
		w.post(optional, "duplicate")
		w.attach().wantMessages("one")
		w.wantHistory("one")
	})
}

func TestWatcherIsShownAMessageButDoesNotTakeIt(t *testing.T) {
	inWorld(t, func(w *world) {
		watcher, began := w.attachAs(bridge.AttachRequest{Watch: true}), time.Now()
		w.equal("sockets", w.post(post{Text: "one"}, "held").Sockets, 0)
		w.post(post{Text: "two", Hold: new(false)}, "unheard")
		w.equal("wait", time.Since(began), time.Duration(0))
		watcher.wantMessages("one", "two")
		w.attach().wantMessages("one")
	})
}

func TestPostsBehindADeadSocketDoNotAddUpTheirWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach().set(dark)
		var want []string
		for i := range 30 {
			want = append(want, strconv.Itoa(i))
		}
		together(len(want), func(i int) {
			time.Sleep(time.Duration(i) * 300 * time.Millisecond)
			began := time.Now()
			w.equal("sockets", w.post(post{Text: want[i]}, "held").Sockets, 1)
			w.equal("wait", time.Since(began), 5*time.Second)
		})
		w.attach().wantMessages(want...)
		w.wantNothingLeft()
	})
}

func TestMessageGoesOnWhenItsSenderHangsUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		w.attach().set(dark)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		_, err := w.Messages.Post(ctx, room, post{Text: "one", ID: "a"})
		w.refused(err, http.StatusRequestTimeout, "is stored")
		w.post(post{Text: "one", ID: "a"}, "duplicate")
		w.pass(4 * time.Second)
		w.equal("forwarded", w.receiver.forwards.all(), []forward{{Conversation: room, Handle: "bot", ID: "a", Text: "one"}})
		w.wantHistory("one")
		w.wantNothingLeft()
	})
}

func TestPostDuringShutdownIsHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stopParts()
		w.post(post{Text: "one"}, "held")
		w.post(post{Text: "two", Hold: new(false)}, "unheard")
		w.restartAfter(0)
		w.attach().wantMessages("one")
		w.wantHistory("one")
	})
}

func TestBadPostsAreRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, c := range []struct {
			post   post
			status int
			cause  string
		}{
			{post{}, 400, "blank"},
			{post{Text: "\uFEFF \r\n\u00a0"}, 400, "blank"},
			{post{Text: "\xff"}, 400, "UTF-8"},
			{post{Text: strings.Repeat("😀", maxTextChars/2) + "!"}, 413, "200000"},
			{post{Text: "hi", ID: "a\x00b"}, 400, "id"},
			{post{Text: "hi", ID: strings.Repeat("a", 257)}, 400, "256"},
		} {
			_, err := w.Messages.Post(w.Context(), room, c.post)
			w.refused(err, c.status, c.cause)
		}
		w.wantNothingLeft()
	})
}

func TestLargeMessagesArriveWholeAndInOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		texts := []string{"a", strings.Repeat("x", maxTextChars), "b", strings.Repeat("é", maxTextChars), "c"}
		for _, text := range texts {
			w.post(post{Text: text}, "held")
		}
		w.attach().wantMessages(texts...)
	})
}

func TestFullMailboxHoldsBackEverySourceAndExpires(t *testing.T) {
	skipUnderRace(t)
	inWorld(t, func(w *world) {
		w.agent.AddJob("job", "web:tty-"+room)
		w.pass(followEvery)
		w.fillMailbox()
		_, err := w.Messages.Post(w.Context(), room, post{Text: "more", ID: "a"})
		w.refused(err, http.StatusTooManyRequests, "1000 held")
		w.post(post{Text: "more", Hold: new(false)}, "unheard")

		w.add(request{Text: "reminder", In: "1s"})
		w.add(request{Prompt: "work 0s report", In: "1s"})
		w.agent.PutRun("job", run{Text: "first run"})
		w.agent.PutRun("job", run{Text: "second run"})
		w.pass(time.Minute)
		w.restartAfter(7*day - 2*time.Minute)
		w.wantMetric(maxHeld, "held_messages")
		w.wantMetric(2, "schedules")
		w.equal("prompts run", len(w.agent.turns.all()), 0)

		w.pass(3 * time.Minute)
		w.wantMetric(maxHeld, "messages_total", "expired")
		w.post(post{Text: "more", ID: "a"}, "held") // the refusal did not use up the id
		w.equal("messages", slices.Sorted(slices.Values(w.attach().messages())), []string{"first run", "more", "reminder", "report", "second run"})
		w.wantNothingLeft()
	})
}

func TestFullStoreRefusesUntilItEmpties(t *testing.T) {
	inWorld(t, func(w *world) {
		w.maxHeldBytes = 1 << 20
		w.restartAfter(0)
		w.add(request{Text: "reminder", In: "1m"})
		large := post{Text: strings.Repeat("x", 100_000)}
		for range 10 {
			w.post(large, "held")
		}
		_, err := w.Messages.Post(w.Context(), room, large)
		w.refused(err, http.StatusInsufficientStorage, "store is full")
		_, err = w.Messages.Add(room, request{Text: large.Text, In: "1m"}, false)
		w.refused(err, http.StatusInsufficientStorage, "store is full")

		w.maxHeldBytes /= 2 // the replies of prompts can take it past its limit
		w.restartAfter(0)
		w.pass(time.Minute)
		w.equal("the last message", w.attach().messages()[10:], []string{"reminder"}) // it was accepted, and takes no more room
		w.post(large, "delivered")
	})
}

func TestIdleGatewayWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withEvents()
		w.agent.AddJob("job", "web:tty-"+room)
		w.add(request{Text: "later", Cron: "@daily"})
		w.post(post{Text: "one"}, "held")
		w.pass(time.Minute)
		before := w.files()
		w.pass(5 * time.Minute)
		w.equal("the files are the same", maps.EqualFunc(before, w.files(), slices.Equal), true)
	})
}
