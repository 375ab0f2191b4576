package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/ttygate/ttygate/gateway/api"
	"github.com/ttygate/ttygate/test/harness"
)

const specFile = "../../gateway/api/openapi.json"

// spec is stricter than the published one: it refuses a field that it does not describe.
var spec = sync.OnceValue(func() *openapi3.T {
	doc := must(openapi3.NewLoader().LoadFromFile(specFile))
	for _, schema := range doc.Components.Schemas {
		closeObjects(schema)
	}
	for _, item := range doc.Paths.Map() {
		for _, operation := range item.Operations() {
			for _, response := range operation.Responses.Map() {
				for _, media := range response.Value.Content {
					closeObjects(media.Schema)
				}
			}
		}
	}
	return doc
})

func closeObjects(schema *openapi3.SchemaRef) {
	if schema == nil {
		return
	}
	closeObjects(schema.Value.Items)
	for _, property := range schema.Value.Properties {
		if closeObjects(property); schema.Value.AdditionalProperties.Has == nil {
			schema.Value.AdditionalProperties.Has = new(false)
		}
	}
}

// conforms checks an answer against openapi.json, and the request too if the gateway took it.
func conforms(request *http.Request, answer harness.Response) error {
	var routes []api.Route // kin-openapi's routers lose an escaped slash
	for path := range spec().Paths.Map() {
		routes = append(routes, api.Route{Path: path})
	}
	found := api.Match(routes, request)
	if len(found) == 0 || spec().Paths.Value(found[0].Path).GetOperation(request.Method) == nil {
		return errors.New("openapi.json lacks this route")
	}
	item := spec().Paths.Value(found[0].Path)
	input := &openapi3filter.RequestValidationInput{
		Request: request, PathParams: map[string]string{},
		Route: &routers.Route{Spec: spec(), Path: found[0].Path, PathItem: item, Method: request.Method, Operation: item.GetOperation(request.Method)},
		Options: &openapi3filter.Options{
			IncludeResponseStatus: true, SkipSettingDefaults: true, ExcludeRequestBody: request.GetBody == nil, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc,
		},
	}
	for _, parameter := range item.Parameters {
		input.PathParams[parameter.Value.Name] = request.PathValue(parameter.Value.Name)
	}
	if answer.Status/100 == 2 {
		if request = request.Clone(context.Background()); request.GetBody != nil {
			request.Body = must(request.GetBody())
		}
		input.Request = request
		if err := openapi3filter.ValidateRequest(context.Background(), input); err != nil {
			return err
		}
	}
	return openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: answer.Status, Header: answer.Header, Body: io.NopCloser(bytes.NewReader(answer.Body)), Options: input.Options,
	})
}

// The other tests hold the routes of the control plane against it. These are the rest.
func TestOpenAPIIsValidAndFitsEveryKindOfRoute(t *testing.T) {
	t.Parallel()
	r := start(t, env{"TTY_TLS": "", "TTY_OPERATOR_TOKEN": "operator-token-0123456789"})
	served := r.as("").get("/openapi.json").Body
	doc := must(openapi3.NewLoader().LoadFromData(served))
	if _, err := legacy.NewRouter(doc); err != nil || !doc.IsOpenAPI31OrLater() || !bytes.Equal(served, must(os.ReadFile(specFile))) {
		t.Fatalf("it is not the file, or not valid OpenAPI 3.1: %v", err)
	}

	r.get("/")
	r.get("/client.js")
	r.want(426, "GET /tty", nil)
	r.want(200, "POST "+at("a", "messages"), object{"text": "hello", "id": "1", "hold": true})
	schedule := r.want(201, "POST "+at("a", "schedules"), object{"prompt": "echo hello", "cron": "0 9 1 1 *", "timezone": "Europe/Paris"})
	r.get(at("a", "schedules"))
	r.want(204, "DELETE "+at("a", "schedules", schedule.Text("id")), nil)

	operator := r.as(r.Env["TTY_OPERATOR_TOKEN"])
	operator.get("/gui/v1/info")
	operator.want(200, "POST /gui/v1/turns", object{"conversationId": "own", "text": "echo hello"})

	r.base = r.AdminURL("")
	for _, path := range []string{"/healthz", "/readyz", "/idle", "/metrics", "/ca.pem", "/backup"} {
		r.get(path)
	}
	r.want(200, "POST /drain", nil)
}

func TestTheCheckRefusesWhatOpenAPIDoesNotDescribe(t *testing.T) {
	t.Parallel()
	for body, good := range map[string]bool{
		`{"subject":"a","monthly_usd":null,"spent_usd":0}`:          true,
		`{"subject":"a","monthly_usd":null}`:                        false,
		`{"subject":"a","monthly_usd":"1","spent_usd":0}`:           false,
		`{"subject":"a","monthly_usd":null,"spent_usd":0,"more":1}`: false,
	} {
		answer := harness.Response{Status: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(body)}
		if err := conforms(httptest.NewRequest(http.MethodGet, "/v1/subjects/a", nil), answer); (err == nil) != good {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestEventsFitOpenAPI(t *testing.T) {
	t.Parallel()
	events := make(chan any, 16)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var event any
		_ = json.NewDecoder(r.Body).Decode(&event) // nil fits no schema
		events <- event
	}))
	defer receiver.Close()
	r := start(t, env{"TTY_EVENTS_URL": receiver.URL, "TTY_EVENTS_SECRET": "whsec_" + strings.Repeat("A", 32)})
	r.Open("conversation_id=a").Turn("ask")
	r.want(200, "POST "+at("a", "cancel"), nil)
	harness.Eventually(t, "a question's event and a turn's", func() bool { return len(events) >= 2 })
	for range 2 {
		if event := <-events; spec().Components.Schemas["Event"].Value.VisitJSON(event) != nil {
			t.Errorf("openapi.json does not describe %v", event)
		}
	}
}

func TestKinOpenAPIIsNotInTheProduct(t *testing.T) {
	t.Parallel()
	modules := string(must(exec.Command("go", "version", "-m", must(harness.Binary())).Output()))
	if !strings.Contains(modules, "modernc.org/sqlite") || strings.Contains(modules, "kin-openapi") {
		t.Errorf("the binary has:\n%s", modules)
	}
}
