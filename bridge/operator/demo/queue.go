package demo

import (
	"context"
	"slices"
	"sync"
)

// queues gives each conversation to one request at a time, in order of arrival.
type queues struct {
	mu     sync.Mutex
	places map[string][]*place
}

type place struct {
	unopposed bool          // it was first when it joined
	turn      *Turn         // nil for a write to the history
	first     chan struct{} // closed on reaching the front
}

// join takes the last place in a conversation's queue. The caller must leave.
func (q *queues) join(id string, turn *Turn) (p *place, leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p = &place{turn: turn, first: make(chan struct{})}
	if len(q.places[id]) == 0 {
		close(p.first)
		p.unopposed = true
	}
	put(&q.places, id, append(q.places[id], p))
	return p, func() { q.leave(id, p) }
}

func (q *queues) leave(id string, p *place) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.places[id], p)
	rest := slices.Delete(q.places[id], i, i+1)
	if len(rest) == 0 {
		delete(q.places, id)
		return
	}
	q.places[id] = rest
	if i == 0 {
		close(rest[0].first)
	}
}

// turns lists a conversation's running turn, then its waiting ones.
func (q *queues) turns(id string) (turns []*Turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range q.places[id] {
		if p.turn != nil {
			turns = append(turns, p.turn)
		}
	}
	return turns
}

// wait reports whether the place reached the front before ctx ended.
func (p *place) wait(ctx context.Context) bool {
	select {
	case <-p.first:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
