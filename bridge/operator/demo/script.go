package demo

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

const welcome = `Hello! I am ttygate's demo agent. I am scripted: there is no model behind me, but everything between us is real. Try:

- tools: I think, then call two tools
- ask, or survey: I ask you one question, or several
- slow: I count for a minute, so you can stop me, steer me or reconnect
- remind me in 10s to stretch: I schedule a message
- file: I send you a file
- fail: my provider fails
- history: I recall our conversation
- model: I name the model that you chose
- echo TEXT: I say it back

You can send me an image too.`

const (
	slowFor      = time.Minute
	slowTick     = 200 * time.Millisecond
	hesitateFor  = 5 * time.Second
	previewBytes = 200
)

// A scene plays one kind of turn and returns its reply. It is given the user's
// words after its keyword.
type scene struct {
	keyword *regexp.Regexp
	play    func(t *Turn, rest string) string
}

func words(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?i)\b(?:` + pattern + `)\b`) }

// The patterns are compiled on first use: most runs of the binary never need them.
var (
	scenes = sync.OnceValue(func() []scene {
		return []scene{
			{words(`echo`), echo},
			{words(`remind\s+me`), remind},
			{words(`tools?`), useTools},
			{words(`ask`), askOne},
			{words(`survey`), survey},
			{words(`hesitate`), hesitate},
			{words(`summari[sz]e`), summarise},
			{words(`photo`), readPhoto},
			{words(`slow(?:ly)?`), countSlowly},
			{words(`fail`), fail},
			{words(`file`), sendFile},
			{words(`history|what\s+did\s+i\s+say`), recall},
			{words(`model`), nameModel},
			{words(`help`), func(*Turn, string) string { return welcome }},
		}
	})
	delayPattern = sync.OnceValue(func() *regexp.Regexp {
		return words(`(?:in\s+)?(?:(\d+(?:\.\d+)?)\s*|an?\s+)(s|secs?|seconds?|m|mins?|minutes?|h|hours?)`)
	})
)

// improvise is the built-in script. The first keyword in the text picks the
// scene, so that the words after it can be anything.
func improvise(t *Turn) {
	play, rest, first := smallTalk, "", len(t.Text)
	opening := cut(t.Text, 4<<10) // so a pasted book is not searched once for each scene
	for _, scene := range scenes() {
		if at := scene.keyword.FindStringIndex(opening); at != nil && at[0] < first {
			play, rest, first = scene.play, t.Text[at[1]:], at[0]
		}
	}
	t.Reply(play(t, rest))
}

func smallTalk(t *Turn, _ string) string {
	if len(t.Attachments) > 0 {
		return acknowledge(t)
	}
	if len(t.agent.Remembered(t.ConversationID)) <= 1 {
		return welcome
	}
	return "You said “" + preview(t.Text) + "”. I am scripted and have no line for that. Say help to see what I know."
}

func acknowledge(t *Turn) string {
	var received, seen []string
	for _, file := range t.Attachments {
		name := preview(cmp.Or(file.Name, "an attachment"))
		received = append(received, fmt.Sprintf("%s (%s, %d bytes)", name, file.MimeType, len(file.Data)))
		if file.Text != "" {
			seen = append(seen, "The text of "+name+" begins “"+preview(file.Text)+"”.")
		} else {
			seen = append(seen, "Of "+name+" I was given only a path.")
		}
	}
	return "I received " + strings.Join(received, " and ") + ". " + strings.Join(seen, " ")
}

func echo(_ *Turn, rest string) string {
	if rest = strings.TrimPrefix(rest, ":"); blank(rest) {
		return "Give me something to say, as in: echo hello"
	}
	if strings.ContainsAny(rest[:1], " \t\n") {
		return rest[1:]
	}
	return rest
}

func useTools(t *Turn, _ string) string {
	t.Think("The disk is a good thing to check. I will see how full it is, then find what fills it.")
	t.Say("Let me look at the disk.")
	t.Tool("Bash", object{"command": "df -h /var"}, "/dev/sda2  50G  46G  4G  92% /var", "Reading the mounts")
	t.Say("It is nearly full. Now for the cause.")
	t.Tool("Bash", object{"command": "du -sh /var/*"}, "41G /var/log\n3G /var/lib\n2G /var/cache", "Scanning /var/lib", "Scanning /var/log")
	return "/var is 92% full, and logs take 41 GB of it. (Both calls were scripted: nothing ran on your machine.)"
}

func targetQuestion() Question {
	return Question{Header: "Target", Question: "Where should I deploy?", Options: []Option{
		{Label: "Staging", Description: "Safe to break"},
		{Label: "Production", Description: "Live traffic"},
	}}
}

func askOne(t *Turn, _ string) string {
	return reportAnswers(t.Ask("Two targets match.", targetQuestion()))
}

func hesitate(t *Turn, rest string) string {
	length, _ := takeDelay(rest)
	length = min(cmp.Or(length, hesitateFor), time.Hour)
	t.ToolFunc("Bash", object{"command": fmt.Sprint("sleep ", length.Seconds())}, func() string {
		t.Sleep(length)
		return "Slept."
	})
	return askOne(t, "")
}

func summarise(t *Turn, _ string) string {
	t.Tool("Bash", object{"command": "cat notes.md"}, "Many pages of notes.")
	t.Compact()
	return "My context grew long, so I summarised it."
}

func readPhoto(t *Turn, _ string) string {
	if len(t.Attachments) > 0 { // "what is in this photo?"
		return acknowledge(t)
	}
	size := 12 << 10
	if words(`large`).MatchString(t.Text) {
		size = 344 << 10
	}
	data := make([]byte, size)
	copy(data, "\xff\xd8\xff") // how a JPEG begins
	t.ReadImage("image/jpeg", data)
	return "I opened a made-up photo. It is blank."
}

func survey(t *Turn, _ string) string {
	return reportAnswers(t.Ask("Three questions before a pretend release.", targetQuestion(),
		Question{Header: "Checks", Question: "Which checks should I run?", MultiSelect: true, Options: []Option{
			{Label: "Lint", Description: "Seconds"},
			{Label: "Tests", Description: "Minutes"},
			{Label: "Soak", Description: "Hours"},
		}},
		Question{Header: "Time", Question: "When should I start?", Options: []Option{
			{Label: "Now", Description: "While you watch"},
			{Label: "Tonight", Description: "When it is quiet"},
		}}))
}

func reportAnswers(replies []string) string {
	if replies == nil {
		return "I got no answer, so I will leave things as they are."
	}
	return "You chose: " + strings.Join(replies, "; ") + "."
}

func countSlowly(t *Turn, rest string) string {
	length, _ := takeDelay(rest)
	last := int(min(cmp.Or(length, slowFor), time.Hour) / slowTick)
	var said strings.Builder
	say := func(text string) {
		t.Say(text)
		said.WriteString(text)
	}
	say("I will count slowly. Stop me, reconnect, or steer me: “enough” makes me finish.\n\n")
	for n := 1; n <= last && t.Sleep(slowTick-t.agent.options.Pace); n++ {
		say(fmt.Sprintf("%d ", n))
		for _, text := range t.Steering() {
			say("\n\n" + steered([]string{text}) + "\n\n")
			if words(`enough|stop|finish`).MatchString(text) {
				last = n
			}
		}
	}
	say("Done.")
	t.Finish(said.String())
	return ""
}

func steered(texts []string) string {
	return "You steered me: “" + preview(strings.Join(texts, " ")) + "”."
}

func fail(t *Turn, rest string) string {
	switch strings.ToLower(words(`disk|shutdown`).FindString(cut(rest, previewBytes))) {
	case "disk":
		t.Fail("Unable to write run artifacts.")
	case "shutdown":
		t.Say("I am being shut down.")
		t.Cancel()
	default:
		t.Fail("503: the scripted provider failed, as you asked.")
	}
	return ""
}

func sendFile(t *Turn, _ string) string {
	if len(t.Attachments) > 0 { // "what is in this file?"
		return acknowledge(t)
	}
	if t.agent.lacks("replyAttachments") {
		return "I cannot send files."
	}
	t.Attach("usage.csv", "text/csv", []byte("folder,gigabytes\n/var/log,41\n/var/lib,3\n/var/cache,2\n"))
	return "Here is usage.csv, a made-up disk report."
}

func recall(t *Turn, _ string) string {
	entries := t.agent.Remembered(t.ConversationID)
	if len(entries) <= 1 {
		return "This is the first thing that you have said to me."
	}
	entries = entries[:len(entries)-1] // the last is this request
	speakers := map[string]string{"user": "You", "assistant": "Me", "context": "Context", "notice": "Notice"}
	lines := []string{"Here is what I remember:\n"}
	for _, entry := range entries {
		lines = append(lines, "- "+speakers[entry.Role]+": "+preview(entry.Text))
	}
	return strings.Join(lines, "\n")
}

func nameModel(t *Turn, _ string) string {
	return fmt.Sprintf("This turn runs on %s, at %s effort. The script is the same for all.", t.Model, cmp.Or(t.Effort, "medium"))
}

func remind(t *Turn, rest string) string {
	delay, subject := takeDelay(cut(rest, 1<<10))
	if delay <= 0 {
		return "Tell me how long to wait, as in: remind me in 10s to stretch"
	}
	subject = strings.TrimPrefix(strings.Trim(subject, " .,!?"), "to ")
	text := "Reminder: " + cmp.Or(subject, "time is up")
	err := errors.New("no scheduler is connected")
	t.call("mcp__ttygate__schedule", object{"text": text, "in": delay.String()}, func(string) object {
		if schedule := t.agent.options.Remind; schedule != nil {
			err = schedule(t.ctx, t.ConversationID, text, delay)
		}
		if err != nil {
			return object{"content": err.Error(), "isError": true}
		}
		return object{"content": "Scheduled.", "isError": false}
	})
	if err != nil {
		return "I could not set the reminder: " + err.Error()
	}
	return fmt.Sprintf("I will remind you in %s. If you are away by then, the message will wait for you.", delay)
}

// takeDelay finds a delay such as "in 10s" or "a minute", and returns the
// other words. The delay is 0 if there is none.
func takeDelay(text string) (delay time.Duration, rest string) {
	match := delayPattern().FindStringSubmatch(text)
	if match == nil {
		return 0, text
	}
	// An amount that overflows gives 0, like none at all.
	delay, _ = time.ParseDuration(cmp.Or(match[1], "1") + strings.ToLower(match[2][:1]))
	return delay, strings.Join(strings.Fields(strings.Replace(text, match[0], "", 1)), " ")
}

// preview is the start of a text, on one line.
func preview(text string) string {
	start := cut(text, previewBytes)
	line := strings.Join(strings.Fields(start), " ")
	if len(start) < len(text) {
		line += "…"
	}
	return line
}
