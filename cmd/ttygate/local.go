package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/cmd/ttygate/attach"
	"github.com/ttygate/ttygate/cmd/ttygate/mcp"
	"github.com/ttygate/ttygate/gateway/certs"
)

// The commands in this file talk to a gateway that runs on this host, with the same settings.

const probeTimeout = 3 * time.Second

// reach returns the address at which a listener is reached from this host.
func reach(listener, anyHost string) string {
	host, port, _ := net.SplitHostPort(listener)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = anyHost
	}
	return net.JoinHostPort(host, port)
}

func adminURL(listener string) string { return "http://" + reach(listener, "127.0.0.1") }

// sendDirect sends one request, never through a proxy.
func sendDirect(ctx context.Context, method, url, token string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
}

// callAdmin sends one request to the admin listener, and copies its answer to out, or returns its refusal.
func callAdmin(ctx context.Context, method, url, token string, body []byte, out io.Writer) error {
	response, err := sendDirect(ctx, method, url, token, body)
	if err != nil {
		return fmt.Errorf("no gateway answers at TTY_ADMIN_LISTEN: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		if _, err := io.Copy(out, response.Body); err != nil {
			return fmt.Errorf("the answer is incomplete: %w", err)
		}
		return nil
	}
	var refusal struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refusal) // the status stands in
	return errors.New(cmp.Or(refusal.Error, response.Status))
}

func probe(ctx context.Context, env *environment, path string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return callAdmin(ctx, http.MethodGet, adminURL(env.AdminListen)+path, "", nil, io.Discard)
}

// probeAgent is the agent's liveness probe. It goes past the gateway, whose own trouble must not restart the agent,
// and takes any status, as a refused key still shows that the agent has not frozen.
func probeAgent(ctx context.Context, env *environment) error {
	address, err := operator.ParseURL(env.AgentURL, true)
	if err != nil {
		return fmt.Errorf("TTY_AGENT_URL %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := sendDirect(ctx, http.MethodGet, address.JoinPath("v1/info").String(), "", nil)
	if err != nil {
		return fmt.Errorf("no agent answers at TTY_AGENT_URL: %w", err)
	}
	return response.Body.Close()
}

// awaitIdle is a stop hook for the agent's container, so it lets the stop go on whatever it finds.
func awaitIdle(ctx context.Context, env *environment) error {
	var c checker
	ctx, cancel := context.WithTimeout(ctx, c.duration("TTY_DRAIN_TIMEOUT", env.DrainTimeout))
	defer cancel()
	if err := callAdmin(ctx, http.MethodGet, adminURL(env.AdminListen)+"/idle", "", nil, io.Discard); err != nil {
		fmt.Fprintln(os.Stderr, "ttygate: not waiting any longer:", err)
	}
	return nil
}

func drain(ctx context.Context, env *environment) error {
	return administer(ctx, env, http.MethodPost, "drain", io.Discard)
}

func backup(ctx context.Context, env *environment) error {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("a backup is a binary file: redirect it, as in ttygate backup > ttygate.db, and leave out -t with kubectl or docker exec")
	}
	return administer(ctx, env, http.MethodGet, "backup", os.Stdout)
}

func administer(ctx context.Context, env *environment, method, command string, out io.Writer) error {
	token, err := firstToken("TTY_TOKEN", env.Token, env.TokenFile)
	if err != nil {
		return err
	}
	if token == "" {
		return errors.New(command + " needs TTY_TOKEN or TTY_TOKEN_FILE")
	}
	return callAdmin(ctx, method, adminURL(env.AdminListen)+"/"+command, token, nil, out)
}

func firstToken(name, value, file string) (string, error) {
	var c checker
	tokens := c.secret(name, value, file, auth.LoadTokens)
	return tokens.First(), c.err()
}

func runMCP(ctx context.Context, env *environment) error {
	token, err := firstToken("TTY_NOTIFY_TOKEN", env.NotifyToken, env.NotifyTokenFile)
	if err != nil {
		return err
	}
	return mcp.Run(ctx, mcp.Config{
		AdminURL: adminURL(env.AdminListen), Token: token, Version: version,
		AgentConversation: os.Getenv("MONO_AGENT_MCP_PRODUCING_CONVERSATION_ID"),
	})
}

func runAttach(env *environment, args []string) error {
	token, err := firstToken("TTY_TOKEN", env.Token, env.TokenFile)
	if err != nil {
		return err
	}
	config := attach.Config{Token: token, DefaultURL: socketURL(new(checker).onOff("", env.TLS), env.Listen, env.Path)}
	for _, dir := range []string{env.DataDir, stateFolder("ttygate"), stateFolder(demoFolder)} {
		if dir, err := expandHome(dir); err == nil && dir != "" {
			config.LocalCAs = append(config.LocalCAs, certs.CAFile(dir))
		}
	}
	return attach.Run(context.Background(), args, config)
}

func socketURL(secure bool, listener, path string) string {
	scheme := "ws://"
	if secure {
		scheme = "wss://"
	}
	return scheme + reach(listener, "localhost") + path
}
