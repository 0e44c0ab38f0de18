// Package callback says what each kind of callback means, in one table, and holds the streams that handle them.
// When a callback is raised, leased and closed is the machine's business. It may import plan, event and transcode.
package callback

import (
	"time"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Kind is one row of the table: all that differs between kinds of callback.
type Kind struct {
	Kind v1.CallbackKind
	// Work is leased to one client. Anything else is a decision, offered to all.
	Work bool

	// RaisedBy and ClosedBy are event types whose data has a requestId, which becomes the callback's id.
	RaisedBy, ClosedBy string
	// AnswerBy is the runtime's method that takes the answer.
	AnswerBy string
	// PendingBy is the runtime's method that lists the requests that have survived a resume.
	PendingBy string

	// Decode fills in the callback's request from the event's data.
	Decode func(p *plan.Plan, data []byte, callback *v1.Callback) (Disposition, error)
	// Encode checks an answer and returns what the runtime is given. The error arm is the fail-closed default.
	Encode func(answer *v1.RespondRequest) (plan.Params, error)
}

// Disposition is what to do with a decoded request.
type Disposition struct {
	// Ignore says that the runtime expects no answer.
	Ignore bool
	// Answer is the daemon's own, when no client is to be asked.
	Answer *v1.RespondRequest
	// Timeout sets the deadline.
	Timeout time.Duration
}

// Kinds is the table.
var Kinds = []*Kind{
	{
		Kind:      v1.CallbackKind_CALLBACK_KIND_TOOL,
		Work:      true,
		RaisedBy:  "external_tool.requested",
		ClosedBy:  "external_tool.completed",
		AnswerBy:  "session.tools.handlePendingToolCall",
		PendingBy: "session.tools.listPendingRequests",
		Decode:    decodeTool,
		Encode:    encodeTool,
	},
	{
		Kind:      v1.CallbackKind_CALLBACK_KIND_PERMISSION,
		RaisedBy:  "permission.requested",
		ClosedBy:  "permission.completed",
		AnswerBy:  "session.permissions.handlePendingPermissionRequest",
		PendingBy: "session.permissions.pendingRequests",
		Decode:    decodePermission,
		Encode:    encodePermission,
	},
}

var (
	byKind   = index(func(k *Kind) v1.CallbackKind { return k.Kind })
	raisedBy = index(func(k *Kind) string { return k.RaisedBy })
	closedBy = index(func(k *Kind) string { return k.ClosedBy })
)

func index[K comparable](key func(*Kind) K) map[K]*Kind {
	kinds := map[K]*Kind{}
	for _, kind := range Kinds {
		kinds[key(kind)] = kind
	}
	return kinds
}

// Of returns a callback's row.
func Of(callback *v1.Callback) *Kind { return byKind[callback.GetKind()] }

// RaisedBy returns the kind that an event type raises, or nil.
func RaisedBy(eventType string) *Kind { return raisedBy[eventType] }

// ClosedBy returns the kind that an event type withdraws, or nil.
func ClosedBy(eventType string) *Kind { return closedBy[eventType] }

// Failure is the answer that makes a kind's fail-closed default apply.
func Failure(text string) *v1.RespondRequest {
	return &v1.RespondRequest{Answer: &v1.RespondRequest_Error{Error: text}}
}

// IsFailure reports whether an answer is the error arm, whose text may be empty.
func IsFailure(answer *v1.RespondRequest) bool {
	_, ok := answer.GetAnswer().(*v1.RespondRequest_Error)
	return ok
}

// EndsTurn reports whether an answer is a refusal after which the agent must not go on.
func EndsTurn(answer *v1.RespondRequest) bool {
	reject := answer.GetPermission().GetReject()
	return reject != nil && reject.GetFeedback() == "" ||
		answer.GetTool().GetOutcome() == v1.ToolOutcome_TOOL_OUTCOME_REJECTED
}

func wrongArm(want string) error {
	return fault.InvalidRequest.New("answer: this callback takes %q or \"error\"", want)
}
