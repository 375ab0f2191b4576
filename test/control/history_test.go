package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestHistoryPagesLeadBack(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.want(404, "GET "+at("a", "history"), nil)
	empty := r.create()
	equal(t, "a new conversation", r.get(at(empty, "history")), `200 {"entries":[]}`)

	for _, id := range []string{"1", "2", "3", "4", "5", "6"} {
		if id == "3" {
			r.want(200, "POST "+at("a", "messages"), object{"id": id, "text": "a note"})
		} else {
			r.want(200, "POST "+at("a", "turns"), object{"id": id, "text": "echo reply " + id})
		}
	}
	history := r.get(at("a", "history"))
	has(t, history, object{
		"entries.0.type": "turn", "entries.0.seq": 1, "entries.0.subject": "token", "entries.0.text": "echo reply 1", "entries.0.status": "ok",
		"entries.0.reply": "reply 1", "entries.0.model": "demo:scripted", "entries.0.frames": nil, "entries.2.type": "message", "entries.2.text": "a note",
	})
	equal(t, "one entry", fmt.Sprint(r.get(at("a", "turns", "2")).Get("usage")), history.Get("entries.1.usage"))
	r.want(404, "GET "+at("a", "turns", "3"), nil)
	for limit, want := range map[string]string{"1": "[[6] [5] [4] [3] [2] [1]]", "3": "[[4 5 6] [1 2 3]]", "4": "[[3 4 5 6] [1 2]]", "6": "[[1 2 3 4 5 6]]"} {
		equal(t, "pages of "+limit, r.pages(at("a", "history?limit="+limit), "entries", "id"), want)
	}
	before := fmt.Sprint(history.Get("entries.3.seq"))
	equal(t, "pages before a seq", r.pages(at("a", "history?limit=2&before="+before), "entries", "id"), "[[2 3] [1]]")

	next := r.get(at("a", "history?limit=2")).Text("next")
	r.say("a", "echo later")
	r.Stop()
	r.Restart()
	equal(t, "a page after a new turn and a restart", column(r.get(at("a", "history?limit=2&cursor="+next)), "entries", "id"), "[3 4]")
}

// joined describes frames as the history gives them.
func joined(frames harness.Frames) (described []string) {
	run := ""
	for i, frame := range frames {
		run += frame.Text
		if isPiece := frame.Type == "delta" || frame.Type == "thought"; !isPiece || i+1 == len(frames) || frames[i+1].Type != frame.Type {
			described, run = append(described, fmt.Sprint(frame.Type, " ", frame.Seq, " ", run)), ""
		}
	}
	return described
}

func framesOf(answer harness.Response, path string) (described []string) {
	types, seqs, texts := column(answer, path, "type"), column(answer, path, "seq"), column(answer, path, "text")
	for i := range types {
		words, _ := texts[i].(string)
		described = append(described, fmt.Sprint(types[i], " ", seqs[i], " ", words))
	}
	return described
}

func TestHistoryHasTheFramesThatASocketGot(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	socket := r.open("a")
	for i, words := range []string{"tools", "echo \"quoted\" back\\slash\nnew line 😀 <b>", "fail", "file"} {
		live := socket.Turn(words)
		equal(t, words, framesOf(r.get(at("a", "history?frames=true")), fmt.Sprintf("entries.%d.frames", i)), joined(live))
		entry := r.get(at("a", "turns", live.Last().ID+"?frames=true"))
		equal(t, words+", alone", framesOf(entry, "frames"), joined(live))
		for _, field := range []string{"status", "reply", "steps", "usage", "model", "parts"} {
			if want := live.Last().Get(field); want != nil {
				equal(t, words+": "+field, entry.Get(field), want)
			}
		}
	}
}

func TestHistoryInTheMiddleOfATurn(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.hold("a", "running")
	r.submit("a", "dropped", "echo never")
	r.submit("a", "waiting", "echo next")
	r.want(200, "POST "+at("a", "messages"), object{"id": "note", "text": "meanwhile"})
	r.want(200, "POST "+at("a", "cancel"), object{"id": "dropped"})

	during := r.get(at("a", "history?frames=true"))
	equal(t, "the entries", column(during, "entries", "id"), "[running note dropped waiting]")
	equal(t, "their statuses", column(during, "entries", "status"), "[running <nil> aborted waiting]")
	has(t, during, object{"entries.2.frames.0.type": "result", "entries.2.frames.1": nil, "entries.3.frames": "[]", "entries.3.text": "echo next"})
	equal(t, "pages", r.pages(at("a", "history?limit=2"), "entries", "id"), "[[dropped waiting] [running note]]")
	harness.Eventually(t, "the usage so far", func() bool { return r.get(at("a", "turns", "running")).Get("usage.costUsd") == 0.25 })

	r.release("running")
	r.awaitStatus("a", "waiting", "ok")
	frames := framesOf(r.get(at("a", "turns", "running?frames=true")), "frames")
	if all := strings.Join(frames, "|"); !strings.Contains(all, "holding runningreleased running|") || strings.Contains(all, "meanwhile") || strings.Count(all, "result ") != 2 {
		t.Errorf("want one run of deltas, a tool's result and the turn's own, and nothing of others: %s", all)
	}
}

func TestAPageOfLargeTextsEndsEarly(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	for i := range 3 {
		r.want(200, "POST "+at("a", "turns"), object{"id": fmt.Sprint(i), "text": "repeat " + noise(i, 400<<10)})
	}
	equal(t, "pages", r.pages(at("a", "history?limit=50"), "entries", "id"), "[[2] [1] [0]]")
	has(t, r.get(at("a", "turns", "1")), object{"truncated": true, "reply": noise(1, 400<<10)})
}
