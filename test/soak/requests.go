package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/ttygate/ttygate/test/harness"
)

// The ways to ask for a turn over HTTP. After the last two, the caller joins it again by its id.
const (
	awaitIt  = "awaited"
	streamIt = "streamed"
	leaveIt  = "left to run"
	hangUp   = "hung up on"
)

func messageText(conversation, id string) string { return id + " for " + conversation + " ⏰" }

// makeRequests posts messages and turns to random conversations until the calm.
func (s *soak) makeRequests(ctx context.Context) {
	random := rand.New(rand.NewPCG(s.seed, 2))
	var requests errgroup.Group
	requests.SetLimit(s.sockets / 8)                                                 // a slow machine gets less load, not a backlog
	interval := max(paced(requestInterval), s.duration/time.Duration(200*s.sockets)) // so that no mailbox fills
	for n := 0; s.pause(ctx, interval); n++ {
		r, proxied := s.rooms[conversation(random.IntN(s.population()))], random.IntN(2) == 0
		ways := []string{awaitIt, streamIt, leaveIt, hangUp}
		choice := random.IntN(3 * len(ways))
		requests.Go(func() (err error) {
			if choice < len(ways) {
				err = s.runTurn(ctx, r.newInput(fmt.Sprint("request ", n), false), proxied, ways[choice])
			} else {
				err = s.post(ctx, s.attempt(r, proxied), fmt.Sprint(messagePrefix, n))
			}
			if err != nil {
				s.fail(fmt.Errorf("request %d (in %s, through nginx: %t): %w", n, r.id, proxied, err))
			}
			return nil
		})
	}
	_ = requests.Wait()
}

func (s *soak) post(ctx context.Context, a attempt, id string) error {
	text := messageText(a.room.id, id)
	response, err := a.do(ctx, http.MethodPost, harness.ConversationPath(a.room.id, "messages"), harness.Object{"id": id, "text": text})
	if err != nil || response.Status != http.StatusOK {
		s.ledger.count("messages not accepted")
		return a.unexplained(response, err)
	}
	s.ledger.count("messages " + response.Text("outcome"))
	a.room.saw(messageFact(id, text), a.began)
	return nil
}

// runTurn asks under one id until it has the result, or the conversation is deleted.
func (s *soak) runTurn(ctx context.Context, in *input, proxied bool, way string) (err error) {
	s.ledger.count("HTTP turns " + way)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !in.room.deleted.since(in.sent) {
		a := s.attempt(in.room, proxied)
		if a.credential, err = s.credentialFor(ctx, in.room); a.credential != nil {
			var result frame
			if result, err = a.askForTurn(ctx, in, way); result.Type == "result" && err == nil {
				s.ledger.count("results over HTTP " + result.Status)
				in.room.receive(result, a.began)
				return in.explain(result, time.Now(), false)
			}
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if way != streamIt {
			way = awaitIt
		}
		time.Sleep(thinking)
	}
	return nil
}

// askForTurn returns the turn's result, or else an error unless there is a reason for having none.
func (a *attempt) askForTurn(ctx context.Context, in *input, way string) (result frame, err error) {
	if way == hangUp {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, thinking)
		defer cancel()
	}
	response, err := a.postTurn(ctx, in, way)
	switch {
	case err != nil && way == hangUp && ctx.Err() != nil:
		return result, nil
	case err != nil && (a.credential.withdrawn() || a.room.deleted.since(a.began)): // an answer that has begun is cut off
		return result, nil
	case err != nil:
		return result, a.unexplained(response, err)
	case response.Status == http.StatusAccepted && way == leaveIt:
		in.room.saw(inputFact(in.text), a.began)
		return result, nil
	case strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		if result, err = lastEvent(response.Body, in); result.Type == "error" && (a.credential.withdrawn() || a.room.deleted.since(a.began)) {
			return result, nil
		}
		return result, err
	case json.Unmarshal(response.Body, &result) != nil || result.Type != "result":
		return result, a.unexplained(response, nil)
	}
	statuses := map[int]string{200: "ok", 401: "rejected", 409: "aborted", 429: "rejected", 502: "error_agent", 503: "rejected"}
	if result.ID != in.text || result.Status != statuses[response.Status] {
		return result, fmt.Errorf("the wrong id or status: %s", response)
	}
	return result, nil
}

func (a *attempt) postTurn(ctx context.Context, in *input, way string) (harness.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, a.base+harness.ConversationPath(in.room.id, "turns"),
		strings.NewReader(fmt.Sprintf(`{"id":%q,"text":%[1]q}`, in.text)))
	if err != nil {
		return harness.Response{}, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + a.credential.token}, "Content-Type": {"application/json"}}
	switch way {
	case streamIt:
		request.Header.Set("Accept", "text/event-stream")
	case leaveIt:
		request.Header.Set("Prefer", "respond-async")
	}
	response, err := a.client.Do(request)
	if err != nil {
		return harness.Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return harness.Response{Status: response.StatusCode, Header: response.Header, Body: body}, err
}

// lastEvent checks that a whole stream has one turn's frames, in order, and returns its result.
func lastEvent(stream []byte, in *input) (last frame, err error) {
	for line := range bytes.Lines(stream) {
		if data, isEvent := bytes.CutPrefix(line, []byte("data:")); isEvent {
			var f frame
			if err := json.Unmarshal(data, &f); err != nil {
				return f, err
			}
			if last.Type == "" && f.ID != in.text || last.Type != "" && (f.Seq <= last.Seq || f.Type == "input") || last.Type == "result" {
				return f, fmt.Errorf("an event is out of its order, or another turn's: %.300s", data)
			}
			last = f
		}
	}
	if last.Type != "result" || last.ID != in.text {
		return last, errors.New("the events end without the result")
	}
	return last, nil
}
