package gateway

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/gateway/api"
)

const (
	// A body of this size is a part of its connection's cost.
	usualBody = 4 << 10
	// It is in memory as it came, and once more as what it says.
	copiesOfBody = 2
	// What Linux takes of a body that nobody reads.
	receiveQueueBytes = 128 << 10
)

// serveWithBody runs a route that reads its body into memory, once there is room for that. A ticket or a JWT
// is refused past its share. The tokens' bodies have a quarter too, but wait their turn, as they come in bursts.
func (g *Gateway) serveWithBody(c *api.Call, route api.Route) error {
	size := c.R.ContentLength
	if size < 0 || size > api.MaxBodyBytes {
		size = api.MaxBodyBytes // the route reads no further
	}
	buffer, holder := g.config.Buffer, c.Caller.Holder
	cost := min(copiesOfBody*size, buffer.Total()/4)
	switch {
	case size <= usualBody, route.Streams:
		return route.Serve(c)
	case holder != "":
		if err := buffer.Take(holder, cost); err != nil {
			return err
		}
	default:
		if !g.bodies.TryAcquire(cost) {
			spooled := g.config.Spool.New(holder)
			defer spooled.Close()
			if err := g.awaitTurn(c, spooled, size, cost); err != nil {
				return err
			}
		}
		defer g.bodies.Release(cost)
		buffer.Add(holder, cost)
	}
	defer buffer.Give(holder, cost)
	return route.Serve(c)
}

// awaitTurn lets a body wait in the spool if that has room, and else in the kernel, where it costs memory.
func (g *Gateway) awaitTurn(c *api.Call, spooled *bridge.Spooled, size, cost int64) error {
	if spooled.Reserve(size) {
		if err := cmp.Or(c.Receive(spooled, api.MaxBodyBytes), spooled.Complete()); err != nil {
			return err
		}
		withBody := *c.R // net/http must still see its own
		withBody.Body, c.R = io.NopCloser(spooled.Reader()), &withBody
	} else {
		unread := min(size, receiveQueueBytes)
		if err := g.config.Memory.Take("", unread); err != nil {
			return err
		}
		defer g.config.Memory.Give("", unread)
		defer setReadTimeout(c, requestTimeout)
	}
	if g.bodies.Acquire(c.R.Context(), cost) != nil {
		return limit.Refuse(http.StatusRequestTimeout, "the request ended before its turn came")
	}
	return nil
}

func setReadTimeout(c *api.Call, timeout time.Duration) {
	_ = http.NewResponseController(c.W).SetReadDeadline(time.Now().Add(timeout)) // fails only on a closed connection
}
