package api

import (
	"bufio"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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
func (a *API) writeEntry(w *bufio.Writer, e *store.Entry, withFrames bool) error {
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
	_, _ = w.Write(append(encoded[:len(encoded)-1], `,"frames":`...))
	if err := a.Hub.WriteFrames(w, e); err != nil {
		return err
	}
	return w.WriteByte('}')
}

// sendEntries answers with entries between two pieces of JSON. They count as buffered until the caller has taken them.
func (a *API) sendEntries(c *Call, opening string, entries []store.Entry, closing string, withFrames bool) error {
	size := 0
	for _, e := range entries {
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

	c.begin(http.StatusOK, "application/json")
	w := bufio.NewWriterSize(c.W, 16<<10)
	_, _ = w.WriteString(opening)
	for i := range entries {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if a.writeEntry(w, &entries[i], withFrames) != nil {
			panic(http.ErrAbortHandler) // half an answer must not look whole
		}
	}
	_, _ = w.WriteString(closing + "\n")
	_ = w.Flush() // fails only if the caller has gone
	return nil
}

func (a *API) history(c *Call) error {
	var before struct{ Seq int64 }
	q := readQuery(c, "limit", "cursor", "frames")
	size, frames := q.page(&before), q.flag("frames")
	if q.err != nil {
		return q.err
	}
	activity := a.Hub.Activity(c.Conversation)
	var more, found bool
	page, err := store.Read(a.Store, func(tx *store.Tx) (page []store.Entry) {
		found = exists(tx, c.Conversation, activity)
		page, more = tx.History(c.Conversation, uint64(max(0, before.Seq)), size, maxPageBytes)
		return page
	})
	if err != nil {
		return err
	} else if !found {
		return errNoConversation
	}
	closing := "]}"
	if more {
		closing = `],"next":"` + cursorAt(struct{ Seq uint64 }{page[0].Seq}) + `"}`
	}
	return a.sendEntries(c, `{"entries":[`, page, closing, frames != nil && *frames)
}

func (a *API) getTurn(c *Call) error {
	q := readQuery(c, "frames")
	frames := q.flag("frames")
	if q.err != nil {
		return q.err
	}
	e, err := store.Read(a.Store, func(tx *store.Tx) *store.Entry { return tx.Turn(c.Conversation, c.R.PathValue("turn")) })
	if err != nil {
		return err
	} else if e == nil {
		return errNoTurn
	}
	return a.sendEntries(c, "", []store.Entry{*e}, "", frames != nil && *frames)
}

var errNoTurn = limit.Refuse(http.StatusNotFound, "this conversation has no turn with that id")
