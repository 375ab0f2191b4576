package demo

import (
	"net/http"
	"slices"
	"strings"
	"sync"
)

const (
	maxHistoryBytes = 32 << 20 // over all conversations; the oldest entries go first
	entryOverhead   = 256      // roughly what an entry costs besides its strings
	maxImportBytes  = 32 << 10
	maxKeyLength    = 512
)

// An Entry is one message in a conversation's history.
type Entry struct {
	Role string // user, assistant, or context for an import
	Text string
	Key  string // the idempotency key, if it came through /verbatim or /context-imports
}

// History returns a conversation's entries, oldest first.
func (a *Agent) History(agentConversationID string) []Entry {
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	return slices.Clone(a.history.entries[agentConversationID])
}

type history struct {
	mu      sync.Mutex
	entries map[string][]Entry
	keyed   map[entryKey]string // the text under each idempotency key
	order   []string            // each entry's conversation, oldest first
	size    int
}

type entryKey struct{ conversation, key string }

func (e Entry) size(id string) int { return entryOverhead + len(id) + len(e.Text) + len(e.Key) }

func (h *history) add(id string, entry Entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	put(&h.entries, id, append(h.entries[id], entry))
	if entry.Key != "" {
		put(&h.keyed, entryKey{id, entry.Key}, entry.Text)
	}
	h.order = append(h.order, id)
	for h.size += entry.size(id); h.size > maxHistoryBytes; {
		h.dropOldestLocked()
	}
}

func (h *history) dropOldestLocked() {
	id := h.order[0]
	entries := h.entries[id]
	h.size -= entries[0].size(id)
	delete(h.keyed, entryKey{id, entries[0].Key})
	h.order[0], entries[0] = "", Entry{} // or the arrays keep the strings alive
	h.order, h.entries[id] = h.order[1:], entries[1:]
	if len(entries) == 1 {
		delete(h.entries, id)
	}
}

// find returns the text under an idempotency key, or "" if the key is new.
func (h *history) find(id, key string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.keyed[entryKey{id, key}]
}

// betweenTurns runs write once every earlier turn on the conversation has
// ended, however long that takes.
func (a *Agent) betweenTurns(r *http.Request, write func(id string) error) error {
	place, leave := a.queues.join(conversationID(r), nil)
	defer leave()
	if !place.wait(r.Context()) {
		return r.Context().Err()
	}
	return write(conversationID(r))
}

func (a *Agent) postVerbatim(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, 2<<20)
	c := checker{err}
	text, key := c.text(body, "text"), strings.TrimSpace(c.text(body, "idempotencyKey"))
	c.require(chars(text) <= 200_000, "text is over 200,000 characters.")
	c.require(chars(key) <= maxKeyLength, "idempotencyKey is over %d characters.", maxKeyLength)
	if c.err != nil {
		return c.err
	}
	return a.betweenTurns(r, func(id string) error {
		if earlier := a.history.find(id, key); earlier == "" {
			a.history.add(id, Entry{Role: "assistant", Text: text, Key: key})
		} else if earlier != text {
			return refuse(http.StatusInternalServerError, "", "That idempotency key was used for another text.")
		}
		return respond(w, http.StatusOK, object{"recorded": true, "conversationId": id})
	})
}

func (a *Agent) postContextImport(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, 199_711)
	c := checker{err}
	text, key := c.text(body, "text"), c.text(body, "idempotencyKey")
	c.require(len(body) == 2, "Only text and idempotencyKey are allowed.")
	c.require(len(text) <= maxImportBytes, "text is over %d bytes.", maxImportBytes)
	c.require(len(key) <= maxKeyLength, "idempotencyKey is over %d bytes.", maxKeyLength)
	if c.err != nil {
		return c.err
	}
	conflict := func(reason string) error {
		return &refusal{http.StatusConflict, "The context cannot be imported.", "context_import_conflict", reason}
	}
	return a.betweenTurns(r, func(id string) error {
		status := "appended"
		switch earlier := a.history.find(id, key); {
		case earlier == text:
			status = "duplicate"
		case earlier != "":
			return conflict("idempotency_conflict")
		case len(a.History(id)) > 0:
			return conflict("conversation_not_empty")
		default:
			a.history.add(id, Entry{Role: "context", Text: text, Key: key})
		}
		return respond(w, http.StatusOK, object{"imported": true, "status": status, "conversationId": id})
	})
}
