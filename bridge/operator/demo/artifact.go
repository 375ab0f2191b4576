package demo

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"mime"
	"net/http"
	"regexp"
	"strconv"
)

const integrityHeader = "X-Mono-Agent-Integrity-Id"

// activeContent matches the media types that a browser would run.
var activeContent = regexp.MustCompile(`(?i)html|[/+]xml|javascript`)

type artifact struct {
	conversationID, name, mediaType, integrityID string
	data                                         []byte
}

// Attach publishes a file as a part of the turn's reply.
func (t *Turn) Attach(name, mediaType string, data []byte) {
	id, integrityID := rand.Text(), fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	t.agent.artifacts.put(id, artifact{t.ConversationID, name, mediaType, integrityID, data})
	t.run.parts = append(t.run.parts, object{
		"type": "attachment", "id": fmt.Sprintf("part-%d", len(t.run.parts)+1),
		"reference": object{"scheme": "mono-agent-artifact", "id": id},
		"name":      name, "mediaType": mediaType, "sizeBytes": len(data), "integrityId": integrityID,
	})
	t.Tool("PublishReplyFile", object{"path": name}, "Attached "+name+" to the reply.")
}

func (a *Agent) getArtifact(w http.ResponseWriter, r *http.Request) error {
	file, found := a.artifacts.get(r.PathValue("artifact"))
	switch expected := r.Header.Get(integrityHeader); {
	case !found:
		return refuse(http.StatusNotFound, "artifact_missing", "No such file.")
	case file.conversationID != conversationID(r):
		return refuse(http.StatusNotFound, "artifact_forbidden", "That file belongs to another conversation.")
	case expected != "" && expected != file.integrityID:
		return refuse(http.StatusConflict, "artifact_integrity_failed", "The file has another digest.")
	}
	if activeContent.MatchString(file.mediaType) {
		file.mediaType = "application/octet-stream"
	}
	header := w.Header()
	header.Set("Content-Type", file.mediaType)
	header.Set("Content-Length", strconv.Itoa(len(file.data)))
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": file.name}))
	header.Set(integrityHeader, file.integrityID)
	_, _ = w.Write(file.data) // a caller that has gone cannot be told
	return nil
}
