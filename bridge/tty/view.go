package tty

import (
	"bytes"
	"strconv"
)

// The functions in this file show a transcript's frame to one kind of client: see transcript.View.
// They rely on how this package lays frames out, so that none is ever decoded or copied.

// typeOf returns a frame's type.
func typeOf(frame []byte) []byte {
	name, _, _ := bytes.Cut(frame[min(len(frame), len(`{"type":"`)):], []byte{'"'})
	return name
}

// InTurn reports whether a frame that comes in the course of a turn, and before its result, is part of it.
func InTurn(frame []byte) bool {
	kind := typeOf(frame)
	return string(kind) != "message" && string(kind) != "result"
}

// Piece returns a delta frame or a thought frame, cut before its text and still without the text's last quote.
// Any other frame is no piece.
func Piece(frame []byte) (opening, text []byte) {
	if kind := typeOf(frame); string(kind) == "delta" || string(kind) == "thought" {
		split := len(`{"type":"","text":"`) + len(kind)
		return frame[:split], frame[split : len(frame)-len(`"}`)]
	}
	return nil, nil
}

// PlainProgress shows a plain socket the course of its turn. That may be the rest of a run
// which had taken some steps when the socket answered its question.
func PlainProgress(before int) func([]byte, uint64, []byte) (head, body, tail []byte) {
	return func(frame []byte, _ uint64, scratch []byte) (_, _, _ []byte) {
		switch string(typeOf(frame)) {
		case "step":
			if body, n := cutLastNumber(frame); before == 0 || n-before > 1 { // the answer began the first
				return nil, body, append(strconv.AppendInt(scratch, int64(n-before), 10), '}')
			}
		case "assistant", "tool_call", "tool_result", "compaction":
			if !bytes.HasSuffix(frame, []byte(`,"synthetic":true}`)) {
				return nil, frame, nil
			}
		}
		return nil, nil, nil
	}
}

// PlainResult shows the result that goes with PlainProgress.
func PlainResult(before int) func([]byte, uint64, []byte) (head, body, tail []byte) {
	return func(frame []byte, _ uint64, scratch []byte) (_, _, _ []byte) {
		body, steps := cutLastNumber(frame)
		return nil, body, append(strconv.AppendInt(scratch, int64(max(min(steps, 1), steps-before)), 10), '}')
	}
}

func cutLastNumber(frame []byte) (before []byte, n int) {
	split := bytes.LastIndexByte(frame, ':') + 1
	n, _ = strconv.Atoi(string(frame[split : len(frame)-1]))
	return frame[:split], n
}

// AsMessage shows a message as it is, and a result as a message with its reply.
func AsMessage(frame []byte, _ uint64, scratch []byte) (head, body, tail []byte) {
	rest, isResult := bytes.CutPrefix(frame, []byte(`{"type":"result"`))
	if !isResult {
		return nil, frame, nil
	}
	status, reply, _ := bytes.Cut(rest, []byte(`,"reply":`))
	return key(append(begin(scratch, "message"), status...), "text"), reply, nil
}

// Step is the frame with which a model round begins.
func Step(n int) []byte { return step(nil, n) }
