package parity

import (
	copilot "github.com/github/copilot-sdk/go"

	"github.com/copilotd/copilotd/mockmodel"
)

const forecasterFields = `custom {name: "forecaster" description: "Forecasts" prompt: "You forecast." tools {values: "weather"}}`

func withForecaster(more func(*copilot.SessionConfig)) func(*copilot.SessionConfig) {
	return withWeather(func(c *copilot.SessionConfig) {
		c.AvailableTools = []string{"custom:*", "builtin:task", "builtin:read_agent", "builtin:write_agent", "builtin:list_agents"}
		c.CustomAgents = []copilot.CustomAgentConfig{{Name: "forecaster", Description: "Forecasts", Prompt: "You forecast.", Tools: []string{"weather"}}}
		more(c)
	})
}

var delegate = calls("task", `{"name":"oslo","agent_type":"forecaster","description":"Forecast","prompt":"Oslo?","mode":"sync"}`)

var agentScenarios = []scenario{
	{
		name:   "agent-selected",
		sdk:    withForecaster(func(c *copilot.SessionConfig) { c.Agent = "forecaster" }),
		config: weatherConfig + `agents {selected: "forecaster" ` + forecasterFields + `}`,
		shows:  `^request/0/.*You forecast`,
	},
	{
		name: "agent-delegated",
		sdk: withForecaster(func(c *copilot.SessionConfig) {
			c.DefaultAgent = &copilot.DefaultAgentConfig{ExcludedTools: []string{"weather"}}
		}),
		config:  weatherConfig + `agents {default_agent {excluded_tools: "weather"} ` + forecasterFields + `}`,
		replies: replies(delegate, mockmodel.Reply{Text: "Fair skies"}),
		shows:   `^request/2/messages/3/content = .*Fair skies`,
		differs: []difference{quietSubAgents},
	},
	{
		name: "agent-hooks",
		sdk: withForecaster(func(c *copilot.SessionConfig) {
			c.Hooks = &copilot.SessionHooks{
				OnSubagentStart: returns[copilot.SubagentStartHookInput](&copilot.SubagentStartHookOutput{AdditionalContext: "In Celsius"}, nil),
				OnSubagentStop:  returns[copilot.SubagentStopHookInput](&copilot.SubagentStopHookOutput{ModifiedResponse: new("Edited")}, nil),
			}
		}),
		config: weatherConfig + `agents {` + forecasterFields + `} model_options {stream_sub_agents: true}
			hooks: [HOOK_TYPE_SUBAGENT_START, HOOK_TYPE_SUBAGENT_STOP]`,
		answers: answers{
			"subagent_start": `hook {subagent_start {additional_context: "In Celsius"}}`,
			"subagent_stop":  `hook {subagent_stop {modified_response: "Edited"}}`,
		},
		replies: replies(delegate),
		shows:   `^request/2/messages/3/content = .*Edited`,
	},
}
