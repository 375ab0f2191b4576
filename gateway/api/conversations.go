package api

import (
	"cmp"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/store"
)

const (
	maxTitleChars = 200
	maxOwned      = 10_000 // that a subject may make itself: they are not trimmed
)

var errNoConversation = limit.Refuse(http.StatusNotFound, "there is no such conversation")

type summary struct {
	ID      string    `json:"id"`
	Title   string    `json:"title"`
	Owner   *string   `json:"owner"`
	Created timestamp `json:"created_at"`
	Updated timestamp `json:"updated_at"`
	Turns   int       `json:"turns"`
	Running bool      `json:"running"`
	Asking  bool      `json:"asking"`
	Owed    int       `json:"owed"`
	Sockets int       `json:"sockets"`
}

func summarise(stored *store.Conversation, activity bridge.Activity) summary {
	s := summary{
		ID: stored.ID, Title: stored.Title, Created: timestamp(stored.Created), Updated: timestamp(stored.Updated), Turns: stored.Turns, Owed: stored.Owed,
		Running: activity.Turn != "", Asking: activity.Ask != nil, Sockets: len(activity.Sockets),
	}
	if stored.Owner != "" {
		s.Owner = &stored.Owner
	}
	return s
}

func (a *API) listConversations(c *Call) error {
	type position struct {
		At int64
		ID string
	}
	var after position
	q := readQuery(c, "limit", "cursor", "subject", "running", "attached")
	size, running, attached := q.page(&after), q.flag("running"), q.flag("attached")
	q.require(running == nil || *running, "running can only be true")
	q.require(attached == nil || *attached, "attached can only be true")
	q.require(!q.Has("subject") || q.text("subject") != "", "subject is blank")
	if q.err != nil {
		return q.err
	}
	filter := store.Filter{Subject: q.text("subject"), Before: after.At, BeforeID: after.ID}
	if c.Caller.AsOwner {
		filter.Owner = c.Caller.Subject
	}
	if running != nil || attached != nil {
		filter.Among = a.Hub.Active(func(now bridge.Activity) bool {
			return (running == nil || now.Turn != "") && (attached == nil || len(now.Sockets) > 0)
		})
	}
	found, err := store.Read(a.Store, func(tx *store.Tx) []store.Conversation { return tx.Conversations(filter, size+1) })
	if err != nil {
		return err
	}
	page := make([]summary, min(size, len(found)))
	for i := range page {
		page[i] = summarise(&found[i], a.Hub.Activity(found[i].ID))
	}
	return sendPage(c, "conversations", page, len(found) > size, func() any { return position{found[size-1].Updated.UnixMicro(), found[size-1].ID} })
}

// labels are what a caller may say of a conversation. A nil one is left as it is.
type labels struct{ Title, Owner *string }

func readLabels(c *Call) (l labels, err error) {
	var body struct {
		Title optional[string] `json:"title"`
		Owner optional[string] `json:"owner"`
	}
	if err := c.read(&body); err != nil {
		return l, err
	}
	if body.Title.given {
		l.Title = new(strings.Join(strings.Fields(body.Title.value), " "))
		if utf8.RuneCountInString(*l.Title) > maxTitleChars || strings.ContainsFunc(*l.Title, unicode.IsControl) {
			return l, limit.Invalid("title must be at most %d printable characters", maxTitleChars)
		}
	}
	if !body.Owner.given {
		return l, nil
	}
	if !c.Caller.Operator {
		return l, limit.Refuse(http.StatusForbidden, "only an operator may set owner")
	}
	owner, err := auth.ParseSubject(body.Owner.value)
	if l.Owner = &owner; err != nil && body.Owner.value != "" {
		return l, limit.Invalid("owner %v, or null", err)
	}
	return l, nil
}

// NewConversation stores one under a random id. If the caller acts as an owner, it is that one's.
func (a *API) NewConversation(caller bridge.Caller, title, owner *string) (id string, err error) {
	if id = uuid.NewString(); caller.AsOwner {
		owner = &caller.Subject
	}
	return id, a.Store.Update(func(tx *store.Tx) error {
		if caller.AsOwner && tx.CountOwned(caller.Subject) >= maxOwned {
			return limit.Refuse(http.StatusTooManyRequests, "this subject already owns %d conversations, which is the limit: delete one first", maxOwned)
		}
		tx.Create(id)
		tx.Label(id, title, owner)
		return nil
	})
}

func (a *API) createConversation(c *Call) error {
	l, err := readLabels(c)
	if err != nil {
		return err
	}
	if c.Conversation, err = a.NewConversation(c.Caller, l.Title, l.Owner); err != nil {
		return err
	}
	c.W.Header().Set("Location", "conversations/"+c.Conversation) // relative, for a proxy's prefix
	return a.sendConversation(c, http.StatusCreated)
}

func (a *API) getConversation(c *Call) error { return a.sendConversation(c, http.StatusOK) }

// find returns nil if the call's conversation is stored, or at least has a socket.
func (c *Call) find(tx *store.Tx, activity bridge.Activity) error {
	if err := c.recheck(tx); err != nil || len(activity.Sockets) > 0 || activity.Turn != "" || tx.Exists(c.Conversation) {
		return err
	}
	return errNoConversation
}

func (a *API) sendConversation(c *Call, status int) error {
	activity := a.Hub.Activity(c.Conversation)
	var missing error
	found, err := store.Read(a.Store, func(tx *store.Tx) []store.Conversation {
		missing = c.find(tx, activity)
		return tx.Conversations(store.Filter{Among: map[string]time.Time{c.Conversation: activity.Opened}}, 1)
	})
	if err := cmp.Or(err, missing); err != nil {
		return err
	}
	head, err := a.Hub.Head(c.Conversation)
	if err != nil {
		return err
	}
	type socket struct {
		Subject string    `json:"subject"`
		Scope   string    `json:"scope"`
		Since   timestamp `json:"since"`
	}
	answer := struct {
		summary
		Epoch       string         `json:"epoch"`
		Seq         uint64         `json:"seq"`
		Usage       usage          `json:"usage"`
		Attached    []socket       `json:"attached"`
		RunningTurn *string        `json:"running_turn"`
		Ask         map[string]any `json:"ask,omitzero"`
	}{summary: summarise(&found[0], activity), Epoch: head.Epoch, Seq: head.Seq, Usage: usageOf(found[0].Usage), Ask: activity.Ask}
	for _, s := range activity.Sockets {
		answer.Attached = append(answer.Attached, socket{s.Subject, s.Scope, timestamp(s.Since)})
	}
	if activity.Turn != "" {
		answer.RunningTurn = &activity.Turn
	}
	return c.Send(status, answer)
}

func (a *API) patchConversation(c *Call) error {
	l, err := readLabels(c)
	if err != nil {
		return err
	}
	activity := a.Hub.Activity(c.Conversation)
	err = a.Store.Update(func(tx *store.Tx) error {
		if err := c.find(tx, activity); err != nil {
			return err
		}
		tx.Create(c.Conversation)
		tx.Label(c.Conversation, l.Title, l.Owner)
		return nil
	})
	if err == nil && l.Owner != nil {
		a.logChange(c, "owner changed", func(e *zerolog.Event) { e.Str("conversation", c.Conversation).Str("owner", *l.Owner) })
		err = a.Hub.Transfer(c.Conversation, *l.Owner)
	}
	if err != nil {
		return err
	}
	return a.getConversation(c)
}

// deleteConversation takes an id of which nothing is stored too: the agent may know it, and a retry must be safe.
func (a *API) deleteConversation(c *Call) error {
	agentIDs, err := a.Hub.Delete(c.Conversation)
	if err != nil {
		return err
	}
	a.logChange(c, "conversation deleted", func(e *zerolog.Event) { e.Str("conversation", c.Conversation) })
	return c.Send(http.StatusOK, map[string]any{"agent_conversations": agentIDs})
}
