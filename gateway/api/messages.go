package api

import (
	"net/http"
	"time"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge/schedule"
	"github.com/ttygate/ttygate/bridge/store"
)

// MessageRoutes returns those for messages and schedules, which the admin listener has too.
func (a *API) MessageRoutes() []Route {
	return []Route{
		{Method: http.MethodPost, Path: conversation + "/messages", Needs: auth.Notify, Serve: a.postMessage},
		{Method: http.MethodPost, Path: conversation + "/schedules", Needs: auth.Notify, Serve: a.addSchedule},
		{Method: http.MethodGet, Path: conversation + "/schedules", Needs: auth.Notify, Serve: a.listSchedules},
		{Method: http.MethodDelete, Path: conversation + "/schedules/{schedule}", Needs: auth.Notify, Serve: a.removeSchedule},
	}
}

func (a *API) postMessage(c *Call) error {
	var post schedule.Post
	if err := c.read(&post); err != nil {
		return err
	}
	receipt, err := a.Messages.Post(c.R.Context(), c.Conversation, post)
	if err != nil {
		return err
	}
	return c.Send(http.StatusOK, receipt)
}

func (a *API) addSchedule(c *Call) error {
	var request schedule.Request
	if err := c.read(&request); err != nil {
		return err
	}
	// The agent holds the notify token, and calls the admin listener. A control plane does neither.
	added, err := a.Messages.Add(c.Conversation, request, !c.Caller.Operator || c.OnAdminListener)
	if err != nil {
		return err
	}
	return c.Send(http.StatusCreated, added)
}

func (a *API) listSchedules(c *Call) error {
	schedules, err := a.Messages.List(c.Conversation)
	if err != nil {
		return err
	}
	return c.Send(http.StatusOK, map[string]any{"schedules": schedules, "now": time.Now().In(a.Schedules.Zone).Format(time.RFC3339), "timezone": a.Schedules.Zone.String()})
}

func (a *API) removeSchedule(c *Call) error {
	err := a.Messages.Remove(c.Conversation, c.R.PathValue("schedule"))
	if err == nil {
		c.W.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (a *API) allSchedules(c *Call) error {
	type position struct{ Conversation, ID string }
	var after position
	q := readQuery(c, "limit", "cursor")
	size, more := q.page(&after), false
	if q.err != nil {
		return q.err
	}
	page, err := store.Read(a.Store, func(tx *store.Tx) (page []store.Schedule) {
		page, more = tx.AllSchedules(after.Conversation, after.ID, size, maxPageBytes)
		return page
	})
	if err != nil {
		return err
	}
	return sendPage(c, "schedules", page, more, func() any { return position{page[len(page)-1].Conversation, page[len(page)-1].ID} })
}
