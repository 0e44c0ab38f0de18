package mockmodel_test

import (
	"context"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/copilotd/copilotd/mockmodel"
)

func TestChunks(t *testing.T) {
	for name, tt := range map[string]struct {
		reply mockmodel.Reply
		want  []string
	}{
		"empty":         {mockmodel.Reply{}, nil},
		"words":         {mockmodel.Reply{Text: "a  \"日本\"\nc\x00 "}, []string{"a  ", "\"日本\"\n", "c\x00 "}},
		"explicit":      {mockmodel.Reply{Chunks: []string{"a b", "c"}}, []string{"a b", "c"}},
		"divided rune":  {mockmodel.Reply{Chunks: []string{"a\xf0", "\x9f\x98", "\x80b"}}, []string{"a", "😀b"}},
		"invalid UTF-8": {mockmodel.Reply{Chunks: []string{"a\xff"}}, []string{"a\uFFFD"}},
		"many":          {mockmodel.Reply{Text: strings.Repeat("x ", 50_000)}, slices.Repeat([]string{"x "}, 50_000)},
	} {
		t.Run(name, func(t *testing.T) {
			got := serve(t, always(tt.reply)).ask(chat(user("hi")))
			if !slices.Equal(got.Chunks, tt.want) {
				t.Errorf("got %d chunks, starting %.80q; want %d", len(got.Chunks), got.text(), len(tt.want))
			}
			equal(t, got.Role, "assistant")
			equal(t, got.Finish, "stop")
		})
	}
}

func TestToolCallsAndUsage(t *testing.T) {
	calls := []mockmodel.ToolCall{
		{ID: "a", Name: "exact", Arguments: `{ "id":9007199254740993, "s":"\ud800<" }`},
		{ID: "b", Name: "broken", Arguments: `{"id":`},
	}
	c := serve(t, always(mockmodel.Reply{Text: "On it", ToolCalls: calls}))
	for _, stream := range []bool{true, false} {
		body := chat(user("hi"))
		body["stream"] = stream
		got, tokens := c.ask(body), (len(encode(t, body))+3)/4
		equal(t, got.text(), "On it")
		equal(t, got.Calls, calls)
		equal(t, got.Finish, "tool_calls")
		equal(t, got.Usage, map[string]int{"prompt_tokens": tokens, "completion_tokens": 4, "total_tokens": tokens + 4})
	}
}

func TestToolCallIDsAreUnique(t *testing.T) {
	respond := always(mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: "a"}, {Name: "b"}}})
	one, another, ids := serve(t, respond), serve(t, respond), map[string]bool{}
	for _, c := range []client{one, one, another} {
		for _, call := range c.ask(chat(user("hi"))).Calls {
			ids[call.ID] = true
			equal(t, call.Arguments, "{}")
		}
	}
	equal(t, len(ids), 6)
}

func TestErrorStatus(t *testing.T) {
	c := serve(t, always(mockmodel.Reply{Status: 429, Text: "slow down", RetryAfter: 1500 * time.Millisecond}))
	resp := c.post(chat(user("hi")))
	got, err := resp.read(-1)
	must(t, err)
	equal(t, resp.status, 429)
	equal(t, resp.header.Get("Retry-After"), "2")
	equal(t, got.Error, "slow down")
}

func TestPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := mockmodel.New(always(mockmodel.Reply{Text: "a b c", Pace: time.Minute}))
		w := &flushCounter{ResponseRecorder: httptest.NewRecorder(), start: time.Now()}
		model.ServeHTTP(w, httptest.NewRequest("POST", "/chat/completions", strings.NewReader(encode(t, chat(user("hi"))))))
		equal(t, w.events, map[time.Duration]int{0: 0, time.Minute: 1, 2 * time.Minute: 2})
		equal(t, time.Since(w.start), 3*time.Minute)
	})
}

// A flushCounter notes how many events had been written at each flush.
type flushCounter struct {
	*httptest.ResponseRecorder
	start  time.Time
	events map[time.Duration]int
}

func (f *flushCounter) Flush() {
	if f.events == nil {
		f.events = map[time.Duration]int{}
	}
	f.events[time.Since(f.start)] = strings.Count(f.Body.String(), "data: ")
}

func TestCut(t *testing.T) {
	for after, want := range map[int]string{0: "", 2: "a b ", 99: "a b c"} {
		c := serve(t, always(mockmodel.Reply{Text: "a b c", Cut: mockmodel.AfterChunks(after)}))
		got, err := c.post(chat(user("hi"))).read(-1)
		fails(t, err, io.ErrUnexpectedEOF)
		equal(t, got.text(), want)
		equal(t, got.Finish, "")

		_, err = c.post(object{"messages": []object{user("not streamed")}}).read(-1)
		fails(t, err, io.ErrUnexpectedEOF)
	}
}

func TestCutBeforeHeaders(t *testing.T) {
	c := serve(t, always(mockmodel.Reply{Text: "a", Cut: mockmodel.BeforeHeaders()}))
	_, err := c.try(t.Context(), "POST", "/chat/completions", encode(t, chat(user("hi"))))
	fails(t, err, io.EOF)
}

func TestStallGoesOnWhenReleased(t *testing.T) {
	release := make(chan struct{})
	c := serve(t, always(mockmodel.Reply{Text: "a b c", Stall: mockmodel.AfterChunks(2), Release: release}))
	resp := c.post(chat(user("hi")))
	head, err := resp.read(2)
	must(t, err)
	equal(t, head.text(), "a b ")
	release <- struct{}{} // unbuffered, so the reply is waiting on it
	tail, err := resp.read(-1)
	must(t, err)
	equal(t, tail.text(), "c")
}

func TestStallBeforeHeadersSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, w := make(chan struct{}), httptest.NewRecorder()
		model := mockmodel.New(always(mockmodel.Reply{Status: 500, Stall: mockmodel.BeforeHeaders(), Release: release}))
		go model.ServeHTTP(w, httptest.NewRequest("POST", "/chat/completions", strings.NewReader(encode(t, chat(user("hi"))))))
		synctest.Wait()
		equal(t, w.Flushed || w.Body.Len() > 0, false)
		close(release)
		synctest.Wait()
		equal(t, w.Code, 500)
	})
}

// blockers holds every way for a request to wait for ever.
var blockers = map[string]mockmodel.Responder{
	"before headers": always(mockmodel.Reply{Stall: mockmodel.BeforeHeaders()}),
	"after a chunk":  always(mockmodel.Reply{Text: "a b", Stall: mockmodel.AfterChunks(1)}),
	"pace":           always(mockmodel.Reply{Text: "a", Pace: time.Hour}),
	"responder": func(ctx context.Context, _ mockmodel.Request) mockmodel.Reply {
		<-ctx.Done()
		return mockmodel.Reply{}
	},
}

func TestLeavingEndsARequest(t *testing.T) {
	for name, respond := range blockers {
		t.Run(name, func(t *testing.T) {
			c := serve(t, respond)
			ctx, leave := context.WithCancel(t.Context())
			done := c.start(ctx)
			c.awaitRequests(1)
			leave()
			fails(t, <-done, context.Canceled)
			c.server.Close() // waits for the handler
		})
	}
}

func TestCloseEndsARequest(t *testing.T) {
	for name, respond := range blockers {
		t.Run(name, func(t *testing.T) {
			c := serve(t, respond)
			done := c.start(t.Context())
			c.awaitRequests(1)
			c.model.Close()
			if <-done == nil {
				t.Error("the client got a whole answer")
			}
			equal(t, c.post(chat(user("hi"))).status, 503)
		})
	}
}

func TestCloseEndsAReplyThatNobodyReads(t *testing.T) {
	c := serve(t, always(mockmodel.Reply{Chunks: []string{strings.Repeat("x", 32<<20)}}))
	resp := c.post(chat(user("hi")))
	c.model.Close()
	c.server.Close() // waits for the handler
	if _, err := resp.read(-1); err == nil {
		t.Error("the client got a whole answer")
	}
}

func BenchmarkStream50000Chunks(b *testing.B) {
	c := serve(b, always(mockmodel.Reply{Chunks: slices.Repeat([]string{"word "}, 50_000)}))
	b.ReportAllocs()
	for b.Loop() {
		n, err := io.Copy(io.Discard, c.post(chat(user("hi"))).body)
		must(b, err)
		b.SetBytes(n)
	}
}
