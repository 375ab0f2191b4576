package harness

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Object is a JSON object to send.
type Object = map[string]any

// Input is the frame that starts a turn.
func Input(text string) Object { return Object{"type": "input", "text": text} }

// A Frame is a message from the gateway. Get reaches the fields not named here.
type Frame struct {
	Type           string `json:"type"`
	Seq            int    `json:"seq"`
	ID             string `json:"id"`
	Text           string `json:"text"`
	Content        string `json:"content"`
	Name           string `json:"name"`
	N              int    `json:"n"`
	Status         string `json:"status"`
	Reply          string `json:"reply"`
	Steps          int    `json:"steps"`
	Error          string `json:"error"`
	Epoch          string `json:"epoch"`
	ConversationID string `json:"conversation_id"`

	Raw []byte `json:"-"`
}

func parseFrame(data []byte) (Frame, error) {
	frame := Frame{Raw: data}
	if !utf8.Valid(data) { // the decoder would hide it
		return frame, fmt.Errorf("frame is not UTF-8: %.200q", data)
	}
	if err := json.Unmarshal(data, &frame); err != nil {
		return frame, fmt.Errorf("frame %.200q: %w", data, err)
	}
	return frame, nil
}

// Get returns the value at a dotted path such as "parts.0.name", or nil.
// Numbers are float64.
func (f Frame) Get(path string) any { return lookup(f.Raw, path) }

func (f Frame) String() string { return fmt.Sprintf("%.500s", f.Raw) }

func lookup(data []byte, path string) (value any) {
	if json.Unmarshal(data, &value) != nil {
		return nil
	}
	for key := range strings.SplitSeq(path, ".") {
		object, _ := value.(Object)
		array, _ := value.([]any)
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(array) {
			value = array[i]
		} else {
			value = object[key]
		}
	}
	return value
}

// Frames are a socket's frames, in order of arrival.
type Frames []Frame

// Last returns the last frame, or the zero Frame if there is none.
func (frames Frames) Last() Frame {
	if len(frames) == 0 {
		return Frame{}
	}
	return frames[len(frames)-1]
}

// Of returns the frames of one type.
func (frames Frames) Of(frameType string) (matching Frames) {
	for _, frame := range frames {
		if frame.Type == frameType {
			matching = append(matching, frame)
		}
	}
	return matching
}

// Types lists the frames' types, with a space between them.
func (frames Frames) Types() string {
	return frames.join(" ", func(f Frame) string { return f.Type })
}

// Text joins the frames' text fields: Of("delta").Text() is all that was streamed.
func (frames Frames) Text() string {
	return frames.join("", func(f Frame) string { return f.Text })
}

func (frames Frames) join(separator string, field func(Frame) string) string {
	fields := make([]string, len(frames))
	for i, frame := range frames {
		fields[i] = field(frame)
	}
	return strings.Join(fields, separator)
}
