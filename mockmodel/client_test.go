package mockmodel_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/copilotd/copilotd/mockmodel"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

type object = map[string]any

func user(content any) object   { return object{"role": "user", "content": content} }
func result(text string) object { return object{"role": "tool", "tool_call_id": "c", "content": text} }
func assistant() object         { return object{"role": "assistant", "content": nil} }

func chat(messages ...object) object {
	return object{"model": "m", "stream": true, "messages": messages}
}

func always(reply mockmodel.Reply) mockmodel.Responder {
	return func(context.Context, mockmodel.Request) mockmodel.Reply { return reply }
}

// A client talks to a model over HTTP.
type client struct {
	testing.TB
	model  *mockmodel.Model
	server *httptest.Server
}

func serve(tb testing.TB, r mockmodel.Responder, opts ...mockmodel.Option) client {
	model := mockmodel.New(r, opts...)
	server := httptest.NewServer(model)
	tb.Cleanup(server.Close)
	tb.Cleanup(model.Close)
	return client{tb, model, server}
}

// A response has a body that is closed when the test ends.
type response struct {
	status int
	header http.Header
	body   *bufio.Reader
}

func (c client) try(ctx context.Context, method, path, body string) (response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.server.URL+path, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	req.Header.Set("Authorization", "Bearer key")
	resp, err := c.server.Client().Do(req)
	if err != nil {
		return response{}, err
	}
	c.Cleanup(func() { resp.Body.Close() })
	return response{resp.StatusCode, resp.Header, bufio.NewReader(resp.Body)}, nil
}

func (c client) do(method, path, body string) response {
	c.Helper()
	resp, err := c.try(c.Context(), method, path, body)
	must(c, err)
	return resp
}

func (c client) post(body object) response {
	c.Helper()
	return c.do("POST", "/v1/chat/completions", encode(c, body))
}

// start posts in the background, and yields nil once a whole answer has come.
func (c client) start(ctx context.Context) <-chan error {
	body, done := encode(c, chat(user("hi"))), make(chan error, 1)
	go func() {
		resp, err := c.try(ctx, "POST", "/chat/completions", body)
		if err == nil {
			_, err = resp.read(-1)
		}
		done <- err
	}()
	return done
}

func (c client) ask(body object) answer {
	c.Helper()
	a, err := c.post(body).read(-1)
	must(c, err)
	return a
}

func (c client) awaitRequests(n int) {
	c.Helper()
	_, err := c.model.Wait(c.Context(), func(r []mockmodel.Request) bool { return len(r) >= n })
	must(c, err)
}

// An answer is a response as an OpenAI client would assemble it.
type answer struct {
	Role   string
	Chunks []string
	Calls  []mockmodel.ToolCall
	Finish string
	Usage  map[string]int
	Error  string
}

func (a answer) text() string { return strings.Join(a.Chunks, "") }

type payload struct {
	Choices []struct {
		Delta, Message struct {
			Role, Content string
			ToolCalls     []struct {
				Index    *int
				ID       string
				Function struct{ Name, Arguments string }
			}
		}
		FinishReason string
	}
	Usage map[string]int
	Error struct{ Message string }
}

func (a *answer) add(data []byte) error {
	var p payload
	if err := json.Unmarshal(data, &p, json.MatchCaseInsensitiveNames(true)); err != nil {
		return err
	}
	a.Usage, a.Error = p.Usage, p.Error.Message
	for _, choice := range p.Choices {
		a.Finish = choice.FinishReason
		a.Role += choice.Delta.Role + choice.Message.Role
		if text := choice.Delta.Content + choice.Message.Content; text != "" {
			a.Chunks = append(a.Chunks, text)
		}
		for _, call := range choice.Delta.ToolCalls {
			if call.Index == nil || *call.Index != len(a.Calls) {
				return errors.New("a streamed tool call has the wrong index")
			}
		}
		for _, call := range append(choice.Delta.ToolCalls, choice.Message.ToolCalls...) {
			a.Calls = append(a.Calls, mockmodel.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
	}
	return nil
}

// read takes that many events from a stream, or the whole response if negative.
func (r response) read(events int) (answer, error) {
	var a answer
	if r.header.Get("Content-Type") == "application/json" {
		data, err := io.ReadAll(r.body)
		if err == nil {
			err = a.add(data)
		}
		return a, err
	}
	for events != 0 {
		line, err := r.body.ReadString('\n')
		if err != nil || line == "data: [DONE]\n" {
			return a, err
		}
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			if err := a.add([]byte(data)); err != nil {
				return a, err
			}
			events--
		}
	}
	return a, nil
}

func encode(tb testing.TB, v any) string {
	tb.Helper()
	data, err := json.Marshal(v, json.Deterministic(true))
	must(tb, err)
	return string(data)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func equal[T any](tb testing.TB, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Errorf("(-want +got):\n%s", diff)
	}
}

func fails(tb testing.TB, got, want error) {
	tb.Helper()
	if !errors.Is(got, want) {
		tb.Errorf("got error %v, want %v", got, want)
	}
}
