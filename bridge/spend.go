package bridge

import (
	"fmt"
	"sync"

	"github.com/ttygate/ttygate/bridge/store"
	"github.com/ttygate/ttygate/bridge/tty"
)

// caps has the subjects' monthly caps, so that a turn with none needs no trip to the store.
type caps struct {
	mu  sync.Mutex
	own map[string]float64
}

// Cap returns what a subject's turns may cost in a month, or nil.
func (h *Hub) Cap(subject string) *float64 {
	h.caps.mu.Lock()
	defer h.caps.mu.Unlock()
	if usd, found := h.caps.own[subject]; found {
		return &usd
	}
	return h.config.MonthlyUSD
}

// SetCap gives a subject a cap of its own, or takes that away if usd is nil.
func (h *Hub) SetCap(subject string, usd *float64) error {
	h.caps.mu.Lock()
	defer h.caps.mu.Unlock()
	err := h.config.Store.Update(func(tx *store.Tx) error {
		tx.SetCap(subject, usd)
		return nil
	})
	if err == nil && usd == nil {
		delete(h.caps.own, subject)
	} else if err == nil {
		h.caps.own[subject] = *usd
	}
	return err
}

// overCap returns the refusal for a subject that has spent its month's cap.
func (h *Hub) overCap(subject string) *tty.Ending {
	usd := h.Cap(subject)
	if usd == nil {
		return nil
	}
	spent, _ := store.Read(h.config.Store, func(tx *store.Tx) float64 { return tx.Spent(subject) }) // logged; turns go on
	if spent < *usd {
		return nil
	}
	h.config.Metrics.Refusals["spend"].Inc()
	return tty.Ended(tty.Rejected, overCapCause, fmt.Sprintf("The monthly spending cap of $%g has been reached. It starts again with the next month (UTC).", *usd))
}
