package transcript

import (
	"cmp"
	"slices"

	"github.com/ttygate/ttygate/bridge/store"
)

// One proof is enough, so only the first few sockets of a large audience are asked for it at once.
const askAtOnce = 2

// A debt is a result or a message that no client has shown that it has.
//
// Writing it proves nothing: a proxy, or a sleeping laptop's socket, takes writes too.
// So it goes to each new socket, until one shows that it has read past it.
type debt struct {
	store.Debt
	awaitedBy *Reader // the plain socket whose turn it ends
	offered   bool    // to the other plain sockets, as a message
	asked     int
	settled   chan struct{} // made by whoever waits for that
}

// A proof is a debt that a client has been sent, and the mark which says that it has arrived.
type proof struct{ seq, mark uint64 }

func (r *Reader) isOwed(d *debt) bool {
	return r.client.Settles && (!r.client.Operator || d.Subject == "" || d.Subject == r.client.Subject)
}

func (t *Transcript) findLocked(seq uint64) (int, bool) {
	return slices.BinarySearchFunc(t.debts, seq, func(d *debt, seq uint64) int { return cmp.Compare(d.Seq, seq) })
}

// nextOwedLocked returns the first frame from seq on that is owed to the client, or endless.
func (r *Reader) nextOwedLocked(seq uint64) uint64 {
	i, _ := r.transcript.findLocked(seq)
	for _, d := range r.transcript.debts[i:] {
		if r.isOwed(d) {
			return d.Seq
		}
	}
	return endless
}

// catchUpLocked gives a new client what it is owed from before its first frame.
func (r *Reader) catchUpLocked() {
	t := r.transcript
	if r.nextOwedLocked(0) >= r.first {
		return
	}
	r.oweLocked(0, r.first, true)
	var skipped []uint64
	for _, d := range t.debts {
		if r.client.Full && d.Seq < r.first && !d.Skipped && r.isOwed(d) {
			d.Skipped, skipped = true, append(skipped, d.Seq)
		}
	}
	if skipped != nil { // at once: the client may resume past them as soon as it has hello
		_ = t.set.Store.Update(func(tx *store.Tx) error { // logged
			for _, seq := range skipped {
				tx.Skip(t.head.Conversation, seq)
			}
			return nil
		})
	}
}

func (r *Reader) oweLocked(from, to uint64, stillDue bool) {
	if n := len(r.spans); n > 0 && !r.ended && !stillDue && r.spans[n-1].owed && !r.spans[n-1].stillDue && r.spans[n-1].to == from {
		r.spans[n-1].to = to
		r.wakeLocked()
		return
	}
	r.addLocked(span{from: from, to: to, view: r.transcript.set.AsMessage, owed: true, stillDue: stillDue})
}

// offerLocked gives the plain sockets each reply that no reader is going to bring to a client.
func (t *Transcript) offerLocked() {
	for _, d := range t.debts {
		brings := func(r *Reader) bool {
			return !r.ended && (r == d.awaitedBy || r.isOwed(d) && (r.client.Full || r.first > d.Seq))
		}
		if d.Subject == "" || d.offered || slices.ContainsFunc(t.readers, brings) {
			continue
		}
		d.offered, d.awaitedBy = true, nil
		for _, r := range t.readers {
			if r.isOwed(d) {
				r.oweLocked(d.Seq, d.Seq+1, true)
			}
		}
	}
}

// sentLocked notes that Take has gathered an owed frame.
func (r *Reader) sentLocked(out *Batch, seq uint64) {
	t := r.transcript
	if len(r.unproven) > 2*len(t.debts) { // others have settled most of them
		r.unproven = slices.DeleteFunc(r.unproven, func(p proof) bool {
			_, owed := t.findLocked(p.seq)
			return !owed
		})
	}
	r.marks++
	r.unproven = append(r.unproven, proof{seq, r.marks})
	if i, _ := t.findLocked(seq); t.debts[i].Subject == "" && t.debts[i].asked < askAtOnce {
		t.debts[i].asked++
		out.Urgent = true
	}
}

// Proven settles what the client was sent up to a Batch's mark, as it has shown that it has that.
func (r *Reader) Proven(mark uint64) { r.change(func() { r.provenLocked(mark) }) }

// ProvenThrough is Proven for a client that has shown that it has one frame, if that was sent by a Batch's mark.
func (r *Reader) ProvenThrough(seq, mark uint64) {
	r.change(func() {
		if i := slices.IndexFunc(r.unproven, func(p proof) bool { return p.seq == seq && p.mark <= mark }); i >= 0 {
			r.provenLocked(r.unproven[i].mark)
		}
	})
}

func (r *Reader) provenLocked(mark uint64) {
	var proven []uint64
	for len(r.unproven) > 0 && r.unproven[0].mark <= mark {
		proven, r.unproven = append(proven, r.unproven[0].seq), r.unproven[1:]
	}
	if proven == nil {
		return
	}
	slices.Sort(proven)
	r.transcript.provenLocked(func(d *debt) bool {
		_, found := slices.BinarySearch(proven, d.Seq)
		return found
	})
}

func (t *Transcript) provenLocked(proven func(*debt) bool) {
	t.settleLocked(func(d *debt) bool {
		settles := proven(d)
		if settles && d.Subject == "" {
			t.set.Metrics.Messages["delivered"].Inc()
		}
		return settles
	})
}

// Forgive ends a debt that will not be settled by a socket, and reports whether it was one still.
func (t *Transcript) Forgive(seq uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, owed := t.findLocked(seq)
	t.settleLocked(func(d *debt) bool { return d.Seq == seq })
	return owed
}

func (t *Transcript) settleLocked(settles func(*debt) bool) {
	var settled []uint64
	t.debts = slices.DeleteFunc(t.debts, func(d *debt) bool {
		if !settles(d) {
			return false
		}
		if settled = append(settled, d.Seq); d.settled != nil {
			close(d.settled)
		}
		return true
	})
	if settled == nil {
		return
	}
	for _, change := range t.failed {
		change.Entry.Owed = change.Entry.Owed && !slices.Contains(settled, change.Entry.LastSeq)
	}
	conversation := t.head.Conversation
	t.set.Store.Later(func(tx *store.Tx) {
		for _, seq := range settled {
			tx.Settle(conversation, seq)
		}
	})
}

// Settled returns a channel that is closed once a frame is no longer owed.
func (t *Transcript) Settled(seq uint64) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, owed := t.findLocked(seq)
	if !owed {
		done := make(chan struct{})
		close(done)
		return done
	}
	if t.debts[i].settled == nil {
		t.debts[i].settled = make(chan struct{})
	}
	return t.debts[i].settled
}
