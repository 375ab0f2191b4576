package demo

import (
	"fmt"
	"net/http"
	"os"
	"strings"
)

// The models that the agent lists. They differ only in name and effortLevels.
const (
	DefaultModel = "demo:scripted"
	OtherModel   = "demo:scripted-mini"
)

const contextWindow = 200_000

var effortLevels = map[string][]string{
	DefaultModel: {"none", "minimal", "low", "medium", "high", "xhigh"},
	OtherModel:   {"low", "medium", "high"},
}

func capabilities() object {
	return object{
		"attachments":        true,
		"liveInput":          true,
		"liveInputTargeting": object{"version": 1},
		"historyAppend":      true,
		"contextImport":      object{"version": 1, "maxTextBytes": maxImportBytes},
		"manualCompaction":   object{"version": 1},
		"askUser":            true,
		"askById":            true,
		"replyAttachments":   object{"version": 1, "maxBytes": maxAttachmentBytes},
		"cron":               object{"status": "ready", "read": true, "actions": false},
		"modelCatalog":       object{"version": 1, "maxPageSize": 200},
		"restart":            object{"supported": false, "reason": "The demo agent has no supervisor."},
	}
}

func (a *Agent) getInfo(w http.ResponseWriter, _ *http.Request) error {
	offered := capabilities()
	for _, name := range a.options.Without {
		delete(offered, name)
	}
	modelOptions := object{}
	for model, levels := range effortLevels {
		modelOptions[model] = object{"reasoning": true, "reasoningMode": "effort", "effortLevels": levels, "contextWindow": contextWindow}
	}
	return respond(w, http.StatusOK, object{
		"schema": 1, "pid": os.Getpid(), "capabilities": offered, "modelOptions": modelOptions,
		"model": DefaultModel, "effort": "medium", "models": []string{DefaultModel, OtherModel},
	})
}

func getModels(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if query.Has("provider") == query.Has("q") {
		return invalid("Give exactly one of provider and q.")
	}
	limit, skip, err := paging(r, "cursor", 100, 200)
	if err != nil {
		return err
	}
	models := []object{}
	for _, model := range []string{DefaultModel, OtherModel} {
		provider, id, _ := strings.Cut(model, ":")
		if provider == query.Get("provider") || query.Has("q") && strings.Contains(model, strings.ToLower(query.Get("q"))) {
			models = append(models, object{"id": id, "name": id, "provider": provider, "providerLabel": "Demo", "contextWindow": contextWindow})
		}
	}
	models = models[min(skip, len(models)):]
	page := object{"models": models[:min(limit, len(models))], "truncated": len(models) > limit}
	if len(models) > limit {
		page["nextCursor"] = fmt.Sprintf(cursorFormat, skip+limit)
	}
	return respond(w, http.StatusOK, page)
}
