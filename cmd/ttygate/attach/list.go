package attach

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"text/tabwriter"
	"time"
)

// A summary is a conversation, as the gateway lists it.
type summary struct {
	ID      string    `json:"id"`
	Title   string    `json:"title"`
	Updated time.Time `json:"updated_at"`
	Turns   int       `json:"turns"`
	Running bool      `json:"running"`
	Asking  bool      `json:"asking"`
	Owed    int       `json:"owed"`
}

func (s summary) state() string {
	switch {
	case s.Asking:
		return "asking"
	case s.Running:
		return "running"
	case s.Owed > 0:
		return "unread"
	}
	return "idle"
}

// list writes a line for each conversation: in columns for a person, and else with tabs between the fields.
func list(ctx context.Context, to target, out io.Writer, forPerson bool) error {
	var rows interface {
		io.Writer
		Flush() error
	} = bufio.NewWriter(out)
	layout := time.RFC3339
	if forPerson {
		rows, layout = tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), "2006-01-02 15:04"
		fmt.Fprintln(rows, "ID\tUPDATED\tTURNS\tSTATE\tTITLE")
	}
	for query := (url.Values{"limit": {"1000"}}); ; {
		var page struct {
			Conversations []summary `json:"conversations"`
			Next          string    `json:"next"`
		}
		if err := to.call(ctx, "/v1/conversations?"+query.Encode(), nil, &page); errors.As(err, new(forbiddenError)) {
			return errors.New("this credential is for one conversation; -list needs the gateway's token, or a ticket with the scope own or all")
		} else if err != nil {
			return err
		}
		for _, s := range page.Conversations {
			fmt.Fprintf(rows, "%s\t%s\t%d\t%s\t%s\n", inert(s.ID), s.Updated.Local().Format(layout), s.Turns, s.state(), oneLine(s.Title, 400))
		}
		if err := rows.Flush(); err != nil || page.Next == "" {
			return err
		}
		query.Set("cursor", page.Next)
	}
}
