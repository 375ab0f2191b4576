package tty

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
)

// Within a string, a block's quotes are escaped: twice, if the agent has cut the string short.
var (
	imageBlock = regexp.MustCompile(`\{\\+"type\\+":\\+"image\\+",[^{}]{0,120}?"data\\+":\\+"`)
	imageType  = regexp.MustCompile(`image/[a-z0-9.+-]{1,20}`)
	// The base64 that each kind of image begins with, for a block whose type was cut off.
	signatures = map[string]string{"/9j/": "image/jpeg", "iVBO": "image/png", "R0lG": "image/gif", "UklG": "image/webp"}
)

// describeImages replaces each image block in a JSON string with its type and size, in place.
func describeImages(text []byte) []byte {
	if !bytes.Contains(text, []byte(`"image\`)) {
		return text
	}
	done := text[:0]
	for {
		found := imageBlock.FindIndex(text)
		if found == nil {
			return append(done, text...)
		}
		data := text[found[1]:]
		data = data[:len(data)-len(bytes.TrimLeft(data, base64Digits))]
		rest := text[found[1]+len(data):]
		ending := rest[:bytes.IndexByte(rest[:min(len(rest), 160)], '}')+1]
		if len(data) < 32 { // no image, and its description must be shorter
			done, text = append(done, text[:found[1]]...), text[found[1]:]
			continue
		}
		kind := cmp.Or(string(imageType.Find(ending)), string(imageType.Find(text[found[0]:found[1]])), signatures[string(data[:4])], "image")
		kib := (len(bytes.TrimRight(data, "="))*3/4 + 1023) / 1024
		done, text = append(append(done, text[:found[0]]...), fmt.Sprintf("[%s, %d KiB]", kind, kib)...), rest[len(ending):]
	}
}

const base64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
