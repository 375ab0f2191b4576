package demo

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

const (
	maxTurnBytes       = 96 << 20
	maxAttachmentBytes = 20 << 20
	maxWebAttachments  = 10
	maxWebBytes        = 64 << 20
)

var (
	modelName = regexp.MustCompile(`^[^\s:]+:\S+$`)
	efforts   = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"}
	mimeTypes = strings.Fields(`
		image/png image/jpeg image/gif image/webp
		text/plain text/markdown text/csv text/html
		audio/ogg audio/mpeg audio/mp4 audio/aac audio/wav audio/webm audio/flac
		video/mp4 video/mpeg video/quicktime video/webm
		application/pdf application/json application/zip application/msword application/vnd.ms-excel
		application/vnd.openxmlformats-officedocument.wordprocessingml.document
		application/vnd.openxmlformats-officedocument.spreadsheetml.sheet`)
)

// A Request is the checked body of POST /v1/turns.
type Request struct {
	ConversationID string
	Text           string
	Client         string // tui, web or acp
	Attachments    []Attachment
	Metadata       map[string]any
	Model          string // the override, else DefaultModel
	Effort         string // the override, else empty; low if the model lacks that level
}

// An Attachment is a decoded file of a Request.
type Attachment struct {
	Kind     string // image or document
	MimeType string
	Name     string
	Data     []byte
	Text     string // all that a model sees of a document, besides its path
}

func parseRequest(body object) (Request, error) {
	var c checker
	r := Request{
		ConversationID: strings.TrimSpace(c.text(body, "conversationId")),
		Text:           optional[string](&c, body, "text"),
		Client:         "tui",
	}
	r.Metadata, _ = body["metadata"].(object)
	r.Model, r.Effort = override(r.Metadata)
	if _, named := body["client"]; named {
		r.Client = optional[string](&c, body, "client")
	} else if r.Metadata["source"] == "web" {
		r.Client = "web"
	}
	c.require(slices.Contains([]string{"tui", "web", "acp"}, r.Client), "client must be tui, web or acp.")
	c.require(optional[object](&c, body, "toolEnvironment") == nil || r.Client == "acp", "Only acp may set toolEnvironment.")

	size := 0
	for _, item := range optional[[]any](&c, body, "attachments") {
		fields, _ := item.(object)
		attachment := parseAttachment(&c, fields)
		if c.err != nil {
			break
		}
		size += len(attachment.Data)
		r.Attachments = append(r.Attachments, attachment)
	}
	count := len(r.Attachments)
	c.require(r.Text != "" || count > 0, "A turn needs text or an attachment.")
	c.require(r.Client != "acp" || count == 0, "acp may not send attachments.")
	c.require(r.Client != "web" || count <= maxWebAttachments && size <= maxWebBytes,
		"web may send %d attachments and %d bytes at most.", maxWebAttachments, maxWebBytes)
	return r, c.err
}

func parseAttachment(c *checker, fields object) Attachment {
	a := Attachment{
		Kind:     c.text(fields, "kind"),
		MimeType: strings.ToLower(c.text(fields, "mimeType")),
		Name:     optional[string](c, fields, "name"),
		Text:     optional[string](c, fields, "text"),
	}
	kind := "document"
	if strings.HasPrefix(a.MimeType, "image/") {
		kind = "image"
	}
	c.require(slices.Contains(mimeTypes, a.MimeType), "mimeType %.100q is not allowed.", a.MimeType)
	c.require(a.Kind == kind, "kind must be %s for %s.", kind, a.MimeType)

	encoded, isString := fields["data"].(string)
	data, err := base64.StdEncoding.Strict().DecodeString(encoded)
	// The decoder skips line breaks even when strict; the length gives them away.
	c.require(isString && err == nil && len(encoded) == base64.StdEncoding.EncodedLen(len(data)), "data must be canonical base64.")
	c.require(len(data) <= maxAttachmentBytes, "data is over %d bytes.", maxAttachmentBytes)
	a.Data = data

	size, stated := fields["sizeBytes"]
	c.require(!stated || size == float64(len(data)), "sizeBytes must be the decoded length.")
	c.require(optional[float64](c, fields, "durationSeconds") >= 0, "durationSeconds must not be negative.")
	return a
}

// override reads the first channel's object only, and ignores bad values in silence.
func override(metadata object) (model, effort string) {
	for _, channel := range []string{"webhook", "cron", "web", "tui", "telegram", "slack"} {
		if fields, ok := metadata[channel].(object); ok {
			model, _ = fields["model"].(string)
			effort, _ = fields["effort"].(string)
			break
		}
	}
	model = cmp.Or(modelName.FindString(model), DefaultModel)
	if !slices.Contains(efforts, effort) {
		effort = ""
	} else if levels, listed := effortLevels[model]; listed && !slices.Contains(levels, effort) {
		effort = "low"
	}
	return model, effort
}

// turnID is the name by which live input can target a web turn.
func (r *Request) turnID() string {
	web, _ := r.Metadata["web"].(object)
	if id, ok := web["turnId"].(string); ok && r.Client == "web" {
		return id
	}
	return ""
}
