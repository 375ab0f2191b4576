package demo

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// askDelay is the gap between AskUser's start and the question's appearance,
// which makes a client that looks only once miss it.
const askDelay = 20 * time.Millisecond

// A Question is put to the user by Turn.Ask, which fills in the ids.
type Question struct {
	ID          string   `json:"id,omitempty"`
	Header      string   `json:"header"`
	Question    string   `json:"question"`
	MultiSelect bool     `json:"multiSelect"`
	Options     []Option `json:"options"`
}

// An Option is one answer that a Question offers.
type Option struct {
	ID          string `json:"id,omitempty"`
	Label       string `json:"label"`
	Description string `json:"description"`
}

type answer struct {
	QuestionID string   `json:"questionId"`
	Selected   []string `json:"selectedOptionIds"`
	Custom     string   `json:"customReply,omitempty"`
}

// An ask is one AskUser call. A copy of it is a snapshot: its slices only grow.
type ask struct {
	ID        string     `json:"interactionId"`
	Message   string     `json:"message,omitempty"`
	Status    string     `json:"status"`
	Active    int        `json:"activeQuestionIndex"`
	Questions []Question `json:"questions"`
	Answers   []answer   `json:"answers"`
	CreatedAt string     `json:"createdAt"`
	ExpiresAt string     `json:"expiresAt"`

	answered chan struct{} // closed after the last answer
}

type asks struct {
	mu      sync.Mutex      // guards pending and every ask
	pending map[string]*ask // by conversation
	byID    recent[*ask]
}

// Ask calls AskUser and waits. It returns the answer to each question in
// words, or nil if the questions expired or cannot be asked on this turn.
// Like mono-agent up to 0.22, it ignores suppressInteractionTools.
func (t *Turn) Ask(message string, questions ...Question) (replies []string) {
	if t.agent.lacks("askUser") {
		return nil
	}
	unanswered := func(reason, content string) object {
		return object{"content": content, "structuredContent": object{"ok": false, "answered": false, "reason": reason}}
	}
	t.call("AskUser", object{"message": message, "questions": questions}, func(string) object {
		if !strings.HasPrefix(t.ConversationID, "web:") {
			return unanswered("unsupported_channel", "This channel does not support interactive asks.")
		}
		t.Sleep(askDelay)
		settled, ok := t.await(newAsk(message, questions, t.agent.options.AskTimeout))
		if !ok {
			return unanswered("already_pending", "Another question is waiting for its answer.")
		}
		if settled.Status != "answered" {
			return unanswered("timeout", "The user did not answer in time.")
		}
		content := []string{"The user answered:"}
		for i, question := range settled.Questions {
			replies = append(replies, question.inWords(settled.Answers[i]))
			content = append(content, "- "+question.Header+": "+replies[i])
		}
		return object{"content": strings.Join(content, "\n"), "structuredContent": object{
			"ok": true, "answered": true, "interactionId": settled.ID, "answers": settled.Answers,
		}}
	})
	return replies
}

func newAsk(message string, questions []Question, timeout time.Duration) *ask {
	now := time.Now()
	k := &ask{
		ID: "ask-" + rand.Text(), Message: message, Status: "pending", Answers: []answer{},
		CreatedAt: timestamp(now), ExpiresAt: timestamp(now.Add(timeout)), answered: make(chan struct{}),
	}
	for i, question := range questions {
		question.ID, question.Options = fmt.Sprintf("q%d", i), slices.Clone(question.Options)
		for j := range question.Options {
			question.Options[j].ID = fmt.Sprintf("q%do%d", i, j)
		}
		k.Questions = append(k.Questions, question)
	}
	return k
}

// await shows a question until it settles. It fails if another is pending.
func (t *Turn) await(k *ask) (settled ask, ok bool) {
	asks, id := &t.agent.asks, askRoute(t.ConversationID)
	if !asks.open(id, k) {
		return ask{}, false
	}
	status := "cancelled"
	select {
	case <-k.answered:
	case <-t.ctx.Done():
	case <-time.After(t.agent.options.AskTimeout):
		status = "expired"
	}
	asks.mu.Lock()
	defer asks.mu.Unlock()
	if k.Status == "pending" {
		k.Status = status
		delete(asks.pending, id)
	}
	return *k, true
}

// askRoute drops all from the first "#", as the real agent does: a#1 and a#2 collide.
func askRoute(conversationID string) string {
	base, _, _ := strings.Cut(conversationID, "#")
	return base
}

func (s *asks) open(id string, k *ask) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending[id] != nil {
		return false
	}
	put(&s.pending, id, k)
	s.byID.put(k.ID, k)
	return true
}

// snapshot copies an ask, which may be nil, for use outside the lock.
func (s *asks) snapshot(find func() *ask) object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := find(); k != nil {
		return object{"ask": *k}
	}
	return object{"ask": nil}
}

// submit takes all of a batch of answers, or none.
func (s *asks) submit(id, interactionID string, answers []answer) object {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.pending[id]
	if k == nil {
		return object{"accepted": false, "code": "not_found"}
	}
	if k.ID != interactionID {
		return object{"accepted": false, "code": "stale", "snapshot": *k}
	}
	open := k.Questions[k.Active:]
	if len(answers) == 0 || len(answers) > len(open) || !slices.EqualFunc(open[:len(answers)], answers, Question.accepts) {
		return object{"accepted": false, "code": "invalid_answer", "snapshot": *k}
	}
	k.Answers = append(k.Answers, answers...)
	if k.Active += len(answers); k.Active == len(k.Questions) {
		k.Status = "answered"
		delete(s.pending, id)
		close(k.answered)
	}
	return object{"accepted": true, "snapshot": *k}
}

func (q Question) accepts(a answer) bool {
	choices := len(a.Selected)
	if a.QuestionID != q.ID || len(q.labels(a)) != choices { // an unknown or repeated option
		return false
	}
	if a.Custom != "" {
		choices++
	}
	return choices == 1 || choices > 1 && q.MultiSelect
}

func (q Question) labels(a answer) (labels []string) {
	for _, option := range q.Options {
		if slices.Contains(a.Selected, option.ID) {
			labels = append(labels, option.Label)
		}
	}
	return labels
}

func (q Question) inWords(a answer) string {
	words := q.labels(a)
	if a.Custom != "" {
		words = append(words, a.Custom)
	}
	return strings.Join(words, ", ")
}

func (a *Agent) getAsk(w http.ResponseWriter, r *http.Request) error {
	return respond(w, http.StatusOK, a.asks.snapshot(func() *ask { return a.asks.pending[askRoute(conversationID(r))] }))
}

func (a *Agent) getInteraction(w http.ResponseWriter, r *http.Request) error {
	k, _ := a.asks.byID.get(r.PathValue("interaction"))
	return respond(w, http.StatusOK, a.asks.snapshot(func() *ask { return k }))
}

func (a *Agent) postAsk(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r, 64<<10)
	c := checker{err}
	interactionID := c.text(body, "interactionId")
	items, isArray := body["answers"].([]any)
	c.require(isArray, "answers must be an array.")
	if c.err != nil {
		return c.err
	}
	var answers []answer
	for _, item := range items {
		parsed, err := parseAnswer(item)
		if err != nil {
			return err
		}
		answers = append(answers, parsed)
	}
	return respond(w, http.StatusOK, a.asks.submit(askRoute(conversationID(r)), interactionID, answers))
}

// parseAnswer turns a malformed answer into one that no question accepts.
func parseAnswer(item any) (answer, error) {
	fields, _ := item.(object)
	selected, isArray := fields["selectedOptionIds"].([]any)
	if !isArray { // the real agent does not check, and trips over it
		return answer{}, refuse(http.StatusInternalServerError, "", "selectedOptionIds is not an array.")
	}
	var c checker
	parsed := answer{QuestionID: c.text(fields, "questionId"), Selected: make([]string, len(selected))}
	for i, id := range selected {
		parsed.Selected[i], _ = id.(string)
	}
	if _, given := fields["customReply"]; given {
		parsed.Custom = strings.TrimSpace(c.text(fields, "customReply"))
	}
	if c.err != nil {
		parsed = answer{}
	}
	return parsed, nil
}
