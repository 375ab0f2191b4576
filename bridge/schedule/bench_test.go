package schedule

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/metrics"
)

// A sink is a socket on every conversation. Each message that it takes goes to taken, if set.
type sink struct {
	Conversations
	attached atomic.Bool
	taken    chan struct{}
}

func (k *sink) Deliver(_ context.Context, _ string, messages []Message) (int, bool) {
	if !k.attached.Load() {
		return 0, false
	}
	for i := 0; i < len(messages) && k.taken != nil; i++ {
		k.taken <- struct{}{}
	}
	return 1, true
}

// openBench opens a service whose agent is down, so that the store is all that is timed.
func openBench(b *testing.B, dir string) *Service {
	m := metrics.New("")
	s, err := Open(Config{DataDir: dir, Agent: operator.New(operator.Config{Metrics: m}), Metrics: m})
	check(b, err)
	return s
}

func runBench(b *testing.B, k *sink) *Service {
	s := openBench(b, b.TempDir())
	go s.Run(b.Context(), k)
	b.Cleanup(func() {
		<-s.stopped
		check(b, s.Close())
	})
	return s
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Error(err)
	}
}

func BenchmarkPost(b *testing.B) {
	for _, senders := range []int{1, 64} {
		b.Run("senders="+strconv.Itoa(senders), func(b *testing.B) {
			var k sink
			k.attached.Store(true)
			s := runBench(b, &k)
			var left atomic.Int64
			left.Store(int64(b.N))
			b.ResetTimer()
			together(senders, func(int) {
				for left.Add(-1) >= 0 {
					_, err := s.Post(b.Context(), room, Post{Text: "Standup in five minutes."})
					check(b, err)
				}
			})
		})
	}
}

func BenchmarkPostToAFillingMailbox(b *testing.B) {
	s, post := runBench(b, new(sink)), Post{Text: strings.Repeat("x", 10_000)}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		_, err := s.Post(b.Context(), strconv.Itoa(i/maxHeld), post)
		check(b, err)
	}
}

func BenchmarkNothingPending(b *testing.B) {
	s := runBench(b, new(sink))
	b.ReportAllocs()
	for b.Loop() {
		s.Attached(room)
		s.AwaitHistory(b.Context(), room)
	}
}

func BenchmarkDeliver1000Held(b *testing.B) {
	k := sink{taken: make(chan struct{}, maxHeld)}
	s := runBench(b, &k)
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		k.attached.Store(false)
		conversation := strconv.Itoa(i)
		together(maxHeld, func(int) { check(b, s.HoldReply(conversation, "id", strings.Repeat("x", 200))) })
		b.StartTimer()
		k.attached.Store(true)
		s.Attached(conversation)
		for range maxHeld {
			<-k.taken
		}
		check(b, s.store.flush())
	}
}

func BenchmarkAddAndFire10000Schedules(b *testing.B) {
	const conversations = 100
	k := sink{taken: make(chan struct{}, conversations*maxSchedules)}
	k.attached.Store(true)
	s := runBench(b, &k)
	for b.Loop() {
		together(conversations, func(i int) {
			for range maxSchedules {
				_, err := s.Add(strconv.Itoa(i), Request{Text: "Standup in five minutes.", In: "1ms"})
				check(b, err)
			}
		})
		for range cap(k.taken) {
			<-k.taken
		}
	}
}

func BenchmarkOpenFullStore(b *testing.B) {
	dir, text := b.TempDir(), strings.Repeat("x", 1000)
	s, messages := openBench(b, dir), 0
	for ; s.store.used < maxStoreBytes; messages += maxHeld {
		check(b, s.store.update(func(tx *txn) (err error) {
			for i := 0; i < maxHeld && err == nil; i++ {
				err = s.put(tx, letter{Message{newID(), text}, strconv.Itoa(i), toSocket | toHistory}, nil)
			}
			return err
		}))
	}
	check(b, s.Close())
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for b.Loop() {
		check(b, openBench(b, dir).Close())
	}
	before := heap()
	reopened := openBench(b, dir)
	b.ReportMetric(heap()-before, "heap-MiB")
	b.ReportMetric(float64(messages), "messages")
	check(b, reopened.Close())
	runtime.KeepAlive(s) // or its end would be taken off the figure
}

func BenchmarkPlanRecurringPrompt(b *testing.B) {
	s := &Service{config: Config{Zone: time.UTC}}
	for b.Loop() {
		_, err := s.plan(room, Request{Prompt: "report", Cron: "59 23 29 2 *", Timezone: "Europe/Berlin"})
		check(b, err)
	}
}
