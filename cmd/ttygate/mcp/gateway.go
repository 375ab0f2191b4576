package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/schedule"
)

const callTimeout = 30 * time.Second

// A gateway is the client of one conversation's schedule routes.
type gateway struct {
	client   http.Client
	url      string
	token    string
	unusable error // why no call can succeed
}

func newGateway(config Config) *gateway {
	name, _, _ := strings.Cut(config.AgentConversation, "#") // older agents add the day to it
	conversation, ours := operator.ClientID(name)
	g := &gateway{
		// With a transport of its own, the token never goes to a proxy that the agent's environment names.
		client: http.Client{Timeout: callTimeout, Transport: &http.Transport{DisableKeepAlives: true}},
		url:    strings.TrimSuffix(config.AdminURL, "/") + "/v1/conversations/" + segment(conversation) + "/schedules",
		token:  config.Token,
	}
	switch {
	case config.AgentConversation == "":
		g.unusable = errors.New(`this run is not in a tty conversation, or the agent's config lacks "ttygate" in tools.mcpRequestContextServers`)
	case !ours:
		g.unusable = errors.New("this run is not in a tty conversation, and only those can have schedules")
	case config.Token == "":
		g.unusable = errors.New("scheduling is not set up: the operator must give the agent and the gateway the same TTY_NOTIFY_TOKEN")
	}
	return g
}

// segment escapes one part of a path. Dots too, or ".." would leave it.
func segment(text string) string { return strings.ReplaceAll(url.PathEscape(text), ".", "%2E") }

// A listing is a conversation's schedules, and the gateway's clock.
type listing struct {
	Schedules []schedule.Schedule
	Now       time.Time
	Timezone  string
}

func (l listing) clock() string {
	return fmt.Sprintf("It is now %s in the default time zone, %s.", spell(l.Now), l.Timezone)
}

func (g *gateway) list(ctx context.Context) (l listing, err error) {
	err = g.call(ctx, http.MethodGet, "", nil, &l)
	return l, err
}

// call sends in as JSON and decodes the answer into out. Either may be nil.
func (g *gateway) call(ctx context.Context, method, path string, in, out any) error {
	if g.unusable != nil {
		return g.unusable
	}
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, g.url+path, &body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+g.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := g.client.Do(request)
	if err != nil {
		return fmt.Errorf("the gateway did not answer on TTY_ADMIN_LISTEN: %w", err)
	}
	defer response.Body.Close()

	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return errors.New("the gateway refused the token: the operator must give the agent and the gateway the same TTY_NOTIFY_TOKEN")
	case response.StatusCode/100 != 2:
		refusal := struct{ Error string }{"the gateway answered " + response.Status}
		_ = json.NewDecoder(response.Body).Decode(&refusal) // else the status is all that there is
		return errors.New(refusal.Error)
	case out == nil:
		return nil
	}
	return json.NewDecoder(response.Body).Decode(out)
}
