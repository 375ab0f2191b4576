package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/ttygate/ttygate/auth"
	"github.com/ttygate/ttygate/bridge"
	"github.com/ttygate/ttygate/bridge/limit"
	"github.com/ttygate/ttygate/gateway/api"
)

// Looped Meet listens for hello only once its socket has opened, and Node's ws does not wait for that.
const helloDelay = 10 * time.Millisecond

// openSocket checks everything before the upgrade, since the upgrader takes the connection first and refuses in plain text.
func (g *Gateway) openSocket(c *api.Call) error {
	a, err := attachRequestFor(c)
	if err == nil && a.Conversation != "" {
		err = g.enter(c, a.Conversation)
	}
	if err != nil {
		return err
	}
	s := &socket{gateway: g, wire: wireOf(c.R), holder: a.Holder, address: c.Address()}
	s.grant.Store(c.Grant)
	a.Live = func() bool { return g.config.Authority.Live(s.grant.Load(), time.Now()) }
	if a.MaxMessage = g.config.MaxMessage; a.Watch {
		a.MaxMessage = min(a.MaxMessage, maxHeaderBytes) // it may send nothing but a credential
	}
	if err := g.reserve(s); err != nil {
		return err
	}
	// A page cannot see why a handshake failed, so it asks with a plain GET. That must meet every other refusal first.
	switch {
	case !isUpgrade(c.R):
		// To its own origin, a GET has no Origin header.
		if origin := c.R.URL.Query().Get("origin"); origin != "" && !g.allows(origin, "", c.R.Host) {
			err = errForeign
		} else {
			err = requireUpgrade(c.W)
		}
	case len(c.R.Header.Get("Sec-WebSocket-Key")) != 24:
		err = limit.Invalid("Sec-WebSocket-Key must be 16 bytes in base64")
	default:
		err = g.openSession(s, &a)
	}
	if err != nil {
		g.leave(s)
		return err
	}
	_, subprotocol := auth.FromRequest(c.R)
	err = s.upgrade(c.W, c.R, subprotocol, a.MaxMessage)
	if mayBeMeet := subprotocol != "" && !a.Full && c.R.Header.Get("Origin") == ""; err == nil && mayBeMeet {
		_, err = s.wire.send() // a new connection has room for the 101
		time.Sleep(helloDelay)
	}
	if err != nil {
		s.wire.Close()
		s.session.Close()
		g.leave(s)
		return nil
	}
	s.wire.upgraded()
	s.session.Start(s, a)
	g.sockets.enter(s)
	s.log("socket opened", "")
	go s.serve() // the registry waits for it
	return nil
}

func (g *Gateway) openSession(s *socket, a *bridge.AttachRequest) (err error) {
	if a.Conversation == "" && a.AsOwner {
		a.Conversation, err = g.config.NewConversation(a.Caller, nil, nil)
	} else if a.Conversation == "" {
		a.Conversation = uuid.NewString()
	}
	if s.conversation = a.Conversation; err == nil {
		s.session, err = g.config.Hub.Open(*a)
	}
	return err
}

func (s *socket) upgrade(w http.ResponseWriter, r *http.Request, subprotocol string, maxMessage int64) error {
	// The upgrader would cut a token at its first separator, and echo the stump.
	var upgrader ws.HTTPUpgrader
	if subprotocol != "" {
		upgrader.Header = http.Header{"Sec-WebSocket-Protocol": {subprotocol}}
	}
	r.Header.Set("Connection", "Upgrade") // checked already, over all its lines

	s.wire.cork() // the 101 shares a write with hello
	conn, buffered, _, err := upgrader.Upgrade(r, w)
	if err != nil {
		return err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	s.conn, s.source = conn, liveReader{socket: s, early: append([]byte(nil), early...)}
	s.in = wsutil.Reader{
		Source:         &s.source,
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

func requireUpgrade(w http.ResponseWriter) error {
	w.Header().Set("Upgrade", "websocket")
	w.Header().Set("Sec-WebSocket-Version", "13")
	return limit.Refuse(http.StatusUpgradeRequired, "this path takes a WebSocket upgrade (version 13)")
}

// attachRequestFor reads a socket's query. The attachment has no conversation if the socket asks for a new one.
func attachRequestFor(c *api.Call) (a bridge.AttachRequest, err error) {
	// Skipping what does not parse would open some other conversation.
	query, err := url.ParseQuery(c.R.URL.RawQuery)
	if err != nil {
		return a, limit.Invalid("the query is not valid: percent-encode its values")
	}
	stream, onClose := strings.ToLower(query.Get("stream")), strings.ToLower(query.Get("on_close"))
	epoch, after, last := query.Get("epoch"), query.Get("after"), query.Get("last")
	a = bridge.AttachRequest{
		Caller: c.Caller, Conversation: cmp.Or(query.Get("conversation_id"), c.Grant.Conversation),
		Scope: cmp.Or(c.Grant.Scope, "all"), Expires: c.Grant.Expires, CancelOnClose: onClose == "cancel", Watch: !c.Grant.Can(auth.Chat),
	}
	a.Full, a.Start.Epoch, a.Start.Resume = stream == "full" || a.Watch, epoch, epoch+after != ""
	turns, lastErr := strconv.ParseUint(last, 10, 31)
	if lastErr == nil {
		a.Start.Turns = new(int(turns))
	}
	a.Start.After, err = strconv.ParseUint(cmp.Or(after, "0"), 10, 63)
	switch {
	case a.Conversation == "" && query.Has("conversation_id"):
		return a, limit.Invalid("conversation_id is empty: a conversation id is 1 to 256 bytes")
	case stream != "" && stream != "full" && stream != "plain":
		return a, limit.Invalid("stream must be full or plain")
	case onClose != "" && !a.CancelOnClose:
		return a, limit.Invalid("on_close must be cancel, or be left out")
	case epoch+after+last != "" && !a.Full:
		return a, limit.Invalid("epoch, after and last need stream=full")
	case err != nil:
		return a, limit.Invalid("after must be a seq: a whole number from 0")
	case last != "" && lastErr != nil:
		return a, limit.Invalid("last must be a number of turns: a whole number from 0")
	}
	return a, nil
}
