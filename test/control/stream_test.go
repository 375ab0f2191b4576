package control

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/ttygate/ttygate/test/harness"
)

// noise returns text that is the same for each seed.
func noise(seed, size int) string {
	data := make([]byte, size/4*3)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return base64.RawURLEncoding.EncodeToString(data)
}

// read returns a 200 whose body is still to be read.
func (r *rig) read(route string, body any) *http.Response {
	r.t.Helper()
	response, err := r.client.Do(r.request(route, body))
	if err != nil || response.StatusCode != http.StatusOK {
		r.t.Fatalf("%s: %v, %v", route, response, err)
	}
	r.t.Cleanup(func() { response.Body.Close() })
	return response
}

// A stream is a turn's server-sent events.
type stream struct {
	*rig
	io.Closer
	lines *bufio.Reader
}

func (r *rig) stream(conversation, id, words string) *stream {
	r.t.Helper()
	response := r.with("Accept", "text/event-stream").read("POST "+at(conversation, "turns"), object{"id": id, "text": words})
	equal(r.t, "the type of a stream", response.Header.Get("Content-Type"), "text/event-stream")
	return &stream{r, response.Body, bufio.NewReader(response.Body)}
}

// until returns the frames up to the first of a type. A comment is a frame of the type ":", and the end one of the type "end".
func (s *stream) until(frameType string) (frames harness.Frames) {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		blank, _ := s.lines.ReadString('\n')
		data, isFrame := strings.CutPrefix(line, "data: ")
		frame := harness.Frame{Type: ":", Raw: []byte(strings.TrimSpace(data))}
		switch {
		case err == io.EOF && line == "" && frameType == "end":
			return frames
		case err != nil || blank != "\n" || isFrame && json.Unmarshal(frame.Raw, &frame) != nil || !isFrame && line[0] != ':':
			s.t.Fatalf("waiting for %s after %s: %.200q, %v", frameType, frames.Types(), line+blank, err)
		case isFrame || frameType == ":":
			if frames = append(frames, frame); frame.Type == frameType {
				return frames
			}
		}
	}
}

// stall begins a call whose body arrives only with finish. It returns once the gateway has let the call in.
func (r *rig) stall(route string) (finish func(body string) harness.Response) {
	pipe, body := io.Pipe()
	r.t.Cleanup(func() { body.Close() })
	patient := *r.with("Expect", "100-continue")
	transport := &http.Transport{ExpectContinueTimeout: harness.Patience, DisableKeepAlives: true}
	patient.client = &http.Client{Transport: transport}
	answer := patient.begin(route, pipe)
	_, _ = io.WriteString(body, " ") // the transport takes it when the gateway asks for the body
	return func(rest string) harness.Response {
		_, _ = io.WriteString(body, rest)
		body.Close()
		return answer()
	}
}
