package gateway

import (
	"context"
	"time"
)

// One heartbeat does the work of several timers for every socket. These count its beats.
const (
	beatEvery     = time.Second
	pingEvery     = 20
	silentAfter   = 60
	draggingAfter = 300
)

const (
	// A proxy may hold megabytes, and a ping behind them. So pings go among the data too, and a client
	// that reads this many bytes a second, or more, answers one in time. A large frame earns it more time.
	slowestReader = 2 << 10
	pingAfter     = 64 << 10

	// Closing a socket whose TLS buffer has grown by less than this frees too little to be worth it.
	worthClosing = 4 << 10
)

// heartbeat pings sockets, and closes the silent and the expired, until ctx ends.
func (g *Gateway) heartbeat(ctx context.Context) {
	beats := time.NewTicker(beatEvery)
	defer beats.Stop()
	var sockets []*socket
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-beats.C:
			sockets = g.sockets.appendAll(sockets[:0])
			for _, s := range sockets {
				s.beat(now)
			}
			g.reclaim(sockets)
		case <-g.budget.short:
			began := time.Now()
			sockets = g.sockets.appendAll(sockets[:0])
			g.reclaim(sockets)
			time.Sleep(min(10*time.Since(began), beatEvery/20)) // so that it takes a small part of the time
		}
		clear(sockets)
	}
}

func (s *socket) beat(now time.Time) {
	s.age++
	s.quiet++
	if s.heard.Swap(false) {
		s.quiet = 0
	}
	spent := s.inMessage.Load()
	if spent > 0 {
		s.inMessage.CompareAndSwap(spent, spent+1)
	}
	switch {
	case !s.gateway.config.Authority.Live(s.grant.Load(), now):
		s.close(closeExpired)
	case s.quiet >= silentAfter+int(s.reading.Load()/slowestReader):
		s.close(closeSilent)
	case spent > draggingAfter:
		s.close(closeDragging)
	case s.age%pingEvery == 0 || s.written.Load() > s.pinged.Load():
		s.queuePing()
		s.FlushLater()
	}
}

// reclaim asks idle sockets to reconnect if a large message has grown their TLS buffers, as nothing else makes crypto/tls
// let go of those. It does so while memory is short, and while those buffers take more of it than they leave for turns.
func (g *Gateway) reclaim(sockets []*socket) {
	var open []*socket
	var kept, freed int64
	freedBy := map[string]int64{}
	for _, s := range sockets {
		switch grown := s.wire.grown.Load(); {
		case grown < worthClosing:
		case s.isClosing():
			freed, freedBy[s.holder] = freed+grown, freedBy[s.holder]+grown
		default:
			open, kept = append(open, s), kept+grown
		}
	}
	for _, s := range open {
		own, all := g.budget.memory.Excess(s.holder)
		needed := own > freedBy[s.holder] || all > freed || kept-freed > g.budget.spareMemory()
		if needed && !s.wire.receiving.Load() && s.inMessage.Load() == 0 && !s.session.Busy() {
			s.close(closeMemory)
			grown := s.wire.grown.Load()
			kept, freed, freedBy[s.holder] = kept-grown, freed+grown, freedBy[s.holder]+grown
		}
	}
}
