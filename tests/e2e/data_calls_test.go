package e2e_test

import (
	"context"
	"strings"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestArgumentsAreCheckedAgainstCommonSchemas(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	for id, c := range map[string]struct{ schema, good, bad string }{
		"draft-07": {
			`{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"n":{"type":"integer"}},"additionalProperties":false}`,
			`{"n":1}`, `{"m":1}`,
		},
		"definitions": {
			`{"type":"object","properties":{"n":{"anyOf":[{"$ref":"#/$defs/N"},{"type":"null"}]}},"$defs":{"N":{"enum":["a"]}}}`,
			`{"n":null}`, `{"n":"b"}`,
		},
		"recursive": {`{"type":"object","properties":{"n":{"$ref":"#"}}}`, `{"n":{"n":{}}}`, `{"n":{"n":1}}`},
		"lookahead": {`{"type":"object","properties":{"n":{"type":"string","pattern":"^(?!-).+$"}},"required":["n"]}`, `{"n":"a"}`, `{}`},
	} {
		d.Create(id, &v1.SessionConfig{Tools: []*v1.Tool{
			{Name: "asks", ParametersJson: c.schema}, {Name: "skips", ParametersJson: c.schema, SkipPermission: true},
		}})
		s := d.Attach(harness.Open(id, handleAll))
		runLookup(t, s, "call asks "+c.good, "ran")
		for _, tool := range []string{"asks", "skips"} {
			turn := harness.Completed(t, awaitWithoutCallback(t, s, s.Prompt("call "+tool+" "+c.bad)))
			if !strings.Contains(turn.GetText(), "schema") {
				t.Errorf("%s: about %s the model was told %q", id, c.bad, turn.GetText())
			}
		}
	}
}

// Some endpoints number a reply's calls from 0, so the same ids come in every reply.
func TestParallelCallsWithRepeatedIDsGetTheirOwnResults(t *testing.T) {
	t.Parallel()
	model := harness.StartModel(t, func(_ context.Context, request mockmodel.Request) mockmodel.Reply {
		if request.Step() == 2 {
			return mockmodel.Reply{Text: strings.Join(request.ToolResults(), " ")}
		}
		return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{
			{ID: "call_0", Name: "lookup", Arguments: `{"id":0}`}, {ID: "call_1", Name: "lookup", Arguments: `{"id":1}`},
		}}
	})
	d := harness.Start(t, model)
	d.Create("s", withTool())
	s := d.Attach(harness.Open("s", handleAll))
	for range 2 {
		turn, asked := s.Prompt("go"), map[v1.CallbackKind]int{}
		for s.Until("a callback", func() bool { return len(s.Callbacks) > 0 }); len(s.Callbacks) > 0; {
			callback := s.Callback(s.Callbacks[0].GetKind())
			if asked[callback.GetKind()]++; callback.GetKind() == permissionKind {
				s.Respond(harness.Approve(callback))
			} else {
				s.Respond(harness.ToolText(callback, callback.GetTool().GetArgumentsJson()))
			}
			s.Until("a callback or the turn's end", func() bool { return len(s.Callbacks) > 0 || hasSeenEnd(s, turn) })
		}
		wantSame(t, "the callbacks", asked, map[v1.CallbackKind]int{permissionKind: 4, toolKind: 4})
		wantSame(t, "the answer", harness.Completed(t, s.Await(turn)).GetText(), `{"id":0} {"id":1} {"id":0} {"id":1}`)
	}
}

func TestEmptyArgumentsAndResultsAreTaken(t *testing.T) {
	t.Parallel()
	model := harness.StartModel(t, func(ctx context.Context, request mockmodel.Request) mockmodel.Reply {
		if request.Step() > 0 {
			return mockmodel.Reply{Text: "done"}
		}
		return obey(ctx, request)
	})
	d := harness.Start(t, model)
	d.Create("s", &v1.SessionConfig{Tools: []*v1.Tool{{Name: "a", SkipPermission: true}}})
	s := d.Attach(harness.Open("s", handleAll))
	for _, result := range []string{"", " \n"} {
		turn := s.Prompt("call a {}")
		call := s.Callback(toolKind)
		wantSame(t, "the arguments", call.GetTool().GetArgumentsJson(), "{}")
		s.Respond(harness.ToolText(call, result))
		harness.Completed(t, s.Await(turn))
		wantSame(t, "the result that the model read", newestRequest(t, model).ToolResults(), []string{result})
	}
}
