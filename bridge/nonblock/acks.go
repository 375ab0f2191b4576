package nonblock

const (
	// Three reads of this size are fewer of the agent's writes than TCP's initial window of ten, so it never waits for us.
	smallRead    = 100
	readsAnAck   = 3
	trickleAfter = 5 * readsAnAck // small reads in a row
)

// Acks lets several tokens of a trickling stream share one TCP acknowledgement.
// Linux sends one for each, which costs half as much as passing the token on.
// It delays no data, as the agent, like any Node server, does not use Nagle's algorithm.
// The zero value is ready.
type Acks struct{ smallReads int }

// count takes the size of each read.
func (a *Acks) count(fd uintptr, n int) {
	trickling := a.smallReads >= trickleAfter
	if a.smallReads++; n > smallRead {
		a.smallReads = 0
	}
	if trickling && a.smallReads%readsAnAck == 0 {
		acknowledge(fd, a.smallReads > 0)
	}
}
