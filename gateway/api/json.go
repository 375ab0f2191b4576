package api

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ttygate/ttygate/bridge/limit"
)

// MaxBodyBytes has room for the longest message, with every character escaped.
const MaxBodyBytes = 2 << 20

var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.Deterministic(true))

// read decodes the body into a struct. An unknown field is refused: a misspelt "scope" or "hold" must not pass as the default.
func (c *Call) read(into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(c.W, c.R.Body, MaxBodyBytes))
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF"))); err != nil || len(body) == 0 {
		return bodyError(err)
	}
	return JSONError(json.Unmarshal(body, into, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true)))
}

// An optional field tells null, which clears a value, from being left out.
type optional[T any] struct {
	given bool
	value T
}

func (o *optional[T]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	o.given = true
	return json.UnmarshalDecode(d, &o.value)
}

// A timestamp is encoded as in frames.
type timestamp time.Time

func (t timestamp) MarshalText() ([]byte, error) {
	return time.Time(t).UTC().AppendFormat(nil, "2006-01-02T15:04:05.000Z"), nil
}

func bodyError(err error) error {
	if _, refused := errors.AsType[*limit.Refusal](err); refused || err == nil {
		return err
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok && tooLarge.Limit%(1<<20) == 0 {
		return limit.Refuse(http.StatusRequestEntityTooLarge, "the body is over %d MiB", tooLarge.Limit>>20)
	} else if ok {
		return limit.Refuse(http.StatusRequestEntityTooLarge, "the body is over %d bytes", tooLarge.Limit)
	}
	return limit.Invalid("the body did not arrive whole")
}

// JSONError names the fault in a body, and quotes no value, which could be a credential.
func JSONError(err error) error {
	if _, refused := errors.AsType[*limit.Refusal](err); refused || err == nil {
		return err
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return limit.Invalid("the body is not valid JSON in UTF-8 (at byte %d)", syntax.ByteOffset)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok || semantic.JSONPointer == "" {
		return limit.Invalid("the body must be a JSON object")
	}
	field := semantic.JSONPointer.LastToken()
	if errors.Is(err, json.ErrUnknownName) {
		return limit.Invalid("unknown field %.15q: the fields are %s", field, fieldNames(semantic.GoType))
	}
	return limit.Invalid("%.15s must be a %s", field, strings.NewReplacer("*", "", "float64", "number").Replace(semantic.GoType.String()))
}

func fieldNames(body reflect.Type) string {
	var names []string
	for field := range body.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

// Send answers with JSON. It returns nil, for a route to return.
func (c *Call) Send(status int, value any) error {
	c.begin(status, "application/json")
	_ = json.MarshalEncode(jsontext.NewEncoder(c.W, lenient), value, json.Deterministic(true)) // the values always encode, so the caller has gone
	return nil
}

func (c *Call) begin(status int, contentType string) {
	c.W.Header().Set("Content-Type", contentType)
	KeepPrivate(c.W.Header())
	c.W.WriteHeader(status)
}

// KeepPrivate stops caches from keeping an answer, and browsers from running it: much of it is the agent's.
func KeepPrivate(header http.Header) {
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
}
