package gateway

import "time"

// What has been written to a client that has yet to take it is memory too, mostly the kernel's. A connection pays for it
// after the write, and gives way before the next: when its holder has its share, it writes little, and only once its queue is empty.

const (
	// So much is a part of every connection's cost. It lets each go on, however little there is to share.
	freeQueue    = 3 << 10
	measureEvery = time.Second
)

// room is how much may be written now. If it is 0, ask again after a pause.
func (w *wire) room() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.listener.budget.queues.Short(w.holder) {
		return writeBytes
	}
	if w.measureLocked(); w.queued > freeQueue/2 {
		return 0
	}
	return freeQueue - w.queued
}

// longer gives the pauses between such questions.
func longer(pause time.Duration) time.Duration { return min(max(2*pause, timerTick/2), measureEvery) }

// wrote counts bytes that the kernel has taken, and those that wait for it. It asks the kernel only when they might not be paid for.
func (w *wire) wrote(taken, waiting int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued += taken + waiting - w.waiting
	if w.waiting = waiting; w.queued > freeQueue+w.paidQueue {
		w.measureLocked()
	}
}

// measureLocked pays for what is queued now, and sees to it that this is done again for as long as anything is.
func (w *wire) measureLocked() {
	if w.queued = 0; !w.closed {
		w.queued = w.Queued() + w.waiting
	}
	if due := max(0, w.queued-freeQueue); due != w.paidQueue {
		w.listener.budget.queues.Add(w.holder, int64(due-w.paidQueue))
		w.paidQueue = due
	}
	if w.paidQueue > 0 && !w.measureDue {
		w.measureDue = true
		w.listener.budget.timers.after(measureEvery, w.measureAgain)
	}
}

func (w *wire) measureAgain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.measureDue = false
	switch w.measureLocked(); {
	case w.closeBy == 0:
	case w.paidQueue == 0:
		w.closeLocked()
	case clock() > w.closeBy:
		w.resetLocked()
	}
}

// Close ends the connection for its users at once. If the client has much yet to take, the file stays open and
// paid for until it has, or for stallTimeout: the kernel would keep a closed one's queue for minutes.
func (w *wire) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting = 0; w.queued > freeQueue {
		w.measureLocked()
	}
	if w.paidQueue == 0 {
		w.closeLocked()
	} else if w.closeBy == 0 {
		w.closeBy = clock() + stallTimeout
		_, _ = w.TCP.CloseRead(), w.TCP.CloseWrite() // these fail only if the client has reset it
	}
	return nil
}

// reset closes the connection, and drops what the client has yet to take.
func (w *wire) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resetLocked()
}

func (w *wire) resetLocked() {
	if w.Queued() > 0 {
		_ = w.TCP.SetLinger(0) // fails only once closed
	}
	w.closeLocked()
}

func (w *wire) closeLocked() {
	if !w.closed {
		w.closed = true
		w.Conn.Close()
		w.measureLocked()
		w.chargeLocked(-1)
	}
	w.listener.leave(w) // each time, as a read may have been weighed since
}
