package attach

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/ttygate/ttygate/bridge/tty"
)

const maxImageBytes = tty.MaxImageBytes / 4 * 3 // before base64

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type image struct {
	MediaType string `json:"mediaType"`
	Data      []byte `json:"data"`
}

func loadImages(paths []string) ([]image, error) {
	if len(paths) > tty.MaxImages {
		return nil, fmt.Errorf("-image: a turn takes %d images at most, not %d", tty.MaxImages, len(paths))
	}
	var images []image
	for _, path := range paths {
		loaded, err := loadImage(path)
		if err != nil {
			return nil, fmt.Errorf("-image: %w", err)
		}
		images = append(images, loaded)
	}
	return images, nil
}

func loadImage(path string) (image, error) {
	file, err := os.Open(path)
	if err != nil {
		return image{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
	if err != nil {
		return image{}, err
	}
	if len(data) > maxImageBytes {
		return image{}, fmt.Errorf("%s is over the limit of %s; scale it down or save it as a JPEG", path, byteSize(maxImageBytes))
	}
	mediaType := http.DetectContentType(data)
	if !slices.Contains(imageTypes, mediaType) {
		return image{}, fmt.Errorf("%s is not a png, jpeg, gif or webp image; convert it to one of those", path)
	}
	return image{mediaType, data}, nil
}
