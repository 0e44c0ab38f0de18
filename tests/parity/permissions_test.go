package parity

import (
	"errors"

	copilot "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"
)

func decides(decision rpc.PermissionDecision, err error) func(*copilot.SessionConfig) {
	return withWeather(func(c *copilot.SessionConfig) {
		c.OnPermissionRequest = func(copilot.PermissionRequest, copilot.PermissionInvocation) (rpc.PermissionDecision, error) {
			return decision, err
		}
	})
}

var permissionScenarios = []scenario{
	{
		name:    "permission-approve-once",
		sdk:     decides(&rpc.PermissionDecisionApproveOnce{}, nil),
		config:  weatherConfig,
		replies: replies(callWeather, callWeather),
		shows:   `^event/permission.completed/1/data/result/kind = approved$`,
	},
	{
		name: "permission-approve-for-session",
		sdk: decides(&rpc.PermissionDecisionApproveForSession{
			Approval: &rpc.PermissionDecisionApproveForSessionApprovalCustomTool{ToolName: "weather"},
		}, nil),
		config: weatherConfig,
		answers: answers{
			"permission":       `permission {approve_for_session {approval {custom_tool {tool_name: "weather"}}}}`,
			"permission again": `permission {reject {}}`,
		},
		replies: replies(callWeather, callWeather),
		shows:   `^request/2/messages/5/content = Sunny$`,
	},
	{
		name:    "permission-reject",
		sdk:     decides(&rpc.PermissionDecisionReject{}, nil),
		config:  weatherConfig,
		answers: answers{"permission": `permission {reject {}}`},
		replies: replies(callWeather),
		shows:   `^event/permission.completed/0/data/result/kind = denied-interactively-by-user$`,
		differs: []difference{refusalFailsTurn},
	},
	{
		name:    "permission-reject-with-feedback",
		sdk:     decides(&rpc.PermissionDecisionReject{Feedback: new("Try Bergen")}, nil),
		config:  weatherConfig,
		answers: answers{"permission": `permission {reject {feedback: "Try Bergen"}}`},
		replies: replies(callWeather),
		shows:   `^request/1/messages/3/content = .*Try Bergen`,
	},
	{
		name:    "permission-user-not-available",
		sdk:     decides(&rpc.PermissionDecisionUserNotAvailable{}, nil),
		config:  weatherConfig,
		answers: answers{"permission": `permission {user_not_available {}}`},
		replies: replies(callWeather),
		shows:   `^event/permission.completed/0/data/result/kind = denied`,
	},
	{
		name:    "permission-handler-error",
		sdk:     decides(nil, errors.New("no approver")),
		config:  weatherConfig,
		answers: answers{"permission": `error: "no approver"`},
		replies: replies(callWeather),
		shows:   `^event/permission.completed/0/data/result/kind = denied`,
	},
	{
		name:    "permission-approve-all",
		sdk:     withTools(weather(sunny, nil)),
		config:  weatherConfig + `permission_policy: PERMISSION_POLICY_APPROVE_ALL`,
		answers: answers{"permission": `permission {reject {}}`},
		replies: replies(callWeather),
		shows:   `^request/1/messages/3/content = Sunny$`,
	},
	{
		name:    "permission-deny-all",
		sdk:     decides(&rpc.PermissionDecisionUserNotAvailable{}, nil),
		config:  weatherConfig + `permission_policy: PERMISSION_POLICY_DENY_ALL`,
		replies: replies(callWeather),
		shows:   `^event/permission.completed/0/data/result/kind = denied`,
		differs: []difference{denyAllExplains},
	},
	{
		name:    "permission-no-handler",
		sdk:     withWeather(func(c *copilot.SessionConfig) { c.OnPermissionRequest = nil }),
		config:  weatherConfig,
		replies: replies(callWeather),
		shows:   `^event/permission.requested/0 = `,
		differs: []difference{asksByDefault},
	},
	{
		name: "permission-approve-for-location",
		host: true,
		sdk: func(c *copilot.SessionConfig) {
			decides(&rpc.PermissionDecisionApproveForLocation{
				Approval: &rpc.PermissionDecisionApproveForLocationApprovalCustomTool{ToolName: "weather"}, LocationKey: c.WorkingDirectory,
			}, nil)(c)
		},
		config:  weatherConfig,
		answers: answers{"permission": `permission {approve_for_location {location_key: "$DIR" approval {custom_tool {tool_name: "weather"}}}}`},
		replies: replies(callWeather, callWeather),
		shows:   `^event/permission.completed/0/data/result/kind = approved-for-location$`,
	},
}
