package gateway

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/schedule"
)

func (g *Gateway) postMessage(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	var post schedule.Post
	if readJSON(w, r, &post) {
		receipt, err := g.config.Messages.Post(r.Context(), r.PathValue("conversation"), post)
		reply(w, http.StatusOK, receipt, err)
	}
}

func (g *Gateway) addSchedule(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	var request schedule.Request
	if readJSON(w, r, &request) {
		added, err := g.config.Messages.Add(r.PathValue("conversation"), request)
		reply(w, http.StatusCreated, added, err)
	}
}

func (g *Gateway) listSchedules(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	schedules, err := g.config.Messages.List(r.PathValue("conversation"))
	reply(w, http.StatusOK, map[string]any{
		"schedules": schedules,
		"now":       time.Now().In(g.config.Zone).Format(time.RFC3339),
		"timezone":  g.config.Zone.String(),
	}, err)
}

func (g *Gateway) removeSchedule(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	reply(w, http.StatusNoContent, nil, g.config.Messages.Remove(r.PathValue("conversation"), r.PathValue("schedule")))
}

// reply answers with a value of the schedule service's, or its error.
func reply(w http.ResponseWriter, status int, value any, err error) {
	switch refusal, ok := errors.AsType[*schedule.Error](err); {
	case ok:
		fail(w, refusal.Status, err)
	case err != nil:
		fail(w, http.StatusInternalServerError, err)
	case value == nil:
		w.WriteHeader(status)
	default:
		writeJSON(w, status, value)
	}
}

func (g *Gateway) mintTicket(w http.ResponseWriter, r *http.Request, grant *auth.Grant) {
	var body struct {
		Conversation *string `json:"conversation_id"`
		Subject      string  `json:"subject"`
		Scope        string  `json:"scope"`
		TTL          string  `json:"ttl"`
	}
	if !readJSON(w, r, &body) {
		return
	}
	request := auth.TicketRequest{Conversation: *cmp.Or(body.Conversation, new(uuid.NewString())), Subject: body.Subject, Scope: body.Scope, TTL: body.TTL}
	var ticket auth.Ticket
	err := operator.CheckID(request.Conversation)
	if err == nil {
		ticket, err = g.config.Authority.Mint(grant, request)
	}
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	writeJSON(w, http.StatusCreated, map[string]string{
		"ticket": ticket.Token, "conversation_id": ticket.Conversation, "expires_at": ticket.Expires.UTC().Format(time.RFC3339),
	})
}

// download passes on a reply's file. Its content is the agent's, so no browser may run it on our origin.
func (g *Gateway) download(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	artifact := r.PathValue("artifact")
	if info := g.config.Agent.Info(); isDotSegment(artifact) || info != nil && !info.Has("replyAttachments") {
		fail(w, http.StatusNotFound, errors.New("this agent has no such file"))
		return
	}
	file, err := g.config.Agent.Artifact(r.Context(), r.PathValue("conversation"), artifact)
	if err != nil {
		switch refusal, refused := errors.AsType[*operator.StatusError](err); {
		case !refused:
			fail(w, http.StatusBadGateway, operator.ErrUnreachable)
		case refusal.Status == http.StatusNotFound:
			fail(w, http.StatusNotFound, err)
		default:
			fail(w, http.StatusBadGateway, err)
		}
		return
	}
	defer file.Body.Close()

	_, disposition, _ := mime.ParseMediaType(file.Header.Get("Content-Disposition"))
	header := w.Header()
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": cmp.Or(disposition["filename"], artifact)}))
	header.Set("Content-Type", cmp.Or(file.Header.Get("Content-Type"), "application/octet-stream"))
	header["Content-Length"] = file.Header["Content-Length"]
	keepPrivate(header)
	if _, err := io.Copy(w, file.Body); err != nil {
		panic(http.ErrAbortHandler) // half a file must not look whole
	}
}

func isDotSegment(segment string) bool { return segment == "." || segment == ".." }
