package callback

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// decodeElicitation lets a form that no tool call raised outlive the turn that happens to be running.
func decodeElicitation(p *plan.Plan, request Request, callback *v1.Callback) (Disposition, error) {
	_, err := decodeArm(p, request, callback)
	return Disposition{Independent: callback.GetElicitation().GetToolCallId() == ""}, err
}

// maxFormBytes keeps the reply of Elicit within what a stock client takes.
const maxFormBytes = 1 << 20

func checkElicitation(callback *v1.Callback, answer *v1.RespondRequest) error {
	form := answer.GetElicitation()
	if form.GetAction() != v1.ElicitAction_ELICIT_ACTION_ACCEPT {
		if form.GetContentJson() != "" {
			return fault.InvalidRequest.New("elicitation.content_json: only an accepted form has content")
		}
		return nil
	}
	content := cmp.Or(form.GetContentJson(), "{}")
	if len(content) > maxFormBytes {
		return fault.TooLarge.New("elicitation.content_json is %d bytes, and the limit is %d", len(content), maxFormBytes)
	}
	if !isFlat(content) {
		return fault.InvalidRequest.New("elicitation.content_json: each value must be a string, a number, a boolean or a list of strings")
	}
	if schema := formSchema(callback.GetElicitation()); schema != nil {
		if err := schema.Check(content); err != nil {
			return fault.InvalidRequest.New("elicitation.content_json: does not satisfy the form's schema: %v", err)
		}
	}
	return nil
}

// formSchema is nil for a request with no schema, or one that does not compile. No answer could satisfy the latter, and
// it comes from a model or a server that the person who answers cannot correct.
func formSchema(request *runtimev1.ElicitationRequestedData) *plan.Schema {
	if request.GetRequestedSchema() == nil {
		return nil
	}
	text, err := transcode.Marshal(request.GetRequestedSchema())
	if err != nil {
		return nil
	}
	schema, err := plan.CompileSchema(string(text))
	if err != nil {
		return nil
	}
	return schema
}

// isFlat reports whether an object has only the values that a form can have, whatever its schema allows.
func isFlat(content string) bool {
	var values map[string]any
	if json.Unmarshal([]byte(content), &values) != nil {
		return false
	}
	for _, value := range values {
		switch value := value.(type) {
		case string, float64, bool:
		case []any:
			if slices.ContainsFunc(value, func(item any) bool { _, ok := item.(string); return !ok }) {
				return false
			}
		default:
			return false
		}
	}
	return true
}
