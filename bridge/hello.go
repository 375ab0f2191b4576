package bridge

import (
	"cmp"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// The features that hello names, each with the agent's capability behind it.
var features = []struct{ name, capability string }{
	{"images", "attachments"}, {"files", "attachments"}, {"steer", "liveInput"}, {"ask", "askUser"}, {"reply_files", "replyAttachments"},
}

func (s *Session) helloLocked(a AttachRequest, head store.Head, first uint64) []byte {
	config := &s.conversation.hub.config
	hello := tty.Hello{
		Handle: config.Handle, Name: cmp.Or(config.Name, config.Agent.Label(), config.Handle),
		Description: config.Description, Conversation: a.Conversation, ExpiresAt: a.Expires,
	}
	if s.isPlain() {
		return hello.Line()
	}
	hello.FullHello = &tty.FullHello{
		Epoch: head.Epoch, Seq: head.Seq, From: first, Running: s.conversation.running != nil, Agent: config.Agent.State(), Scope: "chat",
		Limits: tty.Limits{
			MessageBytes: a.MaxMessage, Images: tty.MaxImages, ImageBytes: tty.MaxImageBytes,
			Files: tty.MaxFiles, FileBytes: tty.MaxFileBytes, SteerChars: tty.MaxSteerChars, WaitingTurns: maxWaiting,
		},
	}
	if a.Watch {
		hello.Scope = "watch"
	}
	info := config.Agent.Info()
	for _, feature := range features {
		if info.Has(feature.capability) {
			hello.Features = append(hello.Features, feature.name)
		}
	}
	if info != nil && len(info.Models) > 0 {
		hello.Models, hello.Efforts, hello.Features = info.Models, info.Efforts, append(hello.Features, "models")
	}
	return hello.Line()
}
