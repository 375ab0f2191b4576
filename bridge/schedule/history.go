package schedule

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

// The agent's history holds 64 entries, and each write takes two. So only the first message after a turn is Due.
// The rest are Waiting, until the next turn makes the last of them Due. A write is a Due message with those that wait
// before it. The store thus fixes each write before it is sent, and the agent knows a repeat of it by its key.

const historyWait = 5 * time.Second

// BeforeTurn reports whether the agent has been told of a conversation's messages before a seq,
// so that it knows what the user is replying to. It waits 5 s at most.
func (s *Service) BeforeTurn(ctx context.Context, conversation string, seq uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	for _, p := range s.postingsIn(conversation) {
		if p.optional && !await(ctx, p.returned) { // a message that is dropped cannot end a write
			return false
		}
	}
	s.store.Later(func(tx *store.Tx) { tx.MarkDue(conversation, seq) })
	return await(ctx, s.histories.wake(conversation, true))
}

// writeHistory writes what is due of a conversation's messages, in order.
func (s *Service) writeHistory(ctx context.Context, conversation string, urgent bool) (retry bool) {
	// The agent may be back before a probe has noticed, and a turn must not overtake its history.
	if !urgent && !s.config.Agent.Up() {
		return true
	}
	box, err := s.hub.Mailbox(conversation)
	if err != nil {
		return true
	}
	defer box.Close()
	for written := uint64(0); ; {
		var undecided *posting
		m, err := store.Read(s.store, func(tx *store.Tx) (m *store.Entry) {
			m, undecided = s.nextWrite(tx, conversation, written)
			return m
		})
		if m == nil {
			return err != nil
		}
		if undecided != nil {
			if !await(ctx, undecided.returned) {
				return false
			}
			continue
		}
		agentID, err := box.AgentID()
		if err != nil || s.verbatim(ctx, agentID, m) {
			return true
		}
		box.Later(func(tx *store.Tx) { tx.Written(conversation, m.Seq) })
		written = m.Seq
	}
}

// nextWrite returns the first Due message after a seq, joined to the newest that fit of those before it, or nil.
// If one of them may yet be dropped, it returns that one's posting too.
func (s *Service) nextWrite(tx *store.Tx, conversation string, after uint64) (joined *store.Entry, undecided *posting) {
	const separator = "\n\n"
	var texts []string
	room := maxTextChars + len(separator)
	tx.NextWrite(conversation, after, func(m *store.Entry) bool {
		room -= operator.Chars(m.Text) + len(separator)
		if joined == nil {
			joined = new(*m)
		} else if room < 0 {
			return false
		}
		if p := s.postingOf(m); p != nil && p.optional {
			undecided = p
		}
		texts = append(texts, m.Text)
		return true
	})
	if len(texts) > 1 {
		slices.Reverse(texts)
		// Trimming may take some between two attempts, and the agent refuses a known key with another text for ever.
		joined.Text, joined.Key = strings.Join(texts, separator), fmt.Sprintf("%s+%d", joined.Key, len(texts))
	}
	return joined, undecided
}

func (s *Service) verbatim(ctx context.Context, agentID string, m *store.Entry) (retry bool) {
	err := s.config.Agent.Verbatim(ctx, agentID, m.Text, m.Key)
	refused, ok := errors.AsType[*operator.StatusError](err)
	if !ok || refused.Status == http.StatusNotImplemented {
		return err != nil && !ok
	}
	retry = refused.Status/100 != 4
	// Only the status: the agent's words may quote the text.
	s.log.Warn().Int("status", refused.Status).Bool("retry", retry).Str("conversation", m.Conversation).Msg("the agent refused a message for its history")
	return retry
}
