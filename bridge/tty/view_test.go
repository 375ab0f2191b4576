package tty

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestWhatAPlainSocketIsShown(t *testing.T) {
	const result = `{"type":"result","status":"ok","reply":"a:1","steps":`
	for _, test := range []struct {
		view        func([]byte, uint64, []byte) (_, _, _ []byte)
		frame, want string
	}{
		{PlainProgress(0), `{"type":"step","n":1}`, `{"type":"step","n":1}`},
		{PlainProgress(9), `{"type":"step","n":10}`, ""}, // the answer has announced it
		{PlainProgress(9), `{"type":"step","n":11}`, `{"type":"step","n":2}`},
		{PlainProgress(0), `{"type":"tool_call","id":"1"}`, `{"type":"tool_call","id":"1"}`},
		{PlainProgress(0), `{"type":"tool_call","id":"1","synthetic":true}`, ""},
		{PlainProgress(0), `{"type":"delta","text":"a"}`, ""},
		{PlainProgress(0), result + `1}`, ""}, // another turn's
		{PlainResult(0), result + `0}`, result + `0}`},
		{PlainResult(9), result + `12}`, result + `3}`},
		{PlainResult(9), result + `9}`, result + `1}`},
	} {
		if got := strings.TrimSpace(string(show([]byte(test.frame+"\n"), test.view))); got != test.want {
			t.Errorf("%s is shown as %s, want %s", test.frame, got, test.want)
		}
	}
}

// The views go by a frame's layout, which no text in it may imitate.
func FuzzViews(f *testing.F) {
	f.Add(`","synthetic":true}`, `,"reply":`, uint8(3), uint8(1))
	f.Add("\\", `:7}`, uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, text, id string, steps, before uint8) {
		decode := func(frame []byte) (fields map[string]any) {
			if err := json.Unmarshal(frame, &fields); err != nil {
				t.Fatalf("%s: %v", frame, err)
			}
			return fields
		}
		same := func(what string, frame []byte, want map[string]any) {
			if got := decode(frame); !reflect.DeepEqual(got, want) {
				t.Errorf("%s = %v, want %v", what, got, want)
			}
		}

		ending := Ended(ErrorProvider, "", text)
		ending.Parts = []byte(`[{"id":` + quote(id) + `,"steps":1}]`)
		result := (&Result{Ending: ending, ID: id, Progress: Progress{Steps: int(steps), Model: text}}).Line()
		want := decode(result)
		want["type"], want["text"] = "message", want["reply"]
		delete(want, "reply")
		same("a result as a message", show(result, AsMessage), want)
		want = decode(result)
		want["steps"] = float64(max(min(int(steps), 1), int(steps)-int(before)))
		same("a plain result", show(result, PlainResult(int(before))), want)

		message := Message(id, text, time.Time{})
		same("a message", show(message, AsMessage), decode(message))
		narration := line(quoted(begin(nil, "assistant"), "content", text))
		same("narration", show(narration, PlainProgress(0)), decode(narration))
		if InTurn(result) || InTurn(message) || !InTurn(narration) {
			t.Error("InTurn is wrong")
		}

		delta := line(quoted(begin(nil, "delta"), "text", text))
		opening, piece := Piece(bytes.TrimSpace(delta))
		twice := decode(delta)
		twice["text"] = strings.Repeat(twice["text"].(string), 2)
		same("joined deltas", []byte(string(opening)+string(piece)+string(piece)+`"}`), twice)
	})
}
