package demo

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
)

const (
	maxRemembered   = 64       // entries of one conversation
	maxHistoryBytes = 32 << 20 // over all conversations; the oldest entries go first
	entryOverhead   = 256      // roughly what an entry costs besides its strings
	maxImportBytes  = 32 << 10
	maxKeyLength    = 512
)

// An Entry is one message in a conversation's history.
type Entry struct {
	Role string // user, assistant, context for an import, or notice
	Text string
	Key  string // the idempotency key, if it came through /verbatim or /context-imports
}

// History returns all that was said or written to a conversation, oldest first,
// including what the agent has forgotten.
func (a *Agent) History(agentConversationID string) []Entry {
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	return slices.Clone(a.history.entries[agentConversationID])
}

// Remembered returns the end of History that a model would be shown: 64
// entries, of which each /verbatim takes two, as a notice comes before it.
func (a *Agent) Remembered(agentConversationID string) []Entry {
	a.history.mu.Lock()
	defer a.history.mu.Unlock()
	var remembered []Entry
	for _, entry := range latest(a.history.entries[agentConversationID]) {
		if entry.Role == "assistant" && entry.Key != "" {
			remembered = append(remembered, Entry{Role: "notice", Text: "A scheduled message follows."})
		}
		remembered = append(remembered, entry)
	}
	return latest(remembered)
}

func latest(entries []Entry) []Entry { return entries[max(0, len(entries)-maxRemembered):] }

type history struct {
	mu      sync.Mutex
	entries map[string][]Entry
	order   []string // each entry's conversation, oldest first
	size    int
}

func (e Entry) size(id string) int { return entryOverhead + len(id) + len(e.Text) + len(e.Key) }

func (h *history) add(id string, entry Entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	put(&h.entries, id, append(h.entries[id], entry))
	h.order = append(h.order, id)
	for h.size += entry.size(id); h.size > maxHistoryBytes; {
		h.dropOldestLocked()
	}
}

func (h *history) dropOldestLocked() {
	id := h.order[0]
	entries := h.entries[id]
	h.size -= entries[0].size(id)
	h.order[0], entries[0] = "", Entry{} // or the arrays keep the strings alive
	h.order, h.entries[id] = h.order[1:], entries[1:]
	if len(entries) == 1 {
		delete(h.entries, id)
	}
}

// textUnder returns the text under an idempotency key, or "" if the key is new or forgotten.
func (a *Agent) textUnder(id, key string) string {
	for _, entry := range a.Remembered(id) {
		if entry.Key == key {
			return entry.Text
		}
	}
	return ""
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
		if earlier := a.textUnder(id, key); earlier == "" {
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
		switch earlier := a.textUnder(id, key); {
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

// postCompact reports a saving, but leaves the history as it is: a real agent compacts only its provider's session.
func (a *Agent) postCompact(w http.ResponseWriter, r *http.Request) error {
	if _, err := readBody(w, r, 4<<10); err != nil {
		return err
	}
	if len(a.queues.turns(conversationID(r))) > 0 {
		return refuse(http.StatusConflict, "compaction_busy", "A turn is running.")
	}
	outcome := object{"status": "skipped", "reason": "nothing_to_compact", "trigger": "manual", "operationId": rand.Text(), "tokenCountsExact": false}
	if entries := a.Remembered(conversationID(r)); len(entries) > 0 {
		before := promptTokens
		for _, entry := range entries {
			before += 1 + len(entry.Text)/bytesPerToken
		}
		delete(outcome, "reason")
		outcome["status"], outcome["tokensBefore"], outcome["tokensAfter"] = "succeeded", before, promptTokens
	}
	return respond(w, http.StatusOK, outcome)
}
