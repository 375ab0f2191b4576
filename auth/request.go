package auth

import (
	"net/http"
	"strings"
)

// FromRequest finds a request's credential, for Check. An Authorization header
// alone decides if there is one; otherwise the first offered subprotocol
// bearer.<credential> does.
//
// subprotocol is that offer, to be echoed as it is. It is returned even when
// the header decided, since clients hang up on an offer that gets no answer.
//
// Percent-encoding is left for Check to undo: a token may itself hold a %, and
// only a comparison can tell which was meant.
func FromRequest(r *http.Request) (credential, subprotocol string) {
	credential, subprotocol = offeredBearer(r.Header)
	if lines := r.Header["Authorization"]; len(lines) > 0 {
		scheme, rest, _ := strings.Cut(lines[0], " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return "", subprotocol
		}
		credential = strings.TrimSpace(rest)
	}
	return credential, subprotocol
}

// offeredBearer splits at commas only. An HTTP token scanner would also cut a
// credential at its first / or =.
func offeredBearer(header http.Header) (credential, subprotocol string) {
	for _, line := range header["Sec-Websocket-Protocol"] {
		for offer := range strings.SplitSeq(line, ",") {
			offer = strings.TrimSpace(offer)
			if credential, ok := strings.CutPrefix(offer, "bearer."); ok {
				return credential, offer
			}
		}
	}
	return "", ""
}
