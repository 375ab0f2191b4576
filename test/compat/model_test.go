package compat

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// What every round uses and costs.
const (
	inputTokens  = 100
	outputTokens = 25
	tokenUSD     = 0.002
	roundUSD     = (inputTokens + outputTokens) * tokenUSD
)

// A model is an OpenAI-compatible endpoint that hands each request to the test.
type model struct {
	url    string
	rounds chan *round
}

// A round is a request to the model. It stays open until the test answers it or the agent gives it up.
type round struct {
	Messages []struct{ Content json.RawMessage }
	Tools    []struct {
		Function struct {
			Name       string
			Parameters object
		}
	}
	Effort string `json:"reasoning_effort"`

	answer    chan func(http.ResponseWriter)
	abandoned <-chan struct{}
}

func startModel(t *testing.T) *model {
	m := &model{rounds: make(chan *round, 16)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		next := &round{answer: make(chan func(http.ResponseWriter), 1), abandoned: r.Context().Done()}
		if err := json.NewDecoder(r.Body).Decode(next); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		select {
		case m.rounds <- next:
		case <-next.abandoned:
		}
		select {
		case write := <-next.answer:
			write(w)
		case <-next.abandoned:
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

// prompt is the content of every message, as JSON.
func (r *round) prompt() string {
	var all strings.Builder
	for _, message := range r.Messages {
		all.Write(message.Content)
	}
	return all.String()
}

// latest is the content of the last message, as JSON.
func (r *round) latest() string { return string(r.Messages[len(r.Messages)-1].Content) }

func (r *round) say(text string) { r.reply(object{"content": text}, "stop") }

// use narrates and calls a tool, under the name by which the agent offers it.
func (r *round) use(narration, name string, arguments object) {
	for _, tool := range r.Tools {
		if strings.HasSuffix(tool.Function.Name, "__"+name) {
			name = tool.Function.Name
		}
	}
	call := object{"index": 0, "id": "call_" + rand.Text(), "type": "function", "function": object{"name": name, "arguments": show(arguments)}}
	r.reply(object{"content": narration, "tool_calls": []object{call}}, "tool_calls")
}

func (r *round) run(command string) { r.use("", "Bash", object{"command": command}) }

func (r *round) ask() {
	options := []object{{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}}
	r.use("", "AskUser", object{"questions": []object{{"header": "Colour", "question": "Which colour?", "options": options}}})
}

func (r *round) fail() {
	r.answer <- func(w http.ResponseWriter) {
		http.Error(w, `{"error":{"message":"scripted failure"}}`, http.StatusBadRequest)
	}
}

func (r *round) reply(delta object, finishReason string) {
	chunk := show(object{
		"id": "chunk", "object": "chat.completion.chunk", "model": "script",
		"choices": []object{{"index": 0, "delta": delta, "finish_reason": finishReason}},
		"usage":   object{"prompt_tokens": inputTokens, "completion_tokens": outputTokens, "total_tokens": inputTokens + outputTokens},
	})
	r.answer <- func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: %s\n\ndata: [DONE]\n\n", chunk)
	}
}
