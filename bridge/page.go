package bridge

import (
	"bufio"
	"bytes"
	"strconv"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/transcript"
	"github.com/ttygate/ttygate/bridge/tty"
)

// A Page is some of a conversation's entries, as they were at one moment.
type Page struct {
	Entries      []store.Entry
	conversation *conversation
	head         uint64 // where a running turn had got to
}

// Page returns the entries that pick reads. The caller must Close it.
func (h *Hub) Page(id string, pick func(*store.Tx) []store.Entry) (*Page, error) {
	c, err := h.open(id)
	if err != nil {
		return nil, err
	}
	c.mu.Lock() // so that no turn ends between the two reads
	defer c.mu.Unlock()
	p := &Page{conversation: c, head: c.transcript.Head().Seq}
	if p.Entries, err = store.Read(h.config.Store, pick); err != nil {
		p.Close()
	}
	return p, err
}

// Close lets go of the conversation.
func (p *Page) Close() { p.conversation.hub.release(p.conversation) }

// Deleted reports whether the conversation has gone. Frames read since then may be those of another with its id.
func (p *Page) Deleted() bool {
	p.conversation.mu.Lock()
	defer p.conversation.mu.Unlock()
	return p.conversation.deleted
}

// WriteFrames writes a turn's frames as a JSON array, with each run of deltas or thoughts joined under its last seq.
func (p *Page) WriteFrames(w *bufio.Writer, e *store.Entry) error {
	last := e.LastSeq
	if last == 0 && e.Seq > 0 {
		last = p.head
	}
	var joining []byte // the opening of the frame whose text is being written
	var previous uint64
	separator := ""
	endRun := func() {
		if joining != nil {
			_, _ = w.WriteString(`","seq":` + strconv.FormatUint(previous, 10) + "}")
		}
	}
	_ = w.WriteByte('[') // a bufio.Writer keeps its first error, which the last write returns
	for seq, frame := range p.conversation.transcript.Frames(max(1, e.Seq), last) {
		if frame != nil && seq != e.LastSeq && !tty.InTurn(frame) {
			continue
		}
		opening, text := tty.Piece(frame)
		pieces := [][]byte{text}
		if opening == nil || !bytes.Equal(opening, joining) {
			endRun()
			if pieces = [][]byte{[]byte(separator), opening, text}; frame == nil {
				pieces[1] = []byte(transcript.Gap)
			} else if opening == nil {
				_, pieces[1], pieces[2] = transcript.Numbered(frame, seq, nil)
			}
		}
		for _, piece := range pieces {
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		joining, previous, separator = opening, seq, ","
	}
	endRun()
	return w.WriteByte(']')
}
