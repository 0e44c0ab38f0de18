package callback

import (
	"cmp"
	"unicode"
	"unicode/utf8"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func decodeTool(p *plan.Plan, data []byte, callback *v1.Callback) (Disposition, error) {
	request := &runtimev1.ExternalToolRequestedData{}
	if err := transcode.Unmarshal(data, request); err != nil {
		return Disposition{}, err
	}
	call := &v1.ToolCall{
		Name:          request.GetToolName(),
		ArgumentsJson: arguments(request.GetArgumentsJson()),
		ToolCallId:    request.GetToolCallId(),
	}
	callback.Request = &v1.Callback_Tool{Tool: call}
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

// encodeTool sends a failure as a result, because the runtime discards the text of its own error member.
func encodeTool(answer *v1.RespondRequest) (plan.Params, error) {
	tool := answer.GetTool()
	if IsFailure(answer) {
		tool = &v1.ToolResult{Text: cmp.Or(answer.GetError(), "The tool failed."), Outcome: v1.ToolOutcome_TOOL_OUTCOME_FAILURE}
	}
	if tool == nil {
		return nil, wrongArm("tool")
	}
	result := plan.Params{"textResultForLlm": tool.GetText(), "resultType": "success"}
	if failure, ok := resultTypes[tool.GetOutcome()]; ok {
		result["resultType"], result["error"] = failure, tool.GetText()
	}
	return plan.Params{"result": result}, nil
}

// Idempotent reports whether work may go to a second client.
func Idempotent(p *plan.Plan, callback *v1.Callback) bool {
	return p.Tool(callback.GetTool().GetName()).GetIdempotent()
}

// defaultContextTokens is what the runtime assumes of a model that it knows nothing about.
const defaultContextTokens = 128_000

// shortResult is a size in tokens that is always taken, so that a sender who is refused can say why instead.
const shortResult = 500

// Fit estimates an answer's tokens, and refuses one that the model could not hold beside those already used. The runtime
// would drop the results together with their calls, and the model would call the tools again.
func Fit(answer *v1.RespondRequest, contextTokens, used int) (tokens int, err error) {
	field, text := "tool.text", answer.GetTool().GetText()
	if IsFailure(answer) {
		field, text = "error", answer.GetError()
	}
	contextTokens = cmp.Or(contextTokens, defaultContextTokens)
	room := max(contextTokens*3/4-used, shortResult)
	if tokens = estimateTokens(text); tokens > room {
		return 0, fault.TooLarge.New("%s is about %d tokens, and a model with a context of %d has room for %d: send less",
			field, tokens, contextTokens, room)
	}
	return tokens, nil
}

// estimateTokens follows how byte-pair encodings split text: a short word after a space is one token or little more, and
// long words, other scripts and short runs of mixed case, digits and punctuation, as in base64 or hex, are dear. It errs
// on the high side for real text.
func estimateTokens(text string) int {
	const (
		token     = 24 // in the units counted below
		shortWord = 5
	)
	var cost, run int
	var previous rune
	var afterSpace bool
	for _, r := range text {
		inWord := unicode.IsLower(r) && unicode.IsLetter(previous)
		switch run++; {
		case r > unicode.MaxASCII:
			cost += token * (utf8.RuneLen(r) - 1)
		case r == previous && !unicode.IsDigit(r), inWord && afterSpace && run <= shortWord:
			cost += token / 8
		case inWord && run > shortWord:
			cost += token * 2 / 3
		case inWord, unicode.IsDigit(r) && unicode.IsDigit(previous):
			cost += token / 3
		case r == ' ':
			// It joins the word that follows.
		default:
			cost, run, afterSpace = cost+token, 1, previous == ' '
		}
		previous = r
	}
	return cost / token
}
