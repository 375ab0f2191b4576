package schedule

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/store"
)

const nothingToReport = "NOTHING_TO_REPORT"

var errInterrupted = errors.New("the gateway stopped while it ran")

// runPrompts runs a conversation's due prompts, one at a time.
func (s *Service) runPrompts(ctx context.Context, conversation string, _ bool) (retry bool) {
	box, err := s.hub.Mailbox(conversation)
	if err != nil {
		return true
	}
	defer box.Close()
	for ctx.Err() == nil {
		e, err := store.Read(s.store, func(tx *store.Tx) *Schedule { return tx.DuePrompt(conversation) })
		if e == nil || box.Deleted() {
			return err != nil
		}
		reply, failure := "", errInterrupted
		if !e.Started && s.config.Agent.Up() {
			reply, failure = box.Prompt(ctx, e, func() error { return s.markStarted(e) })
		}
		if !e.Started {
			return true
		}
		// Its schedule would say that the run was interrupted, so the reply waits here for a disk that fails.
		for {
			err := s.finishPrompt(box, e, reply, failure)
			if err == nil || errors.Is(err, errNoSchedule) {
				break
			} else if box.Deleted() || !sleep(ctx, storeRetry) {
				return false
			}
		}
		signal(s.rescheduled)
	}
	return false
}

// markStarted keeps a prompt from running twice.
func (s *Service) markStarted(e *Schedule) error {
	err := s.store.Update(stored(e, func(tx *store.Tx, e *Schedule) {
		e.Started = true
		tx.SaveSchedule(e)
	}))
	e.Started = err == nil
	return err
}

// finishPrompt stores what came of a run and moves its schedule on. The run cannot be repeated, so no limit refuses its message.
// There is none if the schedule has gone with its subject.
func (s *Service) finishPrompt(box bridge.Mailbox, e *Schedule, reply string, failure error) error {
	moveOn := stored(e, s.moveOn)
	switch {
	case failure != nil:
		return s.send(box, messageOf(e, fmt.Sprintf("The scheduled prompt “%.200s” failed: %.2000v", e.Prompt, failure), store.Due), nil, moveOn)
	case isSilent(reply):
		return s.store.Update(moveOn)
	}
	return s.send(box, messageOf(e, reply, ""), nil, moveOn) // the turn is in the agent's history already
}

// isSilent applies the agent's own rule for a run that has nothing to say.
func isSilent(text string) bool {
	text = strings.TrimSpace(text)
	lastLine := text[strings.LastIndexByte(text, '\n')+1:]
	return isBlank(text) || strings.EqualFold(strings.TrimSpace(lastLine), nothingToReport)
}
