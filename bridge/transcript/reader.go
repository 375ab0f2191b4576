package transcript

import (
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// maxReplayBytes bounds a replay for a client that has no position.
	maxReplayBytes = 8 << 20
	// What may pile up for a client that reads nothing: errors, above all.
	maxSpans, maxOwnBytes = 1024, 32 << 10

	endless = math.MaxUint64
)

// Gap stands for frames that are gone.
const Gap = `{"type":"gap"}`

// Why a reader ends before its time.
var (
	ErrOverflow = errors.New("too much has piled up for the client")
	ErrLost     = errors.New("the frames that the client was reading are gone")
)

// A View shows a frame to a client, as three pieces to be joined, or skips it with a nil body.
// It may build pieces in scratch, and must give the same ones again for a frame that takes several writes.
type View = func(frame []byte, seq uint64, scratch []byte) (head, body, tail []byte)

// Numbered shows a frame with its seq.
func Numbered(frame []byte, seq uint64, scratch []byte) (head, body, tail []byte) {
	return nil, frame[:len(frame)-1], append(strconv.AppendUint(append(scratch, `,"seq":`...), seq, 10), '}')
}

// Unnumbered shows a frame as it is.
func Unnumbered(frame []byte, _ uint64, _ []byte) (head, body, tail []byte) { return nil, frame, nil }

// A Sink carries a reader's frames. Neither method may wait for the client.
type Sink interface {
	// Flush writes what Take gives, as far as it can at once.
	Flush()
	// FlushLater has another goroutine do so. It is called under a lock.
	FlushLater()
}

// A Client says who reads.
type Client struct {
	Sink     Sink
	Subject  string
	Operator bool // other subjects' replies are not owed to it
	Settles  bool // it is sent what is owed, and can show that it has it
	Full     bool // it follows every frame
}

// A Start says where a client that follows every frame begins.
type Start struct {
	Resume bool // Epoch or After is given
	Epoch  string
	After  uint64
	Turns  *int   // the last so many, unless it can resume
	Latest uint64 // the first seq of the running turn, or 0
}

// A span is a part of what a client has yet to be sent: lines of its own, or else a stretch of the transcript.
type span struct {
	own      []byte
	from, to uint64 // to is the first beyond it
	view     View
	owed     bool // results and messages, as messages
	stillDue bool // and only those that are still owed when their time comes
	awaited  bool // a result, without which a plain client would wait for ever
}

// A Reader is what one client has yet to be sent. Its methods are safe for concurrent use.
type Reader struct {
	transcript *Transcript
	client     Client
	first      uint64 // the transcript's frames from this one on reach it in their course

	// Under the transcript's lock.
	spans    []span // only the last may be endless
	ownBytes int
	ended    bool // it takes no more spans
	err      error
	woken    bool

	position position
	unproven []proof
	marks    uint64 // how many owed frames it has been sent
}

// NewReader returns a reader, whose sink hears nothing before Open.
func (t *Transcript) NewReader(client Client) *Reader { return &Reader{transcript: t, client: client} }

// Open adds the reader to its transcript. Greet returns its first lines, given the first seq that it will be sent.
func (r *Reader) Open(start Start, greet func(head store.Head, first uint64) []byte) {
	t, client := r.transcript, r.client
	t.mu.Lock()
	defer t.mu.Unlock()
	r.first, t.readers = t.head.Seq+1, append(t.readers, r)
	resumes, gap := start.Resume && start.Epoch == t.head.Epoch && start.After <= t.head.Seq, false
	if client.Full {
		r.first, gap = t.startLocked(start, resumes)
	}
	r.sendLocked(greet(t.head, r.first))
	if gap {
		r.sendLocked([]byte(Gap + "\n"))
	}
	if resumes {
		t.provenLocked(func(d *debt) bool { return d.Seq <= start.After && !d.Skipped && r.isOwed(d) })
	}
	r.catchUpLocked()
	if client.Full {
		r.addLocked(span{from: r.first, to: endless, view: Numbered})
	}
}

// startLocked returns the first frame for a client, and whether some that it asked for will be missing.
func (t *Transcript) startLocked(start Start, resumes bool) (first uint64, gap bool) {
	latest := t.head.Seq + 1
	if start.Latest > 0 {
		latest = start.Latest
	}
	stranger := !resumes && (start.Epoch != "" || start.After > 0)
	switch {
	case resumes && start.After == t.head.Seq:
		return start.After + 1, false
	case !resumes && (t.head.Seq == 0 || start.Turns == nil && !start.Resume || start.Turns != nil && *start.Turns == 0):
		return latest, stranger
	}
	wanted := uint64(1)
	first, err := store.Read(t.set.Store, func(tx *store.Tx) (first uint64) {
		switch id := t.head.Conversation; {
		case resumes:
			wanted = start.After + 1
		case start.Turns != nil:
			wanted = max(1, min(latest, tx.LastTurns(id, *start.Turns)))
		default:
			first = min(latest, tx.LastBytes(id, maxReplayBytes-len(t.tail.Lines)))
		}
		return max(first, wanted, tx.FirstSeq(t.head.Conversation))
	})
	if err != nil {
		return latest, true
	}
	return first, stranger || first > wanted
}

// Close removes the reader. What only it awaited goes to the others.
func (r *Reader) Close() {
	t := r.transcript
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.readers, r); i >= 0 {
		t.readers = slices.Delete(t.readers, i, i+1)
	}
	r.spans, r.ended = nil, true
	t.offerLocked()
}

// Send adds lines for this client alone, behind the frames that there are now.
func (r *Reader) Send(lines []byte) { r.change(func() { r.sendLocked(lines) }) }

// Show adds frames first to last, likewise.
func (r *Reader) Show(first, last uint64, view View) {
	r.change(func() { r.addLocked(span{from: first, to: last + 1, view: view, awaited: first == last}) })
}

// Follow adds the frames from first on, as they come.
func (r *Reader) Follow(first uint64, view View) {
	r.change(func() { r.addLocked(span{from: first, to: endless, view: view}) })
}

// Unfollow ends Follow at the frames that there are now.
func (r *Reader) Unfollow() { r.change(func() { r.unfollowLocked() }) }

// End lets the reader finish what it has now, and adds nothing after.
func (r *Reader) End() {
	r.change(func() {
		r.unfollowLocked()
		r.ended = true
		r.wakeLocked()
	})
}

// Discard is End for a client that gets nothing more than the rest of a frame that has been begun.
func (r *Reader) Discard() {
	r.change(func() {
		r.discardLocked()
		r.transcript.offerLocked()
	})
}

func (r *Reader) change(change func()) {
	r.transcript.mu.Lock()
	defer r.transcript.mu.Unlock()
	change()
}

func (r *Reader) discardLocked() {
	if r.ended = true; r.position.sent == 0 || len(r.spans) == 0 {
		r.spans = nil
		return
	}
	s := r.spans[0]
	s.to = s.from + 1
	r.spans = []span{s}
}

func (r *Reader) failLocked(err error) {
	r.discardLocked()
	r.err = err
	r.wakeLocked()
}

func (r *Reader) sendLocked(lines []byte) {
	if len(lines) > 0 {
		r.addLocked(span{own: lines})
	}
}

func (r *Reader) followsLocked() bool {
	return len(r.spans) > 0 && r.spans[len(r.spans)-1].to == endless
}

// unfollowLocked returns the rest of the endless span that it has cut off, if there was one.
func (r *Reader) unfollowLocked() (rest span) {
	if !r.followsLocked() {
		return rest
	}
	last := &r.spans[len(r.spans)-1]
	rest = span{from: r.transcript.head.Seq + 1, to: endless, view: last.view}
	if last.to = rest.from; last.from >= last.to {
		r.spans = r.spans[:len(r.spans)-1]
	}
	return rest
}

func (r *Reader) addLocked(s span) {
	switch {
	case r.ended:
		return
	case len(r.spans) >= maxSpans || len(r.spans) > 0 && r.ownBytes-len(r.spans[0].own) > maxOwnBytes: // hello may be of any size
		r.failLocked(ErrOverflow)
		return
	}
	rest := r.unfollowLocked()
	r.spans, r.ownBytes = append(r.spans, s), r.ownBytes+len(s.own)
	if rest.view != nil && s.to != endless {
		r.spans = append(r.spans, rest)
	}
	r.wakeLocked()
}

func (r *Reader) wakeLocked() {
	if !r.woken {
		r.woken = true
		r.transcript.woken = append(r.transcript.woken, r)
	}
}
