package gateway

import (
	"cmp"
	"math"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ttygate/ttygate/bridge/limit"
)

// What a connection takes of the memory limit, as test/sharing measures it, with the kernel's part.
const (
	// SocketBytes is for an idle socket.
	SocketBytes = 15<<10 + kernelBytes
	// An HTTP connection has net/http's buffers, a second goroutine and a deeper stack. So has a handshake, nearly.
	requestBytes = 40<<10 + kernelBytes
	kernelBytes  = 4<<10 + freeQueue
	// These hold a TLS input buffer of this size. It grows to fit the largest records that the client sends, and never shrinks.
	usualTLSBuffer = 4 << 10
)

const (
	// AdminConnections may be pending on the admin listener, whatever goes on at the main one.
	AdminConnections = 32
	// So many may be pending on the main one, however short memory is.
	fewestHandshakes = 128

	// The holder of connections that have shown no credential. No subject's or conversation's is spelt so.
	strangers = "strangers"
)

// A budget is the open files and the memory that connections share.
type budget struct {
	files, handshakes int64

	connections *limit.Limiter // that have shown a credential; the last eighth of the files is left for those that are pending
	memory      *limit.Limiter // for those, and for turns and downloads
	queues      *limit.Limiter // what has been written, and the client has yet to take
	largeReads  *limit.Limiter // a read that waits keeps its buffer, so only some sockets may read with a large one
	writers     *limit.Limiter // goroutines that are writing to a socket, besides the flusher's
	short       chan struct{}  // says that memory is; never closed
	evictions   prometheus.Counter
	timers      timers
}

func newBudget(config *Config) *budget {
	files := cmp.Or(int64(config.MaxConnections), math.MaxInt32)
	return &budget{
		files: files, handshakes: cmp.Or(int64(config.MaxHandshakes), fewestHandshakes), memory: config.Memory,
		connections: limit.New("connections", "the connections that its limit on open files allows", files-files/8, config.Metrics),
		queues:      limit.New("memory", "", cmp.Or(config.MaxQueued, math.MaxInt64), config.Metrics),
		largeReads:  limit.New("memory", "", 128, config.Metrics),
		writers:     limit.New("memory", "", 128, config.Metrics),
		timers:      timers{added: make(chan struct{}, 1)},
		short:       make(chan struct{}, 1), evictions: config.Metrics.Refusals["handshakes"],
	}
}

func (b *budget) spareMemory() int64 { return max(0, b.memory.Total()-b.memory.Used()) }

// fitsHandshake lets pending connections borrow some spare memory. They are not charged for it, so that no stranger can get a user refused.
func (b *budget) fitsHandshake(pending int) bool {
	return int64(pending) < min(b.handshakes, b.files-b.connections.Used(), fewestHandshakes+b.spareMemory()/4/requestBytes)
}

func (b *budget) forHeaders() int64 { return min(64<<20, 4<<20+b.spareMemory()/8) }

// headerBytes is the memory that a request's headers take beyond the usual.
func headerBytes(r *http.Request) int64 {
	const perField, usual = 64, 8 << 10
	size := 2*len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += perField + len(name) + len(value)
		}
	}
	return int64(max(0, size-usual))
}

// admit charges a connection to the holder of the credential that it has just shown, until it closes or shows another.
// With anyFile it may have one of the files of the pending, so that those behind it wait in the backlog and are not refused.
func (w *wire) admit(holder string, bytes int64, anyFile bool) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return net.ErrClosed
	}
	b := w.listener.budget
	w.chargeLocked(-1)
	if anyFile {
		b.connections.Add(holder, 1)
	} else {
		err = b.connections.Take(holder, 1)
	}
	if err == nil {
		if err = b.memory.Take(holder, bytes+w.grown.Load()); err != nil {
			b.connections.Give(holder, 1)
		}
	}
	if err != nil {
		w.chargeLocked(+1)
		return err
	}
	if w.paidQueue > 0 {
		b.queues.Move(w.holder, holder, int64(w.paidQueue))
	}
	w.holder, w.base = holder, bytes
	w.listener.leave(w)
	return nil
}

// chargeLocked adds what the connection costs to its holder's account, or with -1 takes it off.
func (w *wire) chargeLocked(sign int64) {
	if b := w.listener.budget; w.holder != strangers {
		b.connections.Add(w.holder, sign)
		b.memory.Add(w.holder, sign*(w.base+w.grown.Load()))
	}
}

// upgraded lowers the charge to a socket's.
func (w *wire) upgraded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.listener.budget.memory.Give(w.holder, w.base-SocketBytes)
		w.base = SocketBytes
	}
}

// grow charges for a larger TLS buffer. That exists already, so after an error the connection must close.
func (w *wire) grow(grown int64) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b, more := w.listener.budget, grown-w.grown.Swap(grown)
	if w.closed || w.holder == strangers {
		return nil
	}
	if err = b.memory.Take(w.holder, more); err != nil {
		b.memory.Add(w.holder, more)
	}
	if b.memory.Short(w.holder) || b.memory.Used() > b.spareMemory() {
		signal(b.short)
	}
	return err
}
