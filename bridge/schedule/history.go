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

// The agent's history holds 64 entries, and each write takes two. So only the first message
// after a turn is written at once. The rest wait, and go in one write before the next turn.

const historyWait = 5 * time.Second

// A catchUp is a turn's wish that the messages before it be written.
type catchUp struct {
	before uint64
	done   chan struct{}
}

// BeforeTurn reports whether the agent has been told of a conversation's messages before a seq,
// so that it knows what the user is replying to. It waits 5 s at most.
func (s *Service) BeforeTurn(ctx context.Context, conversation string, seq uint64) bool {
	wish := &catchUp{seq, make(chan struct{})}
	s.mu.Lock()
	s.catchUps[conversation] = wish
	s.mu.Unlock()
	s.histories.wake(conversation, true)
	select {
	case <-wish.done:
		return true
	case <-ctx.Done():
	case <-s.stopped:
	case <-time.After(historyWait):
	}
	return false
}

func (s *Service) catchUpOf(conversation string) *catchUp {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.catchUps[conversation]
}

// writeHistory writes what is due of a conversation's messages, in order.
func (s *Service) writeHistory(ctx context.Context, conversation string) (retry bool) {
	// The agent may be back before a probe has noticed, and a turn must not overtake its history.
	for await(ctx, func() bool { return s.config.Agent.Up() || s.catchUpOf(conversation) != nil }) {
		wish := s.catchUpOf(conversation)
		m, err := store.Read(s.store, func(tx *store.Tx) *store.Entry { return s.nextWrite(tx, conversation, wish) })
		switch {
		case err != nil:
			return true
		case m == nil:
			s.mu.Lock()
			defer s.mu.Unlock()
			if wish != nil && s.catchUps[conversation] == wish {
				delete(s.catchUps, conversation)
				close(wish.done)
			}
			return false
		case s.mayBeDropped(m):
			return false
		case s.verbatim(ctx, m):
			return true
		}
		s.store.Later(func(tx *store.Tx) { tx.Written(conversation, m.Seq) })
	}
	return false
}

// nextWrite returns the oldest unwritten message if it is due, else those that a turn waits for as one, or nil.
func (s *Service) nextWrite(tx *store.Tx, conversation string, wish *catchUp) (joined *store.Entry) {
	oldest := tx.Unwritten(conversation)
	if oldest == nil || oldest.History == store.Due {
		return oldest
	} else if wish == nil {
		return nil
	}
	const separator = "\n\n"
	var texts []string
	room := maxTextChars + len(separator)
	tx.NewestUnwritten(conversation, wish.before, func(m *store.Entry) bool {
		if room -= operator.Chars(m.Text) + len(separator); joined == nil {
			joined = new(*m)
		} else if room < 0 {
			return false
		}
		texts = append(texts, m.Text)
		return true
	})
	if len(texts) > 1 {
		slices.Reverse(texts)
		joined.Text, joined.Key = strings.Join(texts, separator), fmt.Sprintf("%s+%d", joined.Key, len(texts))
	}
	return joined
}

func (s *Service) mayBeDropped(m *store.Entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.posting[keyOf(m)]
	return p != nil && p.optional && !p.decided
}

func (s *Service) verbatim(ctx context.Context, m *store.Entry) (retry bool) {
	agentID, err := s.hub.AgentID(m.Conversation)
	if err == nil {
		err = s.config.Agent.Verbatim(ctx, agentID, m.Text, m.Key)
	}
	refused, ok := errors.AsType[*operator.StatusError](err)
	if !ok {
		return err != nil
	}
	retry = refused.Status/100 != 4 && refused.Status != http.StatusNotImplemented
	if refused.Status != http.StatusNotImplemented { // the agent's words may quote the text
		s.config.Log.Warn().Int("status", refused.Status).Bool("retry", retry).Str("conversation", m.Conversation).Msg("the agent refused a message for its history")
	}
	return retry
}
