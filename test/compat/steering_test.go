package compat

import (
	"strings"
	"testing"
)

const steering = "Turn left instead."

var steerFrame = object{"type": "steer", "id": "s1", "text": steering}

// steered returns a round that is still open, with a steer queued behind it.
func (s socket) steered() *round {
	s.t.Helper()
	first := s.begin("Go right.")
	s.Send(steerFrame)
	want(s.t, "the steer's status", s.Until("steered", "error").Last().Status, "applied")
	return first
}

func TestSteeringIsReadInTheNextRound(t *testing.T) {
	s := start(t).full()
	s.steered().say("Going right.")
	next := s.round()
	mentions(t, "the prompt", next.latest(), steering)
	next.say("Going left.")
	frames := s.ends("ok")
	want(t, "the reply", frames.Last().Reply, "Going left.")
	s.begin("Thanks.").say("Welcome.")
	want(t, "further steered frames", len(append(frames, s.ends("ok")...).Of("steered")), 0)
}

func TestSteeringThatNoRoundReadsIsReported(t *testing.T) {
	for name, end := range map[string]func(socket, *round){
		"failed":    func(_ socket, open *round) { open.fail() },
		"cancelled": func(s socket, _ *round) { s.Send(object{"type": "cancel"}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t).full()
			end(s, s.steered())
			second := s.Until("steered").Last()
			want(t, "the second report", second.ID+" "+second.Status, "s1 unread")
		})
	}
}

// The agent takes no live input until it has called its model, so this steer is either held or requeued.
func TestSteeringStraightAfterTheInputArrivesAtTheSameEffort(t *testing.T) {
	s := start(t).full()
	s.Send(object{"type": "input", "text": "Go right.", "effort": "high"})
	s.Send(steerFrame)
	next := s.round()
	if !strings.Contains(next.prompt(), steering) {
		next.say("Going right.")
		next = s.round()
	}
	mentions(t, "the prompt", next.prompt(), steering)
	want(t, "the effort", next.Effort, "high")
}
