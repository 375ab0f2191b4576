package attach

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/ttygate/ttygate/bridge/operator"
)

// A frame has the fields that attach uses of every frame from the gateway.
type frame struct {
	Type string `json:"type"`
	Seq  uint64 `json:"seq"`
	ID   string `json:"id"`
	Text string `json:"text"`

	// hello
	Name         string   `json:"name"` // a tool's too
	Description  string   `json:"description"`
	Conversation string   `json:"conversation_id"`
	Epoch        string   `json:"epoch"`
	From         uint64   `json:"from"`
	Scope        string   `json:"scope"`
	Agent        string   `json:"agent"`
	Running      bool     `json:"running"`
	Features     []string `json:"features"`
	Limits       struct {
		MessageBytes int `json:"messageBytes"`
	} `json:"limits"`

	// input
	Source    string `json:"source"`
	Truncated bool   `json:"truncated"`
	Files     []struct {
		Name string `json:"name"`
		Type string `json:"type"`
	} `json:"files"`

	// tool_call, tool_result and assistant
	Arguments  string  `json:"arguments"`
	Content    string  `json:"content"`
	DurationMs float64 `json:"durationMs"`
	IsError    bool    `json:"isError"`

	Ask *operator.Ask `json:"ask"`

	// result, steered, error, and a message that is an owed reply
	Command string `json:"command"`
	Status  string `json:"status"`
	Reply   string `json:"reply"`
	Turn    string `json:"turn"`
	Error   string `json:"error"`
	Model   string `json:"model"`
	Parts   []part `json:"parts"`
	Usage   struct {
		CostUSD float64 `json:"costUsd"`
		Tokens  struct {
			Input  int `json:"input"`
			Output int `json:"output"`
		} `json:"tokens"`
	} `json:"usage"`
}

// A part comes with a reply: a file, or the failure of one.
type part struct {
	Type      string `json:"type"`
	Name      string `json:"name"`
	SizeBytes int    `json:"sizeBytes"`
	Message   string `json:"message"`
	Reference struct {
		ID string `json:"id"`
	} `json:"reference"`
}

// describeParts words what came with a reply, a line for each part that a terminal can use.
func describeParts(parts []part, to target, conversation string) (lines []string) {
	for _, p := range parts {
		switch p.Type {
		case "attachment":
			lines = append(lines, fmt.Sprintf("file: %s (%s) %s", oneLine(p.Name, 200), byteSize(p.SizeBytes), to.fileURL(conversation, p.Reference.ID)))
		case "failure":
			lines = append(lines, "part of the reply failed: "+p.Message)
		}
	}
	return lines
}

// decode skips a field of the wrong type, as only version 1 of the package does,
// since parts are the agent's own and must not cost a turn its result.
func (f *frame) decode(data []byte) {
	_ = jsonv1.Unmarshal(data, f) // what is not a frame has no type, and is ignored
}

// A request is a frame to the gateway.
type request struct {
	Type          string            `json:"type"`
	ID            string            `json:"id,omitempty"`
	Text          string            `json:"text,omitempty"`
	Model         string            `json:"model,omitempty"`
	Effort        string            `json:"effort,omitempty"`
	Images        []file            `json:"images,omitempty"`
	Files         []file            `json:"files,omitempty"`
	InteractionID string            `json:"interactionId,omitempty"`
	Answers       []operator.Answer `json:"answers,omitempty"`
}

func (r request) attached() int { return len(r.Images) + len(r.Files) }

func (r request) encode() []byte {
	data, _ := json.Marshal(r, jsontext.AllowInvalidUTF8(true)) // strings and bytes always encode
	return data
}
