package schedule

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Whatever the order of wakes, failures and delays: no wake is missed, a conversation
// never has two workers, only urgent work goes past the pool's size, and nothing is left.
func TestPoolUnderRandomWakes(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const size = 3
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			pending, working, ordinary := map[string]bool{}, map[string]bool{}, 0
			p := newPool(size, func(_ context.Context, conversation string, urgent bool) (retry bool) {
				mu.Lock()
				defer mu.Unlock()
				if !urgent {
					ordinary++
					defer func() { ordinary-- }()
				}
				if working[conversation] || ordinary > size {
					t.Errorf("seed %d: %s began beside %v", seed, conversation, working)
				}
				retry, working[conversation] = random.IntN(3) == 0, true
				pending[conversation] = pending[conversation] && retry
				pause := time.Duration(1+random.IntN(1000)) * time.Millisecond
				mu.Unlock()
				time.Sleep(pause)
				mu.Lock()
				delete(working, conversation)
				return retry
			})
			go p.run(t.Context())
			synctest.Wait()
			var ends []<-chan struct{}
			for range 200 {
				synctest.Wait()
				mu.Lock()
				conversation, urgent, pause := fmt.Sprint(random.IntN(10)), random.IntN(8) == 0, time.Duration(random.IntN(200))*time.Millisecond
				pending[conversation] = true
				mu.Unlock()
				ends = append(ends, p.wake(conversation, urgent))
				synctest.Wait()
				if mu.Lock(); urgent && !working[conversation] {
					t.Errorf("seed %d: urgent work for %s waits", seed, conversation)
				}
				mu.Unlock()
				time.Sleep(pause)
			}
			for _, done := range ends {
				<-done
			}
			synctest.Wait()
			for conversation, missed := range pending {
				if missed {
					t.Errorf("seed %d: a wake of %s was missed", seed, conversation)
				}
			}
			if len(p.jobs)+len(p.queue)+p.busy > 0 {
				t.Errorf("seed %d: left %v, %v and %d workers", seed, p.jobs, p.queue, p.busy)
			}
		})
	}
}
