package operator

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"
)

// The calls in this file take the agent's name for a conversation: see AgentID.
func conversationPath(agentID, route string) string {
	return "/v1/conversations/" + url.PathEscape(agentID) + route
}

// Cancel aborts whatever runs on a conversation at this moment. The agent does not remember it.
func (c *Client) Cancel(ctx context.Context, conversation string) error {
	return c.call(ctx, http.MethodPost, conversationPath(conversation, "/cancel"), nil, nil)
}

// Verbatim records text in the agent's history, once for each key. It waits behind a running turn.
func (c *Client) Verbatim(ctx context.Context, conversation, text, key string) error {
	body := map[string]string{"text": text, "idempotencyKey": key}
	return c.call(ctx, http.MethodPost, conversationPath(conversation, "/verbatim"), body, nil)
}

// A Compaction is what came of a request to summarise a conversation's history.
type Compaction struct {
	Status                    string // succeeded, skipped or failed
	TokensBefore, TokensAfter int
}

// Compact has the agent summarise a conversation's history.
func (c *Client) Compact(ctx context.Context, conversation string) (done Compaction, err error) {
	err = c.call(ctx, http.MethodPost, conversationPath(conversation, "/compact"), struct{}{}, &done)
	return done, err
}

// Artifact opens a reply's file. The caller closes the body.
func (c *Client) Artifact(ctx context.Context, conversation, artifact string) (*http.Response, error) {
	return c.send(ctx, http.MethodGet, conversationPath(conversation, "/reply-artifacts/"+url.PathEscape(artifact)), nil)
}

// A Settlement is what became of live input.
type Settlement struct{ Status, Reason string }

// Steer offers text to the running turn, and returns when the agent has settled it.
func (c *Client) Steer(ctx context.Context, conversation, id, text string) (settled Settlement, err error) {
	body := map[string]string{"id": id, "text": text, "receivedAt": time.Now().UTC().Format("2006-01-02T15:04:05.000Z")}
	err = c.call(ctx, http.MethodPost, conversationPath(conversation, "/live-input"), body, &settled)
	return settled, err
}

// An Ask is a snapshot of the questions that the agent has put to the user.
type Ask struct {
	InteractionID       string
	Message             string
	Status              string // pending, answered, expired or cancelled
	ActiveQuestionIndex int
	Questions           []Question
	ExpiresAt           time.Time

	// Fields is the whole snapshot, with whatever else the agent put in it.
	Fields map[string]any `json:"-"`
}

// UnmarshalJSON fills Fields as well.
func (a *Ask) UnmarshalJSON(data []byte) error {
	type known Ask
	if err := json.Unmarshal(data, (*known)(a)); err != nil {
		return err
	}
	return json.Unmarshal(data, &a.Fields)
}

// Active returns the question that awaits an answer, or nil. A nil Ask has none.
func (a *Ask) Active() *Question {
	if a == nil || a.Status != "pending" || a.ActiveQuestionIndex < 0 || a.ActiveQuestionIndex >= len(a.Questions) {
		return nil
	}
	return &a.Questions[a.ActiveQuestionIndex]
}

// A Question offers options, and takes free text too.
type Question struct {
	ID, Question string
	MultiSelect  bool
	Options      []Option
}

// An Option is one choice of a Question.
type Option struct{ ID, Label, Description string }

// An Answer picks options, or gives free text.
type Answer struct {
	QuestionID        string   `json:"questionId"`
	SelectedOptionIDs []string `json:"selectedOptionIds"` // never nil: the agent fails on null
	CustomReply       string   `json:"customReply,omitempty"`
}

// A Verdict says whether the agent took some answers.
type Verdict struct {
	Accepted bool
	Code     string // not_found, stale or invalid_answer
	Snapshot *Ask
}

// TooLate reports whether the answers were refused because the question is over.
func (v Verdict) TooLate() bool {
	return !v.Accepted && v.Code != "invalid_answer" && v.Snapshot.Active() == nil
}

// PendingAsk returns a conversation's open question, or nil.
func (c *Client) PendingAsk(ctx context.Context, conversation string) (*Ask, error) {
	return c.ask(ctx, conversationPath(conversation, "/ask"))
}

// SettledAsk returns a question by its id, also after it has settled.
func (c *Client) SettledAsk(ctx context.Context, interaction string) (*Ask, error) {
	return c.ask(ctx, "/v1/interactions/"+url.PathEscape(interaction))
}

func (c *Client) ask(ctx context.Context, path string) (*Ask, error) {
	var answer struct{ Ask *Ask }
	if err := c.call(ctx, http.MethodGet, path, nil, &answer); err != nil {
		return nil, err
	}
	return answer.Ask, nil
}

// Answer sends answers to a conversation's open question.
func (c *Client) Answer(ctx context.Context, conversation, interaction string, answers []Answer) (verdict Verdict, err error) {
	body := map[string]any{"interactionId": interaction, "answers": answers}
	err = c.call(ctx, http.MethodPost, conversationPath(conversation, "/ask"), body, &verdict)
	return verdict, err
}
