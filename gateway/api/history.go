package api

import (
	"bufio"
	"cmp"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
)

// What writing a turn's frames holds in memory: one chunk of them.
const framesBytes = 256 << 10

type tokens struct {
	Input         int64 `json:"input"`
	Output        int64 `json:"output"`
	CacheRead     int64 `json:"cacheRead"`
	CacheCreation int64 `json:"cacheCreation"`
}

// usage is as in a result frame.
type usage struct {
	Tokens  tokens  `json:"tokens"`
	CostUSD float64 `json:"costUsd"`
}

func usageOf(u store.Usage) usage {
	return usage{tokens{u.Input, u.Output, u.CacheRead, u.CacheCreation}, u.CostUSD}
}

type message struct {
	Type string    `json:"type"`
	ID   string    `json:"id"`
	Seq  uint64    `json:"seq,omitzero"` // a waiting turn has none yet
	At   timestamp `json:"at"`
	Text string    `json:"text"`
}

type turn struct {
	message
	Truncated bool           `json:"truncated,omitzero"`
	Subject   string         `json:"subject"`
	Status    string         `json:"status"`
	Cause     string         `json:"cause,omitzero"`
	Reply     string         `json:"reply"`
	Steps     int            `json:"steps"`
	Usage     usage          `json:"usage"`
	Model     string         `json:"model,omitzero"`
	Parts     jsontext.Value `json:"parts,omitzero"`
}

// writeEntry streams a turn's frames, which can be of any size.
func writeEntry(w *bufio.Writer, page *bridge.Page, e *store.Entry, withFrames bool) error {
	var entry any = message{e.Type, e.ID, e.Seq, timestamp(e.At), e.Text}
	if e.Type == store.Turn {
		t := turn{entry.(message), e.Truncated, e.Subject, e.Status, e.Cause, e.Reply, e.Steps, usageOf(e.Usage), e.Model, nil}
		if parts := jsontext.Value(e.Parts); parts.IsValid(jsontext.AllowDuplicateNames(true)) {
			t.Parts = parts
		}
		entry = t
	}
	encoded, err := json.Marshal(entry, lenient)
	if err != nil || !withFrames || e.Type != store.Turn {
		_, _ = w.Write(encoded) // a bufio.Writer keeps its first error, which Flush returns
		return err
	}
	_, _ = w.Write(encoded[:len(encoded)-1])
	_, _ = w.WriteString(`,"frames":`)
	if err := page.WriteFrames(w, e); err != nil {
		return err
	}
	return w.WriteByte('}')
}

// sendEntries answers with a page between two pieces of JSON. It counts as buffered until the caller has taken it.
func (a *API) sendEntries(c *Call, opening string, page *bridge.Page, closing string, withFrames bool) error {
	size := 0
	for _, e := range page.Entries {
		size += 2 * (len(e.Text) + len(e.Reply) + len(e.Parts))
	}
	if withFrames {
		size += framesBytes
	}
	held := min(int64(size), a.Buffer.Total()/4) // any one page can be had
	if err := a.Buffer.Take(c.Caller.Holder, held); err != nil {
		return err
	}
	defer a.Buffer.Give(c.Caller.Holder, held)

	answer := a.longAnswer(c, "application/json", page.Deleted)
	w := bufio.NewWriterSize(answer, pieceBytes)
	_, _ = w.WriteString(opening)
	for i := range page.Entries {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if err := writeEntry(w, page, &page.Entries[i], withFrames); err != nil {
			return answer.end(err)
		}
	}
	_, _ = w.WriteString(closing + "\n")
	return answer.end(w.Flush())
}

func (a *API) history(c *Call) error {
	var before struct{ Seq int64 }
	var err error
	q := readQuery(c, "limit", "cursor", "before", "frames")
	if q.Has("before") {
		before.Seq, err = strconv.ParseInt(q.text("before"), 10, 64)
		q.require(err == nil && before.Seq > 0, "before must be a seq: a whole number from 1")
	}
	size, frames := q.page(&before), q.flag("frames")
	if q.require(before.Seq >= 0, badCursor); q.err != nil {
		return q.err
	}
	activity := a.Hub.Activity(c.Conversation)
	var more bool
	var missing error
	page, err := a.Hub.Page(c.Conversation, func(tx *store.Tx) (entries []store.Entry) {
		if missing = c.find(tx, activity); missing == nil {
			entries, more = tx.History(c.Conversation, uint64(before.Seq), size, maxPageBytes)
		}
		return entries
	})
	if err != nil {
		return err
	}
	defer page.Close()
	if missing != nil {
		return missing
	}
	closing := "]}"
	if more {
		before.Seq = int64(page.Entries[0].Seq)
		closing = `],"next":"` + cursorAt(before) + `"}`
	}
	return a.sendEntries(c, `{"entries":[`, page, closing, frames != nil && *frames)
}

var errNoTurn = limit.Refuse(http.StatusNotFound, "this conversation has no turn with that id")

func (a *API) getTurn(c *Call) error {
	q := readQuery(c, "frames")
	frames := q.flag("frames")
	if q.err != nil {
		return q.err
	}
	var refused error
	page, err := a.Hub.Page(c.Conversation, func(tx *store.Tx) []store.Entry {
		refused = c.recheck(tx)
		if e := tx.Turn(c.Conversation, c.R.PathValue("turn")); e != nil && refused == nil {
			return []store.Entry{*e}
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer page.Close()
	if len(page.Entries) == 0 {
		return cmp.Or(refused, errNoTurn)
	}
	return a.sendEntries(c, "", page, "", frames != nil && *frames)
}
