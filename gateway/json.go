package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Room for the longest message, with every character escaped.
const maxBodyBytes = 2 << 20

// readJSON decodes the body into a struct, or answers the request and reports false.
// An unknown field is refused: a misspelt "scope" or "hold" must not pass as the default.
func readJSON(w http.ResponseWriter, r *http.Request, into any) bool {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		failBody(w, err)
		return false
	}
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF"))); len(body) == 0 {
		return true
	}
	if err = json.Unmarshal(body, into, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true)); err != nil {
		fail(w, http.StatusBadRequest, describeJSONError(err))
	}
	return err == nil
}

func failBody(w http.ResponseWriter, err error) {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over %d MiB", tooLarge.Limit>>20))
		return
	}
	fail(w, http.StatusBadRequest, errors.New("the body did not arrive whole"))
}

// describeJSONError names the fault and quotes no value, which could be a credential.
func describeJSONError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("the body is not valid JSON in UTF-8 (at byte %d)", syntax.ByteOffset)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok || semantic.JSONPointer == "" {
		return errors.New("the body must be a JSON object")
	}
	field := semantic.JSONPointer.LastToken()
	if errors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("unknown field %.15q: the fields are %s", field, fieldNames(semantic.GoType))
	}
	return fmt.Errorf("%.15s must be a %s", field, strings.TrimPrefix(semantic.GoType.String(), "*"))
}

func fieldNames(body reflect.Type) string {
	var names []string
	for field := range body.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

func fail(w http.ResponseWriter, status int, why error) {
	writeJSON(w, status, map[string]string{"error": why.Error()})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	keepPrivate(w.Header())
	w.WriteHeader(status)
	// The values always encode, so an error means that the caller has gone.
	_ = json.MarshalEncode(jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true)), value, json.Deterministic(true))
}

// keepPrivate stops caches from keeping an answer, and browsers from running it: much of it is the agent's.
func keepPrivate(header http.Header) {
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
}
