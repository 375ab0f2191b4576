package attach

import (
	"cmp"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ttygate/ttygate/bridge/tty"
)

const maxImageBytes = tty.MaxImageBytes / 4 * 3 // before base64

// A file is an image or another file of an input.
type file struct {
	Name      string `json:"name"`
	MediaType string `json:"mediaType"`
	Data      []byte `json:"data"`
}

func loadImages(paths []string) ([]file, error) {
	if len(paths) > tty.MaxImages {
		return nil, fmt.Errorf("-image: a turn takes %d images at most, not %d", tty.MaxImages, len(paths))
	}
	var images []file
	for _, path := range paths {
		image, err := loadFile(path, maxImageBytes, "scale it down or save it as a JPEG")
		if err != nil {
			return nil, fmt.Errorf("-image: %w", err)
		}
		if !isImage(http.DetectContentType(image.Data)) {
			return nil, fmt.Errorf("-image: %s is not a png, jpeg, gif or webp image; convert it, or send it with -file", path)
		}
		images = append(images, image)
	}
	return images, nil
}

func loadFiles(paths []string) ([]file, error) {
	if len(paths) > tty.MaxFiles {
		return nil, fmt.Errorf("-file: a turn takes %d files at most, not %d", tty.MaxFiles, len(paths))
	}
	var files []file
	for _, path := range paths {
		loaded, err := loadFile(path, tty.MaxFileBytes, "send a part of it")
		if err != nil {
			return nil, fmt.Errorf("-file: %w", err)
		}
		files = append(files, loaded)
	}
	return files, nil
}

func loadFile(path string, limit int, advice string) (file, error) {
	source, err := os.Open(path)
	if err != nil {
		return file{}, err
	}
	defer source.Close()
	data, err := io.ReadAll(io.LimitReader(source, int64(limit)+1))
	if err != nil {
		return file{}, err
	}
	if len(data) > limit {
		return file{}, fmt.Errorf("%s is over the limit of %s; %s", path, byteSize(limit), advice)
	}
	return file{filepath.Base(path), mediaType(path, data), data}, nil
}

// mediaType goes by the name where that says more than the bytes, which show a Word file as a zip.
// The gateway tells text from the rest, and refuses what the agent cannot take.
func mediaType(path string, data []byte) string {
	byBytes, _, _ := strings.Cut(http.DetectContentType(data), ";")
	byName, _, _ := strings.Cut(mime.TypeByExtension(filepath.Ext(path)), ";")
	if isImage(byBytes) || isImage(byName) {
		return byBytes
	}
	return cmp.Or(byName, byBytes)
}

func isImage(mediaType string) bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, mediaType)
}
