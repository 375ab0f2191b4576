package operator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"
)

// An agent rewrites its manifest every 10 s. A crash leaves it saying "running".
const staleManifest = 30 * time.Second

// An address is where the agent listens.
type address struct {
	url      *url.URL
	base     string // url with no last slash
	hostPort string
	turnLine string // the start of every turn's request
	label    string // from the manifest
}

func newAddress(u *url.URL, label string) *address {
	path := strings.TrimRight(u.EscapedPath(), "/")
	return &address{
		url:      u,
		base:     u.Scheme + "://" + u.Host + path,
		hostPort: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme)),
		turnLine: "POST " + path + "/v1/turns HTTP/1.1\r\nHost: " + u.Host + "\r\nContent-Type: application/json\r\n",
		label:    label,
	}
}

// ErrRemote refuses an agent that is not on loopback.
var ErrRemote = errors.New("is not on loopback; the agent has no TLS and next to no auth, so that needs TTY_AGENT_ALLOW_REMOTE=true")

// ParseURL checks an agent's base URL. Its errors do not repeat the URL, which may hold a password.
func ParseURL(text string, allowRemote bool) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		return nil, errors.New("must look like http://127.0.0.1:7420/gui")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("must have no user, query or fragment")
	case !allowRemote && !IsLoopback(u.Hostname()):
		return nil, ErrRemote
	}
	return u, nil
}

// DefaultRegistry is the folder in which this account's agents announce themselves.
// They take the home from the account database, whatever $HOME says.
// It fails where the account has no entry, as in a scratch image.
func DefaultRegistry() (string, error) {
	account, err := user.Current()
	if err != nil {
		return "", fmt.Errorf("find the account's home: %w", err)
	}
	return filepath.Join(account.HomeDir, ".mono-agent", "trace-sources"), nil
}

// locate returns the last known address, or looks for one.
func (c *Client) locate() (*address, error) {
	if at := c.address.Load(); at != nil {
		return at, nil
	}
	return c.relocate()
}

// relocate reads the registry again, as the agent's port changes when it restarts.
func (c *Client) relocate() (*address, error) {
	if c.config.URL != nil {
		return c.address.Load(), nil
	}
	at, err := discover(c.config.Registry, c.config.AllowRemote)
	c.address.Store(at)
	if err == nil {
		c.label.Store(at.label)
	}
	return at, err
}

type manifest struct {
	Label     string
	Status    string
	UpdatedAt time.Time
	Metadata  struct {
		Channels struct {
			TUI struct{ Kind, BaseURL string }
		}
	}
}

// discover finds the one running agent in a registry folder.
func discover(registry string, allowRemote bool) (*address, error) {
	running, err := runningAgents(registry)
	if err != nil {
		return nil, fmt.Errorf("no agent found: set TTY_AGENT_URL or TTY_AGENT_REGISTRY: %w", err)
	}
	if len(running) != 1 {
		return nil, fmt.Errorf("%d running agents in %s, not one: start the agent, or set TTY_AGENT_URL", len(running), registry)
	}
	channel := running[0].Metadata.Channels.TUI
	if channel.Kind != "running" {
		return nil, fmt.Errorf("the agent's operator endpoint (tui) is %q, not running", cmp.Or(channel.Kind, "missing"))
	}
	u, err := ParseURL(channel.BaseURL, allowRemote)
	if err != nil {
		return nil, fmt.Errorf("the agent's address in %s %w", registry, err)
	}
	return newAddress(u, running[0].Label), nil
}

// labelAt returns the label of the running agent that listens at an address, if the registry has one.
func labelAt(registry string, at *address) string {
	running, _ := runningAgents(registry) // the address is known, so the registry is optional
	for _, m := range running {
		if u, err := ParseURL(m.Metadata.Channels.TUI.BaseURL, true); err == nil && endpoint(u) == endpoint(at.url) {
			return m.Label
		}
	}
	return ""
}

// endpoint spells a base URL so that localhost equals 127.0.0.1, and a last slash does not count.
func endpoint(u *url.URL) string {
	host := strings.Replace(strings.ToLower(u.Host), "localhost:", "127.0.0.1:", 1)
	return host + strings.TrimRight(u.Path, "/")
}

func runningAgents(registry string) (running []manifest, err error) {
	entries, err := os.ReadDir(registry)
	for _, entry := range entries {
		if m, ok := readManifest(filepath.Join(registry, entry.Name())); ok {
			running = append(running, m)
		}
	}
	return running, err
}

// readManifest reports whether path announces an agent that is running now.
func readManifest(path string) (m manifest, ok bool) {
	if filepath.Ext(path) != ".json" {
		return m, false
	}
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &m) != nil {
		return m, false
	}
	return m, m.Status == "running" && time.Since(m.UpdatedAt) < staleManifest
}
