// Package limit shares out what is scarce, and words and logs refusals.
package limit

import (
	"fmt"
	"net/http"
)

// A Refusal is an error that is fit for a client, with the HTTP status to give it.
type Refusal struct {
	Status  int
	Message string
	Limit   string // the name of the limit that was reached, if one was
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal.
func Refuse(status int, format string, args ...any) error {
	return &Refusal{Status: status, Message: fmt.Sprintf(format, args...)}
}

// Invalid refuses bad input.
func Invalid(format string, args ...any) error { return Refuse(http.StatusBadRequest, format, args...) }
