package gateway

import (
	"net/http"
	"strconv"

	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/gateway/api"
)

func serveHealth(c *api.Call) error { return sendStatus(c, "ok", nil) }

func (g *Gateway) serveReady(c *api.Call) error { return sendStatus(c, "ready", g.ready()) }

// serveIdle answers once no turn is running. It is the agent's container's preStop hook.
func (g *Gateway) serveIdle(c *api.Call) error {
	return sendStatus(c, "idle", g.config.Hub.Idle(c.R.Context()))
}

// serveCA is the way to the local CA's certificate in an image with no shell.
func (g *Gateway) serveCA(c *api.Call) error {
	if g.config.CAFile == "" {
		return limit.Refuse(http.StatusNotFound, "this gateway's certificate is not from its local CA")
	}
	c.W.Header().Set("Content-Type", "application/x-pem-file")
	http.ServeFile(c.W, c.R, g.config.CAFile)
	return nil
}

// serveDrain starts a drain, which goes on if the caller hangs up, and answers when it is over.
func (g *Gateway) serveDrain(c *api.Call) error {
	g.startDrain()
	select {
	case <-g.drained:
		return sendStatus(c, "drained", nil)
	case <-c.R.Context().Done():
		return errDraining
	}
}

// serveBackup gives the length first, so that the caller can tell a copy that was cut short.
func (g *Gateway) serveBackup(c *api.Call) error {
	begun := false
	err := g.config.Store.Backup(c.W, func(size int64) {
		begun = true
		c.W.Header().Set("Content-Type", "application/vnd.sqlite3")
		c.W.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	})
	if begun {
		return nil
	}
	return err
}

func sendStatus(c *api.Call, status string, problem error) error {
	if problem != nil {
		return c.Send(http.StatusServiceUnavailable, map[string]string{"error": problem.Error()})
	}
	return c.Send(http.StatusOK, map[string]string{"status": status})
}
