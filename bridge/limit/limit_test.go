package limit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/metrics"
)

func status(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return http.StatusOK
}

func TestTakeAgreesWithAModelAndLeavesNothingBehind(t *testing.T) {
	const total, unit, bytes = 40, 10, 320
	m, random := metrics.New("test"), rand.New(rand.NewPCG(1, 2))
	memory := New("memory", "memory", bytes, m)
	l := New("turns", "turns", total, m).Costs(memory, unit)
	holders, held, used := []string{"", "a", "b", "c", "d", "e"}, map[string]int64{}, int64(0)
	seen := map[int]bool{}
	for range 5000 {
		holder, other, n := holders[random.IntN(len(holders))], holders[random.IntN(len(holders))], 1+random.Int64N(3)
		switch action := random.IntN(8); {
		case action == 0 && held[holder] >= n:
			l.Move(holder, other, n)
			held[holder] -= n
			held[other] += n
		case action < 4 && held[holder] >= n:
			l.Give(holder, n)
			held[holder], used = held[holder]-n, used-n
		default:
			want := http.StatusOK
			switch {
			case holder != "" && (held[holder]+n)*unit > bytes/4:
				want = http.StatusTooManyRequests
			case (used+n)*unit > bytes-bytes/32:
				want = http.StatusServiceUnavailable
			default:
				held[holder], used = held[holder]+n, used+n
			}
			if got := status(l.Take(holder, n)); got != want {
				t.Fatalf("%q takes %d of %v: got %d, want %d", holder, n, held, got, want)
			}
			seen[want] = true
		}
	}
	for holder, n := range held {
		l.Give(holder, n)
	}
	if len(seen) != 3 || l.Used() != 0 || memory.Used() != 0 || len(l.held)+len(memory.held) != 0 {
		t.Errorf("outcomes %v; left: %v and %v", seen, l.held, memory.held)
	}
}

func TestTheLastEighthIsShort(t *testing.T) {
	l := New("memory", "memory", 3200, metrics.New("test"))
	l.Add("a", 710)
	if own, all := l.Excess("a"); own != 10 || all != 0 || l.Short("b") {
		t.Errorf("one holder is short by %d, and all by %d", own, all)
	}
	l.Add("", 2100)
	if own, all := l.Excess("b"); own != 0 || all != 10 || !l.Short("") {
		t.Errorf("another is short by %d, and all by %d", own, all)
	}
}

func TestARateGivesABurstAndThenOneASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Rate
		allowed := func(holder string) (n int) {
			for ; n < 1000 && r.Allows(holder); n++ {
				r.Count(holder)
			}
			return n
		}
		got := []int{allowed("a"), allowed("b"), allowed("")}
		time.Sleep(3 * time.Second)
		got = append(got, allowed("a"))
		time.Sleep(time.Hour)
		if got = append(got, allowed("a"), len(r.paidOff)); fmt.Sprint(got) != "[100 100 1000 3 100 1]" {
			t.Errorf("got %v", got)
		}
	})
}

func TestNobodyFloodsTheLogOrDrownsAnother(t *testing.T) {
	var out bytes.Buffer
	log := Log{Out: zerolog.New(&out)}
	ctx, stop := context.WithCancel(t.Context())
	for i := range 5000 {
		log.Print(Line{Message: "refused", Address: fmt.Sprint("2001:db8::", i/2), Reason: "invalid"}, nil)
		log.Print(Line{Message: "refused", Subject: "ticket", Holder: "conversation noisy", Address: fmt.Sprint(i), Reason: "sockets"}, nil)
	}
	log.Print(Line{Message: "refused", Subject: "ticket", Holder: "conversation quiet", Reason: "sockets"}, nil)
	stop()
	log.Run(ctx)
	for _, want := range []string{
		`"holder":"conversation quiet"`, `"holder":"conversation noisy","reason":"sockets","of":"refused","count":4990`, `"of":"refused","count":4950`,
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no line has %s", want)
		}
	}
	if lines := strings.Count(out.String(), "\n"); lines > 100 {
		t.Errorf("%d lines", lines)
	}
}
