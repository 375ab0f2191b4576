package main

import (
	"math"
	"sync/atomic"
	"time"
)

// A spell is a fault that comes and goes. It lets a check ask whether the fault excuses what it saw.
type spell struct{ until atomic.Int64 } // from origin

var origin = time.Now().Add(-time.Hour) // so that a spell that never held is long past

func (s *spell) begin() { s.until.Store(math.MaxInt64) }

// end notes that the spell held until now. For one that takes no time it needs no begin.
func (s *spell) end() { s.until.Store(int64(time.Since(origin))) }

// since reports whether the spell held at any time from t on.
func (s *spell) since(t time.Time) bool { return time.Duration(s.until.Load()) >= t.Sub(origin) }

// excuses are the spells that bear on every conversation.
type excuses struct {
	gatewayDown  spell
	agentTrouble spell
	pressure     spell // the gateway may be evicting logs
}

// A room has the spells of one conversation.
type room struct {
	flood spell
	gap   spell // a client was told of one
}
