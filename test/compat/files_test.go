package compat

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"math/rand/v2"
	"regexp"
	"testing"
)

// picture is a square PNG of noise, in base64.
func picture(t *testing.T, side int) string {
	noise := image.NewGray(image.Rect(0, 0, side, side))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix) // it cannot fail
	var file bytes.Buffer
	if err := png.Encode(&file, noise); err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(file.Bytes())
}

func withFile(name, mediaType, content string) object {
	return object{"type": "input", "text": "Look at this.", "files": []object{
		{"name": name, "mediaType": mediaType, "data": base64.StdEncoding.EncodeToString([]byte(content))},
	}}
}

func TestTheModelSeesATextFileOfAnyType(t *testing.T) {
	s := start(t).plain()
	for _, file := range [][2]string{
		{"notes.txt", "text/plain"}, {"tool.py", "text/x-python"}, {"pod.yaml", "application/x-yaml"},
		{"run.sh", "application/x-sh"}, {"app.log", "application/octet-stream"},
	} {
		content := "The content of " + file[0]
		s.Send(withFile(file[0], file[1], content))
		first := s.round()
		mentions(t, "the prompt", first.latest(), content)
		first.say("Seen.")
		s.ends("ok")
	}
}

func TestOtherFilesReachTheAgentUnderCommonAliases(t *testing.T) {
	s := start(t).plain()
	for _, file := range [][2]string{{"a.pdf", "application/pdf"}, {"a.zip", "application/x-zip-compressed"}, {"a.m4a", "audio/x-m4a"}} {
		s.Send(withFile(file[0], file[1], "\x00\x01\xff"))
		first := s.round()
		mentions(t, "the prompt", first.latest(), file[0])
		first.say("Seen.")
		s.ends("ok")
	}
	s.Send(withFile("a.exe", "application/x-msdownload", "\x00\x01\xff"))
	mentions(t, "the refusal", s.Expect("error").Error, "a.exe")
}

func TestAnImageReachesTheModelAndComesBackAsANote(t *testing.T) {
	r := start(t)
	s := r.plain()
	savedImage := regexp.MustCompile(regexp.QuoteMeta(r.folder) + `[^\s"\\]*\.png`)
	for _, side := range []int{64, 600} { // the agent's line limit cuts the second
		s.Send(object{"type": "input", "text": "What is this?", "images": []object{{"mediaType": "image/png", "data": picture(t, side)}}})
		first := s.round()
		first.use("", "Read", object{"file_path": savedImage.FindString(first.latest())})
		next := s.round()
		mentions(t, "the prompt", next.latest(), "image_url")
		next.say("Noise.")
		content := s.ends("ok").Of("tool_result").Last().Content
		if !regexp.MustCompile(`^\[image/png, \d+ KiB\](… \[truncated\])?$`).MatchString(content) {
			t.Errorf("the tool's result has %d bytes: %.80s", len(content), content)
		}
	}
}
