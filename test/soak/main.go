// Soak keeps the ttygate binary under a light, steady load, half of it through nginx, while the agent,
// the clients, nginx, its files and its own process fail. It stops at the first broken
// promise, says which, and exits 1. It checks that:
//
//   - each input gets one result, which is the right reply unless a fault explains it, and reaches the agent once
//   - seq rises by one, across resumes and restarts too; a new epoch needs a deletion, or a kill in mid-turn
//   - every accepted message arrives, and every reply that outlives its socket, whatever is killed
//   - all that a client or the agent has seen is in the history, and nothing that was deleted
//   - no socket closes and no request fails without cause, and a noisy ticket is no cause
//   - goroutines, files and memory return to where they began
//
// The seed fixes the order of faults and actions, but not their timing.
//
//	go run ./test/soak -duration 15m -seed 1 -sockets 5000
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/ttygate/ttygate/test/harness"
)

type options struct {
	duration time.Duration
	seed     uint64
	sockets  int
	binary   string
}

func main() {
	var o options
	flag.DurationVar(&o.duration, "duration", 15*time.Minute, "how long the faults go on; connecting and the last checks come on top")
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults and the clients' actions")
	flag.IntVar(&o.sockets, "sockets", 5000, fmt.Sprintf("clients, from %d to %d", minSockets, maxSockets))
	flag.Func("binary", "`path` of ttygate (default: build it)", func(path string) (err error) {
		o.binary, err = filepath.Abs(path) // it is run from another folder
		return err
	})
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	stop()
	harness.Cleanup()
	if err != nil {
		fmt.Fprintf(os.Stderr, "FAIL with seed %d: %v\n", o.seed, err)
		os.Exit(1)
	}
	fmt.Println("PASS")
}
