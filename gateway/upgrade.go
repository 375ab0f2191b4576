package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/operator"
)

var errNoUpgrade = errors.New("this path takes a WebSocket upgrade (version 13)")

// openSocket checks everything before the upgrade, since the upgrader takes the connection first and refuses in plain text.
func (g *Gateway) openSocket(w http.ResponseWriter, r *http.Request, grant *auth.Grant) {
	attachment, err := attachmentFor(r.URL.RawQuery, grant)
	if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	if !grant.Covers(attachment.Conversation) {
		g.forbid(w, errOtherConversation)
		return
	}
	if !isUpgrade(r) {
		requireUpgrade(w)
		return
	}
	if len(r.Header.Get("Sec-WebSocket-Key")) != 24 {
		fail(w, http.StatusBadRequest, errors.New("Sec-WebSocket-Key must be 16 bytes in base64"))
		return
	}
	if err := g.reserve(); err != nil {
		w.Header().Set("Retry-After", "5")
		fail(w, http.StatusServiceUnavailable, err)
		return
	}

	attachment.MaxMessage = g.config.MaxMessage
	if attachment.Watch {
		attachment.MaxMessage = min(g.config.MaxMessage, maxHeaderBytes) // it may send nothing but a credential
	}
	s := &socket{gateway: g, wire: wireOf(r), conversation: attachment.Conversation}
	s.grant.Store(grant)
	if err := s.upgrade(w, r, attachment.MaxMessage); err != nil {
		s.wire.Close()
		g.leave(s)
		return
	}
	g.config.Hub.Attach(s, attachment, func(session *bridge.Session) { s.session = session })
	g.sockets.enter(s)
	// A fresh goroutine lets go of the handshake's deep stack and buffers. The registry waits for it.
	go func() {
		defer g.leave(s)
		s.serve()
	}()
}

func (s *socket) upgrade(w http.ResponseWriter, r *http.Request, maxMessage int64) error {
	// The upgrader would cut a token at its first separator, and echo the stump.
	var upgrader ws.HTTPUpgrader
	if _, subprotocol := auth.FromRequest(r); subprotocol != "" {
		upgrader.Header = http.Header{"Sec-WebSocket-Protocol": {subprotocol}}
	}
	r.Header.Set("Connection", "Upgrade") // checked already, over all its lines

	s.wire.cork() // the 101 shares a write with hello
	conn, buffered, _, err := upgrader.Upgrade(r, w)
	if err != nil {
		return err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	s.conn = conn
	s.in = wsutil.Reader{
		Source:         &hearing{socket: s, early: append([]byte(nil), early...)},
		State:          ws.StateServerSide,
		CheckUTF8:      true,
		MaxMessageSize: maxMessage,
		OnIntermediate: s.readControl,
	}
	return nil
}

func isUpgrade(r *http.Request) bool {
	return r.Method == http.MethodGet && r.ProtoAtLeast(1, 1) && r.Header.Get("Sec-WebSocket-Version") == "13" &&
		strings.EqualFold(r.Header.Get("Upgrade"), "websocket") && httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade")
}

func requireUpgrade(w http.ResponseWriter) {
	w.Header().Set("Upgrade", "websocket")
	w.Header().Set("Sec-WebSocket-Version", "13")
	fail(w, http.StatusUpgradeRequired, errNoUpgrade)
}

func attachmentFor(rawQuery string, grant *auth.Grant) (a bridge.Attachment, err error) {
	// Skipping what does not parse would open some other conversation.
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return a, errors.New("the query is not valid: percent-encode its values")
	}
	a = bridge.Attachment{
		Conversation: cmp.Or(query.Get("conversation_id"), grant.Conversation),
		Subject:      grant.Subject, Expires: grant.Expires, Watch: !grant.Can(auth.Chat),
		Epoch: query.Get("epoch"),
	}
	if a.Conversation == "" && !query.Has("conversation_id") {
		a.Conversation = uuid.NewString()
	}
	if err := operator.CheckID(a.Conversation); err != nil {
		return a, err
	}
	stream, after := query.Get("stream"), query.Get("after")
	if a.Full = strings.EqualFold(stream, "full"); !a.Full && stream != "" && !strings.EqualFold(stream, "plain") {
		return a, errors.New("stream must be full or plain")
	}
	if a.Resume = a.Epoch != "" || after != ""; a.Resume && !a.Full && !a.Watch {
		return a, errors.New("epoch and after need stream=full")
	}
	if a.After, err = strconv.ParseUint(cmp.Or(after, "0"), 10, 63); err != nil {
		return a, errors.New("after must be a seq: a whole number from 0")
	}
	return a, nil
}
