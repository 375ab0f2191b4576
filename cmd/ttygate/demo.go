package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/bridge/schedule"
)

const (
	demoFolder = "ttygate-demo"
	demoPace   = 30 * time.Millisecond
)

// runDemo serves in front of the scripted agent, with defaults that need no set-up.
func runDemo(ctx context.Context, env *environment) error {
	if env.Token == "" && env.TokenFile == "" {
		env.Token = rand.Text()
	}
	if !isSet("TTY_LISTEN") {
		env.Listen = "127.0.0.1" + env.Listen
	}
	env.DataDir = cmp.Or(env.DataDir, stateFolder(demoFolder))
	env.Name = cmp.Or(env.Name, "Demo agent")
	env.Description = cmp.Or(env.Description, "A scripted agent with no model behind it")

	var admin atomic.Value // its address, which the system may choose
	agent, err := demo.Start(demo.Options{
		Pace: demoPace,
		Remind: func(ctx context.Context, conversation, text string, in time.Duration) error {
			return remind(ctx, admin.Load().(string), "TTY_TOKEN", env.Token, env.TokenFile, conversation, text, in)
		},
	})
	if err != nil {
		return err
	}
	defer agent.Close()
	env.AgentURL = agent.URL()
	return serve(ctx, env, func(s *settings, mainAddr, adminAddr net.Addr) {
		admin.Store(adminAddr.String())
		printWelcome(s, mainAddr.String(), adminAddr.String())
	})
}

// runDemoAgent runs the scripted agent alone, as a stand-in for a real one beside a gateway.
func runDemoAgent(ctx context.Context, env *environment) error {
	address, err := operator.ParseURL(cmp.Or(env.AgentURL, "http://127.0.0.1:7420/gui"), false)
	if err != nil {
		return fmt.Errorf("TTY_AGENT_URL: %w", err)
	}
	var c checker
	key := env.loadAgentKey(&c)
	if err := c.err(); err != nil {
		return err
	}
	agent, err := demo.Start(demo.Options{
		Listen: address.Host, Key: key.First(), Pace: demoPace,
		Remind: func(ctx context.Context, conversation, text string, in time.Duration) error {
			return remind(ctx, env.AdminListen, "TTY_NOTIFY_TOKEN", env.NotifyToken, env.NotifyTokenFile, conversation, text, in)
		},
	})
	if err != nil {
		return err
	}
	defer agent.Close()
	fmt.Println("The scripted agent is at", agent.URL())
	<-ctx.Done()
	return nil
}

// remind sets a reminder as a real agent does through `ttygate mcp`: on the admin listener.
func remind(ctx context.Context, admin, tokenName, token, tokenFile, agentConversation, text string, in time.Duration) error {
	conversation, ours := operator.ClientID(agentConversation)
	if !ours {
		return errors.New("reminders work only in a conversation that came through ttygate")
	}
	token, err := firstToken(tokenName, token, tokenFile)
	if err != nil {
		return err
	}
	body, err := json.Marshal(schedule.Request{Text: text, In: in.String()})
	if err != nil {
		return err
	}
	return callAdmin(ctx, http.MethodPost, adminURL(admin)+"/v1/conversations/"+url.PathEscape(conversation)+"/schedules", token, body, io.Discard)
}

func printWelcome(s *settings, listen, admin string) {
	token := s.auth.Token.First()
	listen = strings.Replace(listen, "127.0.0.1:", ":", 1)
	socket := socketURL(s.useTLS, listen, s.gateway.Path)
	site := "http" + strings.TrimPrefix(socketURL(s.useTLS, listen, ""), "ws")
	program := "ttygate"
	if strings.Contains(os.Args[0], "go-build") {
		program = "go run ./cmd/ttygate"
	}
	ca, trust := s.gateway.CAFile, ""
	if ca != "" {
		trust = " --cacert " + shellQuote(ca)
	}

	fmt.Print("\nttygate is running in front of a scripted agent. Ctrl-C stops it.\n\n")
	if s.gateway.Console {
		fmt.Printf("  Browser   %s/#token=%s\n", site, url.QueryEscape(token))
	}
	fmt.Printf("  Terminal  TTY_TOKEN=%s %s attach %s\n", shellQuote(token), program, socket)
	fmt.Printf("  Socket    %s?conversation_id=demo\n", socket)
	fmt.Printf("  Token     %s\n", token)
	if ca != "" {
		fmt.Printf("  CA        %s (a browser warns until you trust it)\n", ca)
	}
	fmt.Printf("  Message   curl%s -H %s -d '{\"text\":\"Hello\"}' %s/v1/conversations/demo/messages\n", trust, shellQuote("Authorization: Bearer "+token), site)
	fmt.Printf("  Metrics   %s/metrics\n\n", adminURL(admin))
}

func shellQuote(word string) string {
	if !strings.ContainsAny(word, " \t'\"\\$`!*?&|;<>(){}[]#~") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
