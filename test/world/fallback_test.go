package world

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestFallbackOutcomes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		statuses []int
		outcome  string
		took     time.Duration
	}{
		"recovers":          {[]int{500, 429, 408}, "forwarded", 1750 * time.Millisecond},
		"keeps failing":     {slices.Repeat([]int{503}, 5), "held", 3750 * time.Millisecond},
		"hangs":             {[]int{hang, hang}, "held", 10250 * time.Millisecond},
		"refuses":           {[]int{400}, "held", 0},
		"redirects to GET":  {[]int{302}, "held", 0},
		"redirects to POST": {[]int{308}, "forwarded", 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.withFallback(c.statuses...)
				began := time.Now()
				w.post(post{Text: "one"}, c.outcome)
				w.equal("wait", time.Since(began), c.took)
				w.wantMetric(1, "messages_total", c.outcome)
				w.restartAfter(0) // what is held stays so, though the fallback works now
				w.equal("held for a socket", len(w.attach().messages()) == 1, c.outcome == "held")
				w.equal("forwarded", len(w.forwarded()) == 1, c.outcome == "forwarded")
				w.wantHistory("one")
				w.wantNothingLeft()
			})
		})
	}
}

func TestUnreachableFallbackHoldsAllAtOnceAndKeepsItsURLSecret(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		w.receiver.setDown(true)
		began := time.Now()
		together(20, func(int) { w.post(post{Text: "private"}, "held") })
		w.equal("wait", time.Since(began), 3750*time.Millisecond)
		w.equal("logged", []bool{w.logged("TTY_FALLBACK_URL"), w.logged("s3cret"), w.logged("private")}, []bool{true, false, false})
	})
}

func TestSendersDoNotQueueForAFallbackThatHangs(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback()
		w.receiver.answerWith(func(string) int { return hang })
		began := time.Now()
		together(100, func(i int) {
			receipt, _ := w.Messages.Post(w.Context(), fmt.Sprint(i), post{Text: "one"})
			w.equal("outcome", receipt.Outcome, "held")
		})
		if took := time.Since(began); took > 21*time.Second {
			w.Errorf("the last sender waited %v", took)
		}
	})
}

func TestSocketEndsTheWaitForAFailingFallback(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback(hang)
		go w.post(post{Text: "one"}, "delivered")
		w.pass(time.Second)
		w.attach().wantMessages("one")
		began := time.Now()
		w.post(post{Text: "two"}, "delivered") // though the first is still on its way there
		w.equal("wait", time.Since(began), time.Duration(0))
		w.wantNothingLeft()
		w.equal("attempts", w.receiver.attempts.Load(), int64(1))
	})
}

func TestScheduledTextsWaitForTheFallbackInOrder(t *testing.T) {
	inWorld(t, func(w *world) {
		w.withFallback(slices.Repeat([]int{502}, 12)...)
		w.add(request{Text: "one", In: "1s"})
		w.add(request{Text: "two", In: "2s"})
		w.pass(10 * time.Second)
		w.crash()
		w.pass(time.Minute)
		w.equal("forwarded", w.forwarded(), []string{"one", "two"})
		w.wantNothingLeft()
	})
}
