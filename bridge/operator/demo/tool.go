package demo

import (
	"encoding/base64"
	"fmt"
	"maps"
	"time"
)

const (
	maxLineBytes = 256 << 10
	cutMarker    = "… [truncated]"
	workspace    = "/agent"
)

// Tool ends the round with a tool call that reports some progress and then its result.
// Arguments of Bash that are a map with a command gain the three that a real agent adds.
func (t *Turn) Tool(name string, arguments any, result string, progress ...string) {
	t.call(name, arguments, func(id string) object {
		for _, partial := range progress {
			t.Event(object{"type": "tool_call_progress", "id": id, "name": name, "partialResult": partial})
			t.Sleep(10 * t.agent.options.Pace)
		}
		return object{"content": result, "isError": false}
	})
}

// ToolFunc is a Tool that stays open until work returns its result.
func (t *Turn) ToolFunc(name string, arguments any, work func() string) {
	t.call(name, arguments, func(string) object { return object{"content": work(), "isError": false} })
}

// ReadImage calls a tool whose result is an image, as JSON text with the bytes
// in base64. From about 192 KiB, the line limit cuts it before its media type.
func (t *Turn) ReadImage(mediaType string, data []byte) {
	t.call("Read", object{"file_path": workspace + "/picture"}, func(string) object {
		content := fmt.Sprintf(`{"type":"image","data":"%s","mimeType":%q}`, base64.StdEncoding.EncodeToString(data), mediaType)
		const envelope = 256 // more than the rest of the line takes
		if len(content) > maxLineBytes-envelope {
			return object{"content": content[:maxLineBytes-envelope] + cutMarker, "isError": false, "metadata": object{"truncated": true}}
		}
		return object{"content": content, "isError": false}
	})
}

// call wraps work in a tool's events. Work returns the completion's own fields.
func (t *Turn) call(name string, arguments any, work func(id string) object) {
	t.endRound()
	if given, _ := arguments.(object); name == "Bash" && given["command"] != nil {
		all := object{"workdir": workspace, "max_output_chars": 64_000, "timeout": 120_000}
		maps.Copy(all, given)
		arguments = all
	}
	t.run.calls++
	id, began := fmt.Sprintf("call_%d", t.run.calls), time.Now()
	t.Event(object{"type": "tool_call_started", "id": id, "name": name, "arguments": arguments})
	if t.over() {
		return
	}
	completion := work(id) // like the real one, it does not repeat the name
	completion["type"], completion["id"], completion["executionMs"] = "tool_call_completed", id, time.Since(began).Milliseconds()
	t.Event(completion)
}
