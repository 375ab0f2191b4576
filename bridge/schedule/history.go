package schedule

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
)

const historyWait = 5 * time.Second

// AwaitHistory returns when the agent has been told of the messages that the
// conversation has so far, so that it knows what the user is replying to. It waits 5 s at most.
func (s *Service) AwaitHistory(ctx context.Context, conversation string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seqs := s.unrecorded.seqs[conversation]
	if len(seqs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, historyWait)
	defer cancel()
	s.records.wake(conversation, true)
	for last := seqs[len(seqs)-1]; len(seqs) > 0 && seqs[0] <= last && ctx.Err() == nil; seqs = s.unrecorded.seqs[conversation] {
		if s.recorded[conversation] == nil {
			s.recorded[conversation] = make(chan struct{})
		}
		advanced := s.recorded[conversation]
		s.mu.Unlock()
		select {
		case <-advanced:
		case <-ctx.Done():
		case <-s.stopped:
			cancel()
		}
		s.mu.Lock()
	}
}

// record writes a conversation's messages to the agent's history, in order.
func (s *Service) record(ctx context.Context, conversation string) (retry bool) {
	for {
		seq, ok := s.nextRecord(conversation)
		// The agent may be back before a probe has noticed, and a turn must not overtake its history.
		if !ok || !await(ctx, func() bool { return s.config.Agent.Up() || s.historyAwaited(conversation) }) {
			return false
		}
		err := s.writeRecord(ctx, conversation, seq)
		if refused, ok := errors.AsType[*operator.StatusError](err); ok {
			retry = refused.Status/100 != 4 && refused.Status != http.StatusNotImplemented
			if refused.Status != http.StatusNotImplemented { // the agent's words may quote the text
				s.config.Log.Warn().Int("status", refused.Status).Bool("retry", retry).Str("conversation", conversation).Msg("the agent refused a message for its history")
			}
		} else {
			retry = err != nil
		}
		if retry {
			return true
		}
		s.mu.Lock()
		s.dischargeLocked(conversation, seq, toHistory)
		s.mu.Unlock()
	}
}

// nextRecord returns the oldest message that the history lacks, unless it may yet be dropped.
func (s *Service) nextRecord(conversation string) (seq uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seqs := s.unrecorded.seqs[conversation]
	if len(seqs) == 0 {
		return 0, false
	}
	i, undecided := s.arrivalLocked(conversation, seqs[0])
	return seqs[0], !undecided || !s.arrivals[conversation][i].optional
}

func (s *Service) historyAwaited(conversation string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recorded[conversation] != nil
}

func (s *Service) writeRecord(ctx context.Context, conversation string, seq uint64) error {
	var key, text string
	err := s.store.view(func(tx *txn) error {
		if e, stored := tx.message(seq); e != nil {
			// Not the sender's id, which may come again; and the time, as a new store counts from 1 again.
			key, text = fmt.Sprintf("ttygate:%d:%d", e.accepted().UnixNano(), seq), string(stored)
		}
		return nil
	})
	if key == "" {
		return err
	}
	return s.config.Agent.Verbatim(ctx, conversation, text, key)
}
