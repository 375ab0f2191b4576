package schedule

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

func TestHeldMessagesOutliveACrashAndKeepTheirOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		w.equal("receipt", w.post(Post{Text: "one", ID: " a\n"}, held), Receipt{"a", 0, held})
		w.must(w.HoldReply(room, "b", "reply"))
		w.crash()
		w.wantMetric(w.config.Metrics.HeldMessages, 2)
		w.with(func() { w.socket = live }) // the post overtakes the call to Attached
		w.equal("receipt", w.post(Post{Text: "two", ID: "c"}, delivered), Receipt{"c", 1, delivered})
		w.equal("received", snapshot(w, &w.received), []Message{{"a", "one"}, {"b", "reply"}, {"c", "two"}})
		w.wantHistory("one", "two")
		w.wantMetric(w.config.Metrics.Messages[delivered], 3)
		w.pass(flushAfter)
		w.crash()
		w.wantNothingLeft()
	})
}

func TestIDIsRememberedForADay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restartAfter(23 * time.Hour)
		w.setSocket(live)
		id := w.post(Post{Text: "one"}, delivered).ID
		w.restartAfter(day - time.Second)
		w.post(Post{Text: "one", ID: id}, duplicate)
		_, err := w.Post(w.Context(), room, Post{Text: "two", ID: id})
		w.refused(err, http.StatusConflict, "another text")
		_, err = w.Post(w.Context(), "elsewhere", Post{Text: "two", ID: id})
		w.must(err)
		w.pass(time.Second)
		w.post(Post{Text: "three", ID: id}, delivered)
		w.wantHistory("one", "two", "three")

		w.restartAfter(2 * day)
		w.must(w.store.view(func(tx *txn) error {
			w.equal("days of ids", count(tx, seenBucket, nil), 0)
			return nil
		}))
	})
}

func TestUnheardMessageLeavesNoTrace(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		optional := Post{Text: "now or never", ID: "a", Hold: new(false)}
		w.post(optional, unheard)
		w.crash()
		w.setSocket(dead)
		together(2, func(int) { w.post(optional, unheard) }) // neither is told that the other has seen to it
		w.wantHistory()
		w.setSocket(live)
		w.wantReceived()
		w.post(optional, delivered)
		w.post(optional, duplicate)
		w.wantHistory(optional.Text)
		w.equal("forwarded", len(snapshot(w, &w.forwardedPosts)), 0)
		w.wantNothingLeft()
	})
}

func TestPostsBehindADeadSocketDoNotAddUpTheirWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setSocket(dead)
		var want []string
		for i := range 30 {
			want = append(want, strconv.Itoa(i))
		}
		together(len(want), func(i int) {
			time.Sleep(time.Duration(i) * 300 * time.Millisecond)
			began := time.Now()
			w.equal("sockets", w.post(Post{Text: want[i]}, held).Sockets, 1)
			if took := time.Since(began); took > 5*time.Second+secondChance || i == 0 && took < 5*time.Second {
				w.Errorf("post %d took %v", i, took)
			}
		})
		w.setSocket(live)
		w.wantNothingLeft()
		w.wantReceived(want...)
	})
}

func TestMessageGoesOnWhenItsSenderHangsUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		w.setSocket(dead)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		_, err := w.Post(ctx, room, Post{Text: "one", ID: "a"})
		w.refused(err, http.StatusRequestTimeout, "is stored")
		w.post(Post{Text: "one", ID: "a"}, duplicate)
		w.pass(4 * time.Second)
		w.equal("forwarded", snapshot(w, &w.forwardedPosts), []map[string]string{{"text": "one", "id": "a", "conversation_id": room, "handle": "bot"}})
		w.wantHistory("one")
		w.wantNothingLeft()
	})
}

func TestPostAfterRunIsHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stop()
		s, err := Open(w.config)
		w.must(err)
		ctx, cancel := context.WithCancel(w.Context())
		cancel()
		s.Run(ctx, w)
		w.Service = s
		w.post(Post{Text: "one"}, held)
		w.post(Post{Text: "two", Hold: new(false)}, unheard)
		w.must(s.Close())
		w.start()
		w.setSocket(live)
		w.wantReceived("one")
		w.wantHistory("one")
	})
}

func TestFallbackOutcomes(t *testing.T) {
	for name, c := range map[string]struct {
		statuses []int
		outcome  string
		took     time.Duration
	}{
		"recovers":          {[]int{500, 429, 408}, forwarded, 1750 * time.Millisecond},
		"keeps failing":     {slices.Repeat([]int{503}, 50), held, 3750 * time.Millisecond},
		"refuses":           {[]int{400}, held, 0},
		"redirects to GET":  {[]int{302}, held, 0},
		"redirects to POST": {[]int{308}, forwarded, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.withFallback(c.statuses...)
				began := time.Now()
				w.post(Post{Text: "one"}, c.outcome)
				w.equal("wait", time.Since(began), c.took)
				w.must(w.HoldReply(room, "id", "reply"))
				w.pass(time.Second)
				w.withFallback() // what is held stays so, though the fallback works now
				w.setSocket(live)
				if c.outcome == held {
					w.wantReceived("one", "reply")
				} else {
					w.wantReceived("reply")
				}
				w.wantHistory("one")
				w.wantNothingLeft()
			})
		})
	}
}

func TestFallbackIsNotRedirectedElsewhereOrOutOfTLS(t *testing.T) {
	post := func(url string) *http.Request { return httptest.NewRequest(http.MethodPost, url, nil) }
	for _, c := range []struct {
		from, to string
		follows  bool
	}{
		{"https://hook.test/a", "https://hook.test/b", true},
		{"http://hook.test/a", "https://hook.test/a", true},
		{"https://hook.test/a", "http://hook.test/a", false},
		{"https://hook.test/a", "https://other.test/a", false},
	} {
		if err := newFallbackClient().CheckRedirect(post(c.to), []*http.Request{post(c.from)}); (err == nil) != c.follows {
			t.Errorf("from %s to %s: %v", c.from, c.to, err)
		}
	}
}

func TestUnreachableFallbackHoldsAllAtOnceAndKeepsItsURLSecret(t *testing.T) {
	inWorld(t, func(w *world) {
		var log strings.Builder
		w.config.Log = zerolog.New(zerolog.SyncWriter(&log))
		w.config.FallbackURL = w.server + "/v1/secret"
		w.setAgent(false)
		w.restartAfter(0)
		began := time.Now()
		together(20, func(int) { w.post(Post{Text: "private"}, held) })
		w.equal("wait", time.Since(began), 3750*time.Millisecond)
		w.stop()
		if text := log.String(); !strings.Contains(text, "TTY_FALLBACK_URL") || strings.Contains(text, "secret") || strings.Contains(text, "private") {
			w.Errorf("log = %s", text)
		}
	})
}

func TestScheduledTextsWaitForTheFallbackInOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback(slices.Repeat([]int{502}, 12)...)
		w.add(Request{Text: "one", In: "1s"})
		w.add(Request{Text: "two", In: "2s"})
		w.pass(10 * time.Second)
		w.crash()
		w.pass(time.Minute)
		var texts []string
		for _, post := range snapshot(w, &w.forwardedPosts) {
			texts = append(texts, post["text"])
		}
		w.equal("forwarded", texts, []string{"one", "two"})
		w.wantNothingLeft()
	})
}

func TestHistoryIsRetriedUnlessRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.with(func() { w.verbatimStatus = []int{500, 503, 200, 400, 501} })
		w.setSocket(live)
		began := time.Now()
		for _, text := range []string{"retried", "refused", "unsupported", "last"} {
			w.post(Post{Text: text}, delivered)
		}
		w.equal("the sockets' wait", time.Since(began), time.Duration(0))
		w.pass(time.Second)
		w.wantHistory("retried", "last")
		w.wantNothingLeft()
	})
}

func TestTurnWaitsForHistoryButNotLong(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAgent(false)
		together(2*historyWorkers, func(i int) { _, _ = w.Post(w.Context(), strconv.Itoa(i), Post{Text: "others"}) })
		w.post(Post{Text: "one"}, held)
		began := time.Now()
		w.AwaitHistory(w.Context(), "idle")
		w.AwaitHistory(w.Context(), room)
		w.equal("wait", time.Since(began), historyWait)

		w.with(func() { w.down = false }) // no probe has noticed, and the others hold every worker
		w.AwaitHistory(w.Context(), room)
		w.equal("wait", time.Since(began), historyWait)
		w.wantHistory("one")
		w.wantMetric(w.config.Metrics.VerbatimBacklog, 2*historyWorkers)
		w.setAgent(true)
		w.pass(agentPoll)
		w.wantMetric(w.config.Metrics.VerbatimBacklog, 0)
	})
}

func TestBadPostsAreRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, c := range []struct {
			post   Post
			status int
			cause  string
		}{
			{Post{}, 400, "blank"},
			{Post{Text: "\uFEFF \r\n\u00a0"}, 400, "blank"},
			{Post{Text: "\xff"}, 400, "UTF-8"},
			{Post{Text: strings.Repeat("😀", maxTextChars/2) + "!"}, 413, "200000"},
			{Post{Text: "hi", ID: "a\x00b"}, 400, "id"},
			{Post{Text: "hi", ID: strings.Repeat("a", 257)}, 400, "256"},
		} {
			_, err := w.Post(w.Context(), room, c.post)
			w.refused(err, c.status, c.cause)
		}
		w.wantNothingLeft()
	})
}

func TestLargeMailboxIsDeliveredInParts(t *testing.T) {
	inWorld(t, func(w *world) {
		longest := strings.Repeat("x", maxTextChars)
		for _, text := range []string{"a", longest, "b", longest} {
			w.post(Post{Text: text}, held)
		}
		w.must(w.HoldReply(room, "long", strings.Repeat("x", 2*maxOfferBytes)))
		w.post(Post{Text: "a"}, held)
		w.post(Post{Text: "b"}, held)
		w.setSocket(live)
		w.equal("batches", snapshot(w, &w.batches), []int{1, len(longest) + 1, len(longest), 2 * maxOfferBytes, 2})
	})
}

func TestFullMailboxRefusesAndExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fillMailbox()
		_, err := w.Post(w.Context(), room, Post{Text: "more", ID: "a"})
		w.refused(err, http.StatusTooManyRequests, "1000 held")
		w.post(Post{Text: "more", Hold: new(false)}, unheard)
		w.restartAfter(keepFor - time.Second)
		w.wantMetric(w.config.Metrics.HeldMessages, maxHeld)
		w.pass(expireEvery)
		w.wantMetric(w.config.Metrics.Messages[expired], maxHeld)
		w.wantNothingLeft()
		w.post(Post{Text: "more", ID: "a"}, held) // the refusal did not use up the id
	})
}

// Posts, sockets, outages and crashes come in a random order. Each outcome must be true, and nothing lost.
func TestRandomLives(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(w *world) { liveRandomly(w, rand.New(rand.NewPCG(seed, 0)), seed%2 == 0) })
		})
	}
}

func liveRandomly(w *world, random *rand.Rand, fallback bool) {
	if fallback {
		w.withFallback()
	}
	var posts sync.WaitGroup
	var outcomes [100]string
	for i := range outcomes {
		switch random.IntN(8) {
		case 0, 1, 2:
			w.setSocket(socketState(random.IntN(3)))
		case 3:
			w.setAgent(random.IntN(2) == 0)
		case 4:
			w.with(func() { w.fallbackStatus = slices.Repeat([]int{500}, random.IntN(12)) })
		case 5:
			posts.Wait()
			w.crash()
		}
		post := Post{Text: fmt.Sprintf("%03d", i), Hold: new(random.IntN(5) > 0)}
		posts.Go(func() {
			receipt, err := w.Post(w.Context(), room, post)
			if outcomes[i] = receipt.Outcome; err != nil {
				w.Error(err)
			}
		})
		synctest.Wait()
		time.Sleep(time.Duration(random.IntN(3)) * time.Second)
	}
	posts.Wait()
	w.setAgent(true)
	w.setSocket(live)
	w.wantNothingLeft()

	var arrived, sent, kept []string
	for _, text := range w.receivedTexts() {
		if !slices.Contains(arrived, text) {
			arrived = append(arrived, text)
		}
	}
	for _, post := range snapshot(w, &w.forwardedPosts) {
		if !slices.Contains(sent, post["text"]) {
			sent = append(sent, post["text"])
		}
	}
	for i, outcome := range outcomes {
		text := fmt.Sprintf("%03d", i)
		bySocket, byFallback := slices.Contains(arrived, text), slices.Contains(sent, text)
		if !map[string]bool{delivered: bySocket, forwarded: byFallback, held: bySocket || byFallback, unheard: !bySocket && !byFallback}[outcome] {
			w.Errorf("%s was %s, but reached a socket: %v, and the fallback: %v", text, outcome, bySocket, byFallback)
		}
		if outcome != unheard {
			kept = append(kept, text)
		}
	}
	w.wantHistory(kept...)
	if arrived = slices.DeleteFunc(arrived, func(text string) bool { return slices.Contains(sent, text) }); !slices.IsSorted(arrived) {
		w.Errorf("out of order: %v", arrived)
	}
}
