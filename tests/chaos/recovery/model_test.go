package recovery_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// The model calls a tool once for each "#" in a prompt, in parallel, and then answers with the results.
const (
	oneCall  = "look up #1"
	twoCalls = "look up #1 and #2"
)

func answer(prompt string, results ...string) string {
	return fmt.Sprintf("Asked to %s, I found %v.", prompt, slices.Sorted(slices.Values(results)))
}

// gate holds every reply that comes to it until it is opened. The zero value is open.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func closedGate() gate {
	g := gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g gate) pass(ctx context.Context) {
	if g.opened == nil {
		return
	}
	g.reach()
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
}

// await returns once a reply is held.
func (g gate) await(t *testing.T) {
	t.Helper()
	select {
	case <-g.reached:
	case <-harness.Context(t).Done():
		t.Fatal("the model never got the request")
	}
}

// script has a gate before the tool calls, one before the answer to their results, and one in the middle of that answer.
type script struct{ first, second, middle gate }

func (s script) respond(ctx context.Context, request mockmodel.Request) mockmodel.Reply {
	reply := mockmodel.Reply{Text: answer(request.Prompt(), request.ToolResults()...)}
	calls := strings.Count(request.Prompt(), "#")
	switch {
	case calls == 0:
	case request.Step() == 0:
		s.first.pass(ctx)
		return mockmodel.Reply{ToolCalls: lookups(calls)}
	default:
		s.second.pass(ctx)
		if s.middle.opened != nil {
			reply.Stall, reply.Release = mockmodel.AfterChunks(3), s.middle.opened
		}
	}
	return reply
}

func lookups(n int) (calls []mockmodel.ToolCall) {
	for i := range n {
		calls = append(calls, mockmodel.ToolCall{Name: "lookup", Arguments: fmt.Sprintf(`{"id":%d}`, i+1)})
	}
	return calls
}

// record is the tool's result for the call with this number.
func record(n int) string { return fmt.Sprintf(`record {"id":%d}`, n) }

func prompts(request mockmodel.Request) (prompts []string) {
	for _, message := range request.Messages {
		if prompt := message.Prompt(); prompt != "" {
			prompts = append(prompts, prompt)
		}
	}
	return prompts
}
