// Package mcp is the stdio MCP server that gives the agent its scheduling tools.
// The agent starts one for each run, and the tools reach only that run's conversation.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ttygate/ttygate/bridge/schedule"
)

const (
	clockTimeout = 250 * time.Millisecond // a stalled gateway must not hold up the agent's run
	previewChars = 500                    // of each text in a list, to spare the model's context
)

// Config says which gateway and conversation the tools work on.
type Config struct {
	AdminURL          string // the admin listener
	Token             string // TTY_NOTIFY_TOKEN; without it the tools say that it is missing
	AgentConversation string // the agent's name for the run's conversation
	Version           string
}

// Run serves on standard input and output until the input or ctx ends.
func Run(ctx context.Context, config Config) error {
	err := newServer(ctx, config).Run(ctx, &sdk.StdioTransport{})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

type scheduleArgs struct {
	Text     string `json:"text,omitempty" jsonschema:"The message, exactly as the user will read it, such as: Reminder: call the dentist. Give this or prompt."`
	Prompt   string `json:"prompt,omitempty" jsonschema:"An instruction that you will be given at that time. Your reply goes to the user, unless it is NOTHING_TO_REPORT. Make it self-contained: you cannot ask questions then. Give this or text."`
	At       string `json:"at,omitempty" jsonschema:"Once, at a local time: 2030-01-31T17:00, or just 17:00 or 5pm for the next time that the clock shows it. RFC 3339 with an offset works too."`
	In       string `json:"in,omitempty" jsonschema:"Once, after a delay: 90s, 30 minutes, 1h30m, 2d or 1w."`
	Cron     string `json:"cron,omitempty" jsonschema:"Repeatedly: minute, hour, day of month, month and day of week, as in 30 9 * * mon-fri. A prompt's runs must be 5 minutes apart or more."`
	Timezone string `json:"timezone,omitempty" jsonschema:"The IANA zone of at or cron, such as Europe/Berlin. Give the user's zone if you know it."`
}

type cancelArgs struct {
	ID string `json:"id" jsonschema:"The schedule's id, from schedule or list_schedules."`
}

func newServer(ctx context.Context, config Config) *sdk.Server {
	g := newGateway(config)
	ctx, cancel := context.WithTimeout(ctx, clockTimeout)
	defer cancel()
	var instructions, today string
	if state, err := g.list(ctx); err == nil {
		instructions = state.clock()
		// Only the date: a description that changed with every run would defeat the provider's prompt cache.
		today = fmt.Sprintf(" Today is %s in the default time zone, %s.", state.Now.Format("Monday 2006-01-02"), state.Timezone)
	} else if g.unusable != nil {
		today = " Not usable in this run: " + g.unusable.Error() + "."
	}

	server := sdk.NewServer(&sdk.Implementation{Name: "ttygate", Version: config.Version}, &sdk.ServerOptions{Instructions: instructions})
	addTool(server, &sdk.Tool{
		Name: "schedule",
		Description: "Sends the user a message in this conversation later, once or repeatedly. Use it for reminders and regular check-ins. " +
			"Give text for a fixed message, or prompt for work to be done at that time; and exactly one of at, in and cron. " +
			"If the user is away, the message is kept for them. Tell the user the time that the answer gives. " +
			"list_schedules gives the current time." + today,
		Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
	}, g.schedule)
	addTool(server, &sdk.Tool{
		Name:        "list_schedules",
		Description: "Gives the current date, time and time zone, and lists this conversation's schedules with their ids, the soonest first.",
		Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)},
	}, g.listSchedules)
	addTool(server, &sdk.Tool{
		Name:        "cancel_schedule",
		Description: "Deletes one of this conversation's schedules. To change a schedule, cancel it and make a new one.",
		Annotations: &sdk.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
	}, g.cancelSchedule)
	return server
}

// addTool offers a function that answers in words. The SDK shows its error to the model.
func addTool[Args any](server *sdk.Server, tool *sdk.Tool, run func(context.Context, Args) (string, error)) {
	schema, err := jsonschema.For[Args](nil)
	if err != nil {
		panic(err) // as the SDK would: Args is fixed at compile time
	}
	if schema.Properties == nil { // OpenAI refuses a whole request for one object schema without them
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	tool.InputSchema = schema
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, args Args) (*sdk.CallToolResult, any, error) {
		text, err := run(ctx, args)
		if err != nil {
			return nil, nil, err
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, nil, nil
	})
}

func (g *gateway) schedule(ctx context.Context, args scheduleArgs) (string, error) {
	var made schedule.Schedule
	if err := g.call(ctx, http.MethodPost, "", schedule.Request(args), &made); err != nil {
		return "", err
	}
	return fmt.Sprintf("Scheduled: %s\nIt is now %s in that zone.", describe(made), spell(time.Now().In(zoneOf(made)))), nil
}

func (g *gateway) listSchedules(ctx context.Context, _ struct{}) (string, error) {
	state, err := g.list(ctx)
	if err != nil {
		return "", err
	}
	lines := []string{state.clock(), fmt.Sprintf("Schedules in this conversation: %d", len(state.Schedules))}
	for _, s := range state.Schedules {
		lines = append(lines, "- "+describe(s))
	}
	return strings.Join(lines, "\n"), nil
}

func (g *gateway) cancelSchedule(ctx context.Context, args cancelArgs) (string, error) {
	id := strings.TrimSpace(args.ID)
	if id == "" {
		return "", errors.New("id is blank: take one from list_schedules")
	}
	return "Cancelled.", g.call(ctx, http.MethodDelete, "/"+segment(id), nil, nil)
}

func describe(s schedule.Schedule) string {
	when, kind, text := "once, on", "text", s.Text
	if s.Cron != "" {
		when = fmt.Sprintf("cron %q, next on", s.Cron)
	}
	if s.Prompt != "" {
		kind, text = "prompt", s.Prompt
	}
	if preview := fmt.Sprintf("%.*s", previewChars, text); preview != text {
		text = preview + "…"
	}
	return fmt.Sprintf("id %s, %s %s (%s), %s %q", s.ID, when, spell(s.Next), s.Timezone, kind, text)
}

// spell gives the weekday too, which models work out badly.
func spell(t time.Time) string { return t.Format("Monday " + time.RFC3339) }

func zoneOf(s schedule.Schedule) *time.Location {
	if zone, err := schedule.LoadZone(s.Timezone); err == nil {
		return zone
	}
	return s.Next.Location()
}
