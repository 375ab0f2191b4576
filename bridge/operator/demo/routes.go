package demo

import (
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// A route answers a request, or returns the error to answer it with.
type route func(http.ResponseWriter, *http.Request) error

func (a *Agent) routes() http.Handler {
	const conversation = "/conversations/{id}"
	mux := http.NewServeMux()
	for _, r := range []struct {
		method, path string
		serve        route
		capability   string
		absent       int // the status without that capability
	}{
		{"GET", "/info", a.getInfo, "", 0},
		{"GET", "/models", getModels, "modelCatalog", http.StatusNotFound},
		{"POST", "/turns", a.postTurn, "", 0},
		{"POST", conversation + "/cancel", a.postCancel, "cancel", http.StatusNotImplemented},
		{"POST", conversation + "/verbatim", a.postVerbatim, "historyAppend", http.StatusNotImplemented},
		{"POST", conversation + "/context-imports", a.postContextImport, "contextImport", http.StatusNotImplemented},
		{"POST", conversation + "/compact", a.postCompact, "manualCompaction", http.StatusNotImplemented},
		{"POST", conversation + "/live-input", a.postLiveInput, "liveInput", http.StatusNotImplemented},
		{"GET", conversation + "/ask", a.getAsk, "askUser", http.StatusNotImplemented},
		{"POST", conversation + "/ask", a.postAsk, "askUser", http.StatusBadRequest},
		{"GET", "/interactions/{interaction}", a.getInteraction, "askById", http.StatusNotImplemented},
		{"GET", conversation + "/reply-artifacts/{artifact}", a.getArtifact, "replyAttachments", http.StatusNotFound},
		{"GET", "/cron", a.cron.getOverview, "cron", http.StatusNotFound},
		{"GET", "/cron/jobs/{job}/runs", a.cron.getRuns, "cron", http.StatusNotFound},
		{"GET", "/cron/jobs/{job}/runs/{run}", a.cron.getRun, "cron", http.StatusNotFound},
	} {
		if a.lacks(r.capability) {
			r.serve = func(http.ResponseWriter, *http.Request) error {
				return refuse(r.absent, "unavailable", "This agent has no %s.", r.capability)
			}
		}
		mux.Handle(r.method+" "+basePath+"/v1"+r.path, a.handler(r.serve))
	}
	return mux
}

func (a *Agent) handler(serve route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Keep-Alive", fmt.Sprintf("timeout=%.0f", keepAlive.Seconds()))
		err := a.authorize(r)
		if err == nil {
			err = serve(w, r)
		}
		if err != nil {
			refused, ok := errors.AsType[*refusal](err)
			if !ok {
				refused = &refusal{status: http.StatusInternalServerError, Message: err.Error()}
			}
			_ = respond(w, refused.status, object{"error": refused})
		}
	}
}

func (a *Agent) authorize(r *http.Request) error {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	matches := subtle.ConstantTimeCompare([]byte(strings.TrimSpace(key)), []byte(a.options.Key)) == 1
	if a.options.Key == "" || matches && strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	return refuse(http.StatusUnauthorized, "invalid_api_key", "Invalid API key.")
}

// A refusal is an error with its status and its form on the wire.
type refusal struct {
	status  int
	Message string `json:"message"`
	Code    string `json:"code,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, code, format string, args ...any) error {
	return &refusal{status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "invalid_request", format, args...)
}

func respond(w http.ResponseWriter, status int, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(data) // a caller that has gone cannot be told
	return nil
}

func conversationID(r *http.Request) string { return strings.TrimSpace(r.PathValue("id")) }

// paging reads a listing's limit and its cursor, which is 0 if absent.
func paging(r *http.Request, cursorName string, usual, most int) (limit, cursor int, err error) {
	query := r.URL.Query()
	limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(usual)))
	if err != nil || limit < 1 || limit > most {
		return 0, 0, invalid("limit must be from 1 to %d.", most)
	}
	if query.Has(cursorName) {
		if _, err := fmt.Sscanf(query.Get(cursorName), cursorFormat, &cursor); err != nil || cursor < 0 {
			return 0, 0, invalid("%s must be a nextCursor.", cursorName)
		}
	}
	return limit, cursor, nil
}

// Cursors are not plain numbers, so a caller that invents one is found out.
const cursorFormat = "page+%x"
