package bridge

import (
	"sync"
	"sync/atomic"
)

// A chunk is frames that were encoded together. It only ever grows at its end, so a
// log and any number of queues share it, and it is counted once for as long as any of them holds it.
type chunk struct {
	lines   []byte // under its conversation's lock; queues have slices of their own
	room    int    // the capacity of lines
	first   uint64 // the seq of its first frame, if it is logged
	holders atomic.Int32
	pooled  *[]byte // where lines came from, if they go back there
}

// A busy stream's chunks reuse their memory, in sizes that waste little of it.
const (
	poolStep       = 4 << 10
	smallestPooled = 4 * poolStep
)

var chunkPools [40]sync.Pool

// newChunk returns an empty chunk with room for size bytes. Once it has been held and released, its lines are gone.
func newChunk(size int) *chunk {
	class := (size + poolStep - 1) / poolStep
	if size < smallestPooled || class >= len(chunkPools) {
		return &chunk{lines: make([]byte, 0, size), room: size}
	}
	room, _ := chunkPools[class].Get().(*[]byte)
	if room == nil {
		room = new(make([]byte, 0, class*poolStep))
	}
	return &chunk{lines: *room, room: cap(*room), pooled: room}
}

func (k *chunk) cost() int { return k.room + chunkCost }

func (k *chunk) hold(b *budget) {
	if k.holders.Add(1) == 1 {
		b.used.Add(int64(k.cost()))
	}
}

func (k *chunk) release(b *budget) {
	if k.holders.Add(-1) > 0 {
		return
	}
	if b.used.Add(-int64(k.cost())); k.pooled != nil {
		chunkPools[k.room/poolStep].Put(k.pooled)
	}
}
