package callback

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// permissionFacts are read from the JSON, so that they are known for a kind of request that the contract lacks too.
type permissionFacts struct {
	Request struct {
		Kind       string         `json:"kind"`
		ToolCallID string         `json:"toolCallId"`
		Managed    jsontext.Value `json:"managedApprovalRequired"`
	} `json:"permissionRequest"`
}

// needsPerson counts a flag that cannot be read as set.
func (f permissionFacts) needsPerson() bool {
	flag := string(f.Request.Managed)
	return flag != "" && flag != "false" && flag != "null"
}

func decodePermission(p *plan.Plan, data []byte, callback *v1.Callback) (Disposition, error) {
	var facts permissionFacts
	if err := json.Unmarshal(data, &facts, event.Lenient); err != nil {
		return Disposition{}, err
	}
	request := &runtimev1.PermissionRequestedData{}
	if err := transcode.Unmarshal(data, request); err != nil {
		return Disposition{}, err
	}
	callback.Request = &v1.Callback_Permission{Permission: &v1.PermissionPrompt{
		Kind:       facts.Request.Kind,
		Request:    request.GetPermissionRequest(),
		Prompt:     request.GetPromptRequest(),
		ToolCallId: facts.Request.ToolCallID,
	}}
	return Disposition{
		Ignore:  request.GetResolvedByHook(),
		Answer:  decide(p, request.GetPermissionRequest(), facts),
		Timeout: p.Limits.DecisionTimeout,
	}, nil
}

// decide returns the answer that needs no client, or nil.
func decide(p *plan.Plan, request *runtimev1.PermissionRequest, facts permissionFacts) *v1.RespondRequest {
	// Nobody is asked to approve a call that would not be run.
	if call := request.GetCustomTool(); call != nil {
		if why := mismatch(p.Tool(call.GetToolName()), arguments(call.GetArgsJson())); why != "" {
			return reject(why)
		}
	}
	switch policy := p.Config.GetPermissionPolicy(); {
	case policy == v1.PermissionPolicy_PERMISSION_POLICY_DENY_ALL:
		return reject("The session's policy denies every permission request.")
	case policy == v1.PermissionPolicy_PERMISSION_POLICY_APPROVE_ALL && !facts.needsPerson():
		return decision(&v1.PermissionAnswer{Decision: &v1.PermissionAnswer_ApproveOnce{ApproveOnce: &v1.ApproveOnce{}}})
	}
	return nil
}

func reject(feedback string) *v1.RespondRequest {
	return decision(&v1.PermissionAnswer{Decision: &v1.PermissionAnswer_Reject{Reject: &v1.Reject{Feedback: feedback}}})
}

func decision(answer *v1.PermissionAnswer) *v1.RespondRequest {
	return &v1.RespondRequest{Answer: &v1.RespondRequest_Permission{Permission: answer}}
}

func encodePermission(answer *v1.RespondRequest) (plan.Params, error) {
	var result plan.Params
	switch permission := answer.GetPermission(); {
	case IsFailure(answer):
		result = plan.Params{"kind": "user-not-available"}
	case permission.GetApproveOnce() != nil:
		result = plan.Params{"kind": "approve-once"}
	case permission.GetReject() != nil:
		result = plan.Params{"kind": "reject"}
		if feedback := permission.GetReject().GetFeedback(); feedback != "" {
			result["feedback"] = feedback
		}
	default:
		return nil, wrongArm("permission")
	}
	return plan.Params{"result": result}, nil
}

// Again returns what to tell a runtime that asks again for an answer that it may already have acted on. An approval of
// anything but a client's tool is not repeated, because the runtime starts those at once and would start them twice.
func Again(callback *v1.Callback, answer *v1.RespondRequest) *v1.RespondRequest {
	permission := answer.GetPermission()
	if permission == nil || permission.GetReject() != nil || callback.GetPermission().GetRequest().GetCustomTool() != nil {
		return answer
	}
	return reject("This was approved and may have been started before the runtime was interrupted. " +
		"Its outcome is unknown, and it was not run again.")
}
