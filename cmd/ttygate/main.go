// Command ttygate puts a TLS WebSocket front door before an agent's operator endpoint.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
)

// version is set by the linker in release builds.
var version = "dev"

const usage = `ttygate lets browser terminals and other WebSocket clients talk to an agent.

Usage:
  ttygate                 Serve, with the settings below
  ttygate demo            Serve on loopback, in front of a scripted agent
  ttygate demo agent      Run that agent alone, at TTY_AGENT_URL
  ttygate attach [URL]    Talk to a gateway from this terminal; see attach -h
  ttygate mcp             Serve the agent's scheduling tools on stdio
  ttygate health [ready]  Exit 0 if the gateway on this host is alive, or ready
  ttygate health idle     Wait until it runs no turn, for TTY_DRAIN_TIMEOUT at most
  ttygate health agent    Exit 0 if the agent at TTY_AGENT_URL answers at all
  ttygate drain           Have that gateway finish its turns and close its sockets
  ttygate backup          Write a copy of its store to standard output
  ttygate install DIR     Copy this program into DIR
  ttygate help, version

Settings, from the environment:
`

var errUsage = errors.New("see ttygate help")

func main() {
	err := run(os.Args[1:])
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "ttygate:", err)
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

func run(args []string) error {
	command := strings.Join(args, " ")
	switch command {
	case "help", "-h", "-help", "--help":
		return help(os.Stdout)
	case "version", "-version", "--version":
		_, err := fmt.Println("ttygate", version, runtime.Version())
		return err
	}
	if len(args) == 2 && args[0] == "install" {
		return install(args[1])
	}

	env, err := readEnvironment()
	if err != nil {
		return err
	}
	if len(args) > 0 && args[0] == "attach" {
		return runAttach(env, args[1:])
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	switch command {
	case "":
		return serve(ctx, env, nil)
	case "demo":
		return runDemo(ctx, env)
	case "demo agent":
		return runDemoAgent(ctx, env)
	case "mcp":
		return runMCP(ctx, env)
	case "health":
		return probe(ctx, env, "/healthz")
	case "health ready":
		return probe(ctx, env, "/readyz")
	case "health idle":
		return awaitIdle(ctx, env)
	case "health agent":
		return probeAgent(ctx, env)
	case "drain":
		return drain(ctx, env)
	case "backup":
		return backup(ctx, env)
	default:
		return fmt.Errorf("unknown command %q: %w", command, errUsage)
	}
}

func help(w io.Writer) error {
	_, err := io.WriteString(w, usage+describeSettings())
	return err
}
