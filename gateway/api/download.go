package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	// An agent that sends nothing of a file for this long has hung.
	agentSilence = 30 * time.Second
	// A file may be from before a /reset, though not from before a deletion. Each one to look behind is a call to the agent.
	generationsSearched = 16
)

var errNoFile = limit.Refuse(http.StatusNotFound, "this conversation has no such file")

// download passes on a reply's file. Its content is the agent's, so no browser may run it on our origin.
func (a *API) download(c *Call) error {
	artifact := c.R.PathValue("artifact")
	if info := a.Agent.Info(); artifact == "." || artifact == ".." || info != nil && !info.Has("replyAttachments") {
		return errNoFile
	}
	if err := a.Downloads.Take(c.Caller.Holder, 1); err != nil {
		return err
	}
	defer a.Downloads.Give(c.Caller.Holder, 1)
	ctx, cancel := context.WithCancel(c.R.Context())
	defer cancel()
	silence := time.AfterFunc(agentSilence, cancel)
	defer silence.Stop()

	file, err := a.openArtifact(ctx, c.Conversation, artifact)
	if err != nil {
		return err
	}
	defer file.Body.Close()
	_, disposition, _ := mime.ParseMediaType(file.Header.Get("Content-Disposition"))
	c.W.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": cmp.Or(disposition["filename"], artifact)}))
	c.W.Header()["Content-Length"] = file.Header["Content-Length"]
	answer := a.longAnswer(c, cmp.Or(file.Header.Get("Content-Type"), "application/octet-stream"), func() bool { return false })
	answer.begin() // a file may be empty
	for {
		silence.Reset(agentSilence)
		if _, err := io.CopyN(answer, file.Body, pieceBytes); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return answer.end(err)
		}
	}
}

func (a *API) openArtifact(ctx context.Context, conversation, artifact string) (*http.Response, error) {
	head, err := a.Hub.Head(conversation)
	if err != nil {
		return nil, err
	}
	first, err := store.Read(a.Store, func(tx *store.Tx) int { return tx.FirstGeneration(conversation) })
	if err != nil {
		return nil, err
	}
	for generation := head.Generation; generation >= max(first, head.Generation-generationsSearched); generation-- {
		file, err := a.Agent.Artifact(ctx, operator.AgentID(conversation, generation), artifact)
		switch refusal, _ := errors.AsType[*operator.StatusError](err); {
		case err == nil:
			return file, nil
		case refusal == nil || refusal.Status != http.StatusNotFound:
			return nil, limit.Refuse(http.StatusBadGateway, "%v", operator.Public(err))
		}
	}
	return nil, errNoFile
}
