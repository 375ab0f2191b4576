package auth

import (
	"cmp"
	"net/http"
	"strings"
)

// FromRequest finds a request's credential, for Check. The first of these decides: the header
// Authorization: Bearer, the header TTY-Token, and the first offered subprotocol bearer.<credential>.
// Any other Authorization is for a proxy in front.
//
// subprotocol is that offer, to be echoed as it is. It is returned even when
// the header decided, since clients hang up on an offer that gets no answer.
//
// Percent-encoding is left for Check to undo: a token may itself hold a %, and
// only a comparison can tell which was meant.
func FromRequest(r *http.Request) (credential, subprotocol string) {
	credential, subprotocol = offeredBearer(r.Header)
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(rest), subprotocol
	}
	return cmp.Or(r.Header.Get("TTY-Token"), credential), subprotocol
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
