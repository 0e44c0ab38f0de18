package callback

import (
	"cmp"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func decodeTool(p *plan.Plan, raw Request, callback *v1.Callback) (Disposition, error) {
	request := &runtimev1.ExternalToolRequestedData{}
	if err := transcode.Unmarshal(raw.Data, request); err != nil {
		return Disposition{}, err
	}
	call := &v1.ToolCall{
		Name:          request.GetToolName(),
		ArgumentsJson: arguments(request.GetArgumentsJson()),
		ToolCallId:    request.GetToolCallId(),
	}
	callback.Request = &v1.Callback_Tool{Tool: call}
	callback.Traceparent, callback.Tracestate = request.GetTraceparent(), request.GetTracestate()
	tool := p.Tool(call.GetName())
	if why := mismatch(tool, call.GetArgumentsJson()); why != "" {
		return Disposition{Answer: Failure(why)}, nil
	}
	return Disposition{Timeout: cmp.Or(tool.GetTimeout().AsDuration(), p.Limits.ToolTimeout)}, nil
}

func arguments(text string) string {
	if text == "" || text == "null" {
		return "{}"
	}
	return text
}

// mismatch is what the model is told about arguments that do not satisfy the tool's schema, or empty.
func mismatch(tool *plan.Tool, arguments string) string {
	err := tool.CheckArguments(arguments)
	if err == nil {
		return ""
	}
	return fault.InvalidRequest.New("The tool was not run: its arguments do not match its schema: %v", err).Error()
}

var resultTypes = map[v1.ToolOutcome]string{
	v1.ToolOutcome_TOOL_OUTCOME_FAILURE:  "failure",
	v1.ToolOutcome_TOOL_OUTCOME_DENIED:   "denied",
	v1.ToolOutcome_TOOL_OUTCOME_TIMEOUT:  "timeout",
	v1.ToolOutcome_TOOL_OUTCOME_REJECTED: "rejected",
}

// toolResult turns a failure into a result, because the runtime discards the text of its own error member.
func toolResult(answer *v1.RespondRequest) *v1.ToolResult {
	if IsFailure(answer) {
		return &v1.ToolResult{Text: cmp.Or(answer.GetError(), "The tool failed."), Outcome: v1.ToolOutcome_TOOL_OUTCOME_FAILURE}
	}
	return answer.GetTool()
}

func encodeTool(_ *v1.Callback, answer *v1.RespondRequest) (any, error) {
	tool := toolResult(answer)
	if tool == nil {
		return nil, wrongArm("tool")
	}
	result := &runtimev1.ExternalToolTextResultForLlm{
		TextResultForLlm:  tool.GetText(),
		ResultType:        new("success"),
		ToolTelemetryJson: tool.GetTelemetryJson(),
	}
	if failure, ok := resultTypes[tool.GetOutcome()]; ok {
		result.ResultType, result.Error = &failure, new(cmp.Or(tool.GetError(), tool.GetText()))
	}
	if log := tool.GetSessionLog(); log != "" {
		result.SessionLog = &log
	}
	if values := tool.GetBinaryResults(); len(values) > 0 {
		result.BinaryResultsForLlm = &runtimev1.ExternalToolTextResultForLlmBinaryResultsForLlmList{Values: values}
	}
	if values := tool.GetContents(); len(values) > 0 {
		result.Contents = &runtimev1.ExternalToolTextResultForLlmContentList{Values: values}
	}
	if values := tool.GetToolReferences(); len(values) > 0 {
		result.ToolReferences = &runtimev1.StringList{Values: values}
	}
	text, err := marshal("tool", result)
	return plan.Params{"result": text}, err
}

// Idempotent reports whether work may go to a second client.
func Idempotent(p *plan.Plan, callback *v1.Callback) bool {
	return p.Tool(callback.GetTool().GetName()).GetIdempotent()
}
