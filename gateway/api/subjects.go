package api

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/bridge/operator"
	"github.com/ttygate/ttygate/bridge/store"
)

func (a *API) mintTicket(c *Call) error {
	var body struct {
		Conversation *string `json:"conversation_id"`
		Subject      string  `json:"subject"`
		Scope        string  `json:"scope"`
		TTL          string  `json:"ttl"`
	}
	if err := c.read(&body); err != nil {
		return err
	}
	request := auth.TicketRequest{Subject: body.Subject, Scope: body.Scope, TTL: body.TTL}
	if body.Conversation != nil {
		request.Conversation = *body.Conversation
		if err := operator.CheckID(request.Conversation); err != nil {
			return limit.Invalid("conversation_id: %v", err)
		}
	} else if request.NeedsConversation() {
		request.Conversation = uuid.NewString()
	}
	ticket, err := a.Authority.Mint(c.Grant, request)
	if err != nil {
		return limit.Invalid("%v", err)
	}
	a.Access.Print(limit.Line{Message: "ticket made", Subject: ticket.Subject, Address: c.Address()}, func(e *zerolog.Event) {
		e.Str("scope", ticket.Scope).Str("conversation", ticket.Conversation)
	})
	answer := map[string]string{"ticket": ticket.Token, "expires_at": ticket.Expires.UTC().Format(time.RFC3339)}
	if ticket.Conversation != "" {
		answer["conversation_id"] = ticket.Conversation
	}
	return c.Send(http.StatusCreated, answer)
}

func subjectOf(c *Call) (string, error) {
	subject, err := auth.ParseSubject(c.R.PathValue("subject"))
	if err != nil {
		return "", limit.Invalid("subject %v", err)
	}
	return subject, nil
}

func (a *API) getSubject(c *Call) error {
	subject, err := subjectOf(c)
	if err != nil {
		return err
	}
	spent, err := store.Read(a.Store, func(tx *store.Tx) float64 { return tx.Spent(subject) })
	if err != nil {
		return err
	}
	return c.Send(http.StatusOK, map[string]any{"subject": subject, "monthly_usd": a.Hub.Cap(subject), "spent_usd": spent})
}

func (a *API) putSubject(c *Call) error {
	var body struct {
		MonthlyUSD optional[*float64] `json:"monthly_usd"`
	}
	subject, err := subjectOf(c)
	if err := cmp.Or(err, c.read(&body)); err != nil {
		return err
	}
	usd := body.MonthlyUSD.value
	if !body.MonthlyUSD.given || usd != nil && *usd < 0 {
		return limit.Invalid("monthly_usd must be a number from 0, or null for the default")
	}
	if err := cmp.Or(a.Hub.SetCap(subject, usd), a.Store.Sync()); err != nil {
		return err
	}
	a.logChange(c, "cap set", func(e *zerolog.Event) { e.Str("capped", subject).Any("monthly_usd", usd) })
	return a.getSubject(c)
}

func (a *API) revoke(c *Call) error {
	subject, err := subjectOf(c)
	if err != nil {
		return err
	}
	at, newFrom := a.Authority.Revoke(subject)
	save := func() error {
		return a.Store.Update(func(tx *store.Tx) error {
			tx.Revoke(subject, at)
			return nil
		})
	}
	_ = save() // first, so that a crash cannot undo it; again below, for schedules that its turns set as they stop
	a.Hub.Revoke(subject)
	a.logChange(c, "subject revoked", func(e *zerolog.Event) { e.Str("revoked", subject) })
	if err := cmp.Or(save(), a.Store.Sync()); err != nil {
		return err
	}
	time.Sleep(time.Until(newFrom))
	return c.Send(http.StatusOK, map[string]any{"subject": subject, "revoked_at": timestamp(time.UnixMicro(at))})
}

func (a *API) usage(c *Call) error {
	var after struct {
		By  string
		Key *string
	}
	q := readQuery(c, "limit", "cursor", "by", "from", "to", "subject")
	size, by := q.page(&after), cmp.Or(strings.ToLower(q.text("by")), "subject")
	from, to := q.day("from", time.Time{}, 0), q.day("to", time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), -time.Nanosecond)
	q.require(slices.Contains([]string{"subject", "day", "model"}, by), "by must be subject, day or model")
	q.require(after.Key == nil || after.By == by, badCursor)
	q.require(!q.Has("subject") || q.text("subject") != "", "subject is blank")
	if q.require(!to.Before(from.Truncate(24*time.Hour)), "to is before from"); q.err != nil {
		return q.err
	}
	sums, err := store.Read(a.Store, func(tx *store.Tx) []store.Sum { return tx.Sums(by, q.text("subject"), from, to, after.Key, size+1) })
	if err != nil {
		return err
	}
	rows := make([]map[string]any, min(size, len(sums)))
	for i, sum := range sums[:len(rows)] {
		rows[i] = map[string]any{by: sum.Key, "turns": sum.Turns, "tokens": usageOf(sum.Usage).Tokens, "cost_usd": sum.Usage.CostUSD}
	}
	return sendPage(c, "usage", rows, len(sums) > size, func() any {
		after.By, after.Key = by, &sums[size-1].Key
		return after
	})
}

// day reads a UTC date, or a time, which it shifts: one that ends a range at midnight leaves out the day that begins then.
func (q *query) day(name string, otherwise time.Time, shift time.Duration) time.Time {
	text := strings.ReplaceAll(strings.ToUpper(q.text(name)), " ", "+") // an offset's plus, if it was not escaped
	if text == "" {
		return otherwise
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date
	}
	t, err := time.Parse(time.RFC3339, text)
	q.require(err == nil, "%s must be a date such as 2030-01-31, or a time in RFC 3339", name)
	return t.Add(shift)
}
