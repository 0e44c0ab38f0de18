package callback

import v1 "github.com/copilotd/copilotd/gen/copilotd/v1"

// Kinds is the table.
var Kinds = []*Kind{
	{
		Kind:      v1.CallbackKind_CALLBACK_KIND_TOOL,
		Work:      true,
		Stored:    true,
		RaisedBy:  "external_tool.requested",
		ClosedBy:  "external_tool.completed",
		AnswerBy:  "session.tools.handlePendingToolCall",
		PendingBy: "session.tools.listPendingRequests",
		Decode:    decodeTool,
		Encode:    encodeTool,
	},
	{
		Kind:      v1.CallbackKind_CALLBACK_KIND_PERMISSION,
		Stored:    true,
		RaisedBy:  "permission.requested",
		ClosedBy:  "permission.completed",
		AnswerBy:  "session.permissions.handlePendingPermissionRequest",
		PendingBy: "session.permissions.pendingRequests",
		Decode:    decodePermission,
		Encode:    encodePermission,
	},
	{
		Kind:    v1.CallbackKind_CALLBACK_KIND_HOOK,
		Work:    true,
		Methods: []string{"hooks.invoke"},
		Decode:  decodeHook,
		Encode:  encodeHook,
	},
	// A question also comes as an event just before its request. The event is only journaled.
	{
		Kind:    v1.CallbackKind_CALLBACK_KIND_USER_INPUT,
		Stored:  true,
		Methods: []string{"userInput.request"},
		Decode:  decodeArm,
		Encode:  encodeArm,
	},
}
