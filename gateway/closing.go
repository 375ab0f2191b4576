package gateway

import (
	"time"

	"github.com/gobwas/ws"
)

// A closing is a reason for a socket to end.
type closing struct {
	label  string        // in ttygate_socket_closes_total
	code   ws.StatusCode // 0 if no close frame can be sent
	reason string        // fixed ASCII, as a close frame has room for 123 bytes
	// discards says that queued frames are dropped, rather than sent before the close frame.
	discards bool
}

func (c *closing) Error() string { return c.reason }

var (
	closeDropped  = &closing{"dropped", 0, "connection lost", true}
	closeShutdown = &closing{"shutdown", ws.StatusGoingAway, "the gateway is shutting down", false}
	closeSilent   = &closing{"silent", ws.StatusGoingAway, "nothing heard for 60 s", true}
	closeMemory   = &closing{"memory", ws.StatusGoingAway, "the gateway is short of memory: reconnect, and resume", false}
	closeProtocol = &closing{"protocol", ws.StatusProtocolError, "not a valid WebSocket frame", false}
	closeBinary   = &closing{"protocol", ws.StatusUnsupportedData, "only text messages are accepted", false}
	closeBadUTF8  = &closing{"protocol", ws.StatusInvalidFramePayloadData, "text is not UTF-8", false}
	closeTooLarge = &closing{"too_large", ws.StatusMessageTooBig, "message over the size limit (TTY_MAX_MESSAGE)", false}
	closeDragging = &closing{"slow", 4400, "message took over 5 minutes to arrive", false}
	closeExpired  = &closing{"expired", 4401, "credential expired or withdrawn", true}
	closeSlow     = &closing{"slow", 4408, "too slow: reconnect, and resume", true}
	closeDeleted  = &closing{"deleted", 4410, "the conversation was deleted", true}
)

// closedByClient echoes the client's code, as RFC 6455 section 5.5.1 suggests.
func closedByClient(code ws.StatusCode) *closing { return &closing{"client", code, "", true} }

const (
	// A stalled client that wakes within this time still learns why it was closed.
	sayGoodbyeWithin = 30 * time.Second
	// Closing with bytes unread resets the connection, which can destroy the close frame on its way.
	lingerFor = 2 * time.Second
)

func (c *closing) appendFrame(dst []byte) []byte {
	if c.code == ws.StatusNoStatusRcvd {
		return appendControl(dst, ws.OpClose, nil)
	}
	return appendControl(dst, ws.OpClose, ws.NewCloseFrameBody(c.code, c.reason))
}
