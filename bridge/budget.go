package bridge

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// What the bookkeeping itself weighs, so that many small things are bounded too.
const (
	chunkCost        = 64
	entryCost        = 96
	endCost          = 256
	conversationCost = 1024
)

// A budget counts the memory of all logs and queues.
type budget struct {
	limit      int64
	used       atomic.Int64
	reclaiming sync.Mutex
}

// nearlyFull leaves room for the lines that running turns have in hand.
func (b *budget) nearlyFull() bool { return b.used.Load() > b.limit/8*7 }

func (c *conversation) countExcessLocked(t *turn) {
	if excess := t.translator.Excess(); excess != t.excess {
		c.hub.memory.used.Add(int64(excess - t.excess))
		t.excess = excess
	}
}

// reclaim keeps memory under the limit: finished turns go first, then the oldest
// part of the largest logs and the text of the longest rounds, then the sockets that are furthest behind.
func (h *Hub) reclaim() {
	b := &h.memory
	if !b.nearlyFull() {
		return
	}
	b.reclaiming.Lock()
	defer b.reclaiming.Unlock()
	if !b.nearlyFull() {
		return
	}
	// Free an eighth, so that one survey of all conversations pays for many frames.
	over := func() bool { return b.used.Load() > b.limit/8*6 }

	conversations := h.all()
	dropFinished(conversations, over)
	for over() {
		logs, queues, logBytes := survey(conversations)
		// Cutting a log frees nothing that a queue still holds, so stalled sockets must not empty every log.
		largest := logs
		if len(queues) > 0 && int64(logBytes) <= b.limit/4 {
			largest = queues
		}
		if len(largest) == 0 {
			return
		}
		for _, holder := range largest {
			if over() && holder.size > largest[0].size/2 {
				holder.shrink()
			}
		}
	}
}

// dropFinished drops finished turns, from the conversation that has been quiet longest.
func dropFinished(conversations []*conversation, over func() bool) {
	quietSince := make(map[*conversation]time.Time, len(conversations))
	for _, c := range conversations {
		c.mu.Lock()
		if n := len(c.log.ends); n > 0 {
			quietSince[c] = c.log.ends[n-1].at
		}
		c.mu.Unlock()
	}
	slices.SortFunc(conversations, func(a, b *conversation) int { return quietSince[a].Compare(quietSince[b]) })
	for _, c := range conversations {
		if !over() {
			return
		}
		c.mu.Lock()
		for over() && c.log.first() < c.finishedBeforeLocked() {
			c.log.dropOldest()
		}
		c.endEpochLocked()
		c.unlockOnly()
	}
}

// A holder is a log, a long round or a queue, and the way to make it smaller.
type holder struct {
	size   int
	shrink func()
}

// survey lists the logs and the queues that hold anything, largest first.
func survey(conversations []*conversation) (logs, queues []holder, logBytes int) {
	for _, c := range conversations {
		c.mu.Lock()
		if size := c.log.size; size > 0 {
			logBytes += size
			logs = append(logs, holder{size, func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				for c.log.size > size/2 {
					c.log.dropOldest()
				}
			}})
		}
		if t := c.running; t != nil && t.excess > 0 {
			logBytes += t.excess
			logs = append(logs, holder{t.excess, func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				t.translator.Shrink()
				c.countExcessLocked(t)
			}})
		}
		for _, s := range slices.Concat(c.sessions, c.leaving) {
			if size := s.queue.held(); size > 0 {
				queues = append(queues, holder{size, s.shed})
			}
		}
		c.mu.Unlock()
	}
	largestFirst := func(a, b holder) int { return cmp.Compare(b.size, a.size) }
	slices.SortFunc(logs, largestFirst)
	slices.SortFunc(queues, largestFirst)
	return logs, queues, logBytes
}
