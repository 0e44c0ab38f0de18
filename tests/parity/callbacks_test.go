package parity

import (
	"context"
	"errors"

	copilot "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func answersQuestion(response copilot.UserInputResponse, err error) func(*copilot.SessionConfig) {
	return func(c *copilot.SessionConfig) {
		c.AvailableTools = []string{"builtin:ask_user"}
		c.OnUserInputRequest = func(copilot.UserInputRequest, copilot.UserInputInvocation) (copilot.UserInputResponse, error) {
			return response, err
		}
	}
}

var askUser = calls("ask_user", `{"question":"Which city?","choices":["Oslo","Lima"]}`)

var callbackScenarios = []scenario{
	{
		name:    "question-choice",
		sdk:     answersQuestion(copilot.UserInputResponse{Answer: "Lima"}, nil),
		config:  `callbacks: CALLBACK_KIND_USER_INPUT`,
		answers: answers{"user_input": `user_input {answer: "Lima"}`},
		replies: replies(askUser),
		shows:   `^request/1/messages/3/content = .*Lima`,
	},
	{
		name:    "question-free-text",
		sdk:     answersQuestion(copilot.UserInputResponse{Answer: "Quito", WasFreeform: true}, nil),
		config:  `callbacks: CALLBACK_KIND_USER_INPUT`,
		answers: answers{"user_input": `user_input {answer: "Quito" was_freeform: true}`},
		replies: replies(askUser),
		shows:   `^request/1/messages/3/content = .*Quito`,
	},
	{
		name:    "question-handler-error",
		sdk:     answersQuestion(copilot.UserInputResponse{}, errors.New("nobody there")),
		config:  `callbacks: CALLBACK_KIND_USER_INPUT`,
		answers: answers{"user_input": `error: "nobody there"`},
		replies: replies(askUser),
		shows:   `^request/1/messages/3/role = tool$`,
	},
	{
		name: "plan-exit",
		sdk: func(c *copilot.SessionConfig) {
			c.AvailableTools = []string{"builtin:exit_plan_mode", "builtin:task_complete"}
			c.OnExitPlanModeRequest = func(copilot.ExitPlanModeRequest, copilot.ExitPlanModeInvocation) (copilot.ExitPlanModeResult, error) {
				return copilot.ExitPlanModeResult{Feedback: "Shorter, please"}, nil
			}
		},
		config:  `callbacks: CALLBACK_KIND_PLAN_EXIT`,
		answers: answers{"plan_exit": `plan_exit {feedback: "Shorter, please"}`},
		replies: replies(calls("exit_plan_mode", `{"summary":"Three steps"}`)),
		steps:   steps(askForPlan),
		shows:   `^request/1/messages/3/content = .*Shorter, please`,
	},
	{
		name:    "dialog-confirm",
		sdk:     accepts(map[string]any{"confirmed": true}),
		config:  `callbacks: CALLBACK_KIND_ELICITATION`,
		answers: answers{"elicitation": `elicitation {action: ELICIT_ACTION_ACCEPT content_json: '{"confirmed":true}'}`},
		steps:   steps(say("Hello"), confirm),
		shows:   `^result/1 = true$`,
	},
	{
		name: "question-as-form",
		sdk: func(c *copilot.SessionConfig) {
			accepts(map[string]any{"city": "Quito"})(c)
			c.AvailableTools, c.AskUserVariant = []string{"builtin:ask_user"}, "elicitation"
		},
		config:  `callbacks: CALLBACK_KIND_ELICITATION ui {ask_user_variant: ASK_USER_VARIANT_ELICITATION}`,
		answers: answers{"elicitation": `elicitation {action: ELICIT_ACTION_ACCEPT content_json: '{"city":"Quito"}'}`},
		replies: replies(calls("ask_user", `{"message":"Where?","requestedSchema":{"properties":{"city":{"type":"string"}}}}`)),
		shows:   `^request/1/messages/3/content = .*Quito`,
	},
	{
		name: "prompt-transform",
		sdk: systemMessage(copilot.SystemMessageConfig{Mode: "customize", Sections: map[string]copilot.SectionOverride{
			"tone": {Transform: func(string) (string, error) { return "Whisper.", nil }},
		}}),
		config:  `system_message {customize {sections {values {key: "tone" value {transform {}}}}}}`,
		answers: answers{"prompt_transform": `prompt_transform {sections {key: "tone" value: "Whisper."}}`},
		shows:   `^request/0/messages/0/content = .*Whisper`,
	},
	{
		name: "provider-token",
		host: true,
		sdk: func(c *copilot.SessionConfig) {
			c.Provider.BearerTokenProvider = func(copilot.ProviderTokenArgs) (string, error) { return "made-up-token", nil }
		},
		config:  `provider {type: PROVIDER_CONFIG_TYPE_OPENAI base_url: "$URL"} callbacks: CALLBACK_KIND_PROVIDER_TOKEN`,
		answers: answers{"provider_token": `provider_token {token: "made-up-token"}`},
		shows:   `^header/0/Authorization = Bearer made-up-token$`,
	},
	{
		name: "skill-provider",
		sdk: func(c *copilot.SessionConfig) {
			c.AvailableTools, c.EnableSkills, c.SkillProvider = []string{"builtin:skill"}, new(true), haiku{}
		},
		config: `callbacks: CALLBACK_KIND_SKILL`,
		answers: answers{
			"list": `skill {list {skills {name: "haiku" description: "Writes three short lines"}}}`,
			"read": `skill {read {markdown: "Count the syllables first."}}`,
		},
		replies: replies(calls("skill", `{"skill":"haiku"}`)),
		shows:   `^request/1/.*Count the syllables`,
	},
}

func accepts(content map[string]any) func(*copilot.SessionConfig) {
	return func(c *copilot.SessionConfig) {
		c.OnElicitationRequest = func(copilot.ElicitationContext) (copilot.ElicitationResult, error) {
			return copilot.ElicitationResult{Action: "accept", Content: content}, nil
		}
	}
}

var confirm = step{
	func(r *sdkRun) { r.result(harness.Try(r.session.UI().Confirm(r.ctx, "Go on?")).Must(r.t)) },
	func(r *daemonRun) {
		r.result(harness.Try(r.session.Confirm(r.ctx, &v1.ConfirmRequest{SessionId: r.id, Message: "Go on?"})).Must(r.t).GetConfirmed())
	},
}

// haiku provides one skill.
type haiku struct{}

func (haiku) ListSkills(context.Context) ([]rpc.SkillProviderDescriptor, error) {
	return []rpc.SkillProviderDescriptor{{Name: "haiku", Description: "Writes three short lines"}}, nil
}

func (haiku) ReadSkill(context.Context, string) (string, error) {
	return "Count the syllables first.", nil
}
