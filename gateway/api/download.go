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
)

const (
	// An agent that sends nothing of a file for this long has hung.
	agentSilence = 30 * time.Second
	// A file may be from before a /reset. Each one to look behind is a call to the agent.
	generationsSearched = 16
)

// download passes on a reply's file. Its content is the agent's, so no browser may run it on our origin.
func (a *API) download(c *Call) error {
	artifact := c.R.PathValue("artifact")
	if info := a.Agent.Info(); artifact == "." || artifact == ".." || info != nil && !info.Has("replyAttachments") {
		return limit.Refuse(http.StatusNotFound, "this agent has no such file")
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
	c.begin(http.StatusOK, cmp.Or(file.Header.Get("Content-Type"), "application/octet-stream"))
	for {
		silence.Reset(agentSilence)
		if _, err := io.CopyN(c.W, file.Body, 16<<10); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			panic(http.ErrAbortHandler) // half a file must not look whole
		}
	}
}

func (a *API) openArtifact(ctx context.Context, conversation, artifact string) (*http.Response, error) {
	head, err := a.Hub.Head(conversation)
	if err != nil {
		return nil, err
	}
	for generation := head.Generation; ; generation-- {
		file, err := a.Agent.Artifact(ctx, operator.AgentID(conversation, generation), artifact)
		switch refusal, _ := errors.AsType[*operator.StatusError](err); {
		case err == nil:
			return file, nil
		case refusal == nil || refusal.Status != http.StatusNotFound:
			return nil, limit.Refuse(http.StatusBadGateway, "%v", operator.Public(err))
		case generation == max(0, head.Generation-generationsSearched):
			return nil, limit.Refuse(http.StatusNotFound, "%v", refusal)
		}
	}
}
