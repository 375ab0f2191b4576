package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

const (
	probeEvery     = 2 * time.Second
	probeWhileDown = 250 * time.Millisecond
	probeTimeout   = 2500 * time.Millisecond
	slowProbes     = 3 // a busy agent answers late, so one timeout is not an outage
)

// Info is what the agent says of itself.
type Info struct {
	Schema       int
	Label        string
	Model        string
	Models       []string            // the default comes first
	Efforts      map[string][]string `json:"-"` // by model, for those whose levels the agent lists
	Capabilities map[string]json.RawMessage
}

// Has reports whether the agent has a capability. A nil Info has none.
func (i *Info) Has(capability string) bool {
	if i == nil {
		return false
	}
	value := i.Capabilities[capability]
	return len(value) > 0 && (value[0] == 't' || value[0] == '{')
}

// Info returns the agent's latest description, or nil if it has never answered.
func (c *Client) Info() *Info { return c.info.Load() }

// Up reports whether the agent is answering.
func (c *Client) Up() bool { return c.Ready() == nil }

// State is "up" or "down".
func (c *Client) State() string {
	if c.Up() {
		return "up"
	}
	return "down"
}

// Ready says why the agent counts as down.
func (c *Client) Ready() error {
	if problem := c.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// Label returns the agent's own name, if it has told us one.
func (c *Client) Label() string {
	if info := c.Info(); info != nil && info.Label != "" {
		return info.Label
	}
	label, _ := c.label.Load().(string)
	return label
}

// Watch keeps Info and Ready current until ctx ends.
func (c *Client) Watch(ctx context.Context) {
	timeouts := 0
	for {
		err := c.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		if timeouts++; !errors.Is(err, context.DeadlineExceeded) {
			timeouts = 0
		}
		if timeouts == 0 || timeouts >= slowProbes {
			c.report(err)
		}
		c.idle.expire(maxIdle)

		pause := probeEvery
		if err != nil {
			pause = probeWhileDown
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (c *Client) probe(ctx context.Context) error {
	if !c.Up() {
		if _, err := c.relocate(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var answer struct {
		Info
		ModelOptions map[string]struct{ EffortLevels []string }
	}
	err := c.call(ctx, http.MethodGet, "/v1/info", nil, &answer)
	if refused, ok := errors.AsType[*StatusError](err); ok {
		switch refused.Status {
		case http.StatusUnauthorized:
			return fmt.Errorf("%w (check TTY_AGENT_KEY)", err)
		case http.StatusNotFound:
			return fmt.Errorf("%w (TTY_AGENT_URL needs the base path, usually /gui)", err)
		}
	}
	if err != nil {
		return err
	}
	info := answer.Info
	if info.Schema != 1 {
		return fmt.Errorf("the agent speaks wire schema %d, and ttygate speaks 1", info.Schema)
	}
	if i := slices.Index(info.Models, info.Model); i > 0 {
		info.Models = slices.Insert(slices.Delete(info.Models, i, i+1), 0, info.Model)
	} else if i < 0 && info.Model != "" {
		info.Models = slices.Insert(info.Models, 0, info.Model)
	}
	info.Efforts = map[string][]string{}
	for model, options := range answer.ModelOptions {
		if len(options.EffortLevels) > 0 {
			info.Efforts[model] = options.EffortLevels
		}
	}
	c.info.Store(&info)
	c.findLabel()
	return nil
}

// findLabel names an agent whose URL was given. Its manifest may appear after it first answers.
func (c *Client) findLabel() {
	if c.config.URL == nil || c.config.Registry == "" || c.Up() && c.Label() != "" {
		return
	}
	if label := labelAt(c.config.Registry, c.address.Load()); label != "" {
		c.label.Store(label)
	}
}

// report records a probe's outcome, and logs it if it is news.
func (c *Client) report(err error) {
	before := c.Ready()
	if err == nil {
		c.config.Metrics.AgentUp.Set(1)
		c.problem.Store(nil)
		if before != nil {
			c.config.Log.Info().Msg("agent is up")
		}
		return
	}
	c.config.Metrics.AgentUp.Set(0)
	c.problem.Store(&err)
	if before == nil || fmt.Sprintf("%.40s", before) != fmt.Sprintf("%.40s", err) { // the rest may hold a changing port
		c.config.Log.Warn().Err(err).Msg("agent is down")
	}
}
