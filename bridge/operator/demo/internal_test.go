package demo

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
)

func TestHistoryDropsItsOldestEntries(t *testing.T) {
	t.Parallel()
	var h history
	h.add("old", Entry{Text: "note", Key: "k"})
	large := strings.Repeat("x", maxHistoryBytes/4)
	for range 10 {
		h.add("new", Entry{Text: large})
	}
	if len(h.entries) != 1 || len(h.entries["new"]) != 3 {
		t.Errorf("kept %d conversations and %d entries; want 1 and 3", len(h.entries), len(h.entries["new"]))
	}
}

func TestRecentKeepsTheLatest(t *testing.T) {
	t.Parallel()
	var r recent[int]
	for i := range maxRecent + 1 {
		r.put(strconv.Itoa(i), i)
	}
	_, oldest := r.get("0")
	if next, _ := r.get("1"); oldest || next != 1 || len(r.values) != maxRecent {
		t.Errorf("oldest kept: %t; next: %d; size: %d", oldest, next, len(r.values))
	}
}

func FuzzParseRequest(f *testing.F) {
	f.Add(`{"conversationId":"a","text":"hi","metadata":{"web":{"model":"a:b","turnId":"t"}}}`)
	f.Add(`{"conversationId":"a","attachments":[{"kind":"image","mimeType":"image/png","data":"aGk=","sizeBytes":2}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var body object
		if json.Unmarshal([]byte(text), &body) != nil {
			return
		}
		request, err := parseRequest(body)
		if err != nil {
			return
		}
		if blank(request.ConversationID) || request.Text == "" && request.Attachments == nil {
			t.Errorf("accepted %+v", request)
		}
		for i, attachment := range request.Attachments {
			if sent := body["attachments"].([]any)[i].(object)["data"]; sent != base64.StdEncoding.EncodeToString(attachment.Data) {
				t.Errorf("accepted %q as canonical", sent)
			}
		}
	})
}

func FuzzTakeDelay(f *testing.F) {
	f.Add("in 10s to stretch")
	f.Add("to go in 99999999999999999999 hours")
	f.Fuzz(func(t *testing.T, text string) {
		if delay, rest := takeDelay(text); delay < 0 || delay > 0 && len(rest) >= len(text) {
			t.Errorf("takeDelay(%q) = %s, %q", text, delay, rest)
		}
	})
}
