package gateway

import (
	"errors"
	"net/http"

	"github.com/ttygate/ttygate/auth"
)

func serveHealth(w http.ResponseWriter, _ *http.Request) { writeStatus(w, "ok") }

func (g *Gateway) serveReady(w http.ResponseWriter, _ *http.Request) {
	if err := g.ready(); err != nil {
		fail(w, http.StatusServiceUnavailable, err)
		return
	}
	writeStatus(w, "ready")
}

// serveIdle answers once no turn is running. It is the agent's container's preStop hook.
func (g *Gateway) serveIdle(w http.ResponseWriter, r *http.Request) {
	if err := g.config.Hub.Idle(r.Context()); err != nil {
		fail(w, http.StatusServiceUnavailable, err)
		return
	}
	writeStatus(w, "idle")
}

// serveCA is the way to the local CA's certificate in an image with no shell.
func (g *Gateway) serveCA(w http.ResponseWriter, r *http.Request) {
	if g.config.CAFile == "" {
		fail(w, http.StatusNotFound, errors.New("this gateway's certificate is not from its local CA"))
		return
	}
	w.Header().Set("Content-Type", "application/x-pem-file")
	http.ServeFile(w, r, g.config.CAFile)
}

// serveDrain starts a drain, which goes on if the caller hangs up, and answers when it is over.
func (g *Gateway) serveDrain(w http.ResponseWriter, r *http.Request, _ *auth.Grant) {
	g.startDrain()
	select {
	case <-g.drained:
		writeStatus(w, "drained")
	case <-r.Context().Done():
		fail(w, http.StatusServiceUnavailable, errDraining)
	}
}

func writeStatus(w http.ResponseWriter, status string) {
	writeJSON(w, http.StatusOK, map[string]string{"status": status})
}
