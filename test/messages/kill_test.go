package messages

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

// A correspondent is one conversation's sender and reader.
type correspondent struct {
	conversation string
	accepted     int      // posts that got a 2xx; each is repeated under its id until it does
	arrived      []string // the texts, without repeats
}

func numbered(n int) string { return fmt.Sprint("message ", n) }

func (c *correspondent) postNext(ctx context.Context, t *testing.T, gateway *harness.Process) bool {
	body := object{"text": numbered(c.accepted), "id": numbered(c.accepted)}
	response, err := gateway.Do(ctx, http.MethodPost, harness.ConversationPath(c.conversation, "messages"), body)
	if err != nil {
		return false
	} else if response.Status != http.StatusOK {
		t.Errorf("post = %s", response)
		return false
	}
	c.accepted++
	return true
}

// visit attaches until it has seen that message, or ctx ends. It then reads all that the socket has confirmed.
func (c *correspondent) visit(ctx context.Context, t *testing.T, gateway *harness.Process, last string) {
	socket, err := harness.Dial(ctx, gateway.Target("conversation_id="+c.conversation))
	if err != nil {
		return
	}
	defer socket.Drop()
	defer context.AfterFunc(ctx, func() { _ = socket.WS.CloseNow() })() // Drop would discard what has been read
	for !slices.Contains(c.arrived, last) {
		frame, err := socket.Next(context.WithoutCancel(ctx))
		if err != nil {
			return
		}
		if frame.Type == "message" && frame.ID != frame.Text {
			t.Errorf("%s came under another id", frame)
		}
		if frame.Type == "message" && !slices.Contains(c.arrived, frame.Text) {
			c.arrived = append(c.arrived, frame.Text)
		}
	}
}

func TestFiftyKillsLoseNoMessage(t *testing.T) {
	t.Parallel()
	gateway := start(t, demo.Options{}, nil)
	random := rand.New(rand.NewPCG(4, 50))
	upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	everyone := []*correspondent{{conversation: "a"}, {conversation: "b"}, {conversation: "c"}}

	kills := 50
	if harness.Race() {
		kills = 10
	}
	for range kills {
		life, end := context.WithCancel(t.Context())
		var clients, posting sync.WaitGroup
		for _, c := range everyone {
			away, stay := upTo(30*time.Millisecond), upTo(80*time.Millisecond)
			posting.Add(1)
			clients.Go(func() {
				ok := c.postNext(life, t, gateway.Process)
				posting.Done()
				for n := 0; ok && n < 15; n++ { // 50 lives of these fit in a mailbox
					if time.Sleep(away / 10); n%3 == 2 { // so that kills hit joined writes to the history too
						_, _ = gateway.Process.Do(life, http.MethodPost, harness.ConversationPath(c.conversation, "turns"), object{"text": "echo hi"})
					}
					ok = c.postNext(life, t, gateway.Process)
				}
			})
			clients.Go(func() {
				for life.Err() == nil {
					time.Sleep(away)
					visit, leave := context.WithTimeout(life, stay)
					c.visit(visit, t, gateway.Process, "")
					leave()
				}
			})
		}
		posting.Wait() // so that a slow machine is killed at work too
		time.Sleep(upTo(40 * time.Millisecond))
		gateway.Kill()
		end()
		clients.Wait()
		gateway.Restart()
	}

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for _, c := range everyone {
		c.postNext(ctx, t, gateway.Process) // settles the post that the last kill cut off
		c.postNext(ctx, t, gateway.Process)
		c.visit(ctx, t, gateway.Process, numbered(c.accepted-1))
	}
	for _, c := range everyone {
		var want []string
		for n := range c.accepted {
			want = append(want, numbered(n))
		}
		history := gateway.recorded(c.conversation)
		t.Logf("%s: %d messages", c.conversation, c.accepted)
		if c.accepted < kills || !slices.Equal(c.arrived, want) || !slices.Equal(history, want) {
			t.Errorf("%s: %d accepted\narrived: %q\nhistory: %q", c.conversation, c.accepted, c.arrived, history)
		}
	}
}
