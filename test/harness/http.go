package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A Response is an HTTP answer, read whole.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Get returns the value at a path in a JSON body: see Frame.Get.
func (r Response) Get(path string) any { return lookup(r.Body, path) }

// Text returns the string at a path in a JSON body, or "".
func (r Response) Text(path string) string {
	text, _ := r.Get(path).(string)
	return text
}

func (r Response) String() string { return fmt.Sprintf("%d %s", r.Status, bytes.TrimSpace(r.Body)) }

// Do sends a request to any URL, with the credential as its bearer token unless
// that is empty. A string or []byte body goes as it is, any other as JSON.
func Do(ctx context.Context, client *http.Client, method, url, credential string, body any) (Response, error) {
	data, err := encode(body)
	if err != nil {
		return Response{}, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(data))
	if err != nil {
		return Response{}, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if credential != "" {
		request.Header.Set("Authorization", "Bearer "+credential)
	}
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	return readResponse(response)
}

func readResponse(response *http.Response) (Response, error) {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, body}, err
}

func encode(value any) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case string:
		return []byte(value), nil
	case []byte:
		return value, nil
	default:
		return json.Marshal(value)
	}
}

// ConversationPath is the path of one of a conversation's routes, such as "messages".
func ConversationPath(id, route string) string {
	return "/v1/conversations/" + url.PathEscape(id) + "/" + route
}

// URL is the address of a path on the main listener.
func (p *Process) URL(path string) string { return p.baseURL + path }

// AdminURL is the address of a path on the admin listener.
func (p *Process) AdminURL(path string) string { return "http://" + p.AdminAddr + path }

// SocketURL is the ws or wss address of the socket.
func (p *Process) SocketURL() string { return "ws" + strings.TrimPrefix(p.URL(p.path), "http") }

// Do sends a request to a path on the main listener, with the gateway's token.
func (p *Process) Do(ctx context.Context, method, path string, body any) (Response, error) {
	return Do(ctx, p.Client, method, p.URL(path), p.Token, body)
}

// Metric reads a series, written as /metrics has it: `ttygate_turns_total{status="ok"}`.
// A name alone gives the sum over its labels. A missing series is an error.
func (p *Process) Metric(ctx context.Context, series string) (float64, error) {
	response, err := Do(ctx, p.Client, http.MethodGet, p.AdminURL("/metrics"), "", nil)
	if err != nil {
		return 0, err
	}
	return MetricValue(string(response.Body), series)
}

// MetricValue is Process.Metric for a page of metrics that is already at hand.
func MetricValue(page, series string) (sum float64, err error) {
	found := false
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, series+" ") && !strings.HasPrefix(line, series+"{") {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]), 64)
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", series, err)
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("no series %s", series)
	}
	return sum, nil
}
