package main

import (
	"bufio"
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestEveryFrameArrives(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc, which needs Linux")
	}
	for name, o := range map[string]options{
		"scenarios": {scale: 0.005},
		"breadth":   {scale: 0.002, breadth: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o.runs, o.subjects = 1, alone
			var table strings.Builder
			if err := bench(t.Context(), o, &table, io.Discard); err != nil {
				t.Fatal(err)
			}
			rows, _ := plan(o)
			if got := strings.Count(table.String(), "\n| `"); got != len(rows) {
				t.Errorf("the table has %d rows, want %d:\n%s", got, len(rows), &table)
			}
		})
	}
}

func TestWrongFramesAreNoticed(t *testing.T) {
	const a, b, result = `{"type":"delta","text":"a"}`, `{"type":"delta","text":"b"}`, `{"type":"result","reply":"ab"}`
	want := []frame{{"delta", []byte(`"text":"a"`)}, {"delta", []byte(`"text":"b"`)}, {"result", []byte(`"reply":"ab"`)}}
	for name, frames := range map[string][]string{
		"whole":     {`{"type":"step","seq":1}`, a, `{"type":"step","seq":2}`, b, result},
		"lost":      {a, result},
		"repeated":  {a, a, b, result},
		"reordered": {b, a, result},
		"skipped":   {`{"type":"step","seq":1}`, a, `{"type":"step","seq":3}`, b, result},
		"cut short": {a, b},
		"failed":    {a, b, `{"type":"result","reply":"The agent broke its stream."}`},
	} {
		var stream bytes.Buffer
		for _, text := range frames {
			stream.Write(serverFrame(text))
		}
		s := &socket{in: bufio.NewReader(&stream)}
		if err := s.expect(want...); (err == nil) != (name == "whole") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTargetsAreJudgedOnMedians(t *testing.T) {
	for want, figures := range map[string][]float64{
		"2 | 10 | 0.2 × baseline | 0.2, holds":         {90, 2, 1},
		"2.5 | 10 | 0.25 × baseline | 0.2, **missed**": {3, 2},
	} {
		r := &row{scenario: scenarios[0], figures: map[string][]float64{ttygate: figures, baseline: {10}}}
		if got := strings.Join(r.cells(bridges)[2:], " | "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
