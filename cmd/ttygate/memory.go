package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/ttygate/ttygate/bridge/limit"
)

const (
	// A second in which less is allocated than this counts as quiet. Pings and scrapes stay below it.
	quietBytes = 512 << 10
	// Less garbage than this is not worth a collection.
	worthReturning = 1 << 20
)

// tendMemory keeps Go's memory within what the rest leaves of the limit, and returns
// memory to the system once a load has passed. Left alone, Go takes minutes over that.
func tendMemory(ctx context.Context, l limits, shared *limit.Limiter) {
	var goLimit int64
	fit := func() {
		const step = 1 << 20 // as each change stops the world
		// An eighth is for SQLite, whose memory is not Go's, and for the pages of the program and of one mapped message.
		// The kernel holds what is queued, and up to a third of what connections and turns cost.
		want := max(l.memory/2, l.memory*7/8-l.queued-shared.Used()/3) / step * step
		if want != goLimit && os.Getenv("GOMEMLIMIT") == "" {
			goLimit = want
			debug.SetMemoryLimit(want)
		}
	}
	fit()
	if os.Getenv("GOGC") == "" {
		paceCollector(ctx, 0)
	}

	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var lastSecond, lastReturn uint64
	var mostGoroutines int
	everySecond(ctx, func() {
		fit()
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		goroutines := runtime.NumGoroutine()
		mostGoroutines = max(mostGoroutines, goroutines)
		socketsLeft := mostGoroutines > 2*goroutines+100 // which makes garbage without allocating
		if allocated-lastSecond < quietBytes && (socketsLeft || allocated-lastReturn > max(worthReturning, live/4)) {
			runtime.GC() // pooled buffers survive one collection
			debug.FreeOSMemory()
			lastReturn, mostGoroutines = allocated, goroutines
		}
		lastSecond = allocated
	})
}

// paceCollector runs after every collection. Go's default, to let the heap double,
// collects far too often while it is small, and wastes much when it is large.
// This saves a fifth of the CPU of a handshake with a ticket, and of the operator proxy.
func paceCollector(ctx context.Context, percent int) {
	const garbageAllowed = 16 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if want := min(400, max(50, int(garbageAllowed*2/(live[0].Value.Uint64()+1))*50)); want != percent {
		percent = want
		debug.SetGCPercent(percent)
	}
	if ctx.Err() == nil {
		runtime.AddCleanup(new([32]byte), func(percent int) { paceCollector(ctx, percent) }, percent)
	}
}
