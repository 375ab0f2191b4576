package harness

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"
)

// maxOutput bounds what is kept of a stream; a long soak loses its oldest lines.
const maxOutput = 16 << 20

// output collects what a process writes, for reading while it runs.
type output struct {
	mu      sync.Mutex
	data    []byte
	dropped int
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.data) > maxOutput {
		o.dropped += maxOutput / 2
		o.data = bytes.Clone(o.data[maxOutput/2:])
	}
	o.data = append(o.data, p...)
	return len(p), nil
}

// written counts all the bytes so far, kept or not.
func (o *output) written() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped + len(o.data)
}

// since returns what is kept of the bytes from an offset on.
func (o *output) since(offset int) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.data[max(0, offset-o.dropped):])
}

// logLines decodes the JSON log lines that have the given message.
func logLines(logs, message string) (lines []map[string]any) {
	for text := range strings.Lines(logs) {
		var line map[string]any
		if json.Unmarshal([]byte(text), &line) == nil && line["message"] == message {
			lines = append(lines, line)
		}
	}
	return lines
}
