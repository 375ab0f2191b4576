package demo

import "sync"

const maxRecent = 512

// recent remembers the last maxRecent values put in it, each under its own key.
type recent[T any] struct {
	mu     sync.Mutex
	values map[string]T
	keys   [maxRecent]string // a ring
	next   int
}

func (r *recent[T]) put(key string, value T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.values, r.keys[r.next])
	r.keys[r.next] = key
	r.next = (r.next + 1) % maxRecent
	put(&r.values, key, value)
}

func (r *recent[T]) get(key string) (T, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	value, ok := r.values[key]
	return value, ok
}

// put stores into a map that may still be nil.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = make(map[K]V)
	}
	(*m)[key] = value
}
