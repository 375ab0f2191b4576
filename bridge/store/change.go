package store

import (
	"bytes"
	"hash/crc32"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"
)

const (
	// A larger change goes straight to the tables, as copying it would cost more than the journal saves.
	maxJournaledBytes = 2 << 10
	// Bounds the pause that copying the journal makes.
	maxJournaled = 64
	// About what a row takes on disk with its indexes, besides its texts.
	chunkOverhead, entryOverhead = 64, 256
	stampBytes                   = len(`,"seq":123456`)
)

// A Head is where a conversation stands.
type Head struct {
	Conversation string
	Epoch        string
	Seq          uint64 // of the latest frame
	Generation   int    // how often it has begun afresh at the agent
	Reset        bool   // its next use of the agent begins afresh
}

// A Chunk is frames First to Last, as lines without their seq.
type Chunk struct {
	First, Last uint64
	Lines       []byte
}

// An Event is a webhook's body, under its id.
type Event struct {
	ID, Body string
	At       time.Time
}

// A Change is what one commit adds to a conversation. Only Head is required.
// With no conversation, it adds only the entry's usage and the event.
type Change struct {
	Head  Head
	Chunk Chunk // ends at Head.Seq
	// Entry is added, or replaces the turn with its id. An empty Text leaves the stored one.
	Entry Entry
	// Title is set in a turn's first change. It names a conversation that has no name yet.
	Title *string
	Event Event
}

// Size is about the memory that the change holds.
func (c *Change) Size() int {
	return len(c.Chunk.Lines) + len(c.Entry.Text) + len(c.Entry.Reply) + len(c.Entry.Parts) + len(c.Event.Body) + 1024
}

var (
	changeValues  = " VALUES (?" + strings.Repeat(", ?", 36) + ")"
	journalChange = "INSERT INTO journal" + changeValues
	applyChange   = "INSERT INTO changes" + changeValues
)

// Write commits a change.
func (s *Store) Write(c *Change) error {
	err := s.write(c.Size(), func() error {
		row, bytes := s.rowLocked(c)
		if bytes <= maxJournaledBytes && (&Tx{store: s}).exec(journalChange, row...) {
			if s.journaled++; s.journaled >= maxJournaled {
				signal(s.busy)
			}
			return nil
		}
		return s.transactLocked(func(tx *Tx) error {
			tx.apply(row, bytes)
			return nil
		})
	})
	if c.Event.Body != "" {
		signal(s.Events)
	}
	return err
}

// Write makes a change part of a transaction.
func (tx *Tx) Write(c *Change) { tx.apply(tx.store.rowLocked(c)) }

func (tx *Tx) apply(row []any, bytes int) {
	const indexPages = 8
	tx.exec(applyChange, row...)
	if s := tx.store; s.untended < largeBytes {
		s.untended += bytes + indexPages*pageBytes
	} else {
		s.untended = 0
		signal(s.busy)
	}
}

// rowLocked returns a change as a row of the journal, valid until the next call, and its size.
func (s *Store) rowLocked(c *Change) (row []any, bytes int) {
	h, k, e := &c.Head, &c.Chunk, &c.Entry
	data := s2.Encode(s.scratch, k.Lines)
	if cap(data) <= 256<<10 {
		s.scratch = data[:cap(data)]
	}
	if bytes = len(data) + 2*len(h.Conversation) + chunkOverhead; e.Type != "" {
		bytes += len(e.Text) + len(e.Reply) + len(e.Parts) + 2*len(h.Conversation) + entryOverhead
	}
	size, counted := 0, 0
	if len(k.Lines) > 0 {
		size, counted = len(k.Lines)+int(k.Last-k.First+1)*stampBytes, bytes
	}
	return []any{
		now(), h.Conversation, h.Epoch, int64(h.Seq), h.Generation, h.Reset, c.Title, c.Event.ID, c.Event.Body,
		int64(k.First), size, counted, int64(crc32.ChecksumIEEE(data)), data,
		e.Type, e.ID, int64(e.Seq), int64(e.LastSeq), e.At.UnixMicro(), e.Owed, e.Undecided, e.History, e.Key, e.Subject, e.Status, e.Cause, e.Model, e.Steps,
		e.Usage.Input, e.Usage.Output, e.Usage.CacheRead, e.Usage.CacheCreation, e.Usage.CostUSD, e.Truncated, e.Parts, e.Text, e.Reply,
	}, bytes
}

// Head returns where a conversation stands, also if it is new.
func (tx *Tx) Head(conversation string) Head {
	h := Head{Conversation: conversation}
	if !tx.row("SELECT epoch, seq, generation, reset FROM conversations WHERE id = ?", []any{conversation}, &h.Epoch, &h.Seq, &h.Generation, &h.Reset) {
		tx.row("SELECT printf('%s%08X', epoch, ?) FROM store", []any{crc32.ChecksumIEEE([]byte(conversation))}, &h.Epoch)
	}
	return h
}

// Chunk returns the chunk that holds a frame, else the next that is kept, else the zero Chunk.
// A damaged one has no Lines.
func (tx *Tx) Chunk(conversation string, seq uint64) (k Chunk) {
	var row int64
	if !tx.row("SELECT rowid, last_seq FROM frames WHERE conversation = ? AND last_seq >= ? ORDER BY last_seq", []any{conversation, seq}, &row, &k.Last) {
		return Chunk{}
	}
	var crc uint32
	var data []byte
	if tx.row("SELECT seq, crc, data FROM frames WHERE rowid = ?", []any{row}, &k.First, &crc, &data) && crc == crc32.ChecksumIEEE(data) {
		k.Lines, _ = s2.Decode(nil, data) // none if it fails
	}
	if len(k.Lines) == 0 || k.First+uint64(bytes.Count(k.Lines, []byte{'\n'})) != k.Last+1 {
		tx.skipRow()
		return Chunk{First: seq, Last: max(seq, k.Last)}
	}
	return k
}

// FirstSeq is that of a conversation's oldest frame that has not been trimmed.
func (tx *Tx) FirstSeq(conversation string) uint64 {
	return uint64(max(1, tx.number("SELECT first_seq FROM conversations WHERE id = ?", conversation)))
}

// began tells turns that ran from commands, and from turns that ended as they waited.
const began = "type = 'turn' AND seq > 0 AND seq != last_seq"

// LastTurns returns the seq at which the last n turns begin, or 0 if there are fewer.
func (tx *Tx) LastTurns(conversation string, n int) uint64 {
	return uint64(tx.number("SELECT seq FROM entries WHERE conversation = ? AND "+began+" ORDER BY seq DESC LIMIT 1 OFFSET ?", conversation, n-1))
}

// LastBytes returns the seq at which the whole turns begin that are kept, and fit in the last bytes.
func (tx *Tx) LastBytes(conversation string, bytes int) uint64 {
	var size int
	var last int64
	cut := int64(tx.FirstSeq(conversation)) - 1
	tx.each("SELECT last_seq, size FROM frames WHERE conversation = ? AND last_seq > ? ORDER BY last_seq DESC", []any{conversation, cut}, []any{&last, &size}, func() bool {
		if bytes -= size; bytes < 0 {
			cut = last
		}
		return bytes >= 0
	})
	return uint64(tx.endOfTurn(conversation, cut) + 1)
}

// endOfTurn moves a seq on to the end of the finished turn that it is in, if it is in one.
func (tx *Tx) endOfTurn(conversation string, seq int64) int64 {
	return max(seq, tx.number("SELECT last_seq FROM entries WHERE conversation = ? AND seq <= ? AND "+began+" ORDER BY seq DESC LIMIT 1", conversation, seq))
}
